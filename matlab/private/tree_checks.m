function checks = tree_checks()
%TREE_CHECKS For tpk_selftest: checks of tpk_save and tpk_restore, like those of FEATURE_CHECKS.
    checks = {
        'saving each kind of value', @check_saved_values
        'saving records',            @check_saved_records
        'appending',                 @check_appending
        'restoring a part',          @check_restored_part
        'saving with Like',          @check_saving_like
        'values that are not saved', @check_unsavable_values
        'edits that Python refuses', @check_unrestorable_edits
    };
    if has_string_class()
        checks(end + 1, :) = {'saving strings', @check_saved_strings};
    end
end

function check_saved_values(file)
    for value = sample_values()
        tpk_save(file, value{1});
        expect_identical(tpk_restore(file), value{1});
    end
end

function samples = sample_values()
% A cell row with a value for each way of saving.
    accent = decode_utf8(uint8([195, 169]));
    numbers = {1.5, true, int64(-7), intmax('uint64'), single(0.1), complex(1, 0), ...
               complex(single(1), 2), int8([1, 2; 3, 4]), [], zeros(0, 3, 'single')};
    texts = {'', 'text', accent, ['ab'; 'cd'], [accent; accent], char(zeros(1, 0))};
    sparse_arrays = {sparse([0, 2; 3, 0]), sparse([false, true]), sparse(2, 3), sparse(1i)};
    containers_of_all_sizes = {{}, cell(1, 0), {1; 'a'}, num2cell(1:70), struct(), ...
                               struct('a', {}), struct('a', {1, 'b'; [], {2}}), ...
                               repmat(struct(), 2, 1)};
    maps = {containers.Map(), containers.Map([3, 1.5], {'three', 'half'}), ...
            containers.Map({'a', 'a.b'}, {struct('b', [1, 2]), [3, 4]}, 'UniformValues', false)};
    samples = {numbers, texts, sparse_arrays, containers_of_all_sizes, maps, [1, 2, 3]};
    samples{end + 1} = complex(int16([1, 2]), int16([3, 4]));  % In Octave these are doubles.
end

function check_saved_records(file)
% Many small structs are saved and restored a field at a time.
    records = struct('step', {int32(1), int32(2), int32(3)}, 'x', {[1, 2], [3, 4], [5; 6; 7]}, ...
                     'tags', {{'a'}, {'b', 2}, {''}}, 'inner', struct('on', [true, false]));
    for value = {records, num2cell(records)}
        tpk_save(file, value{1});
        expect_identical(tpk_restore(file), value{1});
    end
    expect_same(tpk_read(file, '2.x'), [5; 6; 7], 'an array of a record');
end

function check_appending(file)
    large = uint8(mod(1:70000, 251));
    tpk_save(file, struct('a', [1, 2], 'b', [3, 4], 'c', [5, 6], 'd', large));
    tpk_save(file, struct('e', 'new', 'b', [7, 8, 9]), 'Append', true);
    expected = struct('a', [1, 2], 'b', [7, 8, 9], 'c', [5, 6], 'd', large, 'e', 'new');
    expect_identical(tpk_restore(file), expected);
end

function check_restored_part(file)
    value.fs = int64(1000);
    value.layers = {int8([1, 2]), struct('w', int8([3, 4]), 'b', 5)};
    value.by_number = containers.Map([7, 8], {'seven', 'eight'});
    tpk_save(file, value);
    part = tpk_restore(file, 'Only', {'fs', 'layers.1.w'}, 'Class', 'double');
    expect_identical(part, struct('fs', 1000, 'layers', {{[], struct('w', [3, 4])}}));
    part = tpk_restore(file, 'Only', 'by_number.8');
    expect_same(values(part.by_number), {'eight'}, 'a part of a Map');
end

function check_saving_like(file)
% An unchanged value gives the same tree again, and an edit takes the old value's type.
    value = struct('epoch', int64(1), 'weight', single([1, 2]), 'run', {num2cell(int64(1:70))}, ...
                   'matrix', sparse([0, 2; 3, 0]), 'words', {{'a'; 'b'}}, 'rate', single(0.5));
    value.trials = struct('name', {'first', 'second'}, 'scores', {{1, true}, containers.Map(1, 2)});
    tpk_save(file, value);
    tpk_save(file, tpk_restore(file), 'Like', file);
    expect_identical(tpk_restore(file), value);

    edited = value;
    edited.epoch = 2;
    edited.weight = [3, 4, 5];
    edited.run{1} = 9;
    edited.matrix(1) = 7;
    tpk_save(file, edited, 'Like', file);
    edited.epoch = int64(2);
    edited.weight = single([3, 4, 5]);
    edited.run{1} = int64(9);
    expect_identical(tpk_restore(file), edited);

    % tpk_write keeps a tree that is still true, and a file with no tree is a dict of its tensors.
    tpk_write(file, tpk_read(file), 'Like', file);
    expect_identical(tpk_restore(file), edited);
    tpk_write(file, struct('words', {{'a', 'b'}}));
    tpk_save(file, tpk_restore(file), 'Like', file);
    expect_same(tpk_read(file, 'words'), {'a', 'b'}, 'a tensor of strings');
end

function check_unsavable_values(file)
    value.steps = {1, struct('rule', @abs)};
    message = expect_error('cannot_represent', @() tpk_save(file, value));
    expect_words(message, 'value.steps{2}.rule is a function_handle');
end

function check_unrestorable_edits(file)
% Only Python writes such nodes, so here the nodes of a plain file are changed in memory.
    tpk_save(file, {'float32', {{1}}, struct('values', 1, 'row', 2), struct('a', 1, 'b', 2)});
    [template, closer] = read_template(file);  %#ok<ASGLU>
    tree = read_tree(template);
    nodes = children_of(tree, numel(tree.kind));
    tree.label_text(nodes(1:3)) = {'torch.dtype', 'set', 'sparse'};
    kinds = node_kinds();
    keys_and_values = children_of(tree, nodes(4));
    tree.kind(keys_and_values(1)) = kinds.none;
    template.tree = tree;

    edits = {'float33', {{1}}, struct('values', 1, 'row', 3), {1, 'a'; true, 'b'}};
    place = struct('file', file, 'path', 'value');
    for n = 1:numel(edits)
        expect_error('cannot_represent', @() fitted_to_label(edits{n}, nodes(n), template, place));
    end
end

function check_saved_strings(file)
    tpk_save(file, string({'one', ''; 'three', 'four'}));
    strings = tpk_restore(file);
    expect_same({class(strings), cellstr(strings)}, {'string', {'one', ''; 'three', 'four'}}, ...
                'the strings');
end

function expect_identical(actual, expected)
% As EXPECT_SAME, but classes, sparsity, complexity and the order of fields count too.
    what = sprintf('a saved %s %s', shape_text(size(expected)), class(expected));
    expect_same({class(actual), size(actual)}, {class(expected), size(expected)}, what);
    if isa(expected, 'containers.Map')
        expect_identical({actual.KeyType, actual.ValueType, keys(actual), values(actual)}, ...
                         {expected.KeyType, expected.ValueType, keys(expected), values(expected)});
    elseif isstruct(expected)
        expect_same(fieldnames(actual), fieldnames(expected), what);
        expect_identical(struct2cell(actual(:)), struct2cell(expected(:)));
    elseif iscell(expected)
        cellfun(@expect_identical, actual, expected);
    else
        expect_same({actual, issparse(actual), isreal(actual)}, ...
                    {expected, issparse(expected), isreal(expected)}, what);
    end
end
