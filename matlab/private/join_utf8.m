function [bytes, sizes, is_valid] = join_utf8(texts)
%JOIN_UTF8 Turn many texts into UTF-8, laid end to end.
%   [BYTES, SIZES, IS_VALID] = JOIN_UTF8(TEXTS) takes a cell of char rows, and gives two columns.
%   IS_VALID is true if all were Unicode text.
    bytes = uint8(reshape(['', texts{:}], [], 1));
    sizes = cellfun('prodofsize', texts(:));
    is_valid = true;
    if any(bytes >= 128)
        [pieces, are_valid] = cellfun(@encode_utf8, texts(:), 'UniformOutput', false);
        bytes = vertcat(pieces{:});
        sizes = cellfun('prodofsize', pieces);
        is_valid = all([are_valid{:}]);
    end
end
