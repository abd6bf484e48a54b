function request = read_options(inputs)
%READ_OPTIONS Check the arguments that follow the file in a call of tpk_read.
%   REQUEST = READ_OPTIONS(INPUTS) takes those arguments as a cell. REQUEST has:
%     scope     'one' for one name, 'list' for a cell of names, or 'file' for the whole file.
%     names     The names, as a cell column. It is empty for the whole file.
%     is_slice  True if Start or Count is given.
%     and a field for each option of tpk_read, such as Layout. Words are in lower case, Start and
%     Count are rows of doubles, and an option that has no default and was not given is empty.
    % Counting the arguments tells a name from an option, so a tensor may be named 'As'.
    has_names = mod(numel(inputs), 2) == 1;
    if has_names
        [scope, names] = parse_names(inputs{1});
        inputs = inputs(2:end);
    else
        scope = 'file';
        names = cell(0, 1);
    end
    defaults = struct('As', '', 'Class', '', 'Verify', true, 'Start', [], 'Count', []);
    request = parse_options(inputs, with_layer_options(defaults), 'tpk_read');
    request.scope = scope;
    request.names = names;

    request.As = option_word(request, 'As', {'map', 'struct'}, 'tpk_read');
    request.Class = option_word(request, 'Class', {'single', 'double'}, 'tpk_read');
    request.Verify = option_flag(request, 'Verify', 'tpk_read');
    request = check_layer_options(request, 'tpk_read');
    request = check_slice_options(request);
    if ~isempty(request.hints) && ~request.has_globs && ~has_names
        refuse_argument('tpk_read', ['''Layer'', ''Groups'', ''InOut'' and ''SpatialAxes'' ' ...
                                     'need tensor names, or pairs of a glob and a kind']);
    end
end

function [scope, names] = parse_names(given)
% The fields scope and names, from the argument that follows the file.
    names = text_list(given, 'tpk_read', ...
                      'give one tensor name, or a cell or string array of names');
    scope = 'one';
    if iscell(to_chars(given))
        scope = 'list';
    end
end

function request = check_slice_options(request)
% Check Start and Count, and add the field is_slice.
    if ~is_whole(request.Start, 1)
        refuse_argument('tpk_read', '''Start'' must be whole numbers from 1 up');
    end
    if ~isnumeric(request.Count) || ~is_whole(request.Count(request.Count ~= Inf), 0)
        refuse_argument('tpk_read', '''Count'' must be whole numbers from 0 up, or Inf');
    end
    request.Start = double(request.Start(:)');
    request.Count = double(request.Count(:)');
    request.is_slice = ~isempty(request.Start) || ~isempty(request.Count);
    if request.is_slice && ~strcmp(request.scope, 'one')
        refuse_argument('tpk_read', '''Start'' and ''Count'' need the name of one tensor');
    end
    if request.is_slice && strcmp(request.Layout, 'dlt')
        refuse_argument('tpk_read', '''Start'' and ''Count'' do not go with ''Layout'', ''dlt''');
    end
end
