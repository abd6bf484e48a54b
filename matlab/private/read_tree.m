function tree = read_tree(tpk, records)
%READ_TREE Read and check the tree of an open file (SPEC.md rules 40 to 44).
%   TREE = READ_TREE(TPK) has the fields of MAKE_TABLE, and these columns for its nodes:
%     values      A cell with the plain value of each scalar, the name of each tensor, and the shape
%                 of each cell and struct array.
%     label_text  A cell with each node's label, or ''.
%     depth       As CHECK_TREE_LIMITS gives it.
%     record      The record of each tensor, and 0 for any other node.
%
%   The last node is the root. A file with no tree gets a dict of its tensors, or with
%   READ_TREE(TPK, RECORDS) of those alone.
    if nargin < 2
        records = (1:tpk.tensor_count)';
    end
    [bytes, has_tree] = stored_tree_bytes(tpk);
    if has_tree
        tree = decode_table(bytes, tpk.file);
        check_node_forms(tree, tpk.file);
        tree.depth = check_tree_limits(tree, tpk.file);
    else
        tree = flat_table(tpk.names(records));
        tree.depth = 1 + (tree.child_count > 0);
    end
    tree.values = plain_values(tree);
    texts = [{''}; tree.values];
    tree.label_text = texts(tree.label + 1);

    kinds = node_kinds();
    tensors = find(tree.kind == kinds.tensor);
    tree.record = zeros(size(tree.kind));
    if ~isempty(tensors)
        [is_present, tree.record(tensors)] = ismember(tree.values(tensors), tpk.names);
        if ~all(is_present)
            name = tree.values{tensors(find(~is_present, 1))};
            refuse_tree(true, tpk.file, ['it names the tensor ' quoted(name(1:min(end, 200))) ...
                                         ', which the file lacks']);
        end
    end
end

function table = flat_table(names)
% A text node for each name, then a tensor node for each, and then the dict of both.
    kinds = node_kinds();
    count = numel(names);
    [bytes, sizes] = join_utf8(names);
    pieces = mat2cell([bytes; 0], [sizes; 1], 1);  % mat2cell must not be given an empty array.
    names = pieces(1:end - 1, 1);
    heads = [repmat([kinds.text, 0, 0, 0], count, 1)
             repmat([kinds.tensor, 0, 0, 0], count, 1)
             kinds.dict, 0, 0, 2 * count];
    table = make_table(heads, 1:2 * count, [names; names; {zeros(0, 1, 'uint8')}]);
end

function table = decode_table(bytes, file)
% Cut the bytes into nodes, and check that their links form a tree (rules 40 and 41).
    number_size = 4;
    row_size = 5 * number_size;
    refuse_tree(numel(bytes) < number_size, file, 'its table is cut short');
    count = double(from_bytes(bytes(1:number_size), 'uint32'));
    links_start = number_size + row_size * count;
    refuse_tree(count == 0 || links_start > numel(bytes), file, ...
                sprintf('a table of %d bytes cannot hold %d nodes', numel(bytes), count));
    fields = reshape(double(from_bytes(bytes(number_size + 1:links_start), 'uint32')), 5, count).';
    data_sizes = fields(:, 5);
    data_start = links_start + number_size * sum(fields(:, 4));
    refuse_tree(data_start + sum(data_sizes) ~= numel(bytes), file, ...
                'the sizes of its parts do not add up to the size of its table');
    links = double(from_bytes(bytes(links_start + 1:data_start), 'uint32'));
    pieces = mat2cell(bytes, [data_start; data_sizes], 1);
    table = make_table(fields(:, 1:4), links, pieces(2:end));

    nodes = (1:count)';
    [~, parents] = range_index(table.links_before + 1, table.child_count);
    refuse_tree(links == 0, file, 'has a child with the number 0', parents);
    holders = [nodes; nodes; parents];
    targets = [table.label; table.details; links];
    refuse_tree(targets >= holders, file, 'refers to itself or to a later node, as in a cycle', ...
                holders);
    refuse_tree(~ismember(nodes, [targets; count]), file, 'is not a part of any other node', nodes);
end

function check_node_forms(table, file)
% Rule 42: each node has the data, the children, the label and the details that its kind allows.
    kinds = node_kinds();
    kind = table.kind;
    nodes = (1:numel(kind))';
    refuse_tree(kind < kinds.none | kind > kinds.struct, file, 'is of an unknown kind', nodes);
    refuse_tree(~has_fitting_data(table), file, 'has data that does not fit its kind', nodes);
    refuse_tree(~has_fitting_children(table), file, 'has children that do not fit its kind', nodes);
    kind_or_none = [0; kind];
    refuse_tree(table.label > 0 & kind_or_none(table.label + 1) ~= kinds.text, file, ...
                'has a label that is not text', nodes);
    refuse_tree(table.details > 0 & kind_or_none(table.details + 1) ~= kinds.dict, file, ...
                'has details that are not a dict', nodes);
