function draft = draft_value(value, place)
%DRAFT_VALUE Decide which node stands for a MATLAB value, where no 'Like' file has a say.
%   DRAFT = DRAFT_VALUE(VALUE, PLACE) takes a PLACE from PLACES_OF_ITEMS. See MAKE_DRAFT.
    if is_plain_array(value)
        draft = draft_array(value, place);
    elseif ischar(value)
        draft = draft_chars(value);
    elseif iscell(value)
        draft = draft_cell(value);
    elseif isstruct(value)
        draft = draft_struct(value, place);
    elseif issparse(value) && any(strcmp(class(value), {'double', 'logical'}))
        draft = draft_struct(sparse_parts(value, 'csc', 2), place);
        draft.label = 'sparse';
    elseif isa(value, 'containers.Map')
        draft = draft_map(value, place);
    elseif isa(value, 'string')
        draft = draft_strings(value, place);
    else
        description = class(value);
        if issparse(value)
            description = ['sparse ' description];
        end
        refuse_to_save(place, ['is a ' description ', which cannot be saved'], ...
                       'Leave it out, or save arrays, cells, structs or Maps in its place.');
    end
    if ndims(value) > 32
        raise_error('limit', place.file, [printable(place.path) ' has over 32 dimensions'], ...
                    'Reshape it.');
    end
end

function draft = draft_array(array, place)
    if isinteger(array) && ~isreal(array)
        draft = draft_struct(struct('real', real(array), 'imag', imag(array)), place);
        draft.label = 'matlab.complex';
    elseif isscalar(array) && ~place.needs_tensor
        draft = draft_scalar(array);
    else
        draft = draft_tensor(array, '');
        draft.is_vector = place.needs_vector;
    end
end

function draft = draft_scalar(number)
% A double, a logical and an int64 are Python's own numbers. The other classes are NumPy's.
    if islogical(number)
        draft = make_draft('bool', uint8(number));
    elseif isinteger(number)
        draft = draft_integer(number);
    elseif isreal(number)
        draft = make_draft('float', to_bytes(double(number)));
    else
        draft = make_draft('complex', to_bytes(double([real(number), imag(number)])));
    end
    if ~any(strcmp(class(number), {'double', 'logical', 'int64'}))
        types = dtype_table();
        draft.label = 'numpy';
        draft.details = struct('dtype', types(dtype_of_array(number)).name);
    end
end

function draft = draft_chars(chars)
% Text has no size, so it stands only for a row and for ''.
    has_size_of_text = (isrow(chars) && ~isempty(chars)) || isequal(size(chars), [0, 0]);
    if has_size_of_text
        [bytes, is_unicode] = encode_utf8(chars);
        if is_unicode
            draft = make_draft('text', bytes);
            return
        end
    end
    draft = draft_tensor(cast(double(chars), char_unit_class()), 'char');
end

function draft = draft_cell(items)
% A row is a list. A long list of plain numbers of one class is a run, which is one tensor.
    if ~isrow(items)
        draft = draft_container('cell', items, size(items));
    elseif numel(items) >= shortest_run() && are_plain_numbers(items)
        draft = draft_tensor(vertcat(items{:}), 'list');
        draft.is_vector = true;
    else
        draft = draft_container('list', items);
    end
end

function answer = are_plain_numbers(items)
    first_class = class(items{1});
    answer = any(strcmp(first_class, {'double', 'logical', 'int64'})) && ...
             all(are_real_scalars(items, first_class));
end

function draft = draft_struct(array, place)
    fields = reshape(fieldnames(array), [], 1);
    if ~are_field_names(fields)
        refuse_to_save(place, 'has a field whose name MATLAB does not allow', ...
                       'Use a containers.Map for such keys.');
    end
    if isscalar(array)
        draft = draft_container('dict', [fields; reshape(struct2cell(array), [], 1)]);
    else
        draft = draft_struct_array(array, fields, size(array));
    end
    draft.syntax = '.';
end

function draft = draft_map(map, place)
    map_keys = reshape(keys(map), [], 1);
    for n = 1:numel(map_keys)
        key = map_keys{n};
        if ischar(key)
            map_keys{n} = unicode_text(key, place);
        elseif isfloat(key)
            map_keys{n} = double(key);
        elseif ~isa(key, 'uint64')
            map_keys{n} = int64(key);
        end
    end
    draft = draft_container('dict', [map_keys; reshape(values(map), [], 1)]);
    draft.syntax = '()';
    draft.label = 'matlab.Map';
    draft.details = struct('KeyType', map.KeyType, 'ValueType', map.ValueType);
end

function draft = draft_strings(strings, place)
    texts = cellfun(@(text) unicode_text(text, place), cellstr(strings), 'UniformOutput', false);
    texts(ismissing(strings)) = {[]};
    draft = draft_container('cell', texts, size(texts));
    draft.label = 'matlab.string';
end

function text = unicode_text(text, place)
% A Map's key or a string, in the form that becomes a text node.
    [~, is_unicode] = encode_utf8(text);
    if ~is_unicode
        refuse_to_save(place, 'has a key or a string that is not Unicode', 'Change that text.');
    end
    if isempty(text)
        text = '';
    end
end
