function value = fitted_to_label(value, like, template, place)
%FITTED_TO_LABEL Refuse an edit that would keep a node's label, and that Python could not restore.
%   VALUE = FITTED_TO_LABEL(VALUE, LIKE, TEMPLATE, PLACE) takes what DRAFT_LIKE takes. The sizes of
%   a torch.Size come back as integers. A value of another sort loses the label, and so passes.
    tree = template.tree;
    kinds = node_kinds();
    label = tree.label_text{like};
    fault = '';
    if any(strcmp(label, {'numpy.dtype', 'torch.dtype', 'torch.device'}))
        text = to_chars(value);
        if is_text(text) && ~strcmp(text, tree.values{like}) && ~is_name_for(label, text)
            fault = sprintf('is %s, which is not the name of a %s', quoted(text), label);
        end
    elseif strcmp(label, 'torch.Size') && iscell(value)
        if all(cellfun(@(item) isscalar(item) && is_whole(item, -2^53), value(:)))
            value = cellfun(@int64, value, 'UniformOutput', false);
        else
            fault = 'is a torch.Size, which holds only whole numbers';
        end
    elseif any(strcmp(label, {'set', 'frozenset'})) && iscell(value)
        if ~are_hashable(value, children_of(tree, like), tree)
            fault = 'is a Python set, which cannot hold arrays, structs or new cells';
        end
    elseif strcmp(label, 'sparse') && isstruct(value) && isscalar(value)
        if ~has_same_indices(value, restore_node(tree, template, like))
            fault = 'is a sparse array in parts, of which only the values can be changed';
        end
    elseif tree.kind(like) == kinds.dict && iscell(value) && ismatrix(value) && size(value, 2) == 2
        fault = fault_of_keys(value(:, 1), like, tree);
    end
    if ~isempty(fault)
        raise_error('cannot_represent', place.file, [place.path ' ' fault], ...
                    'Correct it, or save it without ''Like''.');
    end
end

function answer = is_name_for(label, text)
    types = dtype_table();
    is_number = ~strcmp({types.kind}, 'string');
    if strcmp(label, 'numpy.dtype')
        type_string = '^[<>|](b1|[iu][1248]|f[248]|c(8|16)|[SU]\d{1,6}|O)$';
        answer = any(strcmp(text, {types(is_number).name})) || ...
                 ~isempty(regexp(text, type_string, 'once'));
    elseif strcmp(label, 'torch.dtype')
        answer = any(strcmp(text, {types(is_number & [types.bits] >= 8).name}));
    else
        answer = ~isempty(regexp(text, '^(cpu|cuda|mps|xpu|meta)(:(0|[1-9]\d?))?$', 'once'));
    end
end

function answer = are_hashable(items, likes, tree)
% True if Python can hash each item, given that it takes the form of the node in its place.
    answer = true;
    for n = 1:numel(items)
        item = items{n};
        is_scalar = (is_plain_array(item) && isscalar(item)) || is_text(to_chars(item));
        if ~is_scalar && (n > numel(likes) || ~stays_hashable(item, likes(n), tree))
            answer = false;
            return
        end
    end
end

function answer = stays_hashable(item, like, tree)
    kinds = node_kinds();
    kind = tree.kind(like);
    if iscell(item)
        tuples = {'tuple', 'frozenset', 'torch.Size', 'instance'};
        answer = any(strcmp(tree.label_text{like}, tuples)) && ...
                 (isvector(item) || isempty(item)) && ...
                 are_hashable(item, children_of(tree, like), tree);
    elseif isstruct(item)
        records = {'object', 'range', 'timedelta'};
        answer = isscalar(item) && any(strcmp(tree.label_text{like}, records));
    elseif kind == kinds.none
        answer = isa(item, 'double') && isequal(size(item), [0, 0]);
    elseif kind == kinds.int
        answer = isa(item, 'uint64') && isrow(item) && tree.data_size(like) > 8;
    else
        is_bytes = kind == kinds.bytes || strcmp(tree.label_text{like}, 'bytes');
        answer = strcmp(tree.label_text{like}, 'torch') || ...
                 (is_bytes && isa(item, 'uint8') && isrow(item));
    end
end

function fault = fault_of_keys(keys, like, tree)
% The keys of a dict that is given as a cell with a row for each item.
    fault = '';
    if ~isempty(map_keys_of(tree, like))  % It was a struct or a Map, so it is now a plain cell.
        return
    end
    old_pairs = reshape(children_of(tree, like), [], 2);
    if ~are_hashable(keys, old_pairs(:, 1), tree)
        fault = 'is a Python dict, whose keys cannot be arrays, structs or new cells';
    elseif ~isempty(repeated_texts(cellfun(@key_text, keys(~cellfun(@is_like_no_other, keys)), ...
                                           'UniformOutput', false)))
        fault = 'is a Python dict, which cannot have one key twice';
    end
end

function answer = is_like_no_other(key)
% NaN differs from itself, and an object or a tensor may be known only by its identity.
    if iscell(key)
        answer = any(cellfun(@is_like_no_other, key(:)));
    else
        answer = isstruct(key) || (isfloat(key) && (numel(key) > 1 || any(isnan(key(:)))));
    end
end

function text = key_text(key)
% A text that is the same for keys that Python takes as equal, such as 1, 1.0 and true.
    key = to_chars(key);
    if iscell(key)
        parts = cellfun(@key_text, key, 'UniformOutput', false);
        text = ['(', sprintf('%s,', parts{:}), ')'];
    elseif ischar(key)
        text = sprintf('%d:%s', numel(key), key);
    elseif isscalar(key) && ~isa(key, 'uint8') && double(key) == key
        text = sprintf('%.17g%+.17gi', real(double(key)) + 0, imag(double(key)) + 0);
    else
        text = [class(key), sprintf(' %d', to_bytes(key))];
    end
end

function answer = has_same_indices(parts, old_parts)
    answer = ~isstruct(old_parts) || ~isfield(parts, 'values') || ...
             isequal(rmfield(parts, 'values'), rmfield(old_parts, 'values'));
end
