function answer = are_globs(names)
%ARE_GLOBS True for each of a cell of NAMES that has a sign which MATCHES_GLOB gives a meaning.
    answer = cellfun(@(name) any(name == '*' | name == '?' | name == '['), names);
end
