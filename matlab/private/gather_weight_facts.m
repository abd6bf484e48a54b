function weight = gather_weight_facts(tpk, record, attrs, hint)
%GATHER_WEIGHT_FACTS Join what a file and the caller say about a tensor, unless the two disagree.
%   WEIGHT = GATHER_WEIGHT_FACTS(TPK, RECORD, ATTRS, HINT) takes ATTRS from READ_ATTRS and a HINT
%   from HINTS_FOR. WEIGHT is as in DESCRIBE_WEIGHTS, but has no rule.
    weight.file = tpk.file;
    weight.name = tpk.names{record};
    weight.record = record;
    weight.shape = shape_of(tpk, record);
    weight.parts = record;
    weight.part = text_or_unknown(attr_value(attrs, 'part', ''));
    weight.kernel_shape = as_numbers(attr_value(attrs, 'kernel_shape', []));
    weight = with_own_axes(weight, attrs);

    kind = text_or_unknown(attr_value(attrs, 'layer_kind', attr_value(attrs, 'layer', '')));
    op = text_or_unknown(attr_value(attrs, 'op', ''));
    if isempty(kind) && ~isempty(hint.Layer)
        refuse_keras_kernel(weight, op);
    end
    weight.layer = agreed(weight, 'Layer', hint.Layer, kind);
    weight.role = text_or_unknown(attr_value(attrs, 'role', 'weight'));
    if isempty(kind) && ~isempty(hint.Layer) && strcmp(weight.role, 'weight') && ...
       (numel(weight.shape) == 1 || strcmp(role_by_name(weight.name), 'bias'))
        weight.role = 'bias';
    end

    weight.groups = [];
    weight.spatial_axes = [];
    if strncmp(weight.layer, 'conv', 4)
        groups = attr_value(attrs, 'groups', weight.axis_sizes(weight.axes == 'g'));
        weight.groups = agreed(weight, 'Groups', hint.Groups, groups);
        spatial_axes = attr_value(attrs, 'spatial_axes', []);
        weight.spatial_axes = agreed(weight, 'SpatialAxes', hint.SpatialAxes, spatial_axes);
    end
    weight.in_out = agreed(weight, 'InOut', hint.InOut, attr_value(attrs, 'in_out', []));
    if ~isempty(hint.Layer) && isempty(weight.in_out)
        weight.in_out = false;  % 'Layer', 'linear' on its own means Out x In.
    end

    % Where a file does not give the order, Keras's own class still shows it.
    usual_order = 'channels_first';
    if strcmp(op, 'Dense')
        usual_order = 'channels_last';
    end
    weight.flatten_order = text_or_unknown(attr_value(attrs, 'flatten_order', usual_order));
    weight.feature_map = as_numbers(attr_value(attrs, 'feature_map', []));
    weight.flatten = [];
end

function weight = with_own_axes(weight, attrs)
% The fields axes and axis_sizes, which are empty for a tensor that has the standard axes.
    weight.axes = '';
    weight.axis_sizes = [];
    if isempty(attr_value(attrs, 'layer_kind', '')) || isempty(attr_value(attrs, 'axes', ''))
        return
    end
    weight.axes = text_or_unknown(attr_value(attrs, 'axes', ''));
    weight.axis_sizes = as_numbers(attr_value(attrs, 'axis_sizes', []));
    if numel(unique(weight.axes)) ~= numel(weight.axes) || ...
       numel(weight.axis_sizes) ~= numel(weight.axes) || ...
       prod(weight.axis_sizes) ~= prod(weight.shape)
        fault = ['states axes that do not fit its shape, ' shape_text(weight.shape)];
        refuse_tensor('bad_argument', weight.file, weight.name, fault, ...
                      'Read it without ''Layout''.');
    end
end

function refuse_keras_kernel(weight, op)
% Such a kernel is H x W x C x F, which a hint would take for F x C x H x W.
    if ~isempty(regexp(op, '^(Depthwise|Separable)?Conv\dD', 'once')) && numel(weight.shape) > 1
        refuse_tensor('bad_argument', weight.file, weight.name, ...
                      'is a kernel of Keras''s, and the file does not give its axes', ...
                      'Pack the source again, or read it without ''Layout''.');
    end
end

function value = agreed(weight, option, given, recorded)
% What the file has RECORDED, or else what was GIVEN for an OPTION.
    value = recorded;
    if isempty(recorded)
        value = given;
    elseif ~isempty(given) && ~isequal(given, recorded)
        fault = sprintf('has the ''%s'' %s in the file, but %s was given', option, ...
                        value_text(recorded), value_text(given));
        refuse_tensor('bad_argument', weight.file, weight.name, fault, ...
                      'Leave that option out.');
    end
end

function text = value_text(value)
    if ischar(value)
        text = quoted(value);
    elseif iscell(value)
        text = 'a list';
    else
        text = mat2str(value);
    end
end

function numbers = as_numbers(list)
% An attribute that should be a list of sizes, as a row of doubles. Anything else gives none.
    numbers = list;
    if iscell(list)
        numbers = [list{:}];
    end
    if ~is_whole(numbers, 0)
        numbers = [];
    end
    numbers = double(reshape(numbers, 1, []));
end

function text = text_or_unknown(value)
% An attribute that should be text. A value of another type becomes '?', which matches nothing.
    if isempty(value)
        text = '';
    elseif ischar(value)
        text = value;
    else
        text = '?';
    end
end
