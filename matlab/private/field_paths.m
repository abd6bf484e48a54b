function paths = field_paths(names)
%FIELD_PATHS Where each tensor goes in a nested struct.
%   PATHS = FIELD_PATHS(NAMES) takes a cell of all the names in a file, and gives a cell of valid
%   field names joined by dots. No two tensors get one path, and no path leads through a tensor.
%   The rules are spelled out here so that Octave and every MATLAB give the same fields.
    if isempty(names)
        paths = cell(size(names));
    else
        paths = paths_below(names(:), 1);
    end
end

function paths = paths_below(names, depth)
% The paths within one struct, DEPTH levels down. NAMES is what is left of the names there.
%
% A name's head is its start, up to and including the first dot. Names with one head share a
% field. Keeping the dot tells the tensor 'a' from the branch 'a.' that holds 'a.b'.
    can_nest = depth < 32;  % Deeper dots become underscores, well before any recursion limit.
    if can_nest
        heads = regexprep(names, '\..*', '.', 'once');
    else
        heads = names;
    end
    [heads, order] = sort(heads);
    [first, last] = group_bounds(~strcmp(heads(1:end - 1), heads(2:end)));
    heads = heads(first);

    stems = heads;  % The heads without their dots.
    is_branch = false(size(heads));
    for n = 1:numel(heads)
        if can_nest && ~isempty(heads{n}) && heads{n}(end) == '.'
            is_branch(n) = true;
            stems{n} = heads{n}(1:end - 1);
        end
    end
    fields = distinct_fields(stems, is_branch);

    paths = cell(size(names));
    for n = 1:numel(heads)
        members = order(first(n):last(n));
        if is_branch(n)
            head_size = numel(heads{n});
            rests = cellfun(@(name) name(head_size + 1:end), names(members), ...
                            'UniformOutput', false);
            paths(members) = joined_texts([fields{n} '.'], paths_below(rests, depth + 1));
        else
            paths(members) = fields(n);
        end
    end
end
