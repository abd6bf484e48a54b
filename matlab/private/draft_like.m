function draft = draft_like(value, like, template, place)
%DRAFT_LIKE Give a value the form of the node that was in its place in the 'Like' file.
%   DRAFT = DRAFT_LIKE(VALUE, LIKE, TEMPLATE, PLACE) takes a node of TEMPLATE.tree, and a PLACE from
%   PLACES_OF_ITEMS. DRAFT is as in MAKE_DRAFT. It is [] if VALUE is no longer that sort of value.
    tree = template.tree;
    kinds = node_kinds();
    value = fitted_to_label(value, like, template, place);
    switch tree.kind(like)
        case kinds.tensor
            draft = tensor_like(value, like, template);
        case kinds.list
            draft = list_like(value, like, tree);
        case kinds.dict
            draft = dict_like(value, like, template, place);
        case kinds.cell
            draft = cell_like(value, like, tree, place);
        case kinds.struct
            draft = struct_array_like(value, like, tree);
        otherwise
            draft = scalar_like(value, like, tree);
    end
    if ~isempty(draft) && isempty(draft.label)
        draft.like = like;
    end
end

function draft = scalar_like(value, like, tree)
    kinds = node_kinds();
    kind = tree.kind(like);
    draft = [];
    if kind == kinds.text
        value = to_chars(value);
        if is_text(value)
            [bytes, is_unicode] = encode_utf8(value);
            if is_unicode
                draft = make_draft('text', bytes);
            end
        end
    elseif is_plain_array(value)
        draft = number_like(value, kind, tree.data_size(like));
    end
    if ~isempty(draft) && strcmp(tree.label_text{like}, 'numpy')
        type = numpy_scalar_type(tree, like);
        is_widened = ~isempty(type) && any(strcmp(type.kind, {'small_float', 'packed_integer'}));
        draft.keeps_label = isempty(type) || (isa(value, type.class) && ~is_widened);
    end
end

function draft = number_like(value, kind, old_data_size)
% The draft of a scalar node of this KIND, if the plain array VALUE can be one.
    kinds = node_kinds();
    is_real_row = isreal(value) && isrow(value);
    draft = [];
    if kind == kinds.none && isa(value, 'double') && isequal(size(value), [0, 0])
        draft = make_draft('none');
    elseif kind == kinds.bytes && isa(value, 'uint8') && is_real_row
        draft = make_draft('bytes', value(:));
    elseif kind == kinds.int && old_data_size > 8 && isa(value, 'uint64') && is_real_row && ...
           numel(value) > 1
        draft = make_draft('int', to_bytes(value));
    elseif ~isscalar(value)
        return
    elseif kind == kinds.bool && islogical(value)
        draft = make_draft('bool', uint8(value));
    elseif kind == kinds.int && isreal(value) && (isinteger(value) || is_whole_float(value))
        draft = draft_integer(value);
    elseif kind == kinds.float && isfloat(value) && isreal(value)
        draft = make_draft('float', to_bytes(double(value)));
    elseif kind == kinds.complex && isfloat(value)
        draft = make_draft('complex', to_bytes(double([real(value), imag(value)])));
    end
end

function answer = is_whole_float(number)
    answer = is_whole(number, -2^63) && number < 2^63;
end

function draft = tensor_like(value, like, template)
    tree = template.tree;
    record = tree.record(like);
    refuse_unknown_types(template, record);
    types = dtype_table();
    type = types(template.dtype(record));
    label = tree.label_text{like};
    [array, fits] = array_like(value, label, type);
    if ~fits
        draft = [];
        if is_run_label(label) && ~strcmp(label, 'list') && is_cell_vector(value)
            draft = draft_container('list', value);  % It is still a tuple or a set, but no run.
        end
        return
    end

    draft = draft_tensor(array, '');
    draft.record = record;
    old_shape = shape_of(template, record);
    draft.is_like = isequal(with_rank(size(array), numel(old_shape)), old_shape);
    % NumPy's label holds for numbers and dates of any size, but not for text of any width.
    has_text = strcmp(type.kind, 'string') || ...
               ~isempty(regexp(detail_text(tree, like, 'dtype'), '^.[SU]', 'once'));
    draft.keeps_label = strcmp(label, 'numpy') && ~has_text;
    if template.is_shared(record) || (has_text && ~isempty(label))
        draft.is_like = isequaln(array, read_like(template, record, true));
    end
