function records = find_tensors(tpk, names)
%FIND_TENSORS Look up tensors by name, and suggest close names if one is missing.
%   RECORDS = FIND_TENSORS(TPK, NAMES) takes a cell of char rows, and gives a column.
    if isscalar(names)  % For one name, strcmp is much quicker than ismember.
        is_asked_for = strcmp(tpk.names, names{1});
        is_present = any(is_asked_for);
        records = find(is_asked_for, 1);
    else
        is_asked_for = ismember(tpk.names, names);
        [is_present, records] = ismember(names(:), tpk.names);
    end
    if ~all(is_present)
        refuse_missing_name(tpk, names{find(~is_present, 1)});
    end
    refuse_duplicates(tpk.names(is_asked_for), tpk.file);
    records = records(:);
end

function refuse_missing_name(tpk, name)
% Throw tensorpack:not_found.
    suggestions = cellfun(@quoted, closest_names(tpk, name), 'UniformOutput', false);
    advice = strtrim(['Use tpk_info to list the names. ', tree_advice(tpk)]);
    if ~isempty(suggestions)
        advice = sprintf('Did you mean %s? %s', strjoin(suggestions', ' or '), advice);
    end
    raise_error('not_found', tpk.file, ['no tensor is named ' quoted(name)], advice);
end

function names = closest_names(tpk, wanted)
% A cell column of the few names that have the most pairs of neighbouring letters in common with
% WANTED. The whole name table is scored at once, since a loop over many names would be slow.
    most_suggestions = 3;
    least_similarity = 0.4;
    if tpk.tensor_count <= 1  % The one array of an .npy has a name that its user never gave.
        names = tpk.names;
        return
    end
    wanted_pairs = letter_pairs([encode_utf8(wanted); 0]);
    name_ends = find(tpk.name_table == 0);
    pair_counts = diff([0; name_ends]);
    shared_so_far = cumsum(ismember(letter_pairs(tpk.name_table), wanted_pairs));
    shared_counts = min(diff([0; shared_so_far(name_ends)]), numel(wanted_pairs));
    similarity = 2 * shared_counts ./ (pair_counts + numel(wanted_pairs));
    [similarity, records] = sort(similarity, 'descend');
    names = tpk.names(records(find(similarity >= least_similarity, most_suggestions)));
end

function pairs = letter_pairs(bytes)
% A number for each byte of a column together with the byte before it, ignoring case.
    codes = lower_ascii(bytes);
    previous = [0; codes(1:end - 1)];
    pairs = 256 * previous + codes;
end
