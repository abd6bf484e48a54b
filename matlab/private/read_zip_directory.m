function members = read_zip_directory(input)
%READ_ZIP_DIRECTORY List the files in a zip, without its folders.
%   MEMBERS = READ_ZIP_DIRECTORY(INPUT) takes a file from OPEN_INPUT. MEMBERS has these columns:
%     name         A cell of char rows.
%     method       0 if the member is stored, and 8 if it is deflated.
%     is_locked    True if it is encrypted.
%     crc, size    The CRC-32 and the length of its content.
%     stored_size  The length of its bytes in the zip.
%     start        The offset of those bytes.
    [count, directory_start, directory_size] = find_directory(input);
    directory = double(read_bytes(input, directory_start, directory_size));
    starts = entry_starts(directory, count, input.file);
    field = @(place, width) numbers_at(directory, starts + place, width);
    name_sizes = field(28, 2);
    extra_sizes = field(30, 2);

    places = [field(24, 4), field(20, 4), field(42, 4)];
    for n = reshape(find(any(places == 2^32 - 1, 2)), 1, [])
        extra = directory(starts(n) + 46 + name_sizes(n) + (1:extra_sizes(n)));
        places(n, :) = with_zip64_values(places(n, :), extra, input.file);
    end
    name_bytes = uint8(directory(range_index(starts + 46 + 1, name_sizes)));
    [members.name, is_valid] = split_utf8(name_bytes, name_sizes);
    refuse_source(~is_valid, input.file, 'a name in its zip directory is not UTF-8');
    members.method = field(10, 2);
    members.is_locked = mod(field(8, 2), 2) == 1;
    members.crc = field(16, 4);
    members.size = places(:, 1);
    members.stored_size = places(:, 2);
    members.start = content_starts(input, places, name_bytes, name_sizes, directory_start);

    is_folder = members.size == 0 & ~cellfun('isempty', regexp(members.name, '/$', 'once'));
    members = structfun(@(column) column(~is_folder, 1), members, 'UniformOutput', false);
    refuse_source(~isempty(repeated_texts(members.name)), input.file, ...
                  'its zip directory lists a name twice');
end

function numbers = numbers_at(bytes, starts, width)
% The little-endian integer of WIDTH bytes at each of STARTS, which count from 0.
    numbers = reshape(bytes(starts(:) + (1:width)), [], width) * 256 .^ (0:width - 1)';
end

function refuse_directory(is_broken, file)
    refuse_source(is_broken, file, 'its zip directory is damaged');
end

function [count, start, byte_count] = find_directory(input)
% A record at the end of the zip says where the directory is. A comment may follow it.
    record_size = 22;
    tail_start = max(0, input.disk_size - record_size - 2^16);
    tail = read_bytes(input, tail_start, input.disk_size - tail_start);
    record = max(strfind(char(tail(1:end - record_size + 4)'), ['PK' char([5, 6])])) - 1;
    if isempty(record)
        raise_error('truncated', input.file, ...
                    'the file is cut short: the directory at the end of the zip is missing', ...
                    'Copy the file again.');
    end
    tail = double(tail);
    count = numbers_at(tail, record + 10, 2);
    byte_count = numbers_at(tail, record + 12, 4);
    start = numbers_at(tail, record + 16, 4);

    % A large zip has wider numbers, in a record that comes before a pointer to it.
    zip64_record = record - 20 - 56;
    if zip64_record >= 0 && isequal(tail(zip64_record + (1:4))', [double('PK'), 6, 6])
        count = numbers_at(tail, zip64_record + 32, 8);
        byte_count = numbers_at(tail, zip64_record + 40, 8);
        start = numbers_at(tail, zip64_record + 48, 8);
        record = zip64_record;
    end
    if start + byte_count < tail_start + record
        raise_error('trailing_data', input.file, ...
                    'the file has more than one zip, or other bytes before its last', ...
                    'Convert it with ''tensorpack pack'', which reads every zip in it.');
    end
    refuse_directory(start + byte_count > tail_start + record || 46 * count > byte_count, ...
                     input.file);
end

function starts = entry_starts(directory, count, file)
% Where each entry starts. Its fixed part ends with the sizes of the three parts that follow it.
    fixed_size = 46;
    starts = zeros(count, 1);
    position = 0;
    for n = 1:count
        if position + fixed_size > numel(directory)
            refuse_directory(true, file);
        end
        starts(n) = position;
        position = position + fixed_size + [1, 256, 1, 256, 1, 256] * directory(position + (29:34));
    end
    signature = 33639248;  % PK, 1, 2
    refuse_directory([position ~= numel(directory); ...
                      numbers_at(directory, starts, 4) ~= signature], file);
end

function places = with_zip64_values(places, extra, file)
% Each number that is too large for its field is in the extra field with the tag 1.
    is_wide = places == 2^32 - 1;
    while numel(extra) >= 4 && numbers_at(extra, 0, 2) ~= 1
        extra = extra(5 + numbers_at(extra, 2, 2):end);
    end
    refuse_directory(numel(extra) < 4 + 8 * sum(is_wide), file);
    places(is_wide) = numbers_at(extra, 4 + 8 * (0:sum(is_wide) - 1), 8);
end

function starts = content_starts(input, places, name_bytes, name_sizes, directory_start)
% Each member has a header of its own, whose length only that header gives. No checksum covers a
% name, so the header's copy of it must agree with the directory's.
    fixed_size = 30;
    starts = places(:, 3);
    if isempty(starts)
        return
    end
    [sorted, order] = sort(starts);
    limits = zeros(size(starts));
    limits(order) = [sorted(2:end); directory_start];
    sizes = fixed_size + name_sizes;
    refuse_directory(starts + sizes > limits, input.file);
    headers = cell(size(starts));
    headers(order) = read_pieces(input, sorted, sizes(order));
    headers = double(vertcat(headers{:}));

    header_starts = totals_before(sizes);
    field = @(place, width) numbers_at(headers, header_starts + place, width);
    own_name_bytes = headers(range_index(header_starts + fixed_size + 1, name_sizes));
    starts = starts + sizes + field(28, 2);
    signature = 67324752;  % PK, 3, 4
    refuse_directory([field(0, 4) ~= signature; field(26, 2) ~= name_sizes; ...
                      own_name_bytes ~= name_bytes; starts + places(:, 2) > limits], input.file);
end
