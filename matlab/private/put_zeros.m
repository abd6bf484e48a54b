function put_zeros(fid, count, file)
%PUT_ZEROS Write COUNT zero bytes.
    piece_size = 2^22;
    for done = 0:piece_size:count - 1
        put_bytes(fid, zeros(min(piece_size, count - done), 1, 'uint8'), file);
    end
end
