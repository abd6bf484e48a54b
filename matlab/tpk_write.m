function tpk_write(file, data, varargin)
%TPK_WRITE Write tensors to a .tpk file. An old file stays until the new one is complete.
%   TPK_WRITE(FILE, DATA) writes a containers.Map, or a struct whose nested fields are joined
%   by dots. Values are numeric, logical or complex arrays, cells of text, string arrays, or
%   rows of char. Each is stored column-major, with its class and size.
%
%   Options, as name-value pairs:
%     'Metadata'  The file's attributes, as a struct or a Map. A value is text, a logical,
%                 an integer, a float, or a cell or vector of one of these.
%     'Attrs'     A Map from tensor names to their attributes.
%     'Like'      The .tpk file that DATA was read from. Tensors that it has get back their
%                 names, order, ranks, types, memory and byte orders, ties and attributes, and
%                 the file gets its metadata. Rounding to a smaller float gives a warning.
%                 An edit of an alias changes its original too, and the other way round.
%     'Layout'    With 'Like', the layout that DATA was read with, which is then undone. 'Flatten',
%                 'Layer', 'Groups', 'InOut' and 'SpatialAxes' go with it, as in TPK_READ.
%                 With 'dlt' and no 'Like', 'Layer' says what the arrays are, and the file records
%                 that, so that Python's layout="torch" can convert them. Their names must end in
%                 a layer's properties, as in conv1.Weights and bn.TrainedMean.
%
%   A read-only FILE is not replaced: that is the error tensorpack:io.
%
%   Example:
%     file = [tempname '.tpk'];
%     net.fc.weight = single(magic(4));
%     attrs = containers.Map({'fc.weight'}, {struct('layer', 'linear', 'in_out', false)});
%     tpk_write(file, net, 'Metadata', struct('epoch', int64(7)), 'Attrs', attrs);
%     m = tpk_read(file);
%     m('fc.weight') = 2 * m('fc.weight');
%     tpk_write(file, m, 'Like', file);
%     delete(file);
%
%   See also TPK_READ, TPK_INFO, TPK_SAVE.
    if nargin < 2
        refuse_argument('tpk_write', 'give a file name and the tensors');
    end
    file = file_argument(file, 'tpk_write');
    defaults = struct('Metadata', struct(), 'Attrs', struct(), 'Like', '');
    options = parse_options(varargin, with_layer_options(defaults), 'tpk_write');
    options = check_layer_options(options, 'tpk_write');
    has_layers = any(~cellfun('isempty', {options.hints.Layer}));
    if ~isempty(options.Layout) && isempty(options.Like) && ~has_layers
        refuse_argument('tpk_write', ['''Layout'' needs ''Like'', the file that was read, or ' ...
                                      '''Layer'', which says what the arrays are']);
    end
    try
        write_and_replace(file, plan_file(data, options, file));
    catch failure
        rethrow_as_limit(failure, file);
    end
end
