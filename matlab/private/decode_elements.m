function components = decode_elements(stored, type, count, tpk, record)
%DECODE_ELEMENTS Turn stored bytes into elements, which stay in their stored order.
%   COMPONENTS = DECODE_ELEMENTS(STORED, TYPE, COUNT, TPK, RECORD) decodes COUNT elements of a
%   record. STORED is a column of uint8, or is already of the class TYPE.word.
%
%   COMPONENTS is a cell of one column, or for a complex type of two: the real and the imaginary
%   parts. They stay apart because reshape and permute drop an imaginary part that is all zero.
    words = stored;
    if ~isa(words, type.word)
        words = from_bytes(words, type.word);
    end
    if tpk.byte_order(record) == 1 && type.word_bytes > 1 && count > 0
        words = swapbytes(words);
    end
    if type.bits < 8 && type.bits > 0
        words = unpack_bits(words, type.bits, count);
    end

    switch type.kind
        case 'native'
            components = {words};
        case 'complex'
            components = {words(1:2:end), words(2:2:end)};
        case 'small_float'
            components = {widen_floats(words, type)};
        case 'packed_integer'
            components = {widen_integers(words, type)};
        case 'bool'
            refuse_invalid(any(words > 1), 'bad_value', tpk.file, ...
                           'has a bool that is neither 0 nor 1', tpk.names(record));
            components = {words ~= 0};
        case 'string'
            components = {decode_strings(words, count, tpk, record)};
    end
end

function patterns = unpack_bits(bytes, bits, count)
% Give each of COUNT packed elements a uint8 of its own.
    [group_bytes, group_elements] = bit_groups(bits);
    filler = zeros(mod(-numel(bytes), group_bytes), 1, 'uint8');
    groups = reshape([bytes; filler], group_bytes, []);
    patterns = zeros(group_elements, size(groups, 2), 'uint8');
    for element = 1:group_elements
        first_bit = (element - 1) * bits;
        byte = floor(first_bit / 8) + 1;
        shift = mod(first_bit, 8);
        shifted = bitshift(groups(byte, :), -shift);
        if shift + bits > 8  % The element goes on in the next byte.
            shifted = bitor(shifted, bitshift(groups(byte + 1, :), 8 - shift));
        end
        patterns(element, :) = bitand(shifted, uint8(2^bits - 1));
    end
    patterns = reshape(patterns(1:count), [], 1);
end

function numbers = widen_floats(patterns, type)
% Look up the single that each bit pattern stands for.
    value_of_pattern = small_float_values(type);
    numbers = zeros(numel(patterns), 1, 'single');
    piece_size = 2^16;  % An index takes eight bytes for each element, so it is kept short.
    for first = 1:piece_size:numel(patterns)
        last = min(first + piece_size - 1, numel(patterns));
        numbers(first:last) = value_of_pattern(double(patterns(first:last)) + 1);
    end
end

function numbers = widen_integers(patterns, type)
% The uint8 or int8 that each pattern of two or four bits stands for.
    numbers = patterns;
    if strcmp(type.class, 'int8')
        % In two's complement, the top bit counts as negative.
        top_bit = bitand(patterns, uint8(2^(type.bits - 1)));
        numbers = int8(patterns) - 2 * int8(top_bit);
    end
end

function strings = decode_strings(stored, count, tpk, record)
% A cell column of char rows, with a uint8 row for each string that is not UTF-8.
    strings = cell(count, 1);
    if count == 0
        return
    end
    if ~isempty(tpk.entries)
        stored = unpad_strings(stored, count, tpk, record);
    end
    edges = [0; double(from_bytes(stored(1:8 * count), 'uint64'))];
    content = reshape(stored(8 * count + 1:end), 1, []);
    sizes = diff(edges);
    refuse_invalid(any(sizes < 0) || edges(end) ~= numel(content), 'bad_value', tpk.file, ...
                   'has strings whose ends do not fit its bytes', tpk.names(record));

    [strings, are_all_text] = split_utf8(content(:), sizes);
    if are_all_text
        return
    end

    % Only a string with bytes outside ASCII can be at fault, so only those are looked at again.
    strings = mat2cell(char(content), 1, sizes')';
    strings(sizes == 0) = {''};

    non_ascii_so_far = cumsum([0, content >= 128]);
    non_ascii_counts = diff(non_ascii_so_far(edges' + 1));
    for n = find(non_ascii_counts > 0)
        bytes = content(edges(n) + 1:edges(n + 1));
        if is_utf8(bytes)
            strings{n} = decode_utf8(bytes);
        else
            strings{n} = bytes;
        end
    end
end
