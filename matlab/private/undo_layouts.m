function [pairs, like_records] = undo_layouts(pairs, like_records, template, options, file)
%UNDO_LAYOUTS Give arrays that were read with a 'Layout' the shapes that their file has.
%   [PAIRS, LIKE_RECORDS] = UNDO_LAYOUTS(PAIRS, LIKE_RECORDS, TEMPLATE, OPTIONS, FILE) takes a cell
%   with a row {name, value} for each tensor, each tensor's record in the 'Like' file TEMPLATE or 0,
%   and the OPTIONS of tpk_write. An array that joins several tensors gives further rows.
    known = reshape(find(like_records > 0), 1, []);
    if strcmp(options.Layout, 'reversed')
        for n = known
            pairs{n, 2} = undo_reversal(pairs{n, 2}, template.rank(like_records(n)));
        end
    elseif strcmp(options.Layout, 'dlt') && ~isempty(known)
        weights = describe_weights(template, like_records(known), options);
        if ~has_any_layer(weights)
            raise_error('bad_argument', template.file, ...
                        'the file does not say what layer any of these tensors belongs to', ...
                        'Give tpk_write the layout options that tpk_read was given.');
        end
        for n = 1:numel(weights)
            parts = weights{n}.parts;
            arrays = undo_layer_layout(pairs{known(n), 2}, weights{n}, template, file);
            places = [known(n), size(pairs, 1) + (1:numel(parts) - 1)];
            pairs(places, :) = [template.names(parts), arrays(:)];
            like_records(places, 1) = parts;
        end
    end
end

function array = undo_reversal(array, rank)
% Reverse the axes again, counting those of size 1 that MATLAB drops from the end.
    if rank > 1 && ~ischar(array)
        array = permute(to_chars(array), max(rank, ndims(array)):-1:1);
    end
end

function arrays = undo_layer_layout(array, weight, template, file)
% A cell with an array for each part of WEIGHT.
    if weight.parts(1) ~= weight.record
        refuse_joined_part(weight, template, file, 'Leave it out.');
    end
    if any(strcmp(weight.rule, {'unknown', 'stored'}))
        arrays = {array};
        return
    end
    if ~isnumeric(array) && ~islogical(array)
        refuse_tensor('cannot_represent', file, weight.name, ...
                      ['is a ' class(array) ', but its layer takes numbers'], ...
                      'Give it as a numeric array.');
    end

    if strcmp(weight.rule, 'averaged')
        arrays = {undo_average(full(array), weight, template, file)};
        return
    elseif strcmp(weight.rule, 'recurrent')
        arrays = split_gates(full(array), weight, template, file);
    else
        arrays = {full(array)};
        if numel(array) ~= prod(weight.shape) && isempty(weight.axes)
            weight.shape = resized_shape(weight, size(array));
        end
    end
    % This is the layout that would make such an array from a column-major tensor.
    layout = layer_layout(weight, 1:numel(weight.shape), '');
    for n = 1:numel(arrays)
        require_layout_size(arrays{n}, layout.size, weight, file);
        if ~isempty(layout.permutation)
            permuted_size = layout.stored_size(layout.permutation);
            arrays{n} = ipermute(reshape(arrays{n}, permuted_size), layout.permutation);
        end
        arrays{n} = reshape(arrays{n}, [weight.shape, 1, 1]);
    end
end

function sums = undo_average(array, weight, template, file)
% Arithmetic rounds, so it is undone only for the elements that were edited.
    sums = read_like(template, weight.record, true);
    require_layout_size(array, size(sums), weight, file);
    is_new = array(:) ~= sums(:) / weight.count;
    sums(is_new) = double(array(is_new)) * weight.count;
end

function shape = resized_shape(weight, array_size)
% The shape for a weight that now has another size, as the last layer has for other classes.
    shape = weight.shape;
    count = prod(array_size);
    switch weight.rule
        case 'matrix'
            shape = array_size([2, 1]);
        case 'flattened'
            if strcmp(weight.layer, 'linear')
                shape(1 + weight.in_out) = array_size(1);
            end
        case {'column', 'channel_bias'}
            [~, longest_axis] = max([shape, 1]);
            shape(:) = 1;
            shape(longest_axis) = count;
        case 'kernel'
            is_flattened = numel(shape) == 2;
            if is_flattened
                kernel_rank = numel(weight.kernel_shape);
            else
                kernel_rank = numel(shape) - 2;
            end
            sizes = [array_size, ones(1, kernel_rank + 1)];
            filters = prod(sizes(kernel_rank + 2:end));
            shape = [filters, sizes(kernel_rank + 1), sizes(1:kernel_rank)];
            if is_flattened
                shape = [filters, prod(shape(2:end))];
            end
    end
end
