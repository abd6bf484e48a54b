function tpk_save(file, value, varargin)
%TPK_SAVE Save a nested value in a .tpk file. An old file stays until the new one is complete.
%   TPK_SAVE(FILE, VALUE) saves what TPK_RESTORE(FILE), and Python's tensorpack.restore, give back.
%   VALUE may hold numeric, logical, sparse, char and string arrays, cells, struct arrays and
%   containers.Map, of any size and nested up to 100 deep. Anything else is refused with its place,
%   before the file is touched. The arrays are ordinary tensors, which TPK_READ can read by name.
%
%   Unlike SAVE, it takes the value itself, and not the name of a variable.
%
%   Options, as name-value pairs:
%     'Append'    true adds the fields of the struct VALUE to the struct in FILE, and replaces
%                 those of the same names. All else is copied as it is stored. A file that is not
%                 there yet is made.
%     'Metadata'  The file's attributes, as in TPK_WRITE.
%     'Like'      The .tpk file that VALUE was restored from. Each part that is still in its place
%                 gets back what MATLAB cannot tell apart: a tuple, None, the order and the type of
%                 keys, a torch tensor, and a tensor's name, rank, type, ties and attributes. The
%                 file gets its metadata. Rounding to a smaller float gives a warning.
%
%   Example:
%     file = [tempname '.tpk'];
%     trials = struct('name', {'first', 'second'}, 'scores', {magic(3), {1, 2, 3}});
%     tpk_save(file, trials);
%     trials = tpk_restore(file);
%     delete(file);
%
%   See also TPK_RESTORE, TPK_WRITE.
    if nargin < 2
        refuse_argument('tpk_save', 'give a file name and the value');
    end
    file = file_argument(file, 'tpk_save');
    word = to_chars(value);
    % Only a valid name is put into the expression, so nothing else can be run through it.
    is_name = is_text(word) && numel(word) <= namelengthmax() && are_field_names({word});
    if is_name && evalin('caller', ['exist(''' word ''', ''var'')'])
        warning('tensorpack:variable_name', ...
                ['%s: saving the text ''%s'', and not the variable of that name. For that, use ' ...
                 'tpk_save(file, %s), with no quotes.'], file, word, word);
    end
    options = save_options(varargin, value);
    try
        write_and_replace(file, plan_tree_file(value, options, file));
    catch failure
        rethrow_as_limit(failure, file);
    end
end

function options = save_options(pairs, value)
    defaults = struct('Append', false, 'Metadata', struct(), 'Like', '');
    options = parse_options(pairs, defaults, 'tpk_save');
    options.Append = option_flag(options, 'Append', 'tpk_save');
    if options.Append && ~isempty(options.Like)
        refuse_argument('tpk_save', '''Append'' does not go with ''Like''');
    end
    has_fields = (isstruct(value) && isscalar(value)) || ...
                 (isa(value, 'containers.Map') && strcmp(value.KeyType, 'char'));
    if options.Append && ~has_fields
        refuse_argument('tpk_save', '''Append'' needs one struct, or a Map with keys of text');
    end
end
