function listing = list_safetensors(input)
%LIST_SAFETENSORS List a .safetensors file: the size of a header, the header as JSON, and values.
%   LISTING = LIST_SAFETENSORS(INPUT) takes a file from OPEN_INPUT.
    file = input.file;
    what = 'its safetensors header';
    require_size(input, 9);
    header_size = double(from_bytes(input.start(1:8), 'uint64'));
    refuse_source(header_size > 1e8, file, [what ' claims over 100 MB, the limit of the format']);
    values_start = 8 + header_size;
    require_size(input, values_start);
    header = read_bytes(input, 8, header_size);
    refuse_source(~is_utf8(header), file, [what ' is not UTF-8']);

    [keys, values] = json_members(decode_utf8(header), file, what);
    is_tensor = ~strcmp(keys, '__metadata__');
    entries = make_entries(keys(is_tensor));
    values_size = 0;
    if any(is_tensor)
        [codes, shapes, extents] = parse_tensors(values(is_tensor), keys(is_tensor), file, what);
        entries = with_tensors(entries, codes, shapes, extents, values_start, file);
        values_size = require_no_gaps(extents, keys(is_tensor), file);
    end
    require_size(input, values_start + values_size);
    if input.disk_size > values_start + values_size
        cause = sprintf('the file has %d bytes, but its last tensor ends after %d', ...
                        input.disk_size, values_start + values_size);
        raise_error('trailing_data', file, cause, 'Copy the file again.');
    end
    listing = make_listing(entries);
    listing.metadata = json_metadata(keys, values, '__metadata__', file);
end

function [codes, shapes, extents] = parse_tensors(values, names, file, what)
% CODES and SHAPES are cell columns, and EXTENTS has a row [begin, end] for each tensor.
    refuse = @(is_broken) refuse_invalid(is_broken, 'bad_source', file, ...
                                         'lacks a valid dtype, shape or data_offsets', names);
    refuse(~strncmp(values, '{', 1));
    tensors = decode_json(['[' strjoin(values', ',') ']'], file, what);
    fields = {'dtype', 'shape', 'data_offsets'};
    if iscell(tensors)  % Their fields differ, or are in different orders.
        refuse(~cellfun(@(tensor) all(isfield(tensor, fields)), tensors));
        in_order = @(tensor) {tensor.dtype, tensor.shape, tensor.data_offsets};
        tensors = cellfun(in_order, tensors, 'UniformOutput', false);
        tensors = cell2struct(vertcat(tensors{:}), fields, 2);
    end
    refuse(~all(isfield(tensors, fields)));
    codes = {tensors.dtype}';
    shapes = {tensors.shape}';
    extents = {tensors.data_offsets}';

    are_columns = @(lists) cellfun('isclass', lists, 'double') & ...
                           cellfun('size', lists, 1) == cellfun('prodofsize', lists);
    refuse(~cellfun('isclass', codes, 'char') | ~are_columns(shapes) | ~are_columns(extents) | ...
           cellfun('prodofsize', extents) ~= 2);
    extents = [extents{:}]';
    are_counts = @(numbers) numbers >= 0 & numbers == floor(numbers) & isfinite(numbers);
    [~, tensor_of_dim] = range_index(ones(size(shapes)), cellfun('prodofsize', shapes));
    is_broken = ~all(are_counts(extents), 2) | extents(:, 2) < extents(:, 1);
    is_broken(tensor_of_dim(~are_counts(vertcat(shapes{:})))) = true;
    refuse(is_broken);
end

function entries = with_tensors(entries, codes, shapes, extents, values_start, file)
    types = dtype_table();
    [known_codes, type_names] = type_codes();
    [~, dtypes] = ismember(type_names, {types.name});
    [is_known, places] = ismember(codes, known_codes);
    dtype = zeros(size(codes));
    dtype(is_known) = dtypes(places(is_known));
    lengths = extents(:, 2) - extents(:, 1);

    bits = [0, types.bits]';
    is_wrong = is_known & cellfun(@prod, shapes) .* bits(dtype + 1) ~= 8 * lengths;
    refuse_invalid(is_wrong, 'bad_source', file, ...
                   'has a length that does not fit its shape and type', {entries.name});

    columns_of_fields = [num2cell([values_start + extents(:, 1), lengths, dtype]), ...
                         cellfun(@(shape) reshape(shape, 1, []), shapes, 'UniformOutput', false)];
    [entries.offset] = columns_of_fields{:, 1};
    [entries.length] = columns_of_fields{:, 2};
    [entries.dtype] = columns_of_fields{:, 3};
    [entries.shape] = columns_of_fields{:, 4};
    for n = reshape(find(~is_known), 1, [])
        entries(n).type_name = printable(codes{n}(1:min(end, 40)));
        entries(n).refusal = {'unsupported_dtype', ...
                              ['has the unknown type ''' entries(n).type_name ''''], ...
                              'Get a newer tensorpack.'};
    end
    for n = reshape(find(bits(dtype + 1) == 6), 1, [])
        entries(n).caveat = 'has 6-bit floats, whose bit order is taken to be the lowest first';
    end
end

function [codes, names] = type_codes()
% The format's word for each type, and our name for it.
    pairs = {'BOOL', 'bool'; 'I8', 'int8'; 'I16', 'int16'; 'I32', 'int32'; 'I64', 'int64'
             'U8', 'uint8'; 'U16', 'uint16'; 'U32', 'uint32'; 'U64', 'uint64'
             'F16', 'float16'; 'F32', 'float32'; 'F64', 'float64'; 'BF16', 'bfloat16'
             'C64', 'complex64'; 'F8_E4M3', 'float8_e4m3fn'; 'F8_E4M3FNUZ', 'float8_e4m3fnuz'
             'F8_E5M2', 'float8_e5m2'; 'F8_E5M2FNUZ', 'float8_e5m2fnuz'
             'F8_E8M0', 'float8_e8m0fnu'; 'F6_E2M3', 'float6_e2m3fn'; 'F6_E3M2', 'float6_e3m2fn'
             'F4', 'float4_e2m1fn'};
    codes = pairs(:, 1);
    names = pairs(:, 2);
end

function values_size = require_no_gaps(extents, names, file)
% The format allows no overlap and no gap.
    [extents, order] = sortrows(extents);
    refuse_invalid(extents(:, 1) ~= [0; extents(1:end - 1, 2)], 'bad_source', file, ...
                   'overlaps the tensor before it, or leaves a gap after it', names(order));
    values_size = extents(end, 2);
end
