function put_file(file, bytes)
%PUT_FILE For tpk_selftest: make a file that holds these BYTES.
    [append, closer] = temporary_writer(file, 'tpk_selftest');  %#ok<ASGLU>
    append(bytes);
end
