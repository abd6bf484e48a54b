function layouts = choose_layouts(tpk, records, request)
%CHOOSE_LAYOUTS Apply the option 'Class', and a 'Layout' other than 'dlt', to each tensor.
%   LAYOUTS = CHOOSE_LAYOUTS(TPK, RECORDS, REQUEST) takes the REQUEST from READ_OPTIONS, and gives
%   a cell with a layout for each record (see MAKE_LAYOUT).
    classes = cell(size(records));
    classes(:) = {request.Class};
    if any(strcmp(request.scope, {'file', 'glob'})) && ~isempty(request.Class)
        % A constant is a shape or an index rather than a weight, and may be as large as intmax.
        is_constant = @(attrs) isequal(attr_value(attrs, 'role', ''), 'constant');
        classes(cellfun(is_constant, read_attrs(tpk, records))) = {''};
    end

    % Tensors of one rank and one memory order are done together, since a call for each is slow.
    layouts = cell(size(records));
    forms = 3 * tpk.rank(records) + tpk.memory_order(records);
    is_left = true(size(records));
    while any(is_left)
        first = find(is_left, 1);
        members = find(forms == forms(first));
        rank = tpk.rank(records(first));
        positions = tpk.dims_before(records(members)) + (1:rank);
        shapes = reshape(tpk.dims(positions), numel(members), rank);
        alike = plain_layout(shapes, stored_axes_of(tpk, records(first)), request.Layout, ...
                             classes(members));
        layouts(members) = num2cell(alike);
        is_left(members) = false;
    end
end
