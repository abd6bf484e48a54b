function [texts, is_valid] = split_utf8(bytes, sizes)
%SPLIT_UTF8 Turn many pieces of UTF-8, laid end to end, into text at once.
%   [TEXTS, IS_VALID] = SPLIT_UTF8(BYTES, SIZES) takes a uint8 column and the size of each piece.
%   TEXTS is a cell column of char rows. It is of no use unless IS_VALID says that all were UTF-8.
    sizes = sizes(:);
    texts = cell(size(sizes));
    texts(:) = {''};
    has_text = sizes > 0;
    first_bytes = bytes(totals_before(sizes(has_text)) + 1);
    is_valid = is_utf8(bytes) && ~any(first_bytes >= 128 & first_bytes < 192);
    if ~is_valid || ~any(has_text)
        return
    end
    text = decode_utf8(bytes);
    ends = cumsum(sizes(has_text));
    if numel(text) ~= numel(bytes)
        % In UTF-16 a character of four bytes takes two chars, and any other takes one.
        chars_so_far = cumsum(double(bytes < 128 | bytes >= 192) + double(bytes >= 240));
        ends = chars_so_far(ends);
    end
    texts(has_text) = mat2cell(text, 1, diff([0; ends(:)])');
end
