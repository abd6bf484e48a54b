function places = places_of_items(family, chosen)
%PLACES_OF_ITEMS Say where in the saved value some items of a family are.
%   PLACES = PLACES_OF_ITEMS(FAMILY, CHOSEN) takes a FAMILY from MAKE_FAMILY, and a column of
%   positions in its items. PLACES has:
%     file          The file's name, for messages.
%     paths         A cell with how the user would write each, such as value.layers{2}.
%     names         A cell with the name that a tensor there wants, such as layers.1.
%     depth         1 for the value itself.
%     needs_tensor  True if even one number must be a tensor there.
%     needs_vector  True if a tensor there has rank 1.
%
%   The PLACE of one item also has its own path and name.
    needs_vector = strcmp(family.label, 'sparse');
    places = struct('file', family.file, 'depth', family.depth + 1, 'paths', {cell(0, 1)}, ...
                    'names', {cell(0, 1)}, 'needs_vector', needs_vector, ...
                    'needs_tensor', needs_vector || strcmp(family.label, 'matlab.complex'));
    if isempty(chosen)
        return
    end
    owners = family.owners(chosen);
    places.names = family.names(owners);
    places.paths = family.paths(owners);
    if family.depth == 0
        return
    end

    kinds = node_kinds();
    items_before = totals_before(family.counts);
    positions = chosen - items_before(owners);
    if family.kind == kinds.dict
        [name_steps, path_steps] = dict_steps(family, positions, items_before(owners), owners);
    elseif family.kind == kinds.struct
        [name_steps, path_steps] = struct_steps(family.items{1}, positions);
    else
        name_steps = numbered_texts('%d', positions - 1);
        path_steps = numbered_texts('{%d}', positions);
    end
    if family.depth > 1
        name_steps = joined_texts('.', name_steps);
    end
    places.names = joined_texts(places.names, name_steps);
    places.paths = joined_texts(places.paths, path_steps);
end

function [name_steps, path_steps] = struct_steps(fields, positions)
% The first item of a struct array is the list of its fields, which needs no place of its own.
    fields = [reshape(fields, [], 1); {''}];
    field_count = max(numel(fields) - 1, 1);
    values_before = max(positions - 2, 0);
    elements = floor(values_before / field_count);
    own_fields = fields(values_before - elements * field_count + 1);
    name_steps = joined_texts(numbered_texts('%d.', elements), own_fields);
    path_steps = joined_texts(numbered_texts('(%d).', elements + 1), own_fields);
end

function [name_steps, path_steps] = dict_steps(family, positions, items_before, owners)
% What items of dicts add to a name and to a path. In each dict the keys come before the values.
    pair_counts = family.counts(owners) / 2;
    pairs = mod(positions - 1, pair_counts) + 1;
    dict_keys = family.items(items_before + pairs);
    name_steps = dict_keys;
    if strcmp(family.syntax, '.')
        path_steps = joined_texts('.', dict_keys);
        return
    end
    path_steps = cell(size(dict_keys));
    for n = 1:numel(dict_keys)
        key = dict_keys{n};
        if is_text(key)
            path_steps{n} = ['(''' key ''')'];
        elseif is_plain_array(key) && isscalar(key) && isreal(key)
            name_steps{n} = num2str(key);
            path_steps{n} = ['(' name_steps{n} ')'];
        else
            name_steps{n} = sprintf('%d', pairs(n) - 1);
        end
        if strcmp(family.syntax, '{}')
            path_steps{n} = sprintf('{%d, %d}', pairs(n), 1 + (positions(n) > pair_counts(n)));
        end
    end
end
