function [forest, is_done] = encode_common_scalars(family, old_tree)
%ENCODE_COMMON_SCALARS Make the nodes of a family's plain numbers and ASCII texts, all at once.
%   [FOREST, IS_DONE] = ENCODE_COMMON_SCALARS(FAMILY, OLD_TREE) takes a FAMILY from MAKE_FAMILY, and
%   the 'Like' file's tree. FOREST has a root for each item that IS_DONE. These are the nodes that
%   DRAFT_VALUE or DRAFT_LIKE would give, but a call for each item is slow.
    kinds = node_kinds();
    items = family.items;
    label = family.label;
    kind = zeros(size(items));
    if ~any(strcmp(label, {'sparse', 'matlab.complex'}))  % There, even one number is a tensor.
        kind(are_real_scalars(items, 'double')) = kinds.float;
        kind(are_real_scalars(items, 'int64')) = kinds.int;
        kind(are_real_scalars(items, 'logical')) = kinds.bool;
    end
    kind(are_ascii_rows(items)) = kinds.text;
    is_missing_string = strcmp(label, 'matlab.string') & ~cellfun('isclass', items, 'char');
    kind(is_missing_string) = kinds.none;

    % An item that was something else in the 'Like' file is left to DRAFT_LIKE.
    likes = family.likes;
    is_alike = likes > 0;
    old = likes(is_alike);
    is_alike(is_alike) = old_tree.kind(old) == kind(is_alike) & old_tree.label(old) == 0;
    is_done = is_alike | (kind > 0 & likes == 0) | is_missing_string;
    likes(~is_alike) = 0;

    kind = kind(is_done, 1);
    likes = likes(is_done, 1);
    data = scalar_data(items(is_done, 1), kind);
    forest = make_forest([kind, zeros(numel(kind), 3)], data);
    is_unchanged = has_old_data(data, likes, old_tree);
    forest.roots(is_unchanged) = -likes(is_unchanged);
end

function answer = are_ascii_rows(items)
    widths = cellfun('size', items, 2);
    is_blank = widths == 0 & cellfun('size', items, 1) == 0 & cellfun('ndims', items) == 2;
    is_row = is_blank | (widths > 0 & widths == cellfun('prodofsize', items));
    answer = is_row & cellfun('isclass', items, 'char');
    rows_of_chars = find(answer);
    [~, row_of_char] = range_index(ones(size(rows_of_chars)), widths(answer));
    answer(rows_of_chars(row_of_char(double([items{answer}]) >= 128))) = false;
end

function data = scalar_data(items, kind)
% A cell with the data of each item's node, whose KIND is given.
    kinds = node_kinds();
    data = cell(size(items));
    data(:) = {zeros(0, 1, 'uint8')};
    for one_kind = [kinds.bool, kinds.int, kinds.float, kinds.text]
        is_member = kind == one_kind & ~cellfun('isempty', items);
        if ~any(is_member)
            continue
        end
        sizes = cellfun('prodofsize', items(is_member));
        joined = [items{is_member}];
        if isnumeric(joined)
            data(is_member) = mat2cell(to_bytes(joined), 8 * sizes, 1);
        else
            data(is_member) = mat2cell(uint8(joined(:)), sizes, 1);
        end
    end
end

function answer = has_old_data(data, likes, old_tree)
% True for each item whose DATA is that of its node in LIKES, where 0 is no node.
    sizes = cellfun('prodofsize', data);
    answer = likes > 0;
    answer(answer) = sizes(answer) == old_tree.data_size(likes(answer));
    compared = find(answer);
    [~, item_of_byte] = range_index(ones(size(compared)), sizes(answer));
    differs = vertcat(data{answer}) ~= vertcat(old_tree.data{likes(answer)});
    answer(compared(item_of_byte(differs))) = false;
end
