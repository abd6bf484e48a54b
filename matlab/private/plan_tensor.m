function tensor = plan_tensor(name, value, template, like_record, file)
%PLAN_TENSOR Decide how one array will be stored.
%   TENSOR = PLAN_TENSOR(NAME, VALUE, TEMPLATE, LIKE_RECORD, FILE) follows the record LIKE_RECORD
%   of TEMPLATE (see READ_TEMPLATE). If LIKE_RECORD is 0, VALUE is stored as it is. TENSOR has:
%     name     A char row.
%     value    The array. Strings are a cell of uint8 columns.
%     shape    A row, which is empty for a scalar.
%     dtype, length, byte_order, memory_order
%              The record's fields, as in SPEC.md section 3.
%     pieces   How the values are cut up for encoding: see PLAN_PIECES.
%     copy_of  The record of the old file whose bytes are copied as they are, or 0. With that
%              comes an ENCODING, which is otherwise 0.
%     owner    The position of the tensor whose bytes this one shares, or its own position.
%     attrs    The attributes, as the bytes to store. FINISH_PLAN fills in these last two.
    value = to_chars(value);
    if is_text(value)
        value = {value};
        shape = zeros(1, 0);
    else
        shape = size(value);
    end
    tensor = struct('name', name, 'value', {value}, 'shape', shape, ...
                    'dtype', own_dtype(name, value, file), 'length', 0, ...
                    'byte_order', 0, 'memory_order', 1, 'copy_of', 0, 'encoding', 0, ...
                    'owner', 0, 'attrs', zeros(0, 1, 'uint8'));
    if like_record > 0
        tensor = follow_template(tensor, template, like_record, file);
    end
    if numel(tensor.shape) > 32 || prod(max(tensor.shape, 1)) >= 2^53
        refuse_tensor('limit', file, name, ...
                      'has over 32 dimensions, or dimensions whose product reaches 2^53', ...
                      'Reshape it.');
    end

    types = dtype_table();
    type = types(tensor.dtype);
    if strcmp(type.kind, 'string')
        tensor.value = cellfun(@(item) string_bytes(item, name, file), value, ...
                               'UniformOutput', false);
        tensor.length = 8 * numel(value) + sum(cellfun('prodofsize', tensor.value(:)));
    else
        tensor.length = stored_length(numel(value), type.bits);
        refuse_many_zeros(tensor, type, file);
    end

    % A canonical writer stores 0 for an order that makes no difference.
    if isempty(value) || type.bits <= 8
        tensor.byte_order = 0;
    end
    if isempty(value) || sum(tensor.shape > 1) < 2
        tensor.memory_order = 0;
    end
    tensor.pieces = plan_pieces(tensor);
end

function refuse_many_zeros(tensor, type, file)
% A tensor stores every element, so a sparse matrix that takes little memory could fill the disk.
    most_bytes_of_zeros = 2^30;
    if ~issparse(tensor.value)
        return
    end
    if tensor.length - stored_length(nnz(tensor.value), type.bits) > most_bytes_of_zeros
        fault = sprintf('is a sparse %s matrix, which would take %.1f GB with all its zeros', ...
                        shape_text(size(tensor.value)), tensor.length / 1e9);
        refuse_tensor('limit', file, tensor.name, fault, ...
                      'Keep it sparse with tpk_save, or convert it with full.');
    end
end

function code = own_dtype(name, value, file)
% The code of the type that holds VALUE's class exactly.
    code = dtype_of_array(value);
    if isempty(code)
        description = class(value);
        if isnumeric(value) && ~isreal(value)
            description = ['complex ' description];
        end
        fault = sprintf('is a %s %s, which cannot be stored', shape_text(size(value)), description);
        refuse_tensor('cannot_represent', file, name, fault, ...
                      'Convert it to a numeric or logical array, or to a cell of text.');
    end
end

function tensor = follow_template(tensor, template, record, file)
% Give TENSOR the type, the rank and the orders of a record of the 'Like' file.
    refuse_unknown_types(template, record);
    types = dtype_table();
    type = types(template.dtype(record));
    if iscell(tensor.value) ~= strcmp(type.kind, 'string')
        fault = sprintf('is %s in %s, and a %s cannot be stored as that type', ...
                        type.name, template.file, class(tensor.value));
        refuse_tensor('cannot_represent', file, tensor.name, fault, 'Give it another name.');
    end
    tensor.shape = with_rank(size(tensor.value), template.rank(record));
    tensor.dtype = template.dtype(record);
    tensor.byte_order = template.byte_order(record);
    tensor.memory_order = template.memory_order(record);
end

function bytes = string_bytes(item, name, file)
% One element of a tensor of strings, as a uint8 column.
    item = to_chars(item);
    if isa(item, 'uint8') && isreal(item) && (isvector(item) || isempty(item))
        bytes = item(:);
        is_valid = true;
    elseif is_text(item)
        [bytes, is_valid] = encode_utf8(item);
    else
        is_valid = false;
    end
    if ~is_valid
        refuse_tensor('cannot_represent', file, name, ...
                      'is a cell with an element that is not text', ...
                      'Make each element a row of Unicode text or a uint8 vector.');
    end
end
