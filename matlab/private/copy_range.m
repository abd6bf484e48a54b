function copy_range(input, start, byte_count, put)
%COPY_RANGE Pass BYTE_COUNT bytes of an open file, from START on, to the handle PUT in pieces.
    piece_size = 2^22;
    for done = 0:piece_size:byte_count - 1
        put(read_bytes(input, start + done, min(piece_size, byte_count - done)));
    end
end
