function depths = check_tree_limits(table, file)
%CHECK_TREE_LIMITS Throw if a tree is too deep or too large (SPEC.md rule 43).
%   DEPTHS = CHECK_TREE_LIMITS(TABLE, FILE) takes a TABLE from MAKE_TABLE, and gives the depth of
%   each node. A few shared nodes can stand for a vast tree, so a node counts in each of its places.
    row_size = 20;
    link_size = 4;
    count = numel(table.kind);
    [~, parents] = range_index(table.links_before + 1, table.child_count);
    holders = [parents; (1:count)'; (1:count)'];
    parts = [table.links; table.label; table.details];
    holders = holders(parts > 0);
    parts = parts(parts > 0);

    % Each round settles the nodes whose parts are all settled, and drops their references.
    depths = ones(count, 1);
    sizes = row_size + link_size * table.child_count + table.data_size;
    is_waiting = false(count, 1);
    is_waiting(holders) = true;
    while ~isempty(holders)
        depths(is_waiting) = depths(is_waiting) + 1;
        refuse_deep_tree(depths(end), file);
        is_ready = ~is_waiting(parts);
        sizes = sizes + accumarray([holders(is_ready); count], [sizes(parts(is_ready)); 0]);
        holders = holders(~is_ready);
        parts = parts(~is_ready);
        is_waiting(:) = false;
        is_waiting(holders) = true;
    end
    if sizes(end) > 2^30
        raise_error('limit', file, ...
                    'the tree takes over 1 GiB, counting a shared part in each of its places', ...
                    'Save its bulk as arrays.');
    end
end
