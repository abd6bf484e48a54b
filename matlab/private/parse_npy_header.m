function entry = parse_npy_header(header, name, file)
%PARSE_NPY_HEADER Describe an .npy array, but for its place.
%   ENTRY = PARSE_NPY_HEADER(HEADER, NAME, FILE) takes all the bytes before the values, and gives an
%   element as from MAKE_ENTRIES. The header is Python's text for a dict. It is matched, never run.
    text_start = 11 + 2 * (header(7) > 1);
    header(header >= 128) = uint8('?');  % Only the names of fields have other characters.
    text = char(header(text_start:end)');
    text = regexprep(regexprep(text, '\s+', ' '), ' ?([{}(),:]) ?', '$1');
    if ~strncmp(text, '{', 1)
        raise_error('wrong_format', file, 'this starts as an .npy file does, but is none', ...
                    'Copy the file again.');
    end
    text(text == '"') = '''';
    fields_start = regexp(text, '''descr'':\[', 'end', 'once');
    if ~isempty(fields_start)  % The list of fields may hold any text, so it is taken out.
        fields_end = find(text == ']', 1, 'last');
        text = [text(1:fields_start - 1), '''structured''', text(fields_end + 1:end)];
    end

    item = ['''descr'':u?''[^'']+''|''fortran_order'':(?:True|False)|' ...
            '''shape'':\((?:(?:\d+L?,){1,64}(?:\d+L?)?)?\)'];
    [items, between] = regexp(text, item, 'match', 'split');
    items = sort(items);
    fault = ['the .npy header of ' quoted(name) ' is damaged'];
    is_dict = ~isempty(regexp([between{:}], '^\{u?,u?,u?,?\}$', 'once'));
    refuse_source(~is_dict || numel(items) ~= 3, file, fault);
    refuse_source(~strcmp([items{1}(2), items{2}(2), items{3}(2)], 'dfs'), file, fault);
    quotes = find(items{1} == '''');
    descr = items{1}(quotes(3) + 1:end - 1);
    sizes = items{3};
    sizes(sizes < '0' | sizes > '9') = ' ';

    entry = make_entries({name});
    entry.shape = reshape(sscanf(sizes, '%f'), 1, []);
    entry.memory_order = double(strcmp(items{2}(end - 3:end), 'True'));
    entry = with_numpy_type(entry, descr);
end

function entry = with_numpy_type(entry, descr)
% Fill in what follows from a type such as '<f4' or '>U12'.
    entry.byte_order = double(descr(1) == '>');
    code = descr(1 + any(descr(1) == '<>|='):end);
    kind = code(1:min(end, 1));
    item_size = sscanf(code(2:end), '%f', 1);
    count = prod(entry.shape);
    has_width = ~isempty(regexp(code, '^[SUV]\d+$', 'once'));
    type_name = plain_type_name(code);

    if ~isempty(regexp(code, '^[mM]8(\[\w+\])?$', 'once'))
        type_name = 'int64';
        entry.caveat = sprintf('has NumPy''s times (%s), and comes as int64 counts', code);
    elseif has_width && kind == 'V'
        type_name = 'uint8';
        entry.shape = [entry.shape, item_size];
        entry.memory_order = 2 * entry.memory_order;
        entry.caveat = ['has untyped bytes (NumPy saves bfloat16 so), and comes as uint8 with ' ...
                        'one more axis'];
    elseif has_width
        type_name = 'string';
        entry.text_unit = 1 + 3 * (kind == 'U');
        item_size = item_size * entry.text_unit;
        if item_size == 0 && count > 2^20  % No bytes of the file stand behind these.
            entry.refusal = {'limit', 'has over a million strings of no width', 'Leave it out.'};
        end
    elseif isempty(type_name)
        entry = as_unreadable(entry, descr);
        return
    end
    types = dtype_table();
    entry.dtype = find(strcmp({types.name}, type_name));
    entry.length = count * item_size;
end

function name = plain_type_name(code)
% Our name for one of NumPy's types of numbers, or ''.
    pairs = {'b1', 'bool'; 'i1', 'int8'; 'i2', 'int16'; 'i4', 'int32'; 'i8', 'int64'
             'u1', 'uint8'; 'u2', 'uint16'; 'u4', 'uint32'; 'u8', 'uint64'
             'f2', 'float16'; 'f4', 'float32'; 'f8', 'float64'
             'c8', 'complex64'; 'c16', 'complex128'};
    name = attr_value(pairs, code, '');
end

function entry = as_unreadable(entry, descr)
% An array whose elements MATLAB cannot get from us.
    convert = 'Run ''tensorpack pack FILE OUT.tpk'', which ';
    if strcmp(descr, 'structured')
        entry.type_name = 'structured';
        fault = 'is a structured array';
        advice = [convert 'gives a tensor for each field, or ask for the fields as plain arrays.'];
    elseif strncmp(descr, '|O', 2)
        entry.type_name = 'object';
        fault = 'is an array of pickled Python objects';
        advice = [convert 'finds the arrays in it, or ask for them as plain arrays.'];
    else
        entry.type_name = printable(descr(1:min(end, 40)));
        fault = ['has NumPy''s type ''' entry.type_name ''', which MATLAB has no class for'];
        advice = 'Ask for the array as another type, such as float64.';
    end
    entry.refusal = {'unsupported_dtype', fault, advice};
end
