function [append, closer] = temporary_writer(path, file)
%TEMPORARY_WRITER Create a temporary file that the work on FILE needs.
%   [APPEND, CLOSER] = TEMPORARY_WRITER(PATH, FILE) keeps it open for as long as the caller keeps
%   CLOSER. APPEND(BYTES) writes all of BYTES or throws, so a full disk never looks like damage.
    [fid, reason] = fopen(path, 'w');
    if fid < 0
        refuse_temporary(path, file, reason);
    end
    closer = onCleanup(@() fclose(fid));
    append = @(bytes) append_bytes(fid, bytes, path, file);
end

function append_bytes(fid, bytes, path, file)
    new_size = ftell(fid) + numel(bytes);
    fwrite(fid, bytes, 'uint8');
    % Seeking flushes the buffer, and so shows whether the last bytes found room.
    if fseek(fid, 0, 'eof') ~= 0 || ftell(fid) ~= new_size
        refuse_temporary(path, file, 'the disk may be full');
    end
end

function refuse_temporary(path, file, reason)
    cause = sprintf('cannot write the temporary file %s (%s)', path, reason);
    raise_error('io', file, cause, 'Check the free space and the permissions of tempdir.');
end
