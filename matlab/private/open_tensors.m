function [tpk, closer] = open_tensors(file, wanted)
%OPEN_TENSORS Open a .tpk, .npy, .npz or .safetensors file, or an index of shards.
%   [TPK, CLOSER] = OPEN_TENSORS(FILE) gives what OPEN_TPK gives, whatever the format is.
%
%   OPEN_TENSORS(FILE, WANTED) takes a cell of names and globs. It saves the work of unzipping the
%   other arrays of an .npz, of which TPK then has only the names.
    if nargin < 2
        wanted = {'*'};
    end
    [input, closer] = open_input(file);
    format = format_of(input);
    switch format
        case 'tpk'
            tpk = list_tpk(input);
            return
        case 'npy'
            listing = list_npy(input);
        case 'npz'
            [listing, remover] = list_npz(input, wanted);
            closer = {closer, remover};
        case 'safetensors'
            listing = list_safetensors(input);
        case 'index'
            listing = list_shards(input);
    end
    tpk = as_tpk(input, listing, format);
end
