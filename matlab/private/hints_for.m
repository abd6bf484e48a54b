function hints = hints_for(names, request, file)
%HINTS_FOR What the caller said about the layer of each tensor in a file.
%   HINTS = HINTS_FOR(NAMES, REQUEST, FILE) takes all the names and a REQUEST from
%   CHECK_LAYER_OPTIONS. HINTS has for each name the first hint whose glob matches, or an empty one.
    nothing = struct('glob', '', 'Layer', '', 'Groups', [], 'InOut', [], 'SpatialAxes', []);
    choices = ones(size(names));
    for n = numel(request.hints):-1:1
        is_match = true(size(names));
        if request.has_globs
            glob = request.hints(n).glob;
            is_match = matches_glob(names, glob) | matches_glob(names, [glob '.*']);
            if ~any(is_match)
                cause = ['''Layer'' has the glob ' quoted(glob) ', which matches no tensor'];
                raise_error('not_found', file, cause, 'Correct it, or leave its pair out.');
            end
        end
        choices(is_match) = n + 1;
    end
    all_hints = [nothing; request.hints(:)];
    hints = all_hints(choices);
end
