function weight = describe_recurrence(weight, attrs, tpk, caller_gave_layer)
%DESCRIBE_RECURRENCE Say how a tensor of an LSTM, a GRU or an RNN becomes what the layer takes.
%   WEIGHT = DESCRIBE_RECURRENCE(WEIGHT, ATTRS, TPK, CALLER_GAVE_LAYER) takes a WEIGHT from
%   DESCRIBE_WEIGHTS and its ATTRS from READ_ATTRS.
%
%   The parts of a recurrent weight, side by side, form its STACK. That has a row for each hidden
%   unit of each gate, and a page for each direction. A weight has a column for each input. A bias
%   has a column for the input product, and may have one for the recurrent product. This adds:
%     stack_size   [rows, columns, directions]
%     gate_rows    The rows of the stack, in the order in which the layer takes them.
%     adds_biases  True if the layer takes the sum of a bias's two columns.
%     extras       The attribute of that name, as a cell.
    pytorch = pytorch_name_parts(weight);
    if ~isempty(pytorch) && caller_gave_layer
        attrs = with_pytorch_attrs(attrs, weight.layer, pytorch, tpk);
    end
    if ~isempty(pytorch) && pytorch.is_bias
        weight.role = 'bias';  % A vector that MATLAB wrote has two axes, like a weight.
    end
    direction = needed_attr(weight, attrs, 'direction', ...
                            @(value) is_one_of(value, {'forward', 'reverse', 'bidirectional'}));
    directions = 1 + strcmp(direction, 'bidirectional');
    gate_places = places_of_gates(weight, attrs);
    gate_count = numel(gate_places);

    if ~isempty(pytorch)
        weight.parts = find_pytorch_parts(weight, pytorch, directions, tpk);
    end
    require_plain_floats(weight, tpk);
    row_count = count_stack_rows(weight, attrs, gate_count, ~isempty(pytorch));
    column_count = numel(weight.parts) * prod(weight.shape) / (row_count * directions);
    require_weight_shape(weight, is_whole([row_count / gate_count, column_count], 1));
    if strcmp(weight.role, 'bias')
        require_weight_shape(weight, column_count <= 2);
    elseif isempty(pytorch)
        [letters, sizes] = named_axes(weight);
        require_weight_shape(weight, prod(sizes(letters == 'd')) == directions);
    end

    rows_by_gate = reshape(1:row_count, [], gate_count);
    weight.stack_size = [row_count, column_count, directions];
    weight.gate_rows = reshape(rows_by_gate(:, gate_places), [], 1);
    weight.adds_biases = strcmp(weight.role, 'bias') && column_count == 2;
    if strcmp(weight.layer, 'gru') && needed_attr(weight, attrs, 'linear_before_reset', @islogical)
        weight.adds_biases = false;  % The reset gate multiplies only the recurrent bias.
    end
    weight.extras = attr_value(attrs, 'extras', {});
end

function value = needed_attr(weight, attrs, key, is_valid)
% The attribute KEY, without which the layer would compute something else.
    value = attr_value(attrs, key, []);
    if isempty(value) || ~is_valid(value)
        fault = sprintf('belongs to a recurrent layer (%s), but the file does not give its %s', ...
                        weight.layer, key);
        refuse_tensor('unsupported', weight.file, weight.name, fault, ...
                      'Pack the source again with a current tensorpack, or leave out ''Layout''.');
    end
end

function answer = is_one_of(value, texts)
    answer = ischar(value) && any(strcmp(value, texts));
end

function places = places_of_gates(weight, attrs)
% For each gate in the toolbox's order, its place in the stored order.
    if strcmp(weight.layer, 'rnn')
        places = 1;
        return
    end
    wanted = toolbox_gate_order(weight.layer);
    stored = needed_attr(weight, attrs, 'gate_order', ...
                         @(value) ischar(value) && strcmp(sort(value), sort(wanted)));
    [~, places] = ismember(wanted, stored);
end

