function [keys, values] = json_members(text, file, what)
%JSON_MEMBERS Cut a JSON object into its keys, and the JSON of its values.
%   [KEYS, VALUES] = JSON_MEMBERS(TEXT, FILE, WHAT) takes a char row, and gives two cell columns.
%   WHAT names the object in an error. JSONDECODE would make field names of the keys, and would
%   keep only the last value of a key that is there twice.
    require = @(is_sound) refuse_source(~is_sound, file, [what ' is not valid JSON']);
    signs = signs_outside_strings(text);
    sign_chars = text(signs);
    is_opening = sign_chars == '{' | sign_chars == '[';
    is_closing = sign_chars == '}' | sign_chars == ']';
    depths = cumsum(is_opening - is_closing);
    require(numel(signs) >= 2 && sign_chars(1) == '{' && sign_chars(end) == '}' && ...
            all(depths(1:end - 1) > 0) && depths(end) == 0 && ...
            all(is_json_space(text([1:signs(1) - 1, signs(end) + 1:end]))));
    refuse_source(depths > 100, file, [what ' is nested over 100 deep']);

    keys = cell(0, 1);
    values = cell(0, 1);
    if numel(signs) == 2 && all(is_json_space(text(signs(1) + 1:signs(2) - 1)))
        return
    end
    separators = signs(depths == 1 & ~is_opening & ~is_closing);
    require(mod(numel(separators), 2) == 1 && all(text(separators(1:2:end)) == ':') && ...
            all(text(separators(2:2:end)) == ','));

    % Each piece runs from the first sign that is no space to the last, between two separators.
    is_solid = ~is_json_space(text);
    solid = find(is_solid);
    solid_so_far = cumsum(is_solid);
    edges = [signs(1), separators, signs(end)];
    firsts = solid(solid_so_far(edges(1:end - 1)) + 1);
    lasts = solid(solid_so_far(edges(2:end)) - 1);
    require(all(lasts >= firsts));
    sizes = lasts - firsts + 1;
    pieces = mat2cell(text(range_index(firsts, sizes)'), 1, sizes)';

    keys = json_strings(pieces(1:2:end), file, what);
    values = pieces(2:2:end);
    repeated = repeated_texts(keys);
    if ~isempty(repeated)
        refuse_source(true, file, sprintf('%s has the key %s twice', what, quoted(repeated{1})));
    end
end

function signs = signs_outside_strings(text)
% A row with the position of each bracket, comma and colon that is part of no string.
    is_quote = text == '"';
    is_quote(escaped_positions(text)) = false;
    is_sign = text == ',' | text == ':' | text == '{' | text == '}' | text == '[' | text == ']';
    marks = find(is_quote | is_sign);
    is_in_string = mod(cumsum(is_quote(marks)), 2) == 1;
    signs = marks(is_sign(marks) & ~is_in_string);
end
