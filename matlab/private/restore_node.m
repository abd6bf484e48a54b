function [value, conversions] = restore_node(tree, tpk, top, number_class)
%RESTORE_NODE Build the MATLAB value of a node, and read the tensors in it.
%   [VALUE, CONVERSIONS] = RESTORE_NODE(TREE, TPK, TOP) takes a TREE from READ_TREE. CONVERSIONS is
%   a cell with a clause for each way in which some part could not be given as what it was.
%
%   RESTORE_NODE(TREE, TPK, TOP, NUMBER_CLASS) gives the numbers that class, unless it is ''.
%
%   The leaves are built first, and then the containers from the shallowest up. Each node first
%   becomes the plain value of its kind, and RESTORE_LABELLED then applies its label. The nodes that
%   records are made of go together, in RESTORE_ALIKE.
    kinds = node_kinds();
    nodes = nodes_below(tree, top, false);
    values = tree.values;
    tensors = nodes(tree.kind(nodes) == kinds.tensor);
    if ~isempty(tensors)
        values(tensors) = read_as_stored(tpk, tree.record(tensors), true);
    end

    is_leaf = tree.kind(nodes) <= kinds.tensor;
    levels = tree.depth(nodes) .* ~is_leaf;
    needs_building = ~is_leaf | tree.label(nodes) > 0;
    conversions = {};
    for level = unique([0; levels])'
        waiting = nodes(needs_building & levels == level);
        [built, is_built] = restore_alike(waiting, values, tree, tpk.file);
        for n = reshape(find(~is_built), 1, [])
            [built{n}, conversion] = restore_one(waiting(n), values, tree, tpk.file);
            if ~isempty(conversion) && ~any(strcmp(conversions, conversion))
                conversions{end + 1} = conversion;  %#ok<AGROW>
            end
        end
        values(waiting) = built;
        if level == 0 && nargin > 3 && ~isempty(number_class)
            [values, tree] = with_number_class(values, nodes, number_class, tree, tpk.file);
        end
    end
    value = values{top};
end

function [value, conversion] = restore_one(node, values, tree, file)
% VALUES has the value of each of the node's children.
    kinds = node_kinds();
    items = values(children_of(tree, node), 1);
    conversion = '';
    switch tree.kind(node)
        case kinds.list
            value = items.';
        case kinds.dict
            value = restore_dict(reshape(items, [], 2), tree, node, file);
        case kinds.cell
            value = reshape(items, [values{node}, 1, 1]);
        case kinds.struct
            [value, conversion] = restore_struct_array(items(2:end), tree, node, file);
        otherwise
            value = values{node};
    end
    if tree.label(node) > 0
        [value, conversion] = restore_labelled(value, tree, node, file);
    end
end

function [array, conversion] = restore_struct_array(items, tree, node, file)
% ITEMS has the values of the first element's fields, then those of the second, and so on.
    [fields, names] = struct_fields_of(tree, node);
    refuse_tree(~isempty(repeated_texts(names)), file, 'has one field twice', node);
    % Octave keeps a struct array's trailing dimensions of 1, so they are dropped here.
    array_size = [tree.values{node}, 1, 1];
    array_size = array_size(1:max([2, find(array_size ~= 1, 1, 'last')]));
    if isempty(fields)
        elements = repmat(struct(), prod(array_size), 1);
    else
        elements = cell2struct(reshape(items, numel(fields), []), fields, 1);
    end
    array = reshape(elements, array_size);
    conversion = '';
    if ~isequal(fields, names)
        conversion = 'renamed fields of a struct array that MATLAB does not allow';
    end
end
