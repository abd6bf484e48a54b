function [built, is_built] = restore_alike(nodes, values, tree, file)
%RESTORE_ALIKE Build many lists, structs and NumPy scalars at once, since a call for each is slow.
%   [BUILT, IS_BUILT] = RESTORE_ALIKE(NODES, VALUES, TREE, FILE) takes a column of nodes whose
%   children are in the cell VALUES. BUILT has the value of each node that IS_BUILT.
    fewest_to_sort = 3;
    built = cell(size(nodes));
    is_built = false(size(nodes));
    if numel(nodes) < fewest_to_sort
        return
    end
    kinds = node_kinds();
    kind = tree.kind(nodes);
    counts = tree.child_count(nodes);
    has_label = @(labels) ismember(tree.label_text(nodes), labels);

    % On these kinds, these labels only name a type that Python had.
    is_tensor = kind == kinds.tensor & has_label({'torch', 'numpy'});
    is_list = kind == kinds.list & has_label({'', 'tuple'}) & counts > 0;
    is_dict = kind == kinds.dict & has_label({'', 'OrderedDict'}) & counts > 0;
    is_number = (kind == kinds.float | kind == kinds.int) & has_label({'numpy'}) & ...
                tree.data_size(nodes) == 8 & tree.details(nodes) > 0;

    built(is_tensor) = values(nodes(is_tensor));
    is_built = is_tensor | is_list;
    if any(is_list)
        items = tree.links(range_index(tree.links_before(nodes(is_list)) + 1, counts(is_list)));
        built(is_list) = mat2cell(reshape(values(items), 1, []), 1, counts(is_list)');
    end
    for members = with_same_texts(find(is_dict), nodes, counts / 2, tree)
        [built(members{1}), is_built(members{1})] = as_structs(nodes(members{1}), values, ...
                                                               tree, file);
    end
    details = max(tree.details(nodes), 1);
    for one_kind = [kinds.int, kinds.float]
        chosen = find(is_number & kind == one_kind);
        for members = with_same_texts(chosen, details, tree.child_count(details), tree)
            [built(members{1}), is_built(members{1})] = as_numpy_scalars(nodes(members{1}), tree);
        end
    end
end

function groups = with_same_texts(chosen, nodes, widths, tree)
% Cut the CHOSEN positions in NODES into a cell row of groups. In a group, the first WIDTHS children
% of every node are the same texts. A node that is like no other is left out.
    groups = cell(1, 0);
    kinds = node_kinds();
    for width = reshape(unique(widths(chosen(widths(chosen) > 0))), 1, [])
        members = chosen(widths(chosen) == width);
        children = first_children(tree, nodes(members), width);
        are_texts = all(reshape(tree.kind(children), size(children)) == kinds.text, 2);
        members = members(are_texts);
        if numel(members) < 2
            continue
        end
        [distinct, ~, places] = unique(children(are_texts, :));
        [~, ~, text_numbers] = unique(tree.values(distinct));
        [~, ~, forms] = unique(reshape(text_numbers(places), [], width), 'rows');
        [forms, order] = sort(forms(:));
        [first, last] = group_bounds(diff(forms) ~= 0);
        found = mat2cell(members(order), last - first + 1, 1)';
        groups = [groups, found(last > first)];  %#ok<AGROW>
    end
end

function children = first_children(tree, nodes, count)
% A matrix with a row for each node.
    children = reshape(tree.links(tree.links_before(nodes) + (1:count)), numel(nodes), count);
end

function [structs, is_built] = as_structs(dicts, values, tree, file)
% The DICTS have the same keys, so they all become structs if the first does.
    children = first_children(tree, dicts, tree.child_count(dicts(1)));
    first = restore_dict(reshape(values(children(1, :)), [], 2), tree, dicts(1), file);
    is_built = isstruct(first);
    structs = cell(size(dicts));
    if is_built
        items = reshape(values(children(:, end / 2 + 1:end)'), [], numel(dicts));
        structs = num2cell(cell2struct(items, fieldnames(first), 1));
    end
end

function [numbers, is_built] = as_numpy_scalars(nodes, tree)
% The NODES are NumPy scalars of one kind and one type. Odd ones are left to RESTORE_LABELLED.
    type = numpy_scalar_type(tree, nodes(1));
    numbers = cell(size(nodes));
    is_built = ~isempty(type) && strcmp(type.kind, 'native');
    if is_built
        [converted, is_built] = convert_class(vertcat(tree.values{nodes}), type.class);
        numbers = num2cell(converted);
    end
end
