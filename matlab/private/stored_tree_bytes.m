function [bytes, has_tree] = stored_tree_bytes(tpk)
%STORED_TREE_BYTES The value of the tree's entry in the metadata.
    [key, kind] = tree_attr();
    entries = scan_attrs(tpk, 0);
    bytes = [];
    has_tree = false;
    for n = reshape(find(entries.kind == kind & entries.key_size == numel(key)), 1, [])
        if isequal(tpk.attr_table(entries.key_start(n) + (1:numel(key))), uint8(key(:)))
            start = entries.value_start(n);
            bytes = tpk.attr_table(start + 1:start + entries.value_size(n));
            has_tree = true;
        end
    end
end
