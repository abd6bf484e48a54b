function [listing, remover] = list_npz(input, wanted)
%LIST_NPZ List an .npz file, which is a zip of .npy files.
%   [LISTING, REMOVER] = LIST_NPZ(INPUT, WANTED) takes a file from OPEN_INPUT, and a cell of names
%   and globs. Of an array that none of those selects, only the name is listed. Stored arrays are
%   read where they lie. Compressed ones are unzipped into a file that lasts as long as REMOVER.
    members = read_zip_directory(input);
    names = regexprep(members.name, '\.npy$', '');
    if ~isempty(names) && isequal(names, members.name)
        raise_error('wrong_format', input.file, 'this is a zip, but not an .npz file', ...
                    'If it holds tensors in another format, convert it with ''tensorpack pack''.');
    end
    entries = make_entries(names);
    is_array = true(size(names));
    is_wanted = are_selected(names, wanted);

    is_unknown = is_wanted & (members.is_locked | ~ismember(members.method, [0, 8]));
    is_too_large = is_wanted & members.method == 8 & ...
                   max(members.size, members.stored_size) >= 2^31;
    advice = 'Convert the file with ''tensorpack pack'', or ask for one from np.savez.';
    entries = with_refusal(entries, is_unknown, ...
                           {'unsupported_encoding', 'is encrypted, or is not deflated', advice});
    entries = with_refusal(entries, is_too_large, ...
                           {'limit', 'is compressed, and takes 2 GiB or more', advice});
    is_readable = is_wanted & ~is_unknown & ~is_too_large;

    is_sound = members.size == members.stored_size;
    stored = find(is_readable & members.method == 0 & is_sound);
    [entries(stored), is_array(stored)] = describe_members(entries(stored), input, members, stored);

    % Once they are unzipped, the other members are read as the stored ones are.
    deflated = find(is_readable & members.method == 8);
    parts = cell(0, 1);
    remover = [];
    if ~isempty(deflated)
        [parts{1}, members.start(deflated), remover] = unzip_members(input, members, deflated);
        is_sound(deflated) = ~isnan(members.start(deflated));
        [entries(deflated).part] = deal(1);
        sound = deflated(is_sound(deflated));
        [unzipped, closer] = open_input(parts{1});  %#ok<ASGLU>
        unzipped.file = input.file;
        [entries(sound), is_array(sound)] = describe_members(entries(sound), unzipped, members, ...
                                                             sound);
    end
    entries = with_refusal(entries, is_readable & ~is_sound, damage_refusal());

    if ~all(is_array)
        warning('tensorpack:left_out', ...
                '%s: left out %s that NumPy did not write, such as %s.', ...
                input.file, counted(sum(~is_array), 'file'), ...
                quoted(members.name{find(~is_array, 1)}));
    end
    listing = make_listing(entries(is_array));
    listing.parts = parts;
end

function is_selected = are_selected(names, wanted)
% A name that has to be changed is known only once all are listed, so then all are selected.
    is_selected = ismember(names, wanted);
    for glob = reshape(wanted(are_globs(wanted)), 1, [])
        is_selected = is_selected | matches_glob(names, glob{1});
    end
    is_selected(:) = is_selected | ~isempty(repeated_texts(names)) | ...
                     any(cellfun('isempty', names)) | any([names{:}] == 0);
end

function entries = with_refusal(entries, is_refused, refusal)
    if any(is_refused)
        [entries(is_refused).refusal] = deal(refusal);
    end
end

function [entries, is_array] = describe_members(entries, input, members, chosen)
% Fill in the ENTRIES of the CHOSEN members, whose content is in INPUT. As in np.load, the content
% says what is an array.
    is_array = true(size(entries));
    starts = read_starts(input, members.start(chosen), members.size(chosen));
    filled = num2cell(entries);
    header = [];
    for n = 1:numel(chosen)
        offset = members.start(chosen(n));
        byte_count = members.size(chosen(n));
        crc = members.crc(chosen(n));
        % Neighbours often have one header, and parsing it takes most of their time.
        if isempty(header) || ~begins_with(starts{n}, header)
            [parsed, header, is_array(n)] = parse_member(input, starts{n}, offset, byte_count);
        end

        has_wrong_length = ~isempty(header) && isempty(parsed.refusal) && ...
                           numel(header) + parsed.length ~= byte_count;
        if isempty(header) || has_wrong_length
            filled{n}.refusal = {'bad_source', 'has a header that does not describe it', ...
                                 'Export the file again.'};
        else
            parsed.name = filled{n}.name;
            parsed.part = filled{n}.part;
            parsed.offset = offset + numel(header);
            parsed.member = [offset, byte_count, crc];
            filled{n} = parsed;
        end

        % Damage must not pass for a faulty writer, an unknown type or another kind of file.
        is_odd = ~isempty(filled{n}.refusal) && ...
                 ~ismember(filled{n}.type_name, {'object', 'structured'});
        if is_odd && crc_of_range(input, offset, byte_count) ~= crc
            is_array(n) = true;
            filled{n}.refusal = damage_refusal();
        end
    end
    if ~isempty(chosen)
        entries = vertcat(filled{:});
    end
end

function starts = read_starts(input, offsets, sizes)
% A cell with the first bytes of each member. They hold all of a usual header.
    starts = cell(size(offsets));
    [~, order] = sort(offsets);
    order = order(sizes(order) > 0);
    if ~isempty(order)
        starts(order) = read_pieces(input, offsets(order), min(sizes(order), 256));
    end
end

function [entry, header, is_array] = parse_member(input, start, offset, byte_count)
% HEADER is the bytes before a member's values, or [] if they are no .npy header.
    entry = [];
    header = [];
    is_array = begins_with(start, npy_magic());
    if ~is_array || numel(start) < 12
        return
    end
    try
        bytes = read_bytes(input, offset, min(npy_header_size(start, input.file), byte_count));
        entry = parse_npy_header(bytes, '', input.file);
        header = bytes;
    catch failure
        if ~ismember(failure.identifier, {'tensorpack:bad_source', 'tensorpack:wrong_format'})
            rethrow(failure);
        end
    end
end
