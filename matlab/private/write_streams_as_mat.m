function names = write_streams_as_mat(path, streams, lengths, adlers, file)
%WRITE_STREAMS_AS_MAT Wrap zlib streams as the variables of a MAT file: see INFLATE_STREAMS.
%   NAMES = WRITE_STREAMS_AS_MAT(PATH, STREAMS, LENGTHS, ADLERS, FILE) takes a cell of streams, a
%   column of their inflated lengths, and a row of ADLER_SUMS for each. NAMES is a char matrix with
%   a row for each variable. A variable is filler, and then what its stream gives.
    count = numel(streams);
    names = reshape(sprintf('v%07d', 1:count), [], count)';
    [filler, filler_blocks] = make_filler(path);
    zero_counts = mod(-(numel(filler) + lengths), 8);
    headers = array_headers(names, zero_counts + numel(filler) + lengths);

    % Each variable is its header, some zeros, the filler and the plane.
    header_size = size(headers, 1);
    header_sums = [header_size + (header_size:-1:1) * double(headers); 1 + sum(double(headers))]';
    sums = join_adlers(header_sums, [zero_counts, ones(count, 1)], zero_counts);
    sums = join_adlers(sums, adler_sums(filler), numel(filler));
    sums = join_adlers(sums, adlers, lengths);
    checks = uint8([floor(sums(:, 1) / 256), mod(sums(:, 1), 256), ...
                    floor(sums(:, 2) / 256), mod(sums(:, 2), 256)]');

    stored_sizes = header_size + zero_counts;
    starts = stream_starts(stored_sizes);
    spare = spare_bytes();
    envelope_size = 6;  % A stream's own header and Adler-32 are left out.
    block_sizes = numel(filler_blocks) + cellfun('prodofsize', streams(:)) - envelope_size;
    element_sizes = size(starts, 1) + stored_sizes + block_sizes + size(checks, 1) + numel(spare);
    compressed_element = 15;
    tags = word_columns(uint32([compressed_element * ones(count, 1), element_sizes]));

    fronts = [tags; starts; headers];
    parts = cell(6, count);
    for n = 1:count
        parts(:, n) = {fronts(:, n); zeros(zero_counts(n), 1, 'uint8'); filler_blocks; ...
                       streams{n}(3:end - 4); checks(:, n); spare};
    end
    [append, closer] = temporary_writer(path, file);  %#ok<ASGLU>
    append(vertcat(mat_file_header(), parts{:}));
end

function [filler, blocks] = make_filler(path)
% Over 32 KiB of bytes that no file can foresee, and deflate blocks that give them and end on a
% whole byte. They are 32 letters of the random file name in PATH, and then copies of those.
    [~, random_name] = fileparts(path);
    period = 32;
    seed = uint8(random_name(mod(-period:-1, numel(random_name)) + 1))';
    copy_length = 258;
    copy_count = 128;
    filler = reshape(seed(:, ones(1, 1 + copy_count * copy_length / period)), [], 1);

    % These are bits in the order of the stream, in the fixed codes of RFC 1951, section 3.2.6.
    fixed_block = '010';
    copy = ['11000101', '01001', '111'];  % Length symbol 285, and distance symbol 9 plus 7.
    end_of_block = '0000000';
    stored_block = '000';
    bits = [fixed_block, repmat(copy, 1, copy_count), end_of_block, stored_block] - '0';
    bits = [bits, zeros(1, mod(-numel(bits), 8))];
    copies = uint8(2 .^ (0:7) * reshape(bits, 8, []))';
    blocks = [0; stored_block_sizes(period); seed; copies; stored_block_sizes(0)];
end

function header = mat_file_header()
% Text, no subsystem data, the version, and the mark of a little-endian file.
    text = uint8(sprintf('%-116s', 'MATLAB 5.0 MAT-file, written by tpk_read to be deleted'));
    header = [text, zeros(1, 8, 'uint8'), uint8([0, 1]), uint8('IM')]';
end

function headers = array_headers(names, lengths)
% For each name of 8 characters, a column with the bytes that come before a uint8 column's values.
    int8_element = 1;
    uint8_element = 2;
    int32_element = 5;
    uint32_element = 6;
    matrix_element = 14;
    uint8_class = 9;
    rest_of_header = 56;
    each = ones(size(lengths));
    matrix_tag = [matrix_element * each, rest_of_header + lengths];
    flags = each * [uint32_element, 8, uint8_class, 0];
    dimensions = [each * [int32_element, 8], lengths, each];
    name_tag = each * [int8_element, 8];
    values_tag = [uint8_element * each, lengths];
    headers = [word_columns(uint32([matrix_tag, flags, dimensions, name_tag]))
               uint8(names')
               word_columns(uint32(values_tag))];
end

function starts = stream_starts(stored_sizes)
% For each size, a column with a zlib header and the start of a stored block that is not the last.
    zlib_header_and_block_type = uint8([120; 1; 0]);
    starts = [repmat(zlib_header_and_block_type, 1, numel(stored_sizes))
              stored_block_sizes(stored_sizes)];
end

function bytes = stored_block_sizes(sizes)
% For each size, a column with the size and its complement, as a stored block has them.
    bytes = word_columns(uint16([sizes, 65535 - sizes]));
end

function sums = join_adlers(first, second, second_lengths)
% The ADLER_SUMS of two runs of bytes together, from those of each. There is a row for each pair.
    modulus = 65521;
    high = first(:, 1) + second(:, 1) + mod(second_lengths, modulus) .* (first(:, 2) - 1);
    low = first(:, 2) + second(:, 2) - 1;
    sums = mod([high, low], modulus);
end

function spare = spare_bytes()
% Octave accepts a stream that has no end, if its variable has no more bytes. With zeros to read
% on into, such a stream fails instead. MATLAB gets a file that is exactly as its manual describes.
    longer_than_any_block_header = 600;
    spare = zeros(is_octave() * longer_than_any_block_header, 1, 'uint8');
end
