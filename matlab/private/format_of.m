function format = format_of(input)
%FORMAT_OF Say whether a file from OPEN_INPUT is 'tpk', 'npy', 'npz', 'safetensors' or 'index'.
%   The content decides. The name counts only where too little is left of a file to tell.
    start = double(input.start');
    is_cut_from = @(magic) ~isempty(start) && begins_with(magic, start);
    matches = @(magic) begins_with(start, magic) || is_cut_from(magic);
    is_cut_safetensors = any(start) && numel(start) <= 8 && ...
                         ~isempty(strfind(input.file, '.safetensors'));

    if begins_with(start, magic_bytes())
        format = 'tpk';
    elseif matches(npy_magic())
        format = 'npy';
    elseif matches([double('PK'), 3, 4]) || begins_with(start, [double('PK'), 5, 6])
        format = 'npz';
    elseif has_header_size(start) || is_cut_safetensors
        format = 'safetensors';
    elseif begins_as_object(start) || has_mark_and_object(start)
        format = 'index';
    else
        format = 'tpk';  % Its reader says what else the file is.
    end
end

function answer = has_header_size(start)
% A safetensors file starts with eight bytes of a size, of which four are zero, and then JSON.
    answer = begins_as_object(start(9:end)) && ~any(start(5:8));
end

function answer = begins_as_object(codes)
% True if the first of CODES that is no white space opens a JSON object.
    answer = begins_with(codes(~is_json_space(codes)), '{');
end

function answer = has_mark_and_object(start)
% Editors on Windows put the byte order mark of UTF-8 or of UTF-16 before the JSON.
    answer = begins_with(start, [239, 187, 191, double('{')]) || ...
             begins_with(start, [255, 254, double('{')]);
end
