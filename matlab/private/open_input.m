function [input, closer] = open_input(file)
%OPEN_INPUT Open a file of any format, and read its first bytes.
%   [INPUT, CLOSER] = OPEN_INPUT(FILE) keeps the file open for as long as the caller keeps CLOSER.
%   READ_BYTES reads from INPUT, which has:
%     file       The name as the user gave it, for messages.
%     path       The name as ANCHORED_PATH gives it.
%     fid        The identifier from fopen.
%     disk_size  How many bytes the file has.
%     start      Its first 64 bytes, or all if it has fewer.
%     parts      [], until the tensors turn out to lie in other files too: see AS_TPK.
    path = anchored_path(file);
    [fid, reason] = fopen(path, 'r');
    if fid < 0
        if exist(path, 'dir')
            reason = 'it is a folder';
        end
        raise_error('io', file, sprintf('cannot open the file (%s)', reason), 'Check the path.');
    end
    closer = onCleanup(@() fclose(fid));
    if fseek(fid, 0, 'eof') ~= 0
        raise_error('io', file, 'cannot seek in the file', 'Copy it to a disk first.');
    end
    input = struct('file', file, 'path', path, 'fid', fid, 'disk_size', ftell(fid), 'parts', []);
    input.start = read_bytes(input, 0, min(input.disk_size, 64));
end
