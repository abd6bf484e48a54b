function forest = join_forests(forests, positions)
%JOIN_FORESTS Make one forest of several (see MAKE_FOREST).
%   FOREST = JOIN_FORESTS(FORESTS, POSITIONS) takes a cell. Counted through all of them, root N
%   becomes root POSITIONS(N). The tensors are put into the order of their roots.
    if isscalar(forests)
        forest = forests{1};
        return
    end
    parts = [forests{:}];
    nodes_before = totals_before(cellfun('size', {parts.heads}, 1));
    roots_before = totals_before(cellfun('prodofsize', {parts.roots}));
    for n = find(nodes_before > 0 | roots_before > 0)
        offset = nodes_before(n);
        part = parts(n);
        part.heads(:, 2:3) = part.heads(:, 2:3) + offset * (part.heads(:, 2:3) > 0);
        part.links = part.links + offset * (part.links > 0);
        part.roots = part.roots + offset * (part.roots > 0);
        part.tensor_nodes = part.tensor_nodes + offset * (part.tensor_nodes > 0);
        part.tensor_roots = part.tensor_roots + roots_before(n);
        parts(n) = part;
    end

    forest = make_forest(vertcat(parts.heads), vertcat(parts.data));
    forest.links = vertcat(parts.links);
    forest.roots = zeros(size(positions));
    forest.roots(positions) = vertcat(parts.roots);
    [forest.tensor_roots, order] = sort(positions(vertcat(parts.tensor_roots), 1));
    tensors = vertcat(parts.tensors);
    tensor_nodes = vertcat(parts.tensor_nodes);
    forest.tensors = tensors(order, :);
    forest.tensor_nodes = tensor_nodes(order, 1);
end
