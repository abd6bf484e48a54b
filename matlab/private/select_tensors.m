function [records, has_globs] = select_tensors(tpk, wanted)
%SELECT_TENSORS Look up tensors by names and globs. Each must select at least one.
%   [RECORDS, HAS_GLOBS] = SELECT_TENSORS(TPK, WANTED) takes a cell column of char rows. RECORDS is
%   a column in the order given, in which a glob stands for its matches in the file's order, and no
%   record comes twice. The name of a tensor is never taken for a glob.
    is_glob = are_globs(wanted);
    if any(is_glob)
        is_glob = is_glob & ~ismember(wanted, tpk.names);
    end
    has_globs = any(is_glob);
    names = num2cell(wanted);
    for n = reshape(find(is_glob), 1, [])
        matches = tpk.names(matches_glob(tpk.names, wanted{n}));
        if ~isempty(matches)  % Otherwise FIND_TENSORS words the error.
            names{n} = matches;
        end
    end
    records = find_tensors(tpk, vertcat(cell(0, 1), names{:}));
    if numel(records) > 1
        [~, first_mentions] = unique(records, 'first');
        records = records(sort(first_mentions));
    end
end
