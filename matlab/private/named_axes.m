function [letters, sizes] = named_axes(weight)
%NAMED_AXES What each axis of a WEIGHT from DESCRIBE_WEIGHTS means, in the letters of SPEC.md.
%   [LETTERS, SIZES] = NAMED_AXES(WEIGHT) lists the axes from the slowest in row-major order to the
%   fastest. The groups of a convolution, and a flattened feature map, get axes of their own.
    if isempty(weight.axes)
        [letters, sizes] = standard_axes(weight);
    else
        letters = weight.axes;
        sizes = weight.axis_sizes;
    end
    if strncmp(weight.layer, 'conv', 4) && ~any(letters == 'g')
        divided = 'o';
        if strcmp(weight.layer, 'conv_transpose') && strcmp(weight.role, 'weight')
            divided = 'i';
        end
        by_group = split_channels(weight, prod(sizes(letters == divided)));
        [letters, sizes] = split_axis(letters, sizes, divided, ['g' divided], by_group([2, 1]));
    end
    if ~isempty(weight.flatten) && ~any(letters == '1')
        [map_letters, map_sizes] = flattened_axes(weight);
        [letters, sizes] = split_axis(letters, sizes, 'i', map_letters, map_sizes);
    end
end

function [letters, sizes] = standard_axes(weight)
% A normalization's vector has an element for each input.
    sizes = weight.shape;
    matrix = 'oi';
    if isequal(weight.in_out, true)
        matrix = 'io';
    end
    switch weight.layer
        case 'conv'
            if numel(sizes) == 2
                kernel = flattened_kernel_shape(weight);
                sizes = [sizes(1), sizes(2) / prod(kernel), kernel];
            end
            letters = ['oi' spatial_letters(numel(sizes) - 2)];
        case 'conv_transpose'
            letters = ['io' spatial_letters(numel(sizes) - 2)];
        case 'embedding'
            letters = 'io';
        case 'linear'
            letters = matrix;
        case {'lstm', 'gru', 'rnn'}
            letters = [repmat('d', 1, numel(sizes) == 3), matrix];
        otherwise
            letters = 'i';
            sizes = prod(sizes);
    end
    is_kernel = strncmp(weight.layer, 'conv', 4);
    require_weight_shape(weight, numel(letters) == numel(sizes) && numel(sizes) > 2 * is_kernel);
end

function kernel = flattened_kernel_shape(weight)
% The kernel of a convolution's weight whose axes after the first were flattened, as a row.
    kernel = weight.kernel_shape;
    if isempty(kernel) || ~is_whole(kernel, 1) || mod(weight.shape(2), prod(kernel)) ~= 0
        refuse_tensor('bad_argument', weight.file, weight.name, ...
                      'is a flattened convolution weight with no kernel_shape that fits it', ...
                      'Read it without ''Layout''.');
    end
end

function [letters, sizes] = flattened_axes(weight)
% The axes of the feature map, from the slowest among the weight's inputs to the fastest.
    rank = numel(weight.flatten);
    switch weight.flatten_order
        case 'channels_first'
            order = 1:rank;
        case 'channels_last'
            order = [2:rank, 1];
        case 'column_major'
            order = [1, rank:-1:2];
        otherwise
            fault = ['has its inputs in the unknown order ' quoted(weight.flatten_order)];
            refuse_tensor('unsupported', weight.file, weight.name, fault, ...
                          'Read it without ''Layout''.');
    end
    letters = ['i' spatial_letters(rank - 1)];
    letters = letters(order);
    sizes = weight.flatten(order);
end

function [letters, sizes] = split_axis(letters, sizes, letter, new_letters, new_sizes)
% Replace one axis by several. An axis that is absent has the size 1, and stays absent.
    place = find(letters == letter);
    if ~isempty(place)
        letters = [letters(1:place - 1), new_letters, letters(place + 1:end)];
        sizes = [sizes(1:place - 1), new_sizes, sizes(place + 1:end)];
    end
end
