function request = check_layer_options(request, caller)
%CHECK_LAYER_OPTIONS Check 'Layout' and the options that go with it, in tpk_read or tpk_write.
%   REQUEST = CHECK_LAYER_OPTIONS(REQUEST, CALLER) takes a struct from PARSE_OPTIONS. Layout becomes
%   lower case, and Flatten a struct array with a name, which may be empty, and a row of sizes.
%   These fields are added:
%     hints      A struct array of what the caller said about layers. Each has a glob, and Layer,
%                Groups, InOut and SpatialAxes, which are empty if they were not given.
%     has_globs  True if 'Layer' was pairs of a glob and a kind.
    request.Layout = option_word(request, 'Layout', {'shape', 'reversed', 'dlt'}, caller);
    request.has_globs = iscell(request.Layer);
    request.hints = parse_hints(request, caller);
    request.Flatten = parse_flatten(request.Flatten, caller);
    if ~strcmp(request.Layout, 'dlt') && ~(isempty(request.hints) && isempty(request.Flatten))
        refuse_argument(caller, ['''Flatten'', ''Layer'', ''Groups'', ''InOut'' and ' ...
                                 '''SpatialAxes'' need ''Layout'', ''dlt''']);
    end
end

function hints = parse_hints(request, caller)
% The kind in a pair may be a cell that goes on with options for that layer alone.
    common = struct('glob', '*', 'Layer', [], 'Groups', {request.Groups}, ...
                    'InOut', {request.InOut}, 'SpatialAxes', {request.SpatialAxes});
    hints = common([]);
    if ~request.has_globs
        common.Layer = request.Layer;
        given = {common.Layer, common.Groups, common.InOut, common.SpatialAxes};
        if ~all(cellfun('isempty', given))
            hints = checked_hint(common, caller);
        end
        return
    end
    usage = '''Layer'' must be a kind, or pairs as in {''conv*'', ''conv''; ''fc.*'', ''linear''}';
    pairs = as_pairs(request.Layer, usage, caller);
    for n = 1:size(pairs, 1)
        hint = common;
        hint.glob = pairs{n, 1};
        hint.Layer = pairs{n, 2};
        if iscell(hint.Layer) && ~isempty(hint.Layer)
            own = parse_options(hint.Layer(2:end), rmfield(common, {'glob', 'Layer'}), caller);
            hint.Layer = to_chars(hint.Layer{1});
            hint.Groups = own.Groups;
            hint.InOut = own.InOut;
            hint.SpatialAxes = own.SpatialAxes;
        end
        if isempty(hint.Layer)
            refuse_argument(caller, usage);
        end
        hints(n) = checked_hint(hint, caller);
    end
end

function hint = checked_hint(hint, caller)
    hint.Layer = option_word(hint, 'Layer', layer_kinds(), caller);
    if ~isempty(hint.InOut)
        hint.InOut = option_flag(hint, 'InOut', caller);
    end
    if numel(hint.Groups) > 1 || ~is_whole(hint.Groups, 1)
        refuse_argument(caller, '''Groups'' must be a whole number from 1 up');
    end
    if numel(hint.SpatialAxes) > 1 || ~is_whole(hint.SpatialAxes, 1)
        refuse_argument(caller, '''SpatialAxes'' must be a whole number from 1 up');
    end
end

function flatten = parse_flatten(given, caller)
% The option is [C H W], or pairs of a name and [C H W]. A map may have one or three spatial axes.
    usage = '''Flatten'' must be [C H W], or {name, [C H W]}';
    flatten = struct('name', {}, 'sizes', {});
    if isempty(given)
        return
    elseif ~iscell(given)
        given = {'', given};
    end
    pairs = as_pairs(given, usage, caller);
    for n = 1:size(pairs, 1)
        sizes = pairs{n, 2};
        if ~is_whole(sizes, 1) || ~isvector(sizes) || numel(sizes) < 2
            refuse_argument(caller, usage);
        end
        flatten(n) = struct('name', pairs{n, 1}, 'sizes', double(sizes(:)'));
    end
end

function pairs = as_pairs(given, usage, caller)
% A cell with a row {text, value} for each pair. The pairs may also be given one after another.
    pairs = cellfun(@to_chars, given, 'UniformOutput', false);
    if isvector(pairs) && mod(numel(pairs), 2) == 0
        pairs = reshape(pairs, 2, []).';
    end
    if isempty(pairs) || ~isequal(size(pairs), [numel(pairs) / 2, 2]) || ...
       ~all(cellfun(@is_text, pairs(:, 1)))
        refuse_argument(caller, usage);
    end
end
