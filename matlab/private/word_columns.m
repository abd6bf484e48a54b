function bytes = word_columns(words)
%WORD_COLUMNS A column of little-endian bytes for each row of the integer matrix WORDS.
    bytes = reshape(to_bytes(words'), [], size(words, 1));
end
