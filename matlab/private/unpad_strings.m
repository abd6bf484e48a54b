function stored = unpad_strings(padded, count, tpk, record)
%UNPAD_STRINGS Turn NumPy's text into the bytes that a .tpk has for it (SPEC.md section 4).
%   STORED = UNPAD_STRINGS(PADDED, COUNT, TPK, RECORD) takes the bytes of COUNT strings, each filled
%   up with zeros to one width. A character is one byte, or a code point of four.
    is_unicode = tpk.entries(record).text_unit == 4;
    units = padded;
    if is_unicode
        units = from_bytes(padded, 'uint32');
        if tpk.byte_order(record) == 1 && ~isempty(units)
            units = swapbytes(units);
        end
    end
    units = reshape(units, numel(units) / count, count);

    % Only the zeros at the end of a string are padding.
    is_kept = flipud(cummax(uint8(flipud(units ~= 0)), 1)) > 0;
    content = reshape(units(is_kept), [], 1);
    ends = cumsum(sum(is_kept, 1))';
    if is_unicode && any(content >= 128)
        is_no_character = content > 1114111 | (content >= 55296 & content < 57344);
        refuse_invalid(any(is_no_character), 'bad_value', tpk.file, ...
                       'has text with a code that is no Unicode character', tpk.names(record));
        [content, sizes] = utf8_of_code_points(double(content));
        bytes_so_far = [0; cumsum(sizes)];
        ends = bytes_so_far(ends + 1);
    end
    stored = [to_bytes(uint64(ends)); uint8(content)];
end

function [bytes, sizes] = utf8_of_code_points(codes)
% NATIVE2UNICODE is not documented to keep zeros, or a byte order mark at the start.
    sizes = 1 + (codes >= 2^7) + (codes >= 2^11) + (codes >= 2^16);
    leads = [0; 192; 224; 240];
    [bytes_left, code_of_byte] = range_index(1 - sizes, sizes);
    bytes = 128 + mod(floor(codes(code_of_byte) ./ 64 .^ -bytes_left), 64);
    bytes(totals_before(sizes) + 1) = leads(sizes) + floor(codes ./ 64 .^ (sizes - 1));
end
