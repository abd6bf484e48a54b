function tpk = read_index(tpk)
%READ_INDEX Read and check the index (SPEC.md rules 16 to 23).
%   TPK = READ_INDEX(TPK) takes what READ_HEADER gave, and adds the index's tables and the
%   records' columns, all but owner (see OPEN_TPK).
    file = tpk.file;
    header_size = 64;
    index = read_bytes(tpk, header_size, tpk.index_end - header_size);
    if crc_of(index) ~= tpk.index_crc
        raise_error('damaged_index', file, 'the index is damaged', 'Copy the file again.');
    end

    records_end = tpk.tensor_count * tpk.record_size;
    dims_end = records_end + 8 * tpk.dim_count;
    names_end = dims_end + tpk.names_size;
    attrs_end = names_end + tpk.attrs_size;
    records = reshape(index(1:records_end), tpk.record_size, tpk.tensor_count);
    tpk.dims = double(from_bytes(index(records_end + 1:dims_end), 'uint64'));
    tpk.name_table = reshape(index(dims_end + 1:names_end), [], 1);
    tpk.attr_table = reshape(index(names_end + 1:attrs_end), [], 1);
    tpk.checksums = from_bytes(index(attrs_end + 1:end), 'uint32');
    tpk.names = split_names(tpk);

    tpk.offset = double(from_bytes(records(1:8, :), 'uint64'));
    tpk.length = double(from_bytes(records(9:16, :), 'uint64'));
    tpk.first_checksum = double(from_bytes(records(17:20, :), 'uint32'));
    attr_sizes = double(from_bytes(records(21:24, :), 'uint32'));
    tpk.dtype = double(from_bytes(records(25:26, :), 'uint16'));
    tpk.rank = double(records(27, :)');
    tpk.byte_order = double(records(28, :)');
    tpk.memory_order = double(records(29, :)');
    tpk.encoding = double(records(30, :)');

    refuse_invalid(tpk.rank > 32, 'limit', file, 'has over 32 dimensions', tpk.names);
    refuse_invalid(tpk.byte_order > 1 | tpk.memory_order > 1, 'bad_record', file, ...
                   'has an unknown byte order or memory order', tpk.names);
    refuse_invalid(sum(tpk.rank) ~= tpk.dim_count, 'bad_record', file, ...
                   'the ranks do not add up to the size of the dimension table');
    refuse_invalid(tpk.metadata_size + sum(attr_sizes) ~= tpk.attrs_size, 'bad_record', file, ...
                   'the attributes do not add up to the size of the attribute table');
    tpk.dims_before = totals_before(tpk.rank);
    tpk.attr_edges = cumsum([0; tpk.metadata_size; attr_sizes]);

    [tpk.count, nonzero_product] = count_elements(tpk);
    is_too_large = tpk.offset >= 2^53 | tpk.length >= 2^53 | nonzero_product >= 2^53;
    refuse_invalid(is_too_large, 'limit', file, ...
                   'has an offset, a length or a shape that reaches 2^53', tpk.names);
    check_lengths(tpk);
end

function names = split_names(tpk)
% The name table as a cell column of char rows (rules 17 to 19).
    bytes = tpk.name_table;
    ends = [0; reshape(find(bytes == 0), [], 1)];
    sizes = diff(ends) - 1;
    is_one_each = numel(sizes) == tpk.tensor_count && ends(end) == numel(bytes) && all(sizes > 0);
    refuse_invalid(~is_one_each, 'bad_name', tpk.file, ...
                   'the name table does not hold one name for each tensor');
    refuse_invalid(~is_utf8(bytes), 'bad_name', tpk.file, 'a name is not UTF-8');
    refuse_invalid(sizes > 4096, 'limit', tpk.file, 'a name is over 4,096 bytes long');
    if tpk.tensor_count == 0
        names = cell(0, 1);
        return
    end
    % The names are measured again after decoding, since a MATLAB char is not a byte.
    text = decode_utf8(bytes);
    is_end = double(text) == 0;
    char_counts = diff([0, find(is_end)]) - 1;
    names = mat2cell(text(~is_end), 1, char_counts)';
end

function check_lengths(tpk)
% Rule 23, which leaves alone a tensor of an unknown type or encoding.
    types = dtype_table();
    bits_by_code = [types.bits]';
    is_known = is_known_dtype(tpk.dtype) & tpk.encoding == 0;
    bits = zeros(tpk.tensor_count, 1);
    bits(is_known) = bits_by_code(tpk.dtype(is_known));
    is_wrong = tpk.length ~= stored_length(tpk.count, bits);
    % Strings have no fixed width, but each has an end of eight bytes.
    has_strings = bits == 0 & tpk.count > 0;
    is_wrong(has_strings) = tpk.length(has_strings) < 8 * tpk.count(has_strings);
    refuse_invalid(is_known & is_wrong, 'bad_record', tpk.file, ...
                   'has a length that does not fit its shape and type', tpk.names);
end
