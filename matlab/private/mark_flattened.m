function weights = mark_flattened(weights, tpk, flatten)
%MARK_FLATTENED Give the rule 'flattened' to the weights whose inputs are a feature map.
%   WEIGHTS = MARK_FLATTENED(WEIGHTS, TPK, FLATTEN) takes a cell from DESCRIBE_WEIGHTS, and the
%   option as CHECK_LAYER_OPTIONS leaves it. The map's size is from the file, or else from FLATTEN.
%   Of TPK, this needs only file, names and owner.
    for n = 1:numel(weights)
        sizes = weights{n}.feature_map;
        if weights{n}.inputs > 0 && numel(sizes) > 1 && all(sizes > 0)
            require_weight_shape(weights{n}, prod(sizes) == weights{n}.inputs);
            weights{n} = with_map(weights{n}, sizes);
        end
    end
    for given = flatten
        % A normalization or a recurrent layer takes a map only where the file says so.
        follows_map = @(weight) ~strcmp(weight.layer, 'linear') && ...
                                ~isempty(weight.feature_map) && agrees(weight, given.sizes);
        is_meant = cellfun(follows_map, weights);
        if ~any(cellfun(@is_recurrent, weights(is_meant)))
            is_meant = is_meant | meant_weight(weights, tpk, given);
        end
        for n = reshape(find(is_meant), 1, [])
            if ~agrees(weights{n}, given.sizes)
                refuse_other_map(weights{n}, given.sizes);
            end
            weights{n} = with_map(weights{n}, given.sizes);
        end
    end
end

function weight = with_map(weight, sizes)
    if ~is_recurrent(weight)
        weight.rule = 'flattened';
    end
    weight.flatten = sizes;
end

function answer = is_recurrent(weight)
    answer = any(strcmp(weight.layer, {'lstm', 'gru', 'rnn'}));
end

function is_match = meant_weight(weights, tpk, given)
% Every name of the one fully connected weight that a map is for.
    input_count = prod(given.sizes);
    owners = cellfun(@(weight) tpk.owner(weight.record), weights);
    is_match = cellfun(@(weight) strcmp(weight.layer, 'linear') && weight.inputs == input_count, ...
                       weights);
    wanted = sprintf('fully connected weight with %s = %d inputs', shape_text(given.sizes), ...
                     input_count);
    if ~isempty(given.name)
        layer_names = regexprep(tpk.names, '\.[^.]*$', '');
        is_named = strcmp(tpk.names, given.name) | strcmp(layer_names, given.name);
        is_match = is_match & ismember(owners, tpk.owner(is_named));
        wanted = [wanted ' and the name ' quoted(given.name)];
    end
    if ~any(is_match)
        raise_error('bad_argument', tpk.file, ['among these tensors there is no ' wanted], ...
                    advice_for_no_match(weights, input_count));
    end

    is_likely = is_match & cellfun(@(weight) ~isempty(weight.feature_map), weights);
    if any(is_likely)
        is_match = is_match & ismember(owners, owners(is_likely));
    end
    if numel(unique(owners(is_match))) > 1
        raise_error('bad_argument', tpk.file, ['there is more than one ' wanted], ...
                    'Name the one after the feature map, as in ''Flatten'', {name, [C H W]}.');
    end
end

function advice = advice_for_no_match(weights, input_count)
    advice = '''Flatten'' takes [C H W], the size of the feature map before that layer.';
    may_fit = @(weight) isempty(weight.layer) && numel(weight.shape) == 2 && ...
                        any(weight.shape == input_count);
    first = find(cellfun(may_fit, weights), 1);
    if ~isempty(first)
        advice = sprintf(['The file does not give the layer of %s. If that is the weight, say ' ...
                          'so with ''Layer'', {%s, ''linear''}.'], ...
                         quoted(weights{first}.name), quoted(weights{first}.name));
    end
end

function answer = agrees(weight, sizes)
% Whether a map of these SIZES fits all that the file says. The file has 0 for an unknown size.
    recorded = weight.feature_map;
    if isempty(recorded)
        recorded = sizes;
    end
    answer = ~strcmp(weight.flatten_order, 'none') && prod(sizes) == weight.inputs && ...
             numel(recorded) == numel(sizes) && all(recorded == sizes | recorded == 0);
end

function refuse_other_map(weight, sizes)
    fault = 'follows no flattened feature map';
    if ~isempty(weight.feature_map)
        fault = ['follows a feature map of ' feature_map_text(weight)];
    end
    fault = sprintf('%s, by the file, but ''Flatten'' gives %s', fault, shape_text(sizes));
    refuse_tensor('bad_argument', weight.file, weight.name, fault, ...
                  'Give [C H W], with the channels first, or leave ''Flatten'' out.');
end
