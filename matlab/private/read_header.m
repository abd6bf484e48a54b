function tpk = read_header(tpk)
%READ_HEADER Read and check the header (SPEC.md rules 1 to 15).
%   TPK = READ_HEADER(TPK) takes a file from OPEN_INPUT, and adds the header's fields.
    header_size = 64;
    actual_size = tpk.disk_size;
    header = tpk.start;
    refuse_other_content(header, tpk.file);
    if actual_size < header_size
        cause = sprintf('the file is cut short: it has %s, and the header alone takes %d', ...
                        counted(actual_size, 'byte'), header_size);
        raise_error('truncated', tpk.file, cause, 'Copy the file again.');
    end

    shorts = double(from_bytes(header(9:12), 'uint16'));
    longs = double(from_bytes(header(13:64), 'uint32'));
    tpk.version = shorts(1);
    tpk.record_size = shorts(2);
    tpk.features = longs(1);
    tpk.file_size = longs(2) + longs(3) * 2^32;
    tpk.tensor_count = longs(4);
    tpk.dim_count = longs(5);
    tpk.names_size = longs(6);
    tpk.attrs_size = longs(7);
    tpk.checksum_count = longs(8);
    tpk.metadata_size = longs(9);
    tpk.alignment = longs(10);
    tpk.block_size = longs(11);
    tpk.index_crc = longs(12);
    tpk.header_crc = longs(13);
    index_size = tpk.tensor_count * tpk.record_size + 8 * tpk.dim_count + tpk.names_size + ...
                 tpk.attrs_size + 4 * tpk.checksum_count;
    tpk.index_end = header_size + index_size;

    if any(header(1:8) ~= magic_bytes()) || crc_of(header(1:60)) ~= tpk.header_crc
        raise_error('damaged_header', tpk.file, 'the header is damaged', 'Copy the file again.');
    end
    refuse_newer_format(tpk);
    check_header_fields(tpk, index_size);
    check_file_size(tpk, actual_size);
end

function refuse_newer_format(tpk)
% Rules 9 and 10.
    advice = 'Get a newer tensorpack.';
    if tpk.version > 1
        cause = sprintf('the file has format version %d, and this reader knows version 1', ...
                        tpk.version);
        raise_error('newer_version', tpk.file, cause, advice);
    end
    if tpk.features ~= 0
        cause = sprintf('the file needs features that this reader lacks (0x%X)', tpk.features);
        raise_error('unknown_feature', tpk.file, cause, advice);
    end
end

function check_header_fields(tpk, index_size)
% Rules 11 to 13.
    file = tpk.file;
    refuse_invalid(tpk.version == 0, 'bad_header', file, 'the format version is 0');
    refuse_invalid(tpk.record_size < 32 || mod(tpk.record_size, 8) ~= 0, 'bad_header', file, ...
                   'the record size is below 32 or is not a multiple of 8');
    refuse_invalid(~any(tpk.alignment == 2 .^ (0:30)), 'bad_header', file, ...
                   'the alignment is not a power of two from 1 to 2^30');
    refuse_invalid(~any(tpk.block_size == 2 .^ (6:26)), 'bad_header', file, ...
                   'the block size is not a power of two from 64 to 2^26');
    refuse_invalid(tpk.metadata_size > tpk.attrs_size, 'bad_header', file, ...
                   'the metadata is larger than the attribute table that holds it');
    refuse_invalid(tpk.file_size >= 2^53, 'limit', file, ...
                   'the header gives a file size of 2^53 bytes or more');
    refuse_invalid(tpk.tensor_count > 1e7, 'limit', file, 'there are over 10,000,000 tensors');
    refuse_invalid(index_size > 2^30, 'limit', file, 'the index is larger than 1 GiB');
    refuse_invalid(tpk.index_end > tpk.file_size, 'bad_header', file, ...
                   'the index runs past the end of the file');
end

function check_file_size(tpk, actual_size)
% Rules 14 and 15.
    if actual_size < tpk.file_size
        cause = sprintf('the file is cut short: it has %d of its %d bytes', ...
                        actual_size, tpk.file_size);
        raise_error('truncated', tpk.file, cause, 'Copy the file again.');
    end
    if actual_size > tpk.file_size
        cause = sprintf('the file has %d bytes, but its header says %d', ...
                        actual_size, tpk.file_size);
        raise_error('trailing_data', tpk.file, cause, 'Copy the file again.');
    end
end
