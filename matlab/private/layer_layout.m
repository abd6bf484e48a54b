function layout = layer_layout(weight, stored_axes, result_class)
%LAYER_LAYOUT The layout that gives a tensor as a Deep Learning Toolbox layer takes it.
%   LAYOUT = LAYER_LAYOUT(WEIGHT, STORED_AXES, RESULT_CLASS) follows the rule of a WEIGHT from
%   DESCRIBE_WEIGHTS. The other arguments and LAYOUT are as in MAKE_LAYOUT. For a recurrent weight,
%   the layout gives one part of the stack, as a matrix.
    shape = weight.shape;
    if any(strcmp(weight.rule, {'unknown', 'stored', 'averaged'}))
        layout = make_layout(shape, stored_axes, 1:numel(shape), shape, result_class);
        return
    end
    is_bias = strcmp(weight.role, 'bias') && ~strcmp(weight.rule, 'flattened');
    if is_bias && (isempty(weight.axes) || ~strcmp(weight.rule, 'channel_bias'))
        row_major = numel(shape):-1:1;
        layout = make_layout(shape, stored_axes, row_major, bias_size(weight), result_class);
        return
    end

    [letters, sizes] = named_axes(weight);
    [result_letters, result_size] = toolbox_axes(weight, letters, sizes);
    [is_present, result_axes] = ismember(result_letters, letters);
    require_weight_shape(weight, sum(is_present) == numel(letters));
    layout = make_layout(sizes, memory_order(weight, sizes, stored_axes), ...
                         result_axes(is_present), result_size, result_class);
end

function result_size = bias_size(weight)
% The size for a bias whose elements stay in their order.
    count = prod(weight.shape);
    switch weight.rule
        case 'channel_bias'
            result_size = [ones(1, weight.spatial_axes), split_channels(weight, count)];
        case 'recurrent'
            result_size = [weight.stack_size(1), count / weight.stack_size(1)];
        otherwise
            result_size = count;
    end
end

function [result_letters, result_size] = toolbox_axes(weight, letters, sizes)
% The axes as the toolbox has them, from the fastest to the slowest, and the array's size.
    size_of = @(wanted) prod(sizes(ismember(letters, wanted)));
    spatial = spatial_letters(sum(letters < 'a'));
    switch weight.rule
        case 'kernel'
            if strcmp(weight.layer, 'conv')
                result_letters = [spatial 'iog'];
            else
                result_letters = [spatial 'oig'];
            end
            result_size = arrayfun(size_of, result_letters);
        case 'channel_bias'
            result_letters = 'og';
            result_size = [ones(1, weight.spatial_axes), size_of('o'), size_of('g')];
        case 'recurrent'
            result_letters = ['o' spatial 'id'];
            result_size = [size_of('o'), size_of([spatial 'id'])];
        otherwise  % MATLAB's x(:) has H fastest, then W, then C.
            result_letters = ['o' spatial 'i'];
            result_size = [size_of('o'), size_of([spatial 'i'])];
            if ~any(strcmp(weight.layer, {'linear', 'embedding'}))
                result_size = prod(result_size);
            end
    end
end

function order = memory_order(weight, sizes, stored_axes)
% The named axes from the fastest in the file to the slowest. Each axis of the shape is one or more
% of them, flattened in row-major order whatever the order of the tensor.
    order = numel(sizes):-1:1;
    if isequal(stored_axes, numel(stored_axes):-1:1) || prod(sizes) <= 1
        return
    end
    shape_ends = cumprod(weight.shape);
    named_ends = cumprod(sizes);
    require_weight_shape(weight, all(ismember(shape_ends, [1, named_ends])));
    holders = 1 + sum(shape_ends.' < named_ends, 1);
    [~, places] = ismember(holders(order), stored_axes);
    [~, by_place] = sort(places);
    order = order(by_place);
end
