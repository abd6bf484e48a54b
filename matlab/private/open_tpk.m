function [tpk, closer] = open_tpk(file)
%OPEN_TPK Open a .tpk file, and read and check its header and index.
%   [TPK, CLOSER] = OPEN_TPK(FILE) keeps the file open for as long as the caller keeps CLOSER.
%
%   TPK describes the open file. Its numbers are doubles, unless a class is given here.
%     The fields from OPEN_INPUT, such as file.
%     format          'tpk'. OPEN_TENSORS also gives the others of FORMAT_OF.
%     entries         [], or for those other formats the column from MAKE_ENTRIES.
%     index_end       The offset at which the index ends.
%     and the header's fields under their names in SPEC.md section 2, such as tensor_count.
%
%   A RECORD is a tensor's position in the file, from 1. These columns have a row for each record:
%     names           A cell of char rows.
%     offset, length, first_checksum, dtype, rank, byte_order, memory_order, encoding
%                     The record's fields, as in SPEC.md section 3.
%     count           The number of elements.
%     owner           The first record with the same stored bytes: itself, unless it is tied.
%     dims_before     How many entries of dims belong to earlier records. SHAPE_OF uses this.
%
%   The index's other tables are kept whole, as columns:
%     dims            The shapes of all records, joined.
%     checksums       The CRC-32 of every block, as uint32.
%     name_table      The names as uint8, each ended by a zero.
%     attr_table      All attributes as uint8. A RUN is the attributes of one record, and has the
%                     record's number. Run 0 is the file's metadata.
%     attr_edges      Run R is attr_table(attr_edges(R + 1) + 1:attr_edges(R + 2)).
    [input, closer] = open_input(file);
    tpk = list_tpk(input);
end
