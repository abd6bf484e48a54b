function [arrays, records] = read_for_layers(tpk, records, request)
%READ_FOR_LAYERS Read tensors as Deep Learning Toolbox layers take them.
%   [ARRAYS, RECORDS] = READ_FOR_LAYERS(TPK, RECORDS, REQUEST) takes the REQUEST from READ_OPTIONS,
%   and gives a cell column. Where a layer takes several tensors as one array, only the first of
%   them stays in RECORDS.
    is_file_or_glob = any(strcmp(request.scope, {'file', 'glob'}));
    weights = without_joined_parts(describe_weights(tpk, records, request), tpk);
    report_unknown_layers(weights, is_file_or_glob);
    report_extras(weights);
    report_unknown_maps(weights);

    parts = cell(size(weights));
    layouts = cell(size(weights));
    for n = 1:numel(weights)
        weight = weights{n};
        % Any arithmetic comes before the class changes, so its result is the same in every class.
        keeps_class = any(strcmp(weight.rule, {'recurrent', 'averaged'})) || ...
                      (is_file_or_glob && strcmp(weight.role, 'constant'));
        if keeps_class
            layouts{n} = part_layouts(tpk, weight, '');
        else
            layouts{n} = part_layouts(tpk, weight, request.Class);
        end
        parts{n} = weight.parts;
    end
    part_arrays = read_tensors(tpk, vertcat(parts{:}), vertcat(layouts{:}), request.Verify);

    arrays = cell(size(weights));
    records = zeros(size(weights));
    parts_before = totals_before(cellfun('prodofsize', parts));
    for n = 1:numel(weights)
        records(n) = weights{n}.record;
        own_parts = part_arrays(parts_before(n) + (1:numel(parts{n})));
        switch weights{n}.rule
            case 'recurrent'
                made = join_gates(own_parts, weights{n});
            case 'averaged'
                made = own_parts{1} / weights{n}.count;
            otherwise
                arrays{n} = own_parts{1};
                continue
        end
        layout = plain_layout(size(made), 1:ndims(made), 'shape', request.Class);
        arrays{n} = arrange({made}, layout, tpk, records(n));
    end
end

function weights = without_joined_parts(weights, tpk)
% Drop each weight that will come as a later part of another. Throw if that other is not read.
    is_first_part = cellfun(@(weight) weight.parts(1) == weight.record, weights);
    parts = cellfun(@(weight) weight.parts, weights(is_first_part), 'UniformOutput', false);
    parts = vertcat(parts{:});
    for n = reshape(find(~is_first_part), 1, [])
        if ~any(parts == weights{n}.record)
            refuse_joined_part(weights{n}, tpk, tpk.file, 'Read that tensor instead.');
        end
    end
    weights = weights(is_first_part);
end

function report_unknown_layers(weights, is_file_or_glob)
% Throw or warn if nothing says what layer some tensors belong to.
    unknown = weights(cellfun(@(weight) strcmp(weight.rule, 'unknown'), weights));
    if isempty(unknown)
        return
    end
    first = unknown{1};
    advice = ['Read it by name and give its layer, as in ''Layer'', ''conv'', ''Groups'', 2 ' ...
              'for a weight stored FxCxHxW, or give pairs, as in ''Layer'', {''conv*'', ' ...
              '''conv''}. A kernel from Keras or TensorFlow is HxWxCxF already, so read that ' ...
              'without ''Layout''.'];
    if ~is_file_or_glob || ~has_any_layer(weights)
        cause = ['the file does not say what layer tensor ' quoted(first.name) ' belongs to'];
        raise_error('bad_argument', first.file, cause, advice);
    end
    warning('tensorpack:unknown_layer', ...
            ['%s: kept the stored shape of %s whose layer the file does not give. ' ...
             'The first is %s. %s'], ...
            first.file, counted(numel(unknown), 'tensor'), quoted(first.name), advice);
end

function report_extras(weights)
% Warn if a recurrent layer computes more than the toolbox's layer does with the same weights.
    has_extras = @(weight) strcmp(weight.rule, 'recurrent') && ~isempty(weight.extras);
    differing = weights(cellfun(has_extras, weights));
    if ~isempty(differing)
        first = differing{1};
        warning('tensorpack:layer_differs', ...
                ['%s: the layer of tensor %s is no plain %s, so a plain layer with its weights ' ...
                 'gives other results. tpk_info(file, name) lists its extras.'], ...
                first.file, quoted(first.name), first.layer);
    end
end

function report_unknown_maps(weights)
% Warn if a weight's inputs are, or may be, a feature map in another order than MATLAB's.
    has_convolution = any(cellfun(@(weight) strcmp(weight.rule, 'kernel'), weights));
    for n = 1:numel(weights)
        weight = weights{n};
        if weight.inputs == 0 || ~isempty(weight.flatten)
            continue
        elseif ~isempty(weight.feature_map)
            doubt = ['follows a flattened feature map of ' feature_map_text(weight)];
        elseif has_convolution && strcmp(weight.flatten_order, 'channels_last')
            doubt = 'may follow a flattened feature map';
        else
            continue
        end
        warning('tensorpack:flatten', ...
                ['%s: tensor %s %s, and its inputs were left in the source''s order. For ' ...
                 'MATLAB''s x(:), give ''Flatten'', {%s, [C H W]}.'], ...
                weight.file, quoted(weight.name), doubt, quoted(weight.name));
        return
    end
end
