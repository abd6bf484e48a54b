function array = read_slice(tpk, record, request)
%READ_SLICE Read the part of a tensor that 'Start' and 'Count' select.
%   ARRAY = READ_SLICE(TPK, RECORD, REQUEST) takes the REQUEST from READ_OPTIONS.
    types = dtype_table();
    type = types(tpk.dtype(record));
    shape = shape_of(tpk, record);
    [start, count] = slice_bounds(tpk, record, shape, request.Start, request.Count);
    stored_axes = stored_axes_of(tpk, record);
    if any(count == 0)
        components = decode_elements(zeros(0, 1, 'uint8'), type, 0, tpk, record);
    else
        [firsts, span] = element_spans(shape(stored_axes), start(stored_axes), count(stored_axes));
        by_blocks = prepare_records(tpk, record, request.Verify);
        components = read_spans(tpk, record, type, firsts, span, by_blocks);
    end
    layout = plain_layout(count, stored_axes, request.Layout, request.Class);
    array = arrange(components, layout, tpk, record);
end

function [start, count] = slice_bounds(tpk, record, shape, start, count)
% Check START and COUNT, fill in their defaults, and give each one number for each axis.
    name = tpk.names{record};
    rank = numel(shape);
    given_axes = max(numel(start), numel(count));
    if isempty(start)
        start = ones(1, given_axes);
    end
    if isempty(count)
        count = Inf(1, given_axes);
    end
    if numel(start) ~= numel(count) || given_axes < rank
        fault = sprintf('is %s, so ''Start'' and ''Count'' need %s each', shape_text(shape), ...
                        counted(rank, 'number'));
        refuse_tensor('bad_argument', tpk.file, name, fault, 'Give one number for each axis.');
    end

    % A vector is n-by-1 in MATLAB, so the bounds may have further axes, of size 1.
    available = [shape, ones(1, given_axes - rank)] - start + 1;
    count(isinf(count)) = available(isinf(count));
    if any(available < 0 | count > available) || any(count(rank + 1:given_axes) ~= 1)
        cause = sprintf('''Start'' and ''Count'' reach outside tensor %s, which is %s', ...
                        quoted(name), shape_text(shape));
        raise_error('bad_argument', tpk.file, cause, ...
                    '''Start'' counts from 1, and a ''Count'' of Inf reads to the end.');
    end
    start = start(1:rank);
    count = count(1:rank);
end

function [firsts, span] = element_spans(dims, start, count)
% A slice is stored as equal spans of neighbouring elements. SPAN is their length, and FIRSTS is
% a column of where each starts, from 0. The three arguments list the fastest axis first.
    rank = numel(dims);
    strides = cumprod([1, dims]);
    % A span covers the axes that are taken whole, and the first axis that is not.
    axes_in_span = find(count < dims, 1);
    if isempty(axes_in_span)
        axes_in_span = rank;
    end
    span = prod(count(1:axes_in_span));
    firsts = sum((start - 1) .* strides(1:rank));
    for axis = axes_in_span + 1:rank
        steps = (0:count(axis) - 1) * strides(axis);
        firsts = reshape(firsts + steps, [], 1);  % Every step is added to every start so far.
    end
end

function components = read_spans(tpk, record, type, firsts, span, verify)
% The elements of the spans, joined, as DECODE_ELEMENTS gives them.
    if type.bits >= 8
        element_bytes = type.bits / 8;
        bytes = read_ranges(tpk, record, firsts * element_bytes, ...
                            (firsts + span) * element_bytes, verify);
        components = decode_elements(bytes, type, numel(firsts) * span, tpk, record);
        return
    end

    % For the other types, more is decoded than was asked for, and the spans are then picked out.
    if strcmp(type.kind, 'string')
        % A string is valid only if the ends of all strings are, so the whole tensor is read.
        bytes = read_ranges(tpk, record, 0, Inf, verify);
        decoded_count = tpk.count(record);
        decoded_firsts = firsts;
    else
        % Packed elements are read in groups that fill whole bytes.
        [group_bytes, group_elements] = bit_groups(type.bits);
        first_groups = floor(firsts / group_elements);
        end_groups = ceil((firsts + span) / group_elements);
        bytes = read_ranges(tpk, record, first_groups * group_bytes, end_groups * group_bytes, ...
                            verify);
        decoded_counts = (end_groups - first_groups) * group_elements;
        decoded_count = sum(decoded_counts);
        decoded_firsts = totals_before(decoded_counts) + mod(firsts, group_elements);
    end
    components = decode_elements(bytes, type, decoded_count, tpk, record);
    decoded = components{1};
    components = {decoded(range_index(decoded_firsts + 1, span * ones(size(firsts))))};
end
