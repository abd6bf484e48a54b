function put_bytes(fid, bytes, file)
%PUT_BYTES Write a uint8 column, in pieces because fwrite copies what it is given.
    piece_size = 2^24;
    for done = 0:piece_size:numel(bytes) - 1
        count = min(piece_size, numel(bytes) - done);
        require_written(fwrite(fid, bytes(done + 1:done + count), 'uint8') == count, file);
    end
end