end

function fits = has_fitting_data(table)
% For each node, whether its kind allows its data.
    kinds = node_kinds();
    kind = table.kind;
    words = table.data_size / 8;
    is_in_words = words == floor(words);
    has_shape = kind == kinds.cell | kind == kinds.struct;
    has_text = kind == kinds.text | kind == kinds.tensor;
    fits = (ismember(kind, [kinds.none, kinds.list, kinds.dict]) & words == 0) | ...
           (kind == kinds.bool & table.data_size == 1) | ...
           (kind == kinds.int & is_in_words & words > 0) | ...
           (kind == kinds.float & words == 1) | ...
           (kind == kinds.complex & words == 2) | ...
           (has_shape & is_in_words & words <= 32) | ...
           has_text | kind == kinds.bytes;

    bools = fits & kind == kinds.bool;
    fits(bools) = vertcat(table.data{bools}) <= 1;
    [~, are_all_valid] = texts_of(table, has_text);
    if ~are_all_valid
        fits(has_text) = cellfun(@is_utf8, table.data(has_text));
    end
    shapes = fits & has_shape;
    fits(shapes) = cellfun(@(data) prod(max(decode_shape(data), 1)) < 2^53, table.data(shapes));
end

function [texts, is_valid] = texts_of(table, is_chosen)
    [texts, is_valid] = split_utf8(vertcat(zeros(0, 1, 'uint8'), table.data{is_chosen}), ...
                                   table.data_size(is_chosen));
end

function fits = has_fitting_children(table)
% For each node, whether its kind and its shape allow its children.
    kinds = node_kinds();
    count = table.child_count;
    fits = count == 0 | table.kind == kinds.list | (table.kind == kinds.dict & mod(count, 2) == 0);

    % Many struct arrays may share one long list of names, so the lists are all checked at once.
    [~, parents] = range_index(table.links_before + 1, count);
    is_list_of_text = table.kind == kinds.list;
    is_list_of_text(parents(table.kind(table.links) ~= kinds.text)) = false;

    for node = reshape(find(table.kind >= kinds.cell), 1, [])
        element_count = prod(decode_shape(table.data{node}));
        if table.kind(node) == kinds.cell
            fits(node) = count(node) == element_count;
        elseif count(node) == 0
            fits(node) = false;
        else
            names = table.links(table.links_before(node) + 1);
            fits(node) = is_list_of_text(names) && count(node) == 1 + count(names) * element_count;
        end
    end
end

function shape = decode_shape(data)
    shape = double(from_bytes(data, 'uint64')).';
end

function values = plain_values(table)
% The column values. The commonest kinds are decoded for all their nodes at once.
    kinds = node_kinds();
    kind = table.kind;
    values = cell(size(kind));
    is_bool = kind == kinds.bool;
    is_float = kind == kinds.float;
    is_int64 = kind == kinds.int & table.data_size == 8;
    is_text_node = kind == kinds.text | kind == kinds.tensor;
    bools = from_bytes(vertcat(table.data{is_bool}), 'uint8') ~= 0;
    values = with_numbers(values, is_bool, bools);
    values = with_numbers(values, is_float, from_bytes(vertcat(table.data{is_float}), 'double'));
    values = with_numbers(values, is_int64, from_bytes(vertcat(table.data{is_int64}), 'int64'));

    values(is_text_node) = texts_of(table, is_text_node);

    is_done = is_bool | is_float | is_int64 | is_text_node | ...
              ismember(kind, [kinds.none, kinds.list, kinds.dict]);
    for node = reshape(find(~is_done), 1, [])
        data = table.data{node};
        if kind(node) == kinds.bytes
            values{node} = reshape(data, 1, []);
        elseif kind(node) == kinds.complex
            parts = from_bytes(data, 'double');
            values{node} = complex(parts(1), parts(2));
        elseif kind(node) == kinds.int
            values{node} = wide_integer(from_bytes(data, 'uint64'));
        else
            values{node} = decode_shape(data);
        end
    end
end

function values = with_numbers(values, is_chosen, numbers)
    if any(is_chosen)
        values(is_chosen) = num2cell(numbers);
    end
end

function value = wide_integer(words)
% An integer that is too large for int64: a uint64 if that holds it, or else a row of its words.
    if numel(words) == 2 && words(2) == 0
        value = words(1);
    else
        value = words.';
    end
end
