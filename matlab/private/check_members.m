function check_members(tpk, records)
%CHECK_MEMBERS Throw if an array of an .npz fails the CRC-32 that the zip has for it.
%   CHECK_MEMBERS(TPK, RECORDS) takes a file from OPEN_TENSORS, and a column of records. It does
%   nothing for the other formats, which have checksums of blocks or none at all.
    if ~strcmp(tpk.format, 'npz') || isempty(records)
        return
    end
    [~, order] = sort(tpk.offset(records));
    records = records(order);
    members = vertcat(tpk.entries(records).member);
    starts = tpk.base(records) + members(:, 1);
    sizes = members(:, 2);
    crcs = zeros(size(records));

    small = find(sizes <= 2^16);
    batch_numbers = floor(totals_before(sizes(small)) / 2^21);
    for number = reshape(unique(batch_numbers), 1, [])
        batch = small(batch_numbers == number);
        crcs(batch) = block_crcs(read_pieces(tpk, starts(batch), sizes(batch)), 2^17);
    end
    for n = reshape(find(sizes > 2^16), 1, [])
        crcs(n) = crc_of_range(tpk, starts(n), sizes(n));
    end

    damaged = records(find(crcs ~= members(:, 3), 1));
    if ~isempty(damaged)
        refusal = damage_refusal();
        refuse_tensor(refusal{1}, tpk.file, tpk.names{damaged}, refusal{2:3});
    end
end
