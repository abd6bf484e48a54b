function weights = describe_weights(tpk, records, request)
%DESCRIBE_WEIGHTS Say what each tensor is to its layer, and so what 'Layout', 'dlt' does with it.
%   WEIGHTS = DESCRIBE_WEIGHTS(TPK, RECORDS, REQUEST) takes a REQUEST from CHECK_LAYER_OPTIONS, and
%   gives a cell column with a WEIGHT for each record:
%     file, name, record, shape
%               The tensor.
%     layer, role, part, axes, axis_sizes, groups, spatial_axes, in_out, kernel_shape,
%     flatten_order, feature_map
%               The attributes of SPEC.md section 6, or what the caller gave in their place. An
%               attribute that neither gives is empty. layer is the kind, under either of its keys.
%     rule      What happens to the tensor:
%                 'unknown'       It keeps its shape, since nothing says what its layer is.
%                 'stored'        It keeps its shape, which is what its layer takes.
%                 'averaged'      It keeps its shape, and is divided by the field count.
%                 'matrix'        A matrix becomes Out x In.
%                 'flattened'     The same, with its inputs reordered. So is a vector for them.
%                 'column'        A bias becomes a column.
%                 'kernel'        A convolution's weight gets its kernel axes first.
%                 'channel_bias'  A convolution's bias goes along the axis of the channels.
%                 'recurrent'     See DESCRIBE_RECURRENCE, which adds more fields.
%     inputs    How many inputs it has, if they can be a flattened feature map, and otherwise 0.
%     flatten   The sizes of that map, if the inputs are to be reordered.
%     parts     A column of the records that the layer takes as one array. Unless the layer is
%               recurrent, that is this record alone.
    attrs = read_attrs(tpk, records);
    hints = hints_for(tpk.names, request, tpk.file);
    weights = cell(numel(records), 1);
    for n = 1:numel(records)
        hint = hints(records(n));
        weight = gather_weight_facts(tpk, records(n), attrs{n}, hint);
        weight.rule = choose_rule(weight);
        weight.inputs = count_inputs(weight);
        switch weight.rule
            case 'averaged'
                weight = with_count(weight, tpk);
            case 'channel_bias'
                weight.spatial_axes = spatial_axes_of_bias(weight, tpk);
            case 'recurrent'
                weight = describe_recurrence(weight, attrs{n}, tpk, ~isempty(hint.Layer));
        end
        weights{n} = weight;
    end
    weights = mark_flattened(weights, tpk, request.Flatten);
end

function count = count_inputs(weight)
    count = 0;
    takes_a_map = strcmp(weight.rule, 'recurrent') && ~isempty(weight.feature_map);
    if (takes_a_map || strcmp(weight.layer, 'linear')) && strcmp(weight.role, 'weight')
        [letters, sizes] = named_axes(weight);
        count = prod(sizes(letters ~= 'o' & letters ~= 'd'));
    elseif strcmp(weight.rule, 'stored') && ~isempty(weight.feature_map) && isempty(weight.axes)
        count = prod(weight.shape);
    end
end

function weight = with_count(weight, tpk)
% Caffe keeps each statistic times a count. With a count of 0, nothing has been summed.
    name = [weight.name(1:end - numel(weight.part)), 'count'];
    record = find(strcmp(tpk.names, name), 1);
    if isempty(record) || prod(shape_of(tpk, record)) ~= 1
        fault = ['has to be divided by ' quoted(name) ', but the file has no such number'];
        refuse_tensor('unsupported', weight.file, weight.name, fault, ...
                      'Pack all the tensors of the layer, or leave out ''Layout''.');
    end
    weight.count = double(read_like(tpk, record, true));
    if weight.count == 0
        weight.rule = 'stored';
    end
end

function rule = choose_rule(weight)
% The field rule, from the tensor's layer and role.
    if strcmp(weight.role, 'constant')
        rule = 'stored';
        return
    elseif isempty(weight.layer)
        rule = 'unknown';
        return
    elseif any(strcmp(weight.part, {'mean_sum', 'variance_sum', 'count'}))
        rule = 'averaged';
        return
    elseif ~any(strcmp(weight.role, {'weight', 'recurrent_weight', 'bias'}))
        rule = 'stored';  % Such as a running mean, or the scale of a quantized weight.
        return
    end
    switch [weight.layer ' ' weight.role]
        case {'conv weight', 'conv_transpose weight'}
            rule = 'kernel';
        case {'conv bias', 'conv_transpose bias'}
            rule = 'channel_bias';
        case 'linear weight'
            rule = linear_weight_rule(weight);
        case 'linear bias'
            rule = 'column';
        case 'embedding weight'
            rule = 'matrix';
        otherwise
            if any(strcmp(weight.layer, {'lstm', 'gru', 'rnn'}))
                rule = 'recurrent';
            elseif any(strcmp(weight.layer, layer_kinds()))
                rule = 'stored';  % Normalizations and PReLU have one value for each channel.
            else
                fault = ['belongs to a layer of the unknown kind ' quoted(weight.layer)];
                refuse_tensor('unsupported', weight.file, weight.name, fault, ...
                              'Read it without ''Layout''.');
            end
    end
end

function rule = linear_weight_rule(weight)
% A fully connected layer takes Out x In.
    rule = 'matrix';
    if ~isempty(weight.axes)
        return
    end
    require_weight_shape(weight, numel(weight.shape) == 2);
    if ~islogical(weight.in_out)
        refuse_tensor('bad_argument', weight.file, weight.name, ...
                      'may be In x Out or Out x In, and the file does not say which', ...
                      'Give ''InOut'', true or ''InOut'', false.');
    end
    if ~weight.in_out
        rule = 'stored';
    end
end

function count = spatial_axes_of_bias(bias, tpk)
% The number of kernel axes. If nothing states it, NAME.bias takes it from NAME.weight.
    count = bias.spatial_axes;
    if isempty(count)
        is_its_weight = strcmp(tpk.names, regexprep(bias.name, 'bias$', 'weight'));
        count = tpk.rank(is_its_weight) - 2;
    end
    most_spatial_axes = 30;  % A tensor has at most 32 axes, and two are channels.
    if ~isscalar(count) || ~is_whole(count, 1) || count > most_spatial_axes
        refuse_tensor('bad_argument', bias.file, bias.name, ...
                      'is the bias of a convolution with an unknown number of spatial axes', ...
                      'Give the number, as in ''SpatialAxes'', 2.');
    end
    count = double(count);
end
