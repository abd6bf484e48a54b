function tpk = list_tpk(input)
%LIST_TPK Read and check the header and the index of a .tpk (SPEC.md rules 1 to 29).
%   TPK = LIST_TPK(INPUT) takes a file from OPEN_INPUT, and gives what OPEN_TPK describes.
    tpk = read_index(read_header(input));
    tpk.owner = find_owners(tpk);
    tpk.format = 'tpk';
    tpk.entries = [];
end
