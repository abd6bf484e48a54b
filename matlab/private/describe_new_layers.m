function attrs = describe_new_layers(pairs, options, file)
%DESCRIBE_NEW_LAYERS The attributes of arrays that are as Deep Learning Toolbox layers have them.
%   ATTRS = DESCRIBE_NEW_LAYERS(PAIRS, OPTIONS, FILE) takes a cell with a row {name, array} for each
%   tensor, and the OPTIONS of tpk_write. ATTRS has for each tensor a cell with rows {key, value}.
%   The arrays are stored as they are, and the attributes of SPEC.md section 6 give their axes.
    names = pairs(:, 1);
    hints = hints_for(names, options, file);
    [roles, layer_names] = cellfun(@role_by_name, names, 'UniformOutput', false);
    tensors = cell(size(names));
    for n = 1:numel(names)
        tensors{n} = new_tensor(names{n}, n, size(pairs{n, 2}), roles{n}, hints(n), file);
        roles{n} = tensors{n}.role;
    end
    listing = struct('file', file, 'names', {names}, 'owner', (1:numel(names))');
    tensors = mark_flattened(tensors, listing, options.Flatten);

    attrs = repmat({cell(0, 2)}, size(names));
    for n = reshape(find(~cellfun('isempty', {hints.Layer})), 1, [])
        in_layer = strcmp(layer_names, layer_names{n});
        size_of = @(role) first_size(tensors(in_layer & strcmp(roles, role)));
        attrs{n} = [{'role', roles{n}}; layer_attrs(tensors{n}, hints(n), size_of, options)];
    end
end

function tensor = new_tensor(name, position, shape, role, hint, file)
% As much of a WEIGHT from DESCRIBE_WEIGHTS as MARK_FLATTENED needs.
    if isempty(role) && ~isempty(hint.Layer)
        refuse_tensor('bad_argument', file, name, ...
                      'has a name that does not say what it is to its layer', ...
                      'End its name in a property such as .Weights or .Bias, or in .weight.');
    end
    is_matrix = strcmp(hint.Layer, 'linear') && strcmp(role, 'weight');
    tensor = struct('file', file, 'name', name, 'record', position, 'shape', shape, ...
                    'layer', hint.Layer, 'role', role, 'inputs', is_matrix * shape(2), ...
                    'flatten_order', 'column_major', 'feature_map', [], 'flatten', []);
end

function shape = first_size(tensors)
    shape = [];
    if ~isempty(tensors)
        shape = tensors{1}.shape;
    end
end

function attrs = layer_attrs(tensor, hint, size_of, options)
% SIZE_OF gives the size of the layer's array that has a role, or [] if there is none.
    shape = tensor.shape;
    is_vector = sum(shape ~= 1) <= 1;
    if strncmp(tensor.layer, 'conv', 4)
        attrs = convolution_attrs(tensor, hint, size_of);
    elseif any(strcmp(tensor.layer, {'lstm', 'gru', 'rnn'})) && ~strcmp(tensor.role, 'state')
        attrs = recurrent_attrs(tensor, size_of);
    elseif tensor.inputs > 0
        require_weight_shape(tensor, numel(shape) == 2);
        attrs = [{'layer', 'linear'; 'in_out', false}; flatten_attrs(tensor, options)];
    elseif strcmp(tensor.layer, 'embedding')
        require_weight_shape(tensor, numel(shape) == 2);
        attrs = own_axes(tensor, 'oi', shape);
    elseif is_vector
        attrs = own_axes(tensor, 'o', prod(shape));
    else
        require_weight_shape(tensor, any(strcmp(tensor.layer, {'layer_norm', 'rms_norm'})));
        attrs = {'layer_kind', tensor.layer};
    end
end

function attrs = own_axes(tensor, letters, sizes)
    attrs = {'layer_kind', tensor.layer; 'axes', letters; 'axis_sizes', sizes};
end

function attrs = flatten_attrs(tensor, options)
% A caller who gives 'Flatten' has named all the weights that follow a feature map.
    if ~isempty(tensor.flatten)
        attrs = {'flatten_order', 'column_major'; 'feature_map', tensor.flatten};
    elseif isempty(options.Flatten)
        attrs = {'flatten_order', 'column_major'};
    else
        attrs = {'flatten_order', 'none'};
    end
end

function attrs = convolution_attrs(tensor, hint, size_of)
% A weight is kernel x C/G x F/G x G. In a transposed convolution, F and C swap places.
    channels = 'iog';
    if strcmp(tensor.layer, 'conv_transpose')
        channels = 'oig';
    end
    rank = double(hint.SpatialAxes);
    if isempty(rank)
        rank = kernel_rank(size_of('weight'), size_of('bias'), channels);
    end
    weight_size = with_rank([size_of('weight'), 1, 1], rank + 3);
    require_weight_shape(tensor, numel(weight_size) == rank + 3);
    tensor.groups = hint.Groups;
    is_split = weight_size(end) > 1;
    if is_split && ~isempty(hint.Groups) && hint.Groups ~= weight_size(end)
        fault = sprintf('has %d groups, but ''Groups'' is %d', weight_size(end), hint.Groups);
        refuse_tensor('bad_argument', tensor.file, tensor.name, fault, 'Leave that option out.');
    elseif is_split
        tensor.groups = weight_size(end);
    end

    if strcmp(tensor.role, 'weight')
        letters = [spatial_letters(rank), channels];
        sizes = weight_size;
    else
        require_weight_shape(tensor, strcmp(tensor.role, 'bias'));
        is_split = sum(tensor.shape ~= 1) > 1;
        letters = 'og';
        sizes = [prod(tensor.shape), 1];
        if is_split
            sizes = tensor.shape(end - 1:end);
            require_weight_shape(tensor, prod(sizes) == prod(tensor.shape));
        end
    end
    if ~is_split  % The last channel axis has all the groups, if there are any.
        letters = [letters(1:end - 2), 'g', letters(end - 1)];
        by_group = split_channels(tensor, sizes(end - 1));
        sizes = [sizes(1:end - 2), by_group([2, 1])];
    end
    is_known = letters ~= 'g' | ~isempty(tensor.groups) | is_split;
    attrs = [own_axes(tensor, letters(is_known), sizes(is_known)); {'spatial_axes', rank}];
end

function rank = kernel_rank(weight_size, bias_size, channels)
% MATLAB drops sizes of 1 from the end. So a kernel has two axes, unless the bias rules that out.
    sizes = [weight_size, ones(1, 6)];
    for rank = [2, 1, 3]
        outputs = sizes(rank + find(channels == 'o')) * sizes(rank + 3);
        if isempty(weight_size) || isempty(bias_size) || outputs == prod(bias_size)
            return
        end
    end
    rank = 2;
end

function attrs = recurrent_attrs(tensor, size_of)
% A bidirectional layer has the forward direction above the backward one.
    gates = toolbox_gate_order(tensor.layer);
    recurrent_size = size_of('recurrent_weight');
    if isempty(recurrent_size)
        refuse_tensor('bad_argument', tensor.file, tensor.name, ...
                      'belongs to a recurrent layer whose recurrent weights are not given', ...
                      'Write them beside it, with a name that ends in .RecurrentWeights.');
    end
    hidden_size = recurrent_size(2);
    row_count = max(numel(gates), 1) * hidden_size;
    directions = recurrent_size(1) / row_count;
    require_weight_shape(tensor, any(directions == [1, 2]));
    if strcmp(tensor.role, 'bias')
        require_weight_shape(tensor, any(prod(tensor.shape) == [1, 2] * directions * row_count));
        attrs = own_axes(tensor, 'o', prod(tensor.shape));
    else
        require_weight_shape(tensor, isequal(tensor.shape(1:end - 1), directions * row_count));
        attrs = own_axes(tensor, 'doi', [directions, row_count, tensor.shape(2)]);
    end
    direction_names = {'forward', 'bidirectional'};
    attrs = [attrs; {'direction', direction_names{directions}; 'hidden_size', hidden_size}];
    if ~isempty(gates)
        attrs = [attrs; {'gate_order', gates}];
    end
    if strcmp(tensor.layer, 'gru')
        attrs = [attrs; {'linear_before_reset', true}];  % As gruLayer does by default.
    end
end
