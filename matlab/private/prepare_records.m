function by_blocks = prepare_records(tpk, records, verify)
%PREPARE_RECORDS Do what a format asks for before the values of some tensors are read.
%   BY_BLOCKS = PREPARE_RECORDS(TPK, RECORDS, VERIFY) is true if the blocks must be verified as they
%   are read, which only a .tpk allows. An .npz is verified here, since each of its checksums covers
%   a whole array. An array that comes as another type than it has gets its warning here too.
    by_blocks = verify && strcmp(tpk.format, 'tpk');
    if isempty(tpk.entries)
        return
    end
    if verify
        check_members(tpk, records);
    end
    caveats = {tpk.entries(records).caveat};
    converted = find(~cellfun('isempty', caveats));
    if ~isempty(converted)
        [caveats, firsts] = unique(caveats(converted), 'first');
        for n = 1:numel(caveats)
            warning('tensorpack:converted', '%s: tensor %s %s.', tpk.file, ...
                    quoted(tpk.names{records(converted(firsts(n)))}), caveats{n});
        end
    end
end
