function [values, tree] = with_number_class(values, nodes, number_class, tree, file)
%WITH_NUMBER_CLASS Apply the option 'Class' of tpk_restore to the leaves among some nodes.
%   [VALUES, TREE] = WITH_NUMBER_CLASS(VALUES, NODES, NUMBER_CLASS, TREE, FILE) takes the built
%   value of each leaf. Logicals, text and bytes stay as they are, and so does a sparse matrix. TREE
%   gets the field number_class, since the parts of complex integers are floats from then on.
    kinds = node_kinds();
    kind = tree.kind(nodes);
    labels = tree.label_text(nodes);
    sparse_parts_of = nodes_below(tree, nodes(strcmp(labels, 'sparse')), false);
    is_array = kind == kinds.tensor & ~ismember(labels, {'bytes', 'bytearray', 'char'}) & ...
               ~ismember(nodes, sparse_parts_of);
    is_scalar = (kind == kinds.int | kind == kinds.float | kind == kinds.complex) & ...
                ismember(nodes, item_nodes(tree, nodes));
    leaves = nodes((is_array | is_scalar) & ~cellfun('isclass', values(nodes), number_class));

    % Python's integers are the commonest, and go together.
    is_integer = are_real_scalars(values(leaves), 'int64') & tree.kind(leaves) == kinds.int;
    [converted, ~, fits] = convert_class(vertcat(int64([]), values{leaves(is_integer)}), ...
                                         number_class);
    if fits && any(is_integer)
        values(leaves(is_integer)) = num2cell(converted);
        leaves = leaves(~is_integer);
    end
    for node = reshape(leaves, 1, [])
        values{node} = in_class(values{node}, node, number_class, tree, file);
    end
    tree.number_class = number_class;
end

function value = in_class(value, node, number_class, tree, file)
    is_run = is_run_label(tree.label_text{node}) && iscell(value);
    numbers = value;
    if is_run
        numbers = [value{:}];
    end
    if ~isnumeric(numbers) || (is_run && isempty(value))
        return
    end
    [converted, ~, fits] = convert_class(real(numbers), number_class);
    if ~isreal(numbers)
        [imaginary, ~, also_fits] = convert_class(imag(numbers), number_class);
        converted = complex(converted, imaginary);
        fits = fits && also_fits;
    end

    kinds = node_kinds();
    advice = 'Restore it without ''Class'', and choose the other parts with ''Only''.';
    if tree.kind(node) == kinds.tensor && ~fits
        refuse_tensor('cannot_represent', file, tree.values{node}, ...
                      ['has values that ' number_class ' cannot hold'], advice);
    elseif tree.kind(node) ~= kinds.tensor && ~isscalar(numbers)
        raise_error('cannot_represent', file, 'it has an integer of over 64 bits', advice);
    elseif ~fits
        cause = sprintf('it has the number %s, which %s cannot hold', num2str(value), number_class);
        raise_error('cannot_represent', file, cause, advice);
    end
    value = converted;
    if is_run
        value = num2cell(converted);
    end
end
