function records = without_unreadable(tpk, records)
%WITHOUT_UNREADABLE Leave out arrays of Python objects and the like, each with a warning.
%   RECORDS = WITHOUT_UNREADABLE(TPK, RECORDS) is for a read of a whole file or of a glob. If no
%   other array is there, they all stay, so that the read fails with their cause.
    if isempty(tpk.entries)
        return
    end
    refusals = {tpk.entries(records).refusal}';
    is_left_out = ~cellfun('isempty', refusals);
    is_left_out(is_left_out) = cellfun(@(refusal) strcmp(refusal{1}, 'unsupported_dtype'), ...
                                       refusals(is_left_out));
    if all(is_left_out)
        return
    end
    for n = reshape(find(is_left_out), 1, [])
        warning('tensorpack:left_out', '%s: left out tensor %s, which %s. %s', tpk.file, ...
                quoted(tpk.names{records(n)}), refusals{n}{2:3});
    end
    records = records(~is_left_out);
end
