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
    root = numel(tree.kind);
    nodes = nodes_below(tree, root, false);
    nodes = nodes(tree.child_count(nodes) > 0);
    key_counts = (tree.kind(nodes) == kinds.dict) .* tree.child_count(nodes) / 2;
    places = range_index(tree.links_before(nodes) + key_counts + 1, ...
                         tree.child_count(nodes) - key_counts);
    answer = any(tree.kind([root; tree.links(places(:))]) < kinds.tensor);
end
