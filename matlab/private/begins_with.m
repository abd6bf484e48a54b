function answer = begins_with(codes, prefix)
%BEGINS_WITH True if the vector of numbers CODES starts with PREFIX, which is numbers or chars.
    count = numel(prefix);
    answer = numel(codes) >= count && all(reshape(codes(1:count), [], 1) == double(prefix(:)));
end
