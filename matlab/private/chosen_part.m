function tree = chosen_part(tree, paths, file)
%CHOSEN_PART Apply the option 'Only' of tpk_restore: make the last node that part of the tree.
%   TREE = CHOSEN_PART(TREE, PATHS, FILE) takes a TREE from READ_TREE, and a cell column of dotted
%   paths. A dict loses its other keys, and any other container has [] for its other items. A path
%   may end inside a key, as fc does in the key fc.weight.
    root = numel(tree.kind);
    if isempty(paths) && tree.child_count(root) == 0
        return
    end
    kinds = node_kinds();
    [tree, nothing] = with_node(tree, kinds.none, [], zeros(0, 1), 0);
    [tree, is_found] = with_part_of(tree, root, paths, nothing);
    if all(is_found)
        return
    end
    advice = 'A path is keys and positions from 0, with dots between them.';
    steps = steps_of(tree, root);
    if ~isempty(steps)
        shown = cellfun(@quoted, steps(1:min(end, 5))', 'UniformOutput', false);
        advice = sprintf('%s It may start with %s.', advice, strjoin(shown, ', '));
    end
    raise_error('not_found', file, ['nothing has the path ' quoted(paths{find(~is_found, 1)})], ...
                advice);
end

function [tree, is_found] = with_part_of(tree, node, paths, nothing)
% Add a last node with what PATHS lead to from NODE, and say for each whether that is anything.
    [steps, first_item] = steps_of(tree, node);
    children = children_of(tree, node);
    items = children(first_item:end, 1);
    is_whole = false(size(steps));
    is_found = false(size(paths));
    goes_on = false(numel(steps), numel(paths));
    dotted_steps = joined_texts(steps, repmat({'.'}, size(steps)));
    for n = 1:numel(paths)
        dotted = [paths{n} '.'];
        is_within = strncmp(dotted_steps, dotted, numel(dotted));
        is_whole = is_whole | is_within;
        is_found(n) = any(is_within);
        for stop = find(paths{n} == '.')
            goes_on(:, n) = goes_on(:, n) | strcmp(dotted_steps, dotted(1:stop));
        end
    end

    chosen = items .* is_whole;
    for item = reshape(find(any(goes_on, 2)), 1, [])
        own = find(goes_on(item, :));
        rests = cellfun(@(path) path(numel(steps{item}) + 2:end), paths(own), ...
                        'UniformOutput', false);
        [tree, is_found_there] = with_part_of(tree, items(item), rests, nothing);
        is_found(own(is_found_there)) = true;
        if any(is_found_there) && ~is_whole(item)
            chosen(item) = numel(tree.kind);
        end
    end

    kinds = node_kinds();
    if tree.kind(node) == kinds.dict
        children = [children(chosen > 0, 1); chosen(chosen > 0, 1)];
    else
        children(first_item:end) = chosen + nothing * (chosen == 0);
    end
    tree = with_node(tree, tree.kind(node), tree.values{node}, children, node);
end

function [steps, first_item] = steps_of(tree, node)
% A cell column with what each item adds to a path. The children before FIRST_ITEM are no items.
    kinds = node_kinds();
    count = tree.child_count(node);
    children = children_of(tree, node);
    first_item = 1;
    steps = cell(0, 1);
    if tree.kind(node) == kinds.dict && count > 0
        first_item = count / 2 + 1;
        steps = tree.values(children(1:count / 2));
        for n = reshape(find(tree.kind(children(1:count / 2)) ~= kinds.text), 1, [])
            steps{n} = step_of_key(steps{n}, tree.kind(children(n)), n);
        end
    elseif tree.kind(node) == kinds.struct
        first_item = 2;
        [~, fields] = struct_fields_of(tree, node);
        if count > 1
            places = (0:count - 2)';
            steps = joined_texts(numbered_texts('%d.', floor(places / numel(fields))), ...
                                 fields(mod(places, numel(fields)) + 1));
        end
    elseif count > 0
        steps = numbered_texts('%d', 0:count - 1);
    end
end

function text = step_of_key(key, kind, position)
% A key that is no text, as it is in the names of tensors.
    kinds = node_kinds();
    if isscalar(key) && (kind == kinds.int || kind == kinds.float)
        text = num2str(key);
    else
        text = sprintf('%d', position - 1);
    end
end

function [tree, node] = with_node(tree, kind, value, children, whole)
% Add a node that is a part of the node WHOLE, or of none. Only a Map's label holds for a part.
    node = numel(tree.kind) + 1;
    label_text = '';
    references = [0, 0];
    if whole > 0 && strcmp(tree.label_text{whole}, 'matlab.Map')
        label_text = tree.label_text{whole};
        references = [tree.label(whole), tree.details(whole)];
    end
    tree.kind(node, 1) = kind;
    tree.label(node, 1) = references(1);
    tree.details(node, 1) = references(2);
    tree.label_text{node, 1} = label_text;
    tree.values{node, 1} = value;
    tree.record(node, 1) = 0;
    tree.data_size(node, 1) = 0;
    tree.depth(node, 1) = 1 + max([0; tree.depth(children, 1)]);
    tree.child_count(node, 1) = numel(children);
    tree.links_before(node, 1) = numel(tree.links);
    tree.links = [tree.links; children];
end
