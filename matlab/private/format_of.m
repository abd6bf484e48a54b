function format = format_of(input)
%FORMAT_OF Say whether a file from OPEN_INPUT is 'tpk', 'npy', 'npz', 'safetensors' or 'index'.
%   The content decides. The name counts only where too little is left of a file to tell.
    start = double(input.start');
    starts_with = @(codes) numel(start) >= numel(codes) && all(start(1:numel(codes)) == codes);
    is_cut_from = @(codes) ~isempty(start) && isequal(start, codes(1:min(end, numel(start))));
    first_signs = start(~is_json_space(start));

    if starts_with(double(magic_bytes()'))
        format = 'tpk';
    elseif starts_with(npy_magic()) || is_cut_from(npy_magic())
        format = 'npy';
    elseif starts_with([double('PK'), 3, 4]) || starts_with([double('PK'), 5, 6]) || ...
           is_cut_from([double('PK'), 3])
        format = 'npz';
    elseif has_header_size(start) || (any(start) && numel(start) <= 8 && ...
                                      ~isempty(strfind(input.file, '.safetensors')))
        format = 'safetensors';
    elseif isequal(first_signs(1:min(end, 1)), double('{')) || ...
           starts_with([239, 187, 191, double('{')]) || starts_with([255, 254, double('{')])
        format = 'index';  % Editors on Windows put a byte order mark first.
    else
        format = 'tpk';  % Its reader says what else the file is.
    end
end

function answer = has_header_size(start)
% A safetensors file starts with eight bytes of a size, of which four are zero, and then JSON.
    header = start(9:end);
    signs = header(~is_json_space(header));
    answer = ~isempty(signs) && signs(1) == '{' && ~any(start(5:8));
end
