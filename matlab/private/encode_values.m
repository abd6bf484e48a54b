function forest = encode_values(family, template)
%ENCODE_VALUES Make the nodes for the items of some containers, and for all that they hold.
%   FOREST = ENCODE_VALUES(FAMILY, TEMPLATE) takes a FAMILY from MAKE_FAMILY, and gives a forest
%   with a root for each of its items (see MAKE_FOREST). TEMPLATE is the 'Like' file, with the
%   fields that PLAN_TREE_FILE adds.
%
%   A call for each item is slow. So the common sorts of item go together, and the items of all the
%   small structs in a family form one family in turn. Thus records are saved a field at a time.
%
%   This is the only function that calls itself, since Octave allows only 256 nested calls.
    refuse_deep_tree(family.depth + 1, family.file);
    [common, is_done] = encode_common_scalars(family, template.tree);
    forests = {common};
    chosen = {find(is_done)};
    rest = find(~is_done);
    places = places_of_items(family, rest);
    items = family.items(rest);
    sorts = sort_items(items, family.likes(rest) == 0 & ~places.needs_tensor);

    if any(sorts.is_array)
        forests{end + 1} = forest_of_arrays(items(sorts.is_array), places.names(sorts.is_array));
        chosen{end + 1} = rest(sorts.is_array);
    end
    for n = 1:numel(sorts.numbers)
        forests{end + 1} = forest_of_numbers(items(sorts.numbers{n}), template);  %#ok<AGROW>
        chosen{end + 1} = rest(sorts.numbers{n});  %#ok<AGROW>
    end
    for n = 1:numel(sorts.containers)
        group = sorts.containers(n);
        inner = make_family(group.draft, group.counts, '', places, group.members);
        children = make_forest(zeros(0, 4), {});
        if ~isempty(inner.items)
            children = encode_values(inner, template);
        end
        forests{end + 1} = add_containers(children, inner);  %#ok<AGROW>
        chosen{end + 1} = rest(group.members);  %#ok<AGROW>
    end

    others = find(sorts.is_other);
    own_forests = cell(1, numel(others));
    for other = 1:numel(others)
        n = others(other);
        place = places;
        place.name = places.names{n};
        place.path = places.paths{n};
        draft = [];
        if family.likes(rest(n)) > 0
            draft = draft_like(items{n}, family.likes(rest(n)), template, place);
        end
        if isempty(draft)
            draft = draft_value(items{n}, place);
        end
        children = make_forest(zeros(0, 4), {});
        if ~isempty(draft.items)
            inner = make_family(draft, numel(draft.items), draft_label(draft, template), places, n);
            children = encode_values(inner, template);
        end
        own_forests{other} = add_root(children, draft, place, template);
    end
    forest = join_forests([forests, own_forests], vertcat(chosen{:}, rest(others)));
end

function label = draft_label(draft, template)
% The label that a draft has of its own, or is sure to take from the 'Like' file.
    label = draft.label;
    if draft.like > 0 && draft.keeps_label
        label = template.tree.label_text{draft.like};
    end
end

function forest = forest_of_arrays(arrays, names)
% A tensor node for each of the plain ARRAYS, which want these NAMES.
    kinds = node_kinds();
    count = numel(arrays);
    forest = make_forest(repmat([kinds.tensor, 0, 0, 0], count, 1), no_data(count));
    forest.tensors = [names, arrays, repmat({0, false, false, false}, count, 1)];
    forest.tensor_nodes = forest.roots;
    forest.tensor_roots = forest.roots;
end

function forest = forest_of_numbers(numbers, template)
% The nodes for real scalars of one class, which differ from those of the first in their data alone.
    draft = draft_value(numbers{1}, struct('needs_tensor', false));
    first = add_root(make_forest(zeros(0, 4), {}), draft, [], template);
    count = numel(numbers);
    joined = vertcat(numbers{:});
    if isfloat(joined)
        joined = double(joined);
    else
        joined = int64(joined);
    end

    % The texts come first and are shared. Each number then has its own details, and its own node.
    text_count = size(first.heads, 1) - 2;
    text_heads = first.heads(1:text_count, :);
    details_heads = repmat(first.heads(end - 1, :), count, 1);
    number_heads = repmat(first.heads(end, :), count, 1);
    number_heads(:, 3) = text_count + (1:count)';
    number_data = mat2cell(to_bytes(joined), 8 * ones(count, 1), 1);
    forest = make_forest([text_heads; details_heads; number_heads], ...
                         [first.data(1:text_count); no_data(count); number_data]);
    forest.links = repmat(first.links, count, 1);
    forest.roots = text_count + count + (1:count)';
end

function forest = add_containers(forest, family)
% Add a node for each container of a FAMILY to the FOREST of their items, as its only roots.
    count = numel(family.counts);
    first = size(forest.heads, 1) + 1;
    forest.heads = [forest.heads; repmat([family.kind, 0, 0], count, 1), family.counts];
    forest.links = [forest.links; forest.roots];
    forest.data = [forest.data; no_data(count)];
    forest.roots = (first:first + count - 1)';
    forest.tensor_roots = family.owners(forest.tensor_roots, 1);
end

function data = no_data(count)
    data = cell(count, 1);
    data(:) = {zeros(0, 1, 'uint8')};
end
