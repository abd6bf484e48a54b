function value = tpk_restore(file, varargin)
%TPK_RESTORE Read back a nested value from a file, and verify its checksums.
%   VALUE = TPK_RESTORE(FILE) gives what TPK_SAVE, or Python's tensorpack.save, was given. Nothing
%   in the file is run. A file with no nested value gives its tensors by name, like a dict, and so
%   do an .npz and a .safetensors file. An .npy file gives its array.
%
%   What Python saved becomes:
%     dict                 A struct if every key is a valid field name. Otherwise a containers.Map,
%                          or a cell with a row {key, value} for each item if no Map has such keys.
%     list, tuple, set     A cell row.
%     None                 [].
%     bool, int, float     logical, int64, double.
%     str, bytes           A char row, a uint8 row.
%     An array or tensor   What TPK_READ gives, or a sparse matrix.
%
%   Options, as name-value pairs:
%     'Only'   A path, or a cell of paths, outside of which no tensor is read. A path is keys and
%              positions from 0 with dots between them, as in the names of tensors: 'epoch',
%              'layers.0.w'. The nesting stays, and a cell has [] for its other items.
%     'Class'  'double' or 'single' converts every number, so that Python's fs = 1000 is no int64.
%              An integer that the class cannot hold exactly is an error. Logicals, bytes and
%              sparse matrices stay as they are.
%
%   To save an edited value for Python with its old types, use TPK_SAVE with 'Like'.
%
%   Example:
%     file = [tempname '.tpk'];
%     tpk_save(file, {speye(1000), ['ab'; 'cd'], struct('epoch', 7)});
%     value = tpk_restore(file);
%     last = tpk_restore(file, 'Only', '2.epoch', 'Class', 'single');
%     delete(file);
%
%   See also TPK_SAVE, TPK_READ.
    if nargin < 1
        refuse_argument('tpk_restore', 'give a file name');
    end
    file = file_argument(file, 'tpk_restore');
    options = parse_options(varargin, struct('Only', [], 'Class', ''), 'tpk_restore');
    number_class = option_word(options, 'Class', {'single', 'double'}, 'tpk_restore');
    is_whole = isnumeric(options.Only) && isempty(options.Only);
    try
        if is_whole
            [tpk, closer] = open_tensors(file);  %#ok<ASGLU>
            tree = read_tree(tpk, without_unreadable(tpk, (1:tpk.tensor_count)'));
        else
            paths = text_list(options.Only, 'tpk_restore', ...
                              '''Only'' takes one path, or a cell or string array of paths');
            [tpk, closer] = open_tensors(file, globs_for(paths));  %#ok<ASGLU>
            tree = chosen_part(read_tree(tpk), paths, file);
        end
        refuse_duplicates(tpk.names, file);
        top = numel(tree.kind);
        if is_whole && strcmp(tpk.format, 'npy') && tpk.tensor_count == 1
            top = find(tree.record);
        end
        [value, conversions] = restore_node(tree, tpk, top, number_class);
    catch failure
        rethrow_as_limit(failure, file);
    end

    for n = 1:numel(conversions)
        warning('tensorpack:converted', '%s: %s.', file, conversions{n});
    end
    if is_whole && strcmp(tpk.format, 'tpk')
        warn_of_other_tensors(tpk, tree);
    end
end

function globs = globs_for(paths)
% Globs that select at least the tensors at PATHS, in a file that has no nested value.
    globs = [paths; joined_texts(paths, repmat({'.*'}, size(paths)))];
    if any(are_globs(paths))
        globs = {'*'};
    end
end

function warn_of_other_tensors(tpk, tree)
    outside = find(~ismember(1:tpk.tensor_count, tree.record));
    if ~isempty(outside)
        warning('tensorpack:left_out', ...
                ['%s: left out %s that the saved value does not hold. The first is %s. ' ...
                 'tpk_read gives every tensor.'], ...
                tpk.file, counted(numel(outside), 'tensor'), quoted(tpk.names{outside(1)}));
    end
end
