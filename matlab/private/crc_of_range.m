function crc = crc_of_range(input, start, byte_count)
%CRC_OF_RANGE The CRC-32 of BYTE_COUNT bytes of an open file from START on, in little memory.
%   A CRC goes on from the pieces before if it is XORed into the first four bytes of the next.
    piece_size = 2^21;
    sizes = [mod(byte_count, piece_size), piece_size * ones(1, floor(byte_count / piece_size))];
    crc = 0;
    for next_size = sizes(sizes > 0)
        piece = read_bytes(input, start, next_size);
        if crc ~= 0
            piece(1:4) = bitxor(piece(1:4), to_bytes(uint32(crc)));
        end
        crc = double(block_crcs({piece}, piece_size));
        start = start + next_size;
    end
end
