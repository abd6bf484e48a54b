function texts = json_strings(pieces, file, what)
%JSON_STRINGS The text that each of many JSON strings stands for.
%   TEXTS = JSON_STRINGS(PIECES, FILE, WHAT) takes a cell column of strings with their quotes.
%   WHAT names the object that holds them, in an error.
    texts = pieces;
    if isempty(pieces)
        return
    end
    % JSONDECODE may end a text at a zero. So a zero goes through it as char(1) and 0, and char(1)
    % itself as char(1) and 1.
    [joined, has_marks] = with_zeros_marked(strjoin(pieces', ','));
    texts = decode_json(['[' joined ']'], file, what);
    is_sound = iscellstr(texts) && numel(texts) == numel(pieces);
    if is_sound
        [~, is_sound] = encode_utf8(['', texts{:}]);
    end
    refuse_source(~is_sound, file, [what ' has something else where it needs Unicode text']);
    if has_marks
        texts = strrep(strrep(texts, [char(1) '0'], char(0)), [char(1) '1'], char(1));
    end
end

function [text, has_marks] = with_zeros_marked(text)
    escaped = escaped_positions(text);
    zeros_at = intersect(escaped, strfind(text, 'u0000'));
    has_marks = ~isempty(zeros_at);
    if has_marks
        ends = union(zeros_at, intersect(escaped, strfind(text, 'u0001'))) + 4;
        digits = num2cell(text(ends));
        text(ends) = '1';
        pieces = [mat2cell(text, 1, diff([0, ends(:)', numel(text)])); digits, {''}];
        text = [pieces{:}];
    end
end
