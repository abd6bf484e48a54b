function listing = list_npy(input)
%LIST_NPY List an .npy file, whose array is named after the file.
%   LISTING = LIST_NPY(INPUT) takes a file from OPEN_INPUT. Several calls of np.save on one open
%   file leave several arrays, and all are listed.
    name = stem_of(input.file);
    entries = {};
    position = 0;
    following = input.start;
    while isempty(entries) || begins_with(following, npy_magic())
        require_size(input, position + 12);
        header_size = npy_header_size(following, input.file);
        require_size(input, position + header_size);
        header = read_bytes(input, position, header_size);
        entry = parse_npy_header(header, name, input.file);
        entry.offset = position + header_size;
        entries{end + 1} = entry;  %#ok<AGROW>
        if ~isempty(entry.refusal)  % Nothing says where such an array ends.
            following = [];
            break
        end
        position = entry.offset + entry.length;
        require_size(input, position);
        following = read_bytes(input, position, min(12, input.disk_size - position));
    end
    refuse_trailing_bytes(input, entries{1}, position, following);
    listing = make_listing(vertcat(entries{:}));
end

function name = stem_of(file)
% The file's name without its folder and its last suffix.
    [~, name, suffix] = fileparts(file);
    if isempty(name)
        name = suffix;
    end
    [~, is_valid] = encode_utf8(name);
    if ~is_valid
        name = 'tensor';
    end
end

function refuse_trailing_bytes(input, first, position, following)
% Only the line ending that some tools add to any file may follow the last array.
    if isempty(following)
        return
    end
    line_ending = uint8([13; 10]);
    if isequal(read_bytes(input, first.offset - 1, 2), line_ending)
        raise_error('trailing_data', input.file, ...
                    'a transfer in text mode has changed its line feeds, and moved its values', ...
                    'Copy the file again in binary mode.');
    end
    if ~isequal(following, line_ending) && ~isequal(following, line_ending(2))
        cause = sprintf('the file has %d bytes, but its last array ends after %d', ...
                        input.disk_size, position);
        raise_error('trailing_data', input.file, cause, 'Copy or save the file again.');
    end
end
