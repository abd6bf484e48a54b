function [path, starts, remover] = unzip_members(input, members, chosen)
%UNZIP_MEMBERS Inflate some members of a zip into one temporary file.
%   [PATH, STARTS, REMOVER] = UNZIP_MEMBERS(INPUT, MEMBERS, CHOSEN) takes MEMBERS from
%   READ_ZIP_DIRECTORY, and the positions of one or more deflated ones. STARTS has the offset of
%   each in the file PATH, or NaN for one that is damaged. The file lasts as long as REMOVER.
%
%   UNZIP never sees the user's file. It takes all members or none, and makes paths of their names,
%   and in Octave a shell sees the file's name. So it gets a zip of the chosen members alone, with
%   numbers for names.
    folder = tempname();
    mkdir(folder);
    remover = onCleanup(@() remove_folder(folder));
    names = numbered_texts('%08d', 0:numel(chosen));
    paths = joined_texts([folder filesep()], names(2:end));
    unzip_some = @(some) copy_and_unzip(input, members, chosen(some), names([1; some + 1]), folder);

    % A plain zip holds 4 GiB and 65,535 members.
    batch_numbers = [floor(totals_before(members.stored_size(chosen)) / 2^30), ...
                     floor((0:numel(chosen) - 1)' / 2^15)];
    [first, last] = group_bounds(any(diff(batch_numbers, 1, 1), 2));
    calls = file_system();
    is_sound = true(size(chosen));
    for batch = 1:numel(first)
        together = (first(batch):last(batch))';
        if ~unzip_some(together)
            for n = together'  % UNZIP does not say which member is at fault.
                calls.remove(paths{n});
                is_sound(n) = unzip_some(n);
            end
        end
    end

    path = [folder filesep() 'joined'];
    starts = NaN(size(chosen));
    sizes = members.size(chosen);
    starts(is_sound) = join_files(path, paths(is_sound), sizes(is_sound), input.file);
end

function starts = join_files(path, paths, sizes, file)
% Move the content of the files PATHS into one. A file of another size than SIZES says gets NaN.
    [append, closer] = temporary_writer(path, file);  %#ok<ASGLU>
    calls = file_system();
    written = zeros(numel(paths), 1);
    for n = 1:numel(paths)
        [member, member_closer] = open_input(paths{n});  %#ok<ASGLU>
        written(n) = member.disk_size;
        copy_range(member, 0, written(n), append);
        member_closer = [];  %#ok<NASGU> Windows removes no open file.
        calls.remove(paths{n});
    end
    starts = totals_before(written);
    starts(written ~= sizes(:)) = NaN;
end

function is_done = copy_and_unzip(input, members, chosen, names, folder)
% The zip's first member is empty. If even that does not come out, then UNZIP is at fault.
    calls = file_system();
    zip_path = [folder filesep() 'all.zip'];
    first_path = [folder filesep() names{1}];
    calls.remove(first_path);
    write_zip(zip_path, input, members, chosen, names);
    reason = '';
    try
        calls.unzip(zip_path, folder);
    catch failure
        reason = failure.message;
    end
    if ~exist(first_path, 'file') || ~isempty(regexp(lower(reason), 'disk full|no space', 'once'))
        cause = sprintf('cannot unzip into %s (%s)', folder, printable(strtrim(reason)));
        advice = 'Check the free space of tempdir. Octave also needs the program unzip.';
        raise_error('io', input.file, cause, advice);
    end
    is_done = isempty(reason);
end

function write_zip(path, input, members, chosen, names)
% Copy the CHOSEN members' bytes into a new zip, after an empty member.
    count = numel(names);
    each = ones(count, 1);
    stored_sizes = [0; members.stored_size(chosen)];
    name_size = 8;
    version = 20;
    first_of_january_1980 = 33;
    no_flags = 0 * each;
    midnight = 0 * each;
    no_extra_field = 0 * each;
    methods_used = [0; members.method(chosen)];
    crcs = [0; members.crc(chosen)];
    sizes = [0; members.size(chosen)];

    % A member's own header and its entry in the directory have these fields in common.
    shared = [word_columns(uint16([version * each, no_flags, methods_used]))
              word_columns(uint16([midnight, first_of_january_1980 * each]))
              word_columns(uint32([crcs, stored_sizes, sizes]))
              word_columns(uint16([name_size * each, no_extra_field]))];
    name_bytes = uint8(char(names)');
    headers = [repmat(uint8([double('PK'), 3, 4]'), 1, count); shared; name_bytes];
    lengths = size(headers, 1) + stored_sizes;
    directory = [repmat(uint8([double('PK'), 1, 2, version, 0]'), 1, count)
                 shared
                 zeros(10, count, 'uint8')
                 word_columns(uint32(totals_before(lengths)))
                 name_bytes];
    end_record = [uint8([double('PK'), 5, 6]')
                  to_bytes(uint16([0, 0, count, count]))
                  to_bytes(uint32([numel(directory), sum(lengths)]))
                  zeros(2, 1, 'uint8')];

    [append, closer] = temporary_writer(path, input.file);  %#ok<ASGLU>
    append(headers(:, 1));
    for n = 1:numel(chosen)
        append(headers(:, n + 1));
        copy_range(input, members.start(chosen(n)), stored_sizes(n + 1), append);
    end
    append([directory(:); end_record]);
end
