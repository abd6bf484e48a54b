function tensors = describe_tensors(tpk, records)
%DESCRIBE_TENSORS What tpk_info tells the user about tensors.
%   TENSORS = DESCRIBE_TENSORS(TPK, RECORDS) is a struct column with the fields that the help of
%   tpk_info lists. The field attrs is left empty, since decoding attributes takes time.
    types = dtype_table();
    is_known = is_known_dtype(tpk.dtype);
    byte_orders = {'little', 'big'};
    memory_orders = {'C', 'F', 'F'};
    offsets = tpk.offset;
    if ~isempty(tpk.entries)
        offsets = offsets - tpk.base;
        offsets(strcmp(tpk.format, 'npz') & tpk.base > 0) = 0;  % Those are in a temporary file.
    end
    fields = {'name', 'dtype', 'shape', 'attrs', 'nbytes', 'offset', 'byteorder', 'order', ...
              'tied_to', 'encoding'};
    facts = cell(numel(records), numel(fields));
    for n = 1:numel(records)
        record = records(n);
        if is_known(record)
            dtype = types(tpk.dtype(record)).name;
        elseif ~isempty(tpk.entries)
            dtype = tpk.entries(record).type_name;
        else
            dtype = sprintf('unknown%d', tpk.dtype(record));
        end
        if tpk.owner(record) == record
            tied_to = '';
        else
            tied_to = tpk.names{tpk.owner(record)};
        end
        byte_order = byte_orders{tpk.byte_order(record) + 1};
        memory_order = memory_orders{tpk.memory_order(record) + 1};
        facts(n, :) = {tpk.names{record}, dtype, shape_of(tpk, record), [], tpk.length(record), ...
                       offsets(record), byte_order, memory_order, tied_to, ...
                       tpk.encoding(record)};
    end
    tensors = cell2struct(facts, fields, 2);
end
