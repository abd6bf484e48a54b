function answer = is_json_space(codes)
%IS_JSON_SPACE True for each of the chars or CODES that JSON takes as white space.
    answer = codes == 32 | codes == 10 | codes == 13 | codes == 9;
end
