function rounded = write_plan(fid, plan, file)
%WRITE_PLAN Write a whole file, as the canonical writer of SPEC.md section 9 does.
%   ROUNDED = WRITE_PLAN(FID, PLAN, FILE) writes a PLAN from FINISH_PLAN to the empty file FID.
%   ROUNDED is a cell with the names of the tensors whose values had to be rounded.
%
%   The index holds the checksums, so room is left for it and the header, and they are written last.
    tensors = plan.tensors;
    if isempty(tensors)  % The fields are asked for even so.
        tensors = repmat(plan_tensor('', [], [], 0, file), 0, 1);
    end
    count = numel(tensors);
    lengths = field_column(tensors, 'length');
    has_own_bytes = field_column(tensors, 'owner') == (1:count)' & lengths > 0;
    block_counts = ceil(lengths / plan.block_size);
    block_counts(~has_own_bytes) = 0;
    first_checksums = totals_before(block_counts);
    first_checksums(~has_own_bytes) = 0;

    tables = index_tables(tensors, plan.metadata, file);
    header_size = 64;
    record_size = 32;
    index_size = record_size * count + numel(tables.dims) + numel(tables.names) + ...
                 numel(tables.attrs) + 4 * sum(block_counts);
    if count > 1e7 || index_size > 2^30
        raise_error('limit', file, ...
                    'a file holds at most 10,000,000 tensors and an index of 1 GiB', ...
                    'Split the tensors between several files.');
    end
    index_end = header_size + index_size;
    aligned = @(sizes) ceil(sizes / plan.alignment) * plan.alignment;
    offsets = zeros(count, 1);
    offsets(has_own_bytes) = aligned(index_end) + totals_before(aligned(lengths(has_own_bytes)));
    file_size = max([index_end; offsets + lengths .* has_own_bytes]);
    put_zeros(fid, index_end, file);
    written = tensors(has_own_bytes);
    [checksums, is_exact] = write_values(fid, written, offsets(has_own_bytes), plan, file);
    rounded = {written(~is_exact).name};

    records = encode_records(tensors, offsets, first_checksums);
    index = vertcat(records, tables.dims, tables.names, tables.attrs, checksums);
    version = 1;
    features = 0;
    header = [magic_bytes()
              to_bytes(uint16([version, record_size]))
              to_bytes(uint32(features))
              to_bytes(uint64(file_size))
              to_bytes(uint32([count, numel(tables.dims) / 8, numel(tables.names)]))
              to_bytes(uint32([numel(tables.attrs), sum(block_counts), numel(plan.metadata)]))
              to_bytes(uint32([plan.alignment, plan.block_size, crc_of(index)]))];
    header_crc = to_bytes(uint32(crc_of(header)));
    require_written(fseek(fid, 0, 'bof') == 0, file);
    put_bytes(fid, [header; header_crc; index], file);
end

function column = field_column(tensors, field)
% One numeric field of every tensor, as a column.
    column = reshape([tensors.(field)], [], 1);
end

function tables = index_tables(tensors, metadata, file)
% The tables dims, names and attrs of the index, each as a uint8 column.
    tables.dims = to_bytes(uint64([tensors.shape]));
    tables.attrs = vertcat(metadata, tensors.attrs);

    longest_name = 4096;
    [bytes, sizes, is_valid] = join_utf8({tensors.name});
    if ~is_valid || any(bytes == 0) || any(sizes == 0 | sizes > longest_name)
        for n = 1:numel(tensors)  % This finds the name at fault.
            encode_name(tensors(n).name, longest_name, 'tensor name', 'bad_name', file);
        end
    end
    tables.names = zeros(sum(sizes + 1), 1, 'uint8');
    tables.names(range_index(totals_before(sizes + 1) + 1, sizes)) = bytes;
end

function bytes = encode_records(tensors, offsets, first_checksums)
% The table of records as a uint8 column. A tied tensor takes its placement from its owner.
    owners = field_column(tensors, 'owner');
    attr_sizes = cellfun('prodofsize', {tensors.attrs});
    ranks = cellfun('prodofsize', {tensors.shape});
    reserved = zeros(size(owners));
    records = [byte_columns(offsets(owners), 8)
               byte_columns(field_column(tensors, 'length'), 8)
               byte_columns(first_checksums(owners), 4)
               byte_columns(attr_sizes, 4)
               byte_columns(field_column(tensors, 'dtype'), 2)
               byte_columns(ranks, 1)
               byte_columns(field_column(tensors, 'byte_order'), 1)
               byte_columns(field_column(tensors, 'memory_order'), 1)
               byte_columns(field_column(tensors, 'encoding'), 1)
               byte_columns(reserved, 2)];
    bytes = records(:);
end

function bytes = byte_columns(numbers, width)
% A uint8 matrix with a column for each number: the number as an unsigned integer of WIDTH bytes.
    integers = cast(numbers, sprintf('uint%d', 8 * width));
    bytes = reshape(to_bytes(integers), width, numel(numbers));
end