function count = count_stack_rows(weight, attrs, gate_count, is_from_pytorch)
% The number of gates times the number of hidden units.
    if ~strcmp(weight.role, 'bias')
        [letters, sizes] = named_axes(weight);
        count = prod(sizes(letters == 'o'));
    elseif is_from_pytorch
        count = prod(weight.shape);
    else
        hidden_size = needed_attr(weight, attrs, 'hidden_size', @(value) is_whole(value, 1));
        count = gate_count * double(hidden_size);
    end
end

function require_plain_floats(weight, tpk)
% Quantized gates cannot be reordered or added without their scales.
    refuse_unknown_types(tpk, weight.parts);
    types = dtype_table();
    type = types(tpk.dtype(weight.record));
    if ~any(strcmp(type.class, {'single', 'double'})) || strcmp(type.kind, 'complex')
        fault = sprintf('is %s, and a recurrent layer takes real floats', type.name);
        refuse_tensor('unsupported', weight.file, weight.name, fault, ...
                      'If it is quantized, pack the source with --dequantize.');
    end
end

function pytorch = pytorch_name_parts(weight)
% For a tensor that is split as PyTorch does, the pieces of its name: stem, product, number and
% way, as in 'rnn.bias' '_hh' '_l0' '_reverse'. For any other tensor, [].
    start = regexp(weight.name, '(weight|bias)_[ih]h(_l\d+)?(_reverse)?$', 'once');
    pytorch = [];
    if isempty(start) || ~isempty(weight.axes)
        return
    end
    ending = weight.name(start:end);
    kind = regexp(ending, '^[a-z]+', 'match', 'once');
    is_bias = strcmp(kind, 'bias');
    if is_bias
        has_one_direction = sum(weight.shape > 1) <= 1;
    else
        has_one_direction = numel(weight.shape) == 2;
    end
    if has_one_direction
        pytorch.stem = [weight.name(1:start - 1), kind];
        pytorch.is_bias = is_bias;
        pytorch.product = regexp(ending, '_[ih]h', 'match', 'once');
        pytorch.number = regexp(ending, '_l\d+', 'match', 'once');
        pytorch.way = regexp(ending, '_reverse', 'match', 'once');
    end
end

function attrs = with_pytorch_attrs(attrs, layer, pytorch, tpk)
% Add what is true of PyTorch's layers, where the file does not say. A state dict says nothing.
    backward_name = [pytorch.stem, pytorch.product, pytorch.number, '_reverse'];
    if any(strcmp(tpk.names, backward_name))
        direction = 'bidirectional';
    else
        direction = 'forward';
    end
    known = {'direction', direction
             'gate_order', toolbox_gate_order(layer)
             'linear_before_reset', true};
    is_given = cellfun(@(key) any(strcmp(attrs(:, 1), key)), known(:, 1));
    attrs = [attrs; known(~is_given, :)];
end

function parts = find_pytorch_parts(weight, pytorch, directions, tpk)
% The records of a stack, in the order of its columns and then its pages.
    products = {pytorch.product};
    if pytorch.is_bias
        products = {'_ih', '_hh'};
    end
    ways = {pytorch.way};
    if directions == 2
        ways = {'', '_reverse'};
    end
    parts = zeros(numel(products), numel(ways));
    for way = 1:numel(ways)
        for product = 1:numel(products)
            name = [pytorch.stem, products{product}, pytorch.number, ways{way}];
            parts(product, way) = find_like_part(weight, name, tpk);
        end
    end
    parts = parts(:);
end

function record = find_like_part(weight, name, tpk)
% The record of NAME, which must have the shape and the type of WEIGHT.
    record = find(strcmp(tpk.names, name), 1);
    if isempty(record) || ~isequal(shape_of(tpk, record), weight.shape) || ...
       tpk.dtype(record) ~= tpk.dtype(weight.record)
        fault = sprintf(['has to be joined with %s, but the file has no such tensor of the ' ...
                         'same shape and type'], quoted(name));
        refuse_tensor('unsupported', weight.file, weight.name, fault, ...
                      'Pack all the tensors of the layer, or leave out ''Layout''.');
    end
end
