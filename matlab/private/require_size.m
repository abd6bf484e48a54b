function require_size(input, size_needed)
%REQUIRE_SIZE Throw tensorpack:truncated if a file from OPEN_INPUT has fewer bytes than this.
    if input.disk_size < size_needed
        cause = sprintf('the file is cut short: it has %s, and needs at least %.0f', ...
                        counted(input.disk_size, 'byte'), size_needed);
        raise_error('truncated', input.file, cause, 'Copy the file again.');
    end
end
