function [table, root] = appended_root(table, new_root, old_tree, file)
%APPENDED_ROOT Add a root that has the old file's items, and the new ones in their place or after.
%   [TABLE, ROOT] = APPENDED_ROOT(TABLE, NEW_ROOT, OLD_TREE, FILE) takes a TABLE that starts with
%   the nodes of OLD_TREE, and in which NEW_ROOT is a dict with keys of text.
    kinds = node_kinds();
    old_root = numel(old_tree.kind);
    is_map = strcmp(old_tree.label_text{old_root}, 'matlab.Map');
    if old_tree.kind(old_root) ~= kinds.dict || has_fragile_label(old_tree, old_root) || ...
       (is_map && ~strcmp(detail_text(old_tree, old_root, 'KeyType'), 'char'))
        raise_error('bad_argument', file, 'its value is no struct, so it has no fields', ...
                    'Restore the value, change it, and save it without ''Append''.');
    end
    pairs = reshape(children_of(table, old_root), [], 2);
    new_pairs = reshape(children_of(table, new_root), [], 2);
    has_text = find(old_tree.kind(pairs(:, 1)) == kinds.text);
    new_keys = cellfun(@decode_utf8, table.data(new_pairs(:, 1)), 'UniformOutput', false);
    [is_old, places] = ismember(new_keys, old_tree.values(pairs(has_text, 1)));
    pairs(has_text(places(is_old)), 2) = new_pairs(is_old, 2);
    pairs = [pairs; new_pairs(~is_old, :)];

    heads = [table.kind, table.label, table.details, table.child_count];
    table = make_table([heads; heads(old_root, 1:3), numel(pairs)], [table.links; pairs(:)], ...
                       [table.data; table.data(old_root)]);
    root = numel(table.kind);
end
