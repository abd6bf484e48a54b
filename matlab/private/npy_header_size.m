function header_size = npy_header_size(start, file)
%NPY_HEADER_SIZE How many bytes come before the values of an .npy array.
%   HEADER_SIZE = NPY_HEADER_SIZE(START, FILE) takes the array's first 12 bytes or more.
    start = double(start(1:12));
    major = start(7);
    refuse_source(major < 1 || major > 3 || start(8) ~= 0, file, ...
                  'an .npy header has an unknown version');
    if major == 1
        header_size = 10 + [1, 2^8] * start(9:10);
    else
        header_size = 12 + [1, 2^8, 2^16, 2^24] * start(9:12);
    end
    refuse_source(header_size > 2^18, file, 'an .npy header claims over 256 KiB');
end
