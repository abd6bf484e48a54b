function forest = add_root(forest, draft, place, template)
%ADD_ROOT Add a draft's node to the forest of its children, as the only root.
%   FOREST = ADD_ROOT(FOREST, DRAFT, PLACE, TEMPLATE) takes what ENCODE_VALUES has. Where the 'Like'
%   file has the same node, that is the root, so a parent can tell that nothing in it has changed.
    kinds = node_kinds();
    children = forest.roots;
    if draft.kind == kinds.tensor
        [forest, draft] = add_tensor(forest, draft, place, template);
    end
    forest.tensor_roots(:) = 1;
    if draft.is_like || is_same_node(draft, children, template)
        forest.roots = -draft.like;
        return
    end

    label = 0;
    details = 0;
    if draft.like > 0 && (draft.keeps_label || ~has_fragile_label(template.tree, draft.like))
        label = -template.tree.label(draft.like);
        details = -template.tree.details(draft.like);
    end
    if ~isempty(draft.label)
        [forest, label] = add_text_node(forest, draft.label);
    end
    if ~isempty(draft.details)
        [forest, details] = add_details(forest, draft.details);
    end
    forest = add_node(forest, [draft.kind, label, details], children, draft.data);
    forest.roots = size(forest.heads, 1);
    if draft.kind == kinds.tensor && isempty(draft.data)
        forest.tensor_nodes = forest.roots;
    end
end

function [forest, draft] = add_tensor(forest, draft, place, template)
% A tensor keeps its name from the 'Like' file, unless that name is used in other places too.
    is_named = draft.record > 0 && ~template.is_shared(draft.record);
    if is_named
        name = template.names{draft.record};
        draft.data = encode_utf8(name);
    elseif draft.is_like
        return  % PLAN_TREE_FILE copies a shared tensor once, for all the places that still have it.
    else
        name = place.name;
    end
    is_run = strcmp(draft.label, 'list');
    forest.tensors = {name, draft.array, draft.record, draft.is_vector, is_run, is_named};
    forest.tensor_nodes = 0;
    forest.tensor_roots = 1;
end

function answer = is_same_node(draft, children, template)
% True if the draft, with these nodes as its CHILDREN, is the node that it is like.
    kinds = node_kinds();
    like = draft.like;
    answer = like > 0 && draft.kind ~= kinds.tensor && draft.kind == template.tree.kind(like) && ...
             isequal(draft.data(:), template.tree.data{like}) && ...
             isequal(-children, children_of(template.tree, like));
end

function [forest, node] = add_node(forest, head, children, data)
% HEAD is [kind, label, details].
    node = size(forest.heads, 1) + 1;
    forest.heads(node, :) = [head, numel(children)];
    forest.links = [forest.links; children];
    forest.data{node, 1} = data;
end

function [forest, node] = add_text_node(forest, ascii)
    kinds = node_kinds();
    [forest, node] = add_node(forest, [kinds.text, 0, 0], zeros(0, 1), uint8(ascii(:)));
end

function [forest, node] = add_details(forest, details)
% DETAILS is a struct of ASCII texts.
    kinds = node_kinds();
    texts = [fieldnames(details); struct2cell(details)];
    children = zeros(size(texts));
    for n = 1:numel(texts)
        [forest, children(n)] = add_text_node(forest, texts{n});
    end
    [forest, node] = add_node(forest, [kinds.dict, 0, 0], children, zeros(0, 1, 'uint8'));
end
