function advice = tree_advice(tpk)
%TREE_ADVICE A sentence that points to tpk_restore, or '' if the file holds nothing but tensors.
%   ADVICE = TREE_ADVICE(TPK) takes an open file. A tree that cannot be read gives ''.
    advice = '';
    try
        [~, has_tree] = stored_tree_bytes(tpk);
        if ~has_tree
            return
        end
        tree = read_tree(tpk);
    catch failure
        if any(strcmp(failure.identifier, {'tensorpack:bad_tree', 'tensorpack:limit'}))
            return
        end
        rethrow(failure);
    end
    if has_plain_values(tree)
        advice = 'The file also holds plain values, such as numbers and text: use tpk_restore.';
    end
end

function answer = has_plain_values(tree)
% True if a scalar is the root or an item, and not only a key or a detail.
    kinds = node_kinds();
    items = item_nodes(tree, nodes_below(tree, numel(tree.kind), false));
    answer = any(tree.kind(items) < kinds.tensor);
end
