function items = item_nodes(tree, nodes)
%ITEM_NODES The nodes that stand for a value, and not only for a dict's key.
%   ITEMS = ITEM_NODES(TREE, NODES) takes a column from NODES_BELOW, which ends with its top. ITEMS
%   is a column of that top, and of every item of a container among NODES.
    kinds = node_kinds();
    key_counts = (tree.kind(nodes) == kinds.dict) .* tree.child_count(nodes) / 2;
    places = range_index(tree.links_before(nodes) + key_counts + 1, ...
                         tree.child_count(nodes) - key_counts);
    items = [nodes(end); tree.links(places, 1)];
end
