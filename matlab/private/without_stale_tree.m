function template = without_stale_tree(template, tensors, like_records, file)
%WITHOUT_STALE_TREE Drop the 'Like' file's tree, with a warning, unless it is true of the new file.
%   TEMPLATE = WITHOUT_STALE_TREE(TEMPLATE, TENSORS, LIKE_RECORDS, FILE) takes what KEEP_TIES takes.
    is_tree = strcmp(template.encoded_attrs{1}(:, 1), tree_attr());
    if ~any(is_tree)
        return
    end
    try
        reason = why_tree_is_stale(read_tree(template), template, tensors, like_records, file);
    catch failure
        if ~any(strcmp(failure.identifier, {'tensorpack:bad_tree', 'tensorpack:limit'}))
            rethrow(failure);
        end
        reason = 'it is invalid';
    end
    if ~isempty(reason)
        template.encoded_attrs{1} = template.encoded_attrs{1}(~is_tree, :);
        warning('tensorpack:tree_dropped', ...
                ['%s: left out the nested structure of %s, with the numbers and texts in it, ' ...
                 'since %s. To change a saved value, use tpk_restore and tpk_save.'], ...
                file, template.file, reason);
    end
end

function reason = why_tree_is_stale(tree, template, tensors, like_records, file)
% A clause, or '' if the tree is still true.
    reason = '';
    records = tree.record(tree.record > 0);
    missing = records(~ismember(records, like_records));
    if ~isempty(missing)
        reason = ['tensor ' quoted(template.names{missing(1)}) ' is not written'];
        return
    end

    % Some tensors have to agree with the tree, or with each other, as a sparse matrix's parts do.
    nodes = (1:numel(tree.kind))';
    is_plain = tree.record == 0 | ismember(tree.label_text, {'', 'torch'});
    is_binding = has_fragile_label(tree, nodes) | ~is_plain;
    bound = tree.record(nodes_below(tree, nodes(is_binding), false));
    indices = sparse_index_records(tree);
    for n = reshape(find(like_records > 0 & ismember(like_records, bound)), 1, [])
        record = like_records(n);
        is_changed = ~isequal(tensors{n}.shape, shape_of(template, record));
        % A label may give the width of strings, and a changed index may lie outside its array.
        if ~is_changed && (iscell(tensors{n}.value) || ismember(record, indices))
            old = plan_tensor('', read_like(template, record, true), template, record, file);
            is_changed = ~same_stored_bytes(tensors{n}, old, file);
        end
        if is_changed
            reason = ['tensor ' quoted(tensors{n}.name) ' no longer fits it'];
            return
        end
    end
end

function records = sparse_index_records(tree)
% The records of the tensors of sparse arrays, other than their values.
    records = zeros(0, 1);
    for node = reshape(find(strcmp(tree.label_text, 'sparse')), 1, [])
        pairs = reshape(children_of(tree, node), [], 2);
        is_index = ~strcmp(tree.values(pairs(:, 1)), 'values');
        records = [records; tree.record(pairs(is_index, 2))];  %#ok<AGROW>
    end
end
