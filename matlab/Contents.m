% tensorpack: exact, checked tensors for MATLAB and Octave
% Version 1.0.0
%
% Arrays, from .tpk, .npy, .npz and .safetensors files
%   tpk_read     - Read arrays, or a part of one.
%   tpk_info     - List the arrays and their attributes.
%   tpk_write    - Write arrays to a .tpk file.
%
% Nested values, such as structs and cells
%   tpk_save     - Save a value in a .tpk file, or add fields to one.
%   tpk_restore  - Read it back, whole or in part.
%
% Installation
%   tpk_selftest - Check that these functions work on this MATLAB.
