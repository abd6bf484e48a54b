function answer = same_stored_bytes(first, second, file)
%SAME_STORED_BYTES True if two tensors of one type and order would be stored alike.
%   ANSWER = SAME_STORED_BYTES(FIRST, SECOND, FILE) takes two structs from PLAN_TENSOR.
    if first.copy_of > 0
        answer = first.copy_of == second.copy_of;
        return
    end
    answer = isequal(first.shape, second.shape);
    piece = 1;
    while answer && piece <= first.pieces.count
        answer = isequal(encode_elements(first, piece, file), encode_elements(second, piece, file));
        piece = piece + 1;
    end
end
