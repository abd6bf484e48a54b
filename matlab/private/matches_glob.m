function is_match = matches_glob(names, glob)
%MATCHES_GLOB For each of a cell of NAMES, whether it equals GLOB or matches it.
%   As in the command tensorpack, * stands for any text, ? for one character, and [1-3] and [!1-3]
%   for one character of a set or outside it.
    [sets, between] = regexp(glob, '\[!?[^\[\]\\]+\]', 'match', 'split');
    between = regexprep(between, '([.^$+(){}|\[\]\\])', '\\$1');
    between = strrep(strrep(between, '*', '.*'), '?', '.');
    sets = regexprep(strrep(sets, '^', '\^'), '^\[!', '[^');
    pieces = [between; sets, {''}];
    is_match = strcmp(names, glob);
    try
        starts = regexp(names, ['^' pieces{:} '$'], 'once', 'start');
    catch
        return  % REGEXP refuses a range such as z-a, which holds nothing.
    end
    is_match = is_match | ~cellfun('isempty', starts);
end
