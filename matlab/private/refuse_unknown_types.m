function refuse_unknown_types(tpk, records)
%REFUSE_UNKNOWN_TYPES Throw if this reader cannot decode a tensor (SPEC.md rules 32 and 33).
%   REFUSE_UNKNOWN_TYPES(TPK, RECORDS) checks the encoding and the element type of each record.
    if ~isempty(tpk.entries)
        record = records(find(~cellfun('isempty', {tpk.entries(records).refusal}), 1));
        if ~isempty(record)
            refusal = tpk.entries(record).refusal;
            refuse_tensor(refusal{1}, tpk.file, tpk.names{record}, refusal{2:3});
        end
    end
    advice = 'Get a newer tensorpack. The other tensors can be read by name.';
    record = records(find(tpk.encoding(records) > 1, 1));
    if ~isempty(record)
        fault = sprintf('has the unknown encoding %d', tpk.encoding(record));
        refuse_tensor('unsupported_encoding', tpk.file, tpk.names{record}, fault, advice);
    end
    record = records(find(~is_known_dtype(tpk.dtype(records)), 1));
    if ~isempty(record)
        fault = sprintf('has the unknown type %d', tpk.dtype(record));
        refuse_tensor('unsupported_dtype', tpk.file, tpk.names{record}, fault, advice);
    end
end
