function [checksums, is_exact] = write_values(fid, tensors, offsets, plan, file)
%WRITE_VALUES Write the values of tensors, each at its offset, with zeros before it.
%   [CHECKSUMS, IS_EXACT] = WRITE_VALUES(FID, TENSORS, OFFSETS, PLAN, FILE) goes on from where FID
%   stands. It takes some tensors of the PLAN, as a struct column in the order of their bytes.
%   CHECKSUMS is the bytes of their blocks' checksums. IS_EXACT is false for each that was rounded.
%
%   To save memory, one piece of a large tensor is encoded at a time. To save time, small ones that
%   start within the same 2 MiB are checksummed and written together.
    is_exact = true(size(tensors));
    checksums = zeros(0, 1, 'uint8');
    if isempty(tensors)
        return
    end
    lengths = [tensors.length]';
    gaps = offsets - [ftell(fid); offsets(1:end - 1) + lengths(1:end - 1)];
    is_copy = [tensors.copy_of]' > 0;
    if any(is_copy)
        [old, closer] = open_unchanged(file, plan.old_header_crc);  %#ok<ASGLU>
    end

    is_small = lengths <= 2^16;
    [first, last] = group_bounds(~is_small(1:end - 1) | ~is_small(2:end) | diff(is_copy) ~= 0 | ...
                                 diff(floor(offsets / 2^21)) ~= 0);
    crcs = cell(numel(first), 1);
    for batch = 1:numel(first)
        members = (first(batch):last(batch))';
        n = members(1);
        put_zeros(fid, gaps(n), file);
        if is_copy(n)
            crcs{batch} = copy_tensors(fid, old, [tensors(members).copy_of]', gaps(members), file);
        elseif is_small(n)
            [contents, is_exact(members)] = encode_small_tensors(tensors(members), file);
            put_together(fid, contents, gaps(members), file);
            crcs{batch} = block_crcs(contents, plan.block_size);
        else
            [crcs{batch}, is_exact(n)] = put_tensor(fid, tensors(n), plan.block_size, file);
        end
    end
    checksums = to_bytes(vertcat(crcs{:}));
end

function [old, closer] = open_unchanged(file, header_crc)
% The header's checksum covers the index, which covers every value.
    [old, closer] = open_tpk(file);
    if old.header_crc ~= header_crc
        raise_error('io', file, 'another program replaced the file during this call', ...
                    'Nothing was written. Try again.');
    end
end

function crcs = copy_tensors(fid, old, records, gaps, file)
% Copy one tensor of the OLD file, or several small ones. They keep their old checksums, so damage
% that they have is still found.
    if isscalar(records)
        put = @(bytes) put_bytes(fid, bytes, file);
        copy_range(old, old.offset(records), old.length(records), put);
    else
        [offsets, order] = sort(old.offset(records));
        contents = cell(size(records));
        contents(order) = read_pieces(old, offsets, old.length(records(order)));
        put_together(fid, contents, gaps, file);
    end
    block_counts = ceil(old.length(records) / old.block_size);
    crcs = old.checksums(range_index(old.first_checksum(records) + 1, block_counts));
end

function put_together(fid, contents, gaps, file)
% Write the uint8 columns CONTENTS with zeros between them. The first of GAPS is written already.
    % The one spare zero keeps mat2cell from being given an empty array.
    paddings = mat2cell(zeros(sum(gaps(2:end)) + 1, 1, 'uint8'), [0; gaps(2:end); 1], 1);
    parts = [paddings(1:end - 1), contents]';
    put_bytes(fid, vertcat(parts{:}), file);
end

function [contents, is_exact] = encode_small_tensors(tensors, file)
% A cell column with the bytes of each tensor. Most are stored just as MATLAB holds them.
    values = {tensors.value}';
    dtypes = [tensors.dtype]';
    types = dtype_table();
    pieces = [tensors.pieces];
    is_as_held = [tensors.byte_order]' == 0 & cellfun('isempty', {pieces.inner_shape}') & ...
                 cellfun('prodofsize', {pieces.outer_shape}') == 1 & cellfun('isreal', values);
    is_as_held(is_as_held) = ~cellfun(@issparse, values(is_as_held));

    contents = cell(size(values));
    for dtype = reshape(unique(dtypes(is_as_held)), 1, [])
        type = types(dtype);
        members = find(is_as_held & dtypes == dtype & cellfun('isclass', values, type.class));
        if isempty(members) || ~any(strcmp(type.kind, {'native', 'bool'}))
            continue
        end
        words = cast(joined_elements(values(members)), type.word);
        contents(members) = mat2cell(to_bytes(words), [tensors(members).length]', 1);
    end
    is_exact = true(size(values));
    for n = reshape(find(cellfun('isempty', contents)), 1, [])
        [contents{n}, is_exact(n)] = encode_elements(tensors(n), 1, file);
    end
end

function elements = joined_elements(arrays)
% The elements of a cell of arrays, in order. Matrices of one height need no call for each.
    heights = cellfun('size', arrays, 1);
    if all(heights == heights(1)) && all(cellfun('ndims', arrays) == 2)
        elements = [arrays{:}];
    else
        arrays = cellfun(@(array) array(:), arrays, 'UniformOutput', false);
        elements = vertcat(arrays{:});
    end
end

function [crcs, is_exact] = put_tensor(fid, tensor, block_size, file)
% Write a large tensor's values, and give the checksums of its blocks.
    crcs = cell(tensor.pieces.count, 1);
    is_exact = true;
    unchecked = zeros(0, 1, 'uint8');  % The start of a block that goes on in the next piece.
    for piece = 1:tensor.pieces.count
        [bytes, piece_is_exact] = encode_elements(tensor, piece, file);
        is_exact = is_exact && piece_is_exact;
        put_bytes(fid, bytes, file);

        if ~isempty(unchecked)
            bytes = [unchecked; bytes];  %#ok<AGROW>
        end
        ready = numel(bytes);
        if piece < tensor.pieces.count
            ready = ready - mod(ready, block_size);
        end
        crcs{piece} = block_crcs({bytes(1:ready, 1)}, block_size);
        unchecked = bytes(ready + 1:end, 1);
    end
    crcs = vertcat(crcs{:});
end
