function metadata = json_metadata(keys, values, key, file)
%JSON_METADATA The attributes in one member of a JSON object, as a cell with a row {key, value}.
%   METADATA = JSON_METADATA(KEYS, VALUES, KEY, FILE) takes an object from JSON_MEMBERS. A value
%   that is no text, number or logical is given as its JSON.
    metadata = cell(0, 2);
    text = attr_value([keys, values], key, 'null');
    if strcmp(text, 'null')
        return
    end
    what = 'its metadata';
    [keys, values] = json_members(text, file, what);
    is_string = strncmp(values, '"', 1);
    values(is_string) = json_strings(values(is_string), file, what);
    for n = reshape(find(~is_string), 1, [])
        decoded = decode_json(values{n}, file, what);
        if ~isempty(regexp(values{n}, '^-?\d{1,15}$', 'once'))
            values{n} = int64(decoded);
        elseif ~isempty(regexp(values{n}, '^-?\d+[.eE]', 'once'))
            values{n} = str2double(values{n});  % JSONDECODE may miss the last bit.
        elseif any(strcmp(values{n}, {'true', 'false'}))
            values{n} = decoded;
        end
    end
    metadata = [keys, values];
end
