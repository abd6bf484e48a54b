function [data, names, fields] = tpk_read(file, varargin)
%TPK_READ Read tensors from a .tpk, .npy, .npz or .safetensors file.
%   W = TPK_READ(FILE, NAME) reads one tensor. size(W) is its shape, a vector is a column,
%   and W(i+1, j+1, k+1) is Python's w[i, j, k].
%
%   [M, NAMES] = TPK_READ(FILE) reads every tensor into a containers.Map. NAMES is in the
%   file's order. TPK_READ(FILE, {NAME1, NAME2}) reads only those. A name that no tensor has
%   may be a glob, as in TPK_READ(FILE, 'conv*.weight'), which gives a Map too.
%
%   The format is known by the content. FILE may also be a .safetensors.index.json, with its
%   shards beside it. The array of an .npy file is named after the file, and TPK_RESTORE(FILE)
%   gives it without a name. The checksums of a .tpk and of an .npz are verified. The formats
%   .npy and .safetensors have none, so a changed value in such a file cannot be noticed.
%
%   Floats that MATLAB lacks, such as float16, become single, and 2- and 4-bit integers become
%   int8 or uint8, all exactly. Strings are cells of char (uint8 where they are not UTF-8).
%
%   Options, as name-value pairs:
%     'As'      'map' or 'struct'. A struct nests on dots, as in s.conv2.weight. Names that
%               are not valid fields are changed, and a third output lists where each went.
%     'Start'   The first element to read along each axis of one tensor, from 1.
%     'Count'   How many to read along each axis. Inf reads to the end.
%     'Class'   'double' or 'single' converts the numeric tensors.
%     'Verify'  false skips the tensors' checksums.
%     'Layout'  'shape' (the default), 'reversed' (the axes in reverse order, which saves
%               a permute for row-major files), or 'dlt' (as Deep Learning Toolbox layers
%               take it: a convolution is H x W x C x F, a fully connected layer Out x In).
%     'Flatten' With 'dlt', [C H W] or {NAME, [C H W]} reorders the inputs of the fully
%               connected weight that follows such a feature map, for MATLAB's x(:). It is
%               not needed where the file gives the map's size.
%
%   With 'dlt', for tensors that the file does not describe. It is an error to contradict it.
%     'Layer'        'conv', 'conv_transpose', 'linear', 'embedding', 'lstm', 'gru', ..., or
%                    pairs of a glob and a kind, as in {'conv*', 'conv'; 'fc.*', 'linear'}. A kind
%                    may bring options of its own, as in {'conv2.*', {'conv', 'Groups', 2}}.
%     'Groups'       The number of groups of a convolution.
%     'InOut'        true if a linear weight is stored In x Out.
%     'SpatialAxes'  2 for the bias of a 2-D convolution.
%
%   A saved value's numbers and text are not tensors. TPK_RESTORE reads those.
%
%   A relative FILE is looked for in the current folder only, not on the path.
%
%   Errors have identifiers such as tensorpack:damaged_tensor and tensorpack:not_found.
%
%   Example:
%     file = [tempname '.tpk'];
%     tpk_write(file, struct('fc', struct('weight', magic(4))));
%     w = tpk_read(file, 'fc.weight');
%     two_rows = tpk_read(file, 'fc.weight', 'Start', [2 1], 'Count', [2 Inf]);
%     s = tpk_read(file, 'As', 'struct');
%     delete(file);
%
%   See also TPK_INFO, TPK_WRITE, TPK_RESTORE.
    if nargin < 1
        refuse_argument('tpk_read', 'give a file name');
    end
    file = file_argument(file, 'tpk_read');
    request = read_options(varargin);
    try
        [tpk, closer] = open_tensors(file, names_needed(request));  %#ok<ASGLU>
        [arrays, records, scope] = read_request(tpk, request);
        if strcmp(scope, 'file')
            warn_of_plain_values(tpk);
        end
    catch failure
        rethrow_as_limit(failure, file);
    end

    names = reshape(tpk.names(records), 1, []);
    as_struct = strcmp(request.As, 'struct');
    if as_struct || nargout > 2
        % The paths come from all the names, so a tensor has one path whatever is read with it.
        all_fields = field_paths(tpk.names);
        fields = reshape(all_fields(records), 1, []);
    end
    if as_struct
        data = nest_struct(fields, arrays);
    elseif strcmp(scope, 'one') && isempty(request.As)
        data = arrays{1};
    else
        data = make_map(names, arrays);
    end
end

function names = names_needed(request)
% A layer's layout depends on the other tensors of the layer.
    names = request.names;
    if strcmp(request.scope, 'file') || strcmp(request.Layout, 'dlt')
        names = {'*'};
    end
end

function warn_of_plain_values(tpk)
    advice = tree_advice(tpk);
    if ~isempty(advice)
        warning('tensorpack:plain_values', '%s: read only the tensors. %s', tpk.file, advice);
    end
end
