function forest = make_forest(heads, data)
%MAKE_FOREST Hold the new nodes of some parts of a value that is being saved.
%   FOREST = MAKE_FOREST(HEADS, DATA) takes nodes that have no children, and makes each a root.
%     heads, links, data  As MAKE_TABLE takes them.
%     roots               A column with the node of each part.
%     tensors             A cell with a row {name, array, record, is_vector, is_run, is_named} for
%                         each tensor: see MAKE_DRAFT. A tensor that IS_NAMED keeps the name that it
%                         has in the 'Like' file. For the others, NAME is only what they want.
%     tensor_nodes        A column with the node of each tensor, which has no data until the tensor
%                         has a name. It is 0 for a tensor that IS_NAMED.
%     tensor_roots        A column that says which of the roots each tensor is a part of.
%
%   A negative number stands for a node of the 'Like' file's tree, which is used as it is.
    forest = struct('heads', heads, 'links', zeros(0, 1), 'data', {data(:)}, ...
                    'roots', (1:size(heads, 1))', 'tensors', {cell(0, 6)}, ...
                    'tensor_nodes', zeros(0, 1), 'tensor_roots', zeros(0, 1));
end
