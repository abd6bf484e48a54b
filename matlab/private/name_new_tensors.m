function [table, listed] = name_new_tensors(table, listed, nodes, taken)
%NAME_NEW_TENSORS Give a free name to each tensor that has none, and put it into the tensor's node.
%   [TABLE, LISTED] = NAME_NEW_TENSORS(TABLE, LISTED, NODES, TAKEN) takes a row for each tensor (see
%   MAKE_FOREST), the node of each that has no name, and a cell of the names that are in use.
    is_new = ~[listed{:, 6}];
    if ~any(is_new)
        return
    end
    longest_wanted = 4080;  % The rest of 4,096 bytes is room for a number.
    wanted = listed(is_new, 1);
    [bytes, sizes, is_valid] = join_utf8(wanted);
    if ~is_valid || any(bytes == 0) || any(sizes == 0 | sizes > longest_wanted)
        wanted = cellfun(@(path) storable_name(path, longest_wanted), wanted, ...
                         'UniformOutput', false);
    end
    names = free_names(wanted, taken);
    listed(is_new, 1) = names;
    [bytes, sizes] = join_utf8(names);
    table.data(nodes) = mat2cell(bytes, sizes, 1);
end

function name = storable_name(path, longest_wanted)
% The nearest name that the format can hold. The tree keeps the true keys.
    name = strrep(path, char(0), '_');
    [bytes, is_unicode] = encode_utf8(name);
    if isempty(bytes) || ~is_unicode || numel(bytes) > longest_wanted
        name = 'value';
    end
end

function names = free_names(wanted, taken)
% WANTED, with _2, _3 and so on after a name that is TAKEN or that an earlier tensor wants too.
    names = wanted;
    numbers = ones(size(wanted));
    while true
        [sorted, order] = sort([taken; names]);  % sort is stable, so the first of a name keeps it.
        [first, last] = group_bounds(~strcmp(sorted(1:end - 1), sorted(2:end)));
        if numel(first) == numel(sorted)
            return
        end
        [places, groups] = range_index(first + 1, last - first);
        for n = 1:numel(places)
            loser = order(places(n)) - numel(taken);
            numbers(loser) = numbers(loser) + places(n) - first(groups(n));
            names{loser} = sprintf('%s_%d', wanted{loser}, numbers(loser));
        end
    end
end
