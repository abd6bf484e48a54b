function family = make_family(draft, counts, label, places, members)
%MAKE_FAMILY Hold the items of one container, or of many that are of one kind and equally deep.
%   FAMILY = MAKE_FAMILY(DRAFT, COUNTS, LABEL, PLACES, MEMBERS) takes a draft with the items of all
%   the containers, and a column that says how many are each one's. The containers have this LABEL,
%   and are these MEMBERS of the PLACES from PLACES_OF_ITEMS. FAMILY has:
%     kind, syntax, items, likes  As in the draft (see MAKE_DRAFT).
%     label, counts               As given.
%     owners                      For each item, the number of its container.
%     file, depth, names, paths   The containers' places.
    [~, owners] = range_index(ones(size(counts)), counts);
    family = struct('kind', draft.kind, 'syntax', draft.syntax, 'items', {draft.items}, ...
                    'likes', draft.item_likes, 'label', label, 'counts', counts, ...
                    'owners', owners, 'file', places.file, 'depth', places.depth, ...
                    'names', {places.names(members, 1)}, 'paths', {places.paths(members, 1)});
end
