function tensors = plan_copies(template, records)
%PLAN_COPIES What PLAN_TENSORS gives, for RECORDS of TEMPLATE whose stored bytes are copied.
    tensors = cell(size(records));
    copy = plan_tensor('', [], [], 0, template.file);
    for n = 1:numel(records)
        record = records(n);
        copy.name = template.names{record};
        copy.shape = shape_of(template, record);
        copy.copy_of = template.owner(record);
        copy.dtype = template.dtype(record);
        copy.length = template.length(record);
        copy.byte_order = template.byte_order(record);
        copy.memory_order = template.memory_order(record);
        copy.encoding = template.encoding(record);
        tensors{n} = copy;
    end
end
