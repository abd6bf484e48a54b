function plan = plan_tree_file(value, options, file)
%PLAN_TREE_FILE Decide everything that tpk_save will store, without encoding the tensors yet.
%   PLAN = PLAN_TREE_FILE(VALUE, OPTIONS, FILE) takes the arguments of tpk_save, with its options as
%   a struct, and gives a PLAN from FINISH_PLAN.
%
%   The template is the 'Like' file or the file to append to, from READ_TEMPLATE, with these too:
%     tree       Its tree, from READ_TREE.
%     is_shared  For each record, true if the tree has its name in several places.
    whole = draft_container('list', {value});
    is_appending = options.Append && exist(anchored_path(file), 'file');
    if is_appending
        [template, closer] = read_tree_template(file);  %#ok<ASGLU>
    elseif ~isempty(options.Like)
        like_file = file_argument(options.Like, 'tpk_save');
        [template, closer] = read_tree_template(like_file);  %#ok<ASGLU>
        whole.item_likes = numel(template.tree.kind);
    else
        template = empty_template();
        template.tree = make_table(zeros(0, 4), [], {});
    end

    top = struct('file', file, 'paths', {{'value'}}, 'names', {{''}}, 'depth', 0);
    forest = encode_values(make_family(whole, 1, '', top, 1), template);
    [table, root, tensor_nodes] = append_forest(template.tree, forest);
    listed = forest.tensors;
    if is_appending
        [table, root] = appended_root(table, root, template.tree, file);
        copied = records_to_copy(table, root, template);
        taken = template.names(copied);
    else
        listed = with_copied_tensors(listed, table, root, template);
        taken = listed([listed{:, 6}], 1);
    end
    [table, listed] = name_new_tensors(table, listed, tensor_nodes(tensor_nodes > 0), taken);
    table = without_unused_nodes(table, root, numel(template.tree.kind));
    check_tree_limits(table, file);

    [listed, like_records] = in_template_order(listed, vertcat(zeros(0, 1), listed{:, 3}));
    tensors = plan_tensors(listed(:, 1), listed(:, 2), template, like_records, file);
    for n = find([listed{:, 4}])
        tensors{n}.shape = numel(listed{n, 2});
    end
    given_attrs = repmat({cell(0, 2)}, size(like_records));
    given_attrs([listed{:, 5}]) = {encode_attrs({'role', 'constant'}, file)};
    if is_appending
        tensors = [plan_copies(template, copied); tensors];
        like_records = [copied; like_records];
        given_attrs = [reshape(template.frame_attrs(copied + 1), [], 1); given_attrs];
    end

    [key, kind] = tree_attr();
    metadata = [encode_attrs(to_pairs(options.Metadata, '''Metadata''', file), file)
                {key, attr_entry(kind, uint8(key(:)), table_bytes(table))}];
    plan = finish_plan(tensors, like_records, given_attrs, metadata, template, file);
    if is_appending
        plan.old_header_crc = template.header_crc;
    end
end

function [template, closer] = read_tree_template(file)
    [template, closer] = read_template(file);
    template.tree = read_tree(template);
    template.is_shared = find_shared_records(template);
end

function is_shared = find_shared_records(template)
    tree = template.tree;
    references = sort([tree.links; tree.details(tree.details > 0)]);
    shared_nodes = nodes_below(tree, references(diff(references) == 0), true);
    records = sort(tree.record);
    shared_records = [tree.record(shared_nodes); records(diff(records) == 0)];
    is_shared = ismember((1:template.tensor_count)', shared_records);
end

function [table, root, tensor_nodes] = append_forest(old, forest)
% One table of the 'Like' file's nodes, and then the forest's.
    renumbered = @(nodes) abs(nodes) + numel(old.kind) * (nodes > 0);
    heads = forest.heads;
    heads(:, 2:3) = renumbered(heads(:, 2:3));
    table = make_table([old.kind, old.label, old.details, old.child_count; heads], ...
                       [old.links; renumbered(forest.links)], [old.data; forest.data]);
    root = renumbered(forest.roots);
    tensor_nodes = renumbered(forest.tensor_nodes);
end

function listed = with_copied_tensors(listed, table, root, template)
% Add a row, as in MAKE_FOREST, for each tensor that only an unchanged part of the old tree names.
    old_count = numel(template.tree.kind);
    if old_count == 0
        return
    end
    used = nodes_below(table, root, true);
    records = unique(template.tree.record(used(used <= old_count)));
    named = listed([listed{:, 6}], 3);
    for record = reshape(records(~ismember(records, [0, named{:}])), 1, [])
        name = template.names{record};
        array = read_like(template, record, true);
        listed(end + 1, :) = {name, array, record, false, false, true};  %#ok<AGROW>
    end
end

function records = records_to_copy(table, root, template)
% All the old file's records, but for those that only the replaced fields held.
    old_count = numel(template.tree.kind);
    used = nodes_below(table, root, true);
    records = (1:template.tensor_count)';
    is_kept = ~ismember(records, template.tree.record) | ...
              ismember(records, template.tree.record(used(used <= old_count)));
    records = records(is_kept, 1);
end

function table = without_unused_nodes(table, root, old_count)
% Keep only what ROOT leads to. A new text takes the node of an equal one, since most keys come up
% many times. The first OLD_COUNT nodes are the 'Like' file's, and stay apart.
    kinds = node_kinds();
    same_as = (1:numel(table.kind))';
    texts = find(table.kind == kinds.text & table.label == 0 & table.details == 0);
    if ~isempty(texts)
        % Each text gets a char in front, so that none is empty.
        sizes = cellfun('prodofsize', table.data(texts));
        joined = char(ones(1, sum(sizes + 1)));
        joined(range_index(totals_before(sizes + 1) + 2, sizes)) = char(vertcat(table.data{texts}));
        contents = mat2cell(joined, 1, sizes' + 1);
        [~, firsts, places] = unique(contents, 'first');
        same_as(texts) = texts(firsts(places));
        same_as(1:old_count) = 1:old_count;
    end
    table = renumber_parts(table, same_as);
    kept = nodes_below(table, same_as(root), true);

    new_numbers = zeros(size(same_as));
    new_numbers(kept) = 1:numel(kept);
    table = renumber_parts(table, new_numbers);
    heads = [table.kind, table.label, table.details, table.child_count];
    links = table.links(range_index(table.links_before(kept) + 1, table.child_count(kept)));
    table = make_table(heads(kept, :), links, table.data(kept));
end

function table = renumber_parts(table, numbers)
% Make each reference to node N refer to NUMBERS(N).
    numbers = [0; numbers];
    table.label = numbers(table.label + 1);
    table.details = numbers(table.details + 1);
    table.links = numbers(table.links + 1);
end

function bytes = table_bytes(table)
    fields = [table.kind, table.label, table.details, table.child_count, table.data_size].';
    numbers = [numel(table.kind); fields(:); table.links];
    bytes = vertcat(to_bytes(uint32(numbers)), table.data{:});
end
