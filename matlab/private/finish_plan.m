function plan = finish_plan(tensors, like_records, given_attrs, given_metadata, template, file)
%FINISH_PLAN Settle the ties and the attributes of the tensors that are going to be written.
%   PLAN = FINISH_PLAN(TENSORS, LIKE_RECORDS, GIVEN_ATTRS, GIVEN_METADATA, TEMPLATE, FILE) takes
%   what KEEP_TIES takes, and the new attributes of each tensor and of the file as ENCODE_ATTRS
%   gives them. PLAN has:
%     tensors                A struct column from PLAN_TENSOR, in the file's order, or [].
%     metadata               The file's attributes, as the bytes to store.
%     alignment, block_size  As in the header.
%     old_header_crc         Added by PLAN_TREE_FILE, for a file that tensors are copied from.
    tensors = follow_aliases(tensors, like_records, template, file);
    owners = keep_ties(tensors, like_records, template, file);
    tensors = vertcat(tensors{:});
    if ~isempty(tensors)
        attrs = {tensors.attrs};
        for n = reshape(find(like_records > 0 | ~cellfun('isempty', given_attrs)), 1, [])
            kept_attrs = inherited_attrs(template, like_records, owners, n);
            attrs{n} = merge_attrs(kept_attrs, given_attrs{n});
        end
        owners = num2cell(owners);
        [tensors.owner] = owners{:};
        [tensors.attrs] = attrs{:};
    end
    metadata = merge_attrs(template.encoded_attrs{1}, given_metadata);
    plan = struct('tensors', tensors, 'metadata', metadata, ...
                  'alignment', template.alignment, 'block_size', template.block_size);
end

function attrs = inherited_attrs(template, like_records, owners, n)
% The attributes that tensor N has in the template, without an alias_of that has become untrue.
    record = like_records(n);
    if record == 0
        attrs = cell(0, 2);
        return
    end
    attrs = template.encoded_attrs{record + 1};
    original_record = template.original(record);
    if original_record == 0
        return
    end
    original = find(like_records == original_record, 1);
    was_tied = template.owner(original_record) == template.owner(record);
    if isempty(original) || (was_tied && owners(original) ~= owners(n))
        attrs = attrs(~strcmp(attrs(:, 1), 'alias_of'), :);
    end
end
