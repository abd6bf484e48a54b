function [listing, remover] = list_npz(input, wanted)
%LIST_NPZ List an .npz file, which is a zip of .npy files.
%   [LISTING, REMOVER] = LIST_NPZ(INPUT, WANTED) takes a file from OPEN_INPUT, and a cell of names
%   and globs. Of an array that none of those selects, only the name is listed. Stored arrays are
%   read where they lie. Compressed ones are unzipped into files that last as long as REMOVER.
    members = read_zip_directory(input);
    names = regexprep(members.name, '\.npy$', '');
    if ~isempty(names) && isequal(names, members.name)
        raise_error('wrong_format', input.file, 'this is a zip, but not an .npz file', ...
                    'If it holds tensors in another format, convert it with ''tensorpack pack''.');
    end
    entries = make_entries(names);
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

    deflated = find(is_readable & members.method == 8);
    [paths, remover] = unzip_members(input, members, deflated);
    is_sound = members.method == 0 & members.size == members.stored_size;
    is_sound(deflated) = ~cellfun('isempty', paths);
    entries = with_refusal(entries, is_readable & ~is_sound, damage_refusal());

    % From here on, an unzipped member is read as a stored one is.
    parts = zeros(size(names));
    parts(deflated) = 1:numel(deflated);
    members.start(deflated) = 0;
    listed = find(is_readable & is_sound);
    starts = read_starts(input, members, listed, paths, parts);
    [entries, is_array] = with_headers(entries, input, members, listed, starts, paths, parts);

    if ~all(is_array)
        warning('tensorpack:left_out', ...
                '%s: left out %s that NumPy did not write, such as %s.', ...
                input.file, counted(sum(~is_array), 'file'), ...
                quoted(members.name{find(~is_array, 1)}));
    end
    listing = make_listing(entries(is_array));
    listing.parts = paths;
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

function starts = read_starts(input, members, listed, paths, parts)
% A cell with the first bytes of each of the LISTED members. They hold all of a usual header.
    sizes = min(members.size(listed), 256);
    starts = cell(size(listed));
    in_zip = find(parts(listed) == 0 & sizes > 0);
    if ~isempty(in_zip)
        [offsets, order] = sort(members.start(listed(in_zip)));
        starts(in_zip(order)) = read_pieces(input, offsets, sizes(in_zip(order)));
    end
    for n = reshape(find(parts(listed) > 0), 1, [])
        starts{n} = read_member(input, members, listed(n), paths, parts, sizes(n));
    end
end

function bytes = read_member(input, members, member, paths, parts, byte_count)
% The first bytes of one member's content.
    if parts(member) > 0
        [input, closer] = open_input(paths{parts(member)});  %#ok<ASGLU>
    end
    bytes = read_bytes(input, members.start(member), byte_count);
end

function [entries, is_array] = with_headers(entries, input, members, listed, starts, paths, parts)
% Fill in the entries of the LISTED members. As in np.load, the content says what is an array.
    is_array = true(size(entries));
    magic = uint8(npy_magic()');
    filled = cell(size(listed));
    headers = {};  % Arrays often have one header, and parsing it takes most of their time.
    parsed = {};
    for n = 1:numel(listed)
        member = listed(n);
        read = @(count) read_member(input, members, member, paths, parts, count);
        start = starts{n};
        try
            if numel(start) < 12 || any(start(1:6) ~= magic)
                is_array(member) = false;
                refuse_source(true, input.file, 'a member is no array');
            end
            header_size = min(npy_header_size(start, input.file), members.size(member));
            if header_size > numel(start)
                start = read(header_size);
            end
            header = char(start(1:header_size)');
            known = find(strcmp(headers, header), 1);
            if isempty(known)
                known = min(numel(headers) + 1, 64);
                parsed{known} = parse_npy_header(start(1:header_size), members.name{member}, ...
                                                 input.file);  %#ok<AGROW>
                headers{known} = header;  %#ok<AGROW>
            end
            entry = parsed{known};
            if isempty(entry.refusal) && header_size + entry.length ~= members.size(member)
                refuse_source(true, input.file, 'an array has another length than its header');
            end
            entry.offset = members.start(member) + header_size;
            entry.member = [members.start(member), members.size(member), members.crc(member)];
        catch failure
            if ~ismember(failure.identifier, {'tensorpack:bad_source', 'tensorpack:wrong_format'})
                rethrow(failure);
            end
            % Damage is the likelier cause, and must not pass for another kind of file.
            entry = entries(member);
            entry.refusal = {'bad_source', 'has a header that does not describe it', ...
                             'Export the file again.'};
            if crc_of(read(members.size(member))) ~= members.crc(member)
                is_array(member) = true;
                entry.refusal = damage_refusal();
            end
        end
        entry.name = entries(member).name;
        entry.part = parts(member);
        filled{n} = entry;
    end
    if ~isempty(listed)
        entries(listed) = vertcat(filled{:});
    end
end