end

function [array, fits] = array_like(value, label, type)
% VALUE as the array that a tensor of this LABEL and TYPE would store.
    array = value;
    if is_run_label(label)
        [array, fits] = run_like(value, type);
    elseif strcmp(type.kind, 'string')
        array = to_chars(value);
        fits = iscell(array) && all(cellfun(@is_string_item, array(:)));
    elseif ischar(value)
        array = cast(double(value), char_unit_class());
        fits = strcmp(label, 'char') && (isa(array, type.class) || all(array(:) < 128));
    elseif any(strcmp(label, {'bytes', 'bytearray'}))
        fits = isa(value, 'uint8') && isreal(value) && isrow(value);
    elseif strcmp(label, 'char')
        fits = isa(value, type.class) && isreal(value);
    else
        fits = is_plain_array(value) && (isreal(value) || isfloat(value));
    end
end

function answer = is_string_item(item)
    if is_text(item)
        [~, answer] = encode_utf8(item);
    else
        answer = isa(item, 'uint8') && isreal(item) && isrow(item);
    end
end

function [column, fits] = run_like(items, type)
% The numbers in a cell, if each has the run's class. A whole double may stand for an int64.
    column = [];
    fits = is_cell_vector(items) && ~isempty(items);
    if ~fits
        return
    end
    if strcmp(type.class, 'int64')
        for n = reshape(find(are_real_scalars(items, 'double')), 1, [])
            [integer, is_exact] = convert_class(items{n}, 'int64');
            if is_exact
                items{n} = integer;
            end
        end
    end
    fits = all(are_real_scalars(items, type.class));
    if fits
        column = vertcat(items{:});
    end
end

function answer = is_cell_vector(value)
    answer = iscell(value) && (isvector(value) || isempty(value));
end

function draft = list_like(value, like, tree)
    draft = [];
    if is_cell_vector(value)
        draft = draft_container('list', value);
        draft.item_likes = likes_by_position(children_of(tree, like), numel(value));
    end
end

function likes = likes_by_position(children, count)
% The first COUNT of CHILDREN, and then zeros.
    padded = [children; zeros(count, 1)];
    likes = padded(1:count, 1);
end

function draft = cell_like(value, like, tree, place)
    if iscell(value)
        draft = draft_container('cell', value, with_rank(size(value), numel(tree.values{like})));
    elseif isa(value, 'string') && strcmp(tree.label_text{like}, 'matlab.string')
        draft = draft_value(value, place);
        draft.label = '';
        draft.keeps_label = true;
    else
        draft = [];
        return
    end
    draft.item_likes = likes_by_position(children_of(tree, like), numel(draft.items));
end

function draft = struct_array_like(value, like, tree)
% Fields are matched by name, and elements by position.
    draft = [];
    if ~isstruct(value) || ~are_field_names(fieldnames(value))
        return
    end
    [old_fields, old_names] = struct_fields_of(tree, like);
    names = reshape(fieldnames(value), [], 1);
    [is_old, old_places] = ismember(names, old_fields);
    if any(is_old)
        names(is_old) = old_names(old_places(is_old));
    end
    draft = draft_struct_array(value, names, with_rank(size(value), numel(tree.values{like})));
    draft.syntax = '.';

    children = children_of(tree, like);
    likes = zeros(numel(names), numel(value));
    if any(is_old)
        old_likes = reshape(children(2:end), numel(old_fields), []);
        shared = 1:min(numel(value), size(old_likes, 2));
        likes(is_old, shared) = old_likes(old_places(is_old), shared);
    end
    draft.item_likes = [children(1); likes(:)];
end
