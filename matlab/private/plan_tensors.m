function tensors = plan_tensors(names, values, template, like_records, file)
%PLAN_TENSORS Call PLAN_TENSOR for each of many arrays, and give a cell column.
%   TENSORS = PLAN_TENSORS(NAMES, VALUES, TEMPLATE, LIKE_RECORDS, FILE) takes columns. New arrays of
%   one class and one size are stored alike, so only the first of them is planned.
    tensors = cell(size(names));
    groups = groups_of_alike(values, like_records == 0);
    for first = reshape(find(groups == (1:numel(groups))'), 1, [])
        tensors{first} = plan_tensor(names{first}, values{first}, template, ...
                                     like_records(first), file);
    end
    copies = find(groups ~= (1:numel(groups))');
    if ~isempty(copies)
        [firsts, ~, places] = unique(groups(copies));
        planned = vertcat(tensors{firsts});
        planned = planned(places);
        [planned.name] = names{copies};
        [planned.value] = values{copies};
        tensors(copies) = num2cell(planned);
    end
end

function groups = groups_of_alike(values, is_new)
% For each value, the position of the first that is planned as it is.
    groups = (1:numel(values))';
    types = dtype_table();
    classes = [{types(strcmp({types.kind}, 'native')).class}, {'logical'}];
    class_numbers = zeros(size(groups));
    for n = 1:numel(classes)
        class_numbers(cellfun('isclass', values, classes{n})) = n;
    end
    members = find(is_new & class_numbers > 0 & cellfun('isreal', values) & ...
                   cellfun('ndims', values) <= 4);
    members = members(~cellfun(@issparse, values(members)));
    if numel(members) > 1
        size_along = @(axis) cellfun('size', values(members), axis);
        forms = [class_numbers(members), size_along(1), size_along(2), size_along(3), ...
                 size_along(4)];
        [~, firsts, places] = unique(forms, 'rows', 'first');
        groups(members) = members(firsts(places));
    end
end
