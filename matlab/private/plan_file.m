function plan = plan_file(data, options, file)
%PLAN_FILE Decide everything that tpk_write will store, without encoding the tensors yet.
%   PLAN = PLAN_FILE(DATA, OPTIONS, FILE) takes the arguments of tpk_write, with its options as
%   a struct, and gives a PLAN from FINISH_PLAN.
    pairs = flatten_pairs(to_pairs(data, 'the tensors', file), file);
    if isempty(options.Like)
        template = empty_template();
        like_records = zeros(size(pairs, 1), 1);
    else
        [template, closer] = read_template(file_argument(options.Like, 'tpk_write'));  %#ok<ASGLU>
        [pairs, like_records] = match_template(pairs, template, isstruct(data));
        [pairs, like_records] = undo_layouts(pairs, like_records, template, options, file);
        [pairs, like_records] = in_template_order(pairs, like_records);
    end
    names = pairs(:, 1);
    repeated = repeated_texts(names);
    if ~isempty(repeated)
        raise_error('duplicate_name', file, ['two tensors have the name ' quoted(repeated{1})], ...
                    'Rename one of them.');
    end
    given_attrs = encode_given_attrs(options.Attrs, names, file);
    if isempty(options.Like) && ~isempty(options.hints)
        layer_attrs = describe_new_layers(pairs, options, file);
        for n = 1:numel(names)
            encoded = encode_attrs(with_well_known_types(layer_attrs{n}), file);
            given_attrs{n} = [encoded(~ismember(encoded(:, 1), given_attrs{n}(:, 1)), :)
                              given_attrs{n}];
        end
    end

    tensors = plan_tensors(names, pairs(:, 2), template, like_records, file);
    for n = reshape(find(like_records > 0), 1, [])
        refuse_rearranged(tensors{n}, template, like_records(n), file);
    end
    if isempty(options.Layout)
        warn_of_transposes(tensors, like_records, template, file);
    end
    template = without_stale_tree(template, tensors, like_records, file);
    given_metadata = encode_attrs(to_pairs(options.Metadata, '''Metadata''', file), file);
    plan = finish_plan(tensors, like_records, given_attrs, given_metadata, template, file);
end

function refuse_rearranged(tensor, template, record, file)
% A tensor may be resized. But as many elements in another shape mean a layout left in place.
    old_shape = shape_of(template, record);
    count = prod(tensor.shape);
    if count > 0 && count == prod(old_shape) && ~isequal(tensor.shape, old_shape)
        fault = sprintf('is %s, but it is %s in %s', shape_text(size(tensor.value)), ...
                        shape_text(old_shape), template.file);
        refuse_tensor('bad_argument', file, tensor.name, fault, ...
                      'If it was read with a ''Layout'', give that ''Layout'' here too.');
    end
end

function flat = flatten_pairs(pairs, file)
% Replace each row {name, value} whose value is a struct or a Map by rows {'name.key', item}.
    groups = cell(size(pairs, 1), 1);
    for n = 1:size(pairs, 1)
        name = pairs{n, 1};
        value = pairs{n, 2};
        if isstruct(value) || isa(value, 'containers.Map')
            inner = to_pairs(value, quoted(name), file);
            for item = 1:size(inner, 1)
                inner{item, 1} = [name '.' inner{item, 1}];
            end
            groups{n} = flatten_pairs(inner, file);
        else
            groups{n} = pairs(n, :);
        end
    end
    flat = vertcat(cell(0, 2), groups{:});
end

function [pairs, like_records] = match_template(pairs, template, is_from_struct)
% Give the rows {name, value} the template's names. LIKE_RECORDS has each tensor's record in the
% template, or 0 for a new tensor.
    [~, like_records] = ismember(pairs(:, 1), template.names);
    if is_from_struct
        % tpk_read may have had to change a name to make it a field.
        [is_path, records_by_path] = ismember(pairs(:, 1), field_paths(template.names));
        like_records(is_path) = records_by_path(is_path);
    end
    like_records = like_records(:);
    is_new = like_records == 0;
    if ~all(is_new)
        pairs(~is_new, 1) = template.names(like_records(~is_new));
    end
end

function given = encode_given_attrs(attrs_option, names, file)
% The option 'Attrs' as a cell with an item for each of NAMES, as ENCODE_ATTRS gives them.
    by_tensor = to_pairs(attrs_option, '''Attrs''', file);
    [is_tensor, places] = ismember(by_tensor(:, 1), names);
    given = repmat({cell(0, 2)}, size(names));
    for n = 1:size(by_tensor, 1)
        name = quoted(by_tensor{n, 1});
        if ~is_tensor(n)
            cause = sprintf('''Attrs'' has the key %s, but no tensor has that name', name);
            raise_error('not_found', file, cause, 'Use the whole name of a tensor, with its dots.');
        end
        attrs = to_pairs(by_tensor{n, 2}, ['the attributes of ' name], file);
        given{places(n)} = encode_attrs(with_well_known_types(attrs), file);
    end
end

function attrs = with_well_known_types(attrs)
% Give the integer attributes of SPEC.md section 6 their types. In MATLAB, 2 is a double, and a
% list of one number is a scalar.
    list_keys = {'kernel_shape', 'strides', 'pads', 'dilations', 'axis_sizes', 'feature_map'};
    scalar_keys = {'groups', 'spatial_axes', 'hidden_size', 'quant_axis', 'quant_block_size'};
    for n = 1:size(attrs, 1)
        key = attrs{n, 1};
        value = attrs{n, 2};
        is_exact_integer = is_whole(value, -2^53) && all(value(:) <= 2^53);
        if is_exact_integer && any(strcmp(key, list_keys))
            attrs{n, 2} = num2cell(int64(value));
        elseif is_exact_integer && any(strcmp(key, scalar_keys))
            attrs{n, 2} = int64(value);
        end
    end
end
