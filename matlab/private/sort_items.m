function sorts = sort_items(items, is_free)
%SORT_ITEMS Find the items that can be saved together, just as DRAFT_VALUE would save each.
%   SORTS = SORT_ITEMS(ITEMS, IS_FREE) takes a cell column, and says for each item whether nothing
%   else, such as a 'Like' file, has a say in it. SORTS has:
%     is_array    True for each item that is a plain tensor.
%     numbers     A cell with the positions of the real scalars of each class that NumPy has.
%     containers  A struct array for the lists and for the dicts. MEMBERS is their positions, DRAFT
%                 has the items of all of them, and COUNTS says how many are each one's.
%     is_other    True for each item that is left.
    fewest_to_sort = 3;
    sorts = struct('is_array', false(size(items)), 'numbers', {{}}, 'containers', [], ...
                   'is_other', true(size(items)));
    if sum(is_free) < fewest_to_sort
        return
    end
    counts = cellfun('prodofsize', items);
    is_free = is_free & cellfun('ndims', items) <= 32;
    is_real = is_free & cellfun('isreal', items);
    is_real(is_real) = ~cellfun(@issparse, items(is_real));
    has_class = @(name) cellfun('isclass', items, name);

    for name = {'double', 'logical', 'int64', 'uint64'}
        sorts.is_array = sorts.is_array | (is_real & counts ~= 1 & has_class(name{1}));
    end
    for name = {'single', 'int8', 'uint8', 'int16', 'uint16', 'int32', 'uint32'}
        is_member = is_real & has_class(name{1});
        sorts.is_array = sorts.is_array | (is_member & counts ~= 1);
        if any(is_member & counts == 1)
            sorts.numbers{end + 1} = find(is_member & counts == 1);
        end
    end

    is_row = cellfun('size', items, 1) == 1 & cellfun('ndims', items) == 2;
    lists = find(is_free & has_class('cell') & is_row & counts < shortest_run());
    if ~isempty(lists)
        draft = draft_container('list', [cell(1, 0), items{lists}]);
        sorts.containers = struct('members', lists, 'draft', draft, 'counts', counts(lists));
    end
    dicts = find(is_free & has_class('struct') & counts == 1);
    if ~isempty(dicts)
        sorts.containers = [sorts.containers, as_dicts(items(dicts), dicts)];
    end

    sorts.is_other = ~sorts.is_array;
    sorts.is_other(vertcat(sorts.numbers{:})) = false;
    for group = sorts.containers
        sorts.is_other(group.members) = false;
    end
end

function group = as_dicts(structs, members)
% The element of SORTS.containers for scalar STRUCTS, or [] if DRAFT_VALUE will refuse one.
    fields = cellfun(@fieldnames, structs, 'UniformOutput', false);
    group = [];
    if are_field_names(vertcat(fields{:}))
        parts = [fields, cellfun(@struct2cell, structs, 'UniformOutput', false)]';
        draft = draft_container('dict', vertcat(parts{:}));
        draft.syntax = '.';
        group = struct('members', members, 'draft', draft, ...
                       'counts', 2 * cellfun('prodofsize', fields));
    end
end
