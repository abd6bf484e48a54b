function checks = feature_checks()
%FEATURE_CHECKS For tpk_selftest: checks of what the small fixtures cannot reach.
%   CHECKS = FEATURE_CHECKS() is a cell with a row {title, check} for each. CHECK(FILE) throws if
%   it fails. FILE is a full name in an empty folder, and the check may write there.
    checks = {
        'a tensor of megabytes',    @check_large_tensor
        'nested structs',           @check_structs
        'layouts for layers',       @check_layer_layouts
        'recurrent layers',         @check_recurrent_layouts
        'other frameworks'' axes',  @check_other_axes
        'layers with no template',  @check_new_layers
        'layouts undone',           @check_undone_layouts
        'edits of an alias',        @check_alias_edits
        'the option Class',         @check_class_option
        'attributes and metadata',  @check_written_attrs
        'replacing a file',         @check_replacing
        'printing',                 @check_printing
        'errors for a wrong call',  @check_wrong_calls
        'relative file names',      @check_relative_names
    };
    if has_string_class()
        checks(end + 1, :) = {'strings as arguments', @check_string_arguments};
    end
end

function check_large_tensor(file)
% A real model's tensors have many blocks, and from 2 MiB on they are verified as a chain.
    weight = single(reshape(mod((1:600600) * 7919, 65521), 1001, 600));
    tpk_write(file, struct('weight', weight));

    % The index holds every block's checksum, so its own CRC vouches for them all. The expected
    % number is from the file that Python's tensorpack.write gives, with zlib's CRC.
    tpk = open_tpk(file);
    expect_same(tpk.index_crc, 2672682594, 'the checksums that were written');
    expect_same(tpk_read(file, 'weight'), weight, 'the values');
    expect_same(tpk_read(file, 'weight', 'Layout', 'reversed'), weight.', 'the reversed values');
    expect_same(tpk_read(file, 'weight', 'Start', [2, 60], 'Count', [900, 80]), ...
                weight(2:901, 60:139), 'a slice of long pieces');
    expect_same(tpk_read(file, 'weight', 'Start', [7, 1], 'Count', [2, Inf]), weight(7:8, :), ...
                'a slice of short pieces');

    % A wrong byte in the fourth of ten blocks must break the chain, and be found.
    fid = fopen(file, 'r+');
    fseek(fid, tpk.offset + 3 * tpk.block_size + 3, 'bof');
    fwrite(fid, 255, 'uint8');
    fclose(fid);
    message = expect_error('damaged_tensor', @() tpk_read(file, 'weight'));
    expect_words(message, 'block 4 of 10');

    % A row-major tensor with such long rows is written in pieces that are parts of a row.
    tpk_write(file, struct('weight', zeros(2, 1, 'uint8')));
    long_rows = reshape(uint8(mod(1:2^21 + 4, 251)), 2, 2, []);
    tpk_write(file, struct('weight', long_rows), 'Like', file);
    expect_same(tpk_read(file, 'weight'), long_rows, 'a tensor that was written in pieces');
end

function check_structs(file)
% Names nest on their dots, become valid fields, and come back when the struct is written.
    names = {'0.weight', 'a-b', 'a_b', 'conv.bias', 'end'};
    tpk_write(file, containers.Map(names, {1, 2, 3, 4, 5}));
    [nested, ~, fields] = tpk_read(file, 'As', 'struct');
    expect_same(fields, {'x0.weight', 'a_b_1', 'a_b', 'conv.bias', 'xEnd'}, 'the fields');
    expect_same([nested.x0.weight, nested.a_b_1, nested.a_b, nested.conv.bias, nested.xEnd], ...
                1:5, 'the values');
    tpk_write(file, nested, 'Like', file);
    [~, names_again] = tpk_read(file);
    expect_same(names_again, names, 'the names after writing the struct');
end

function check_layer_layouts(file)
% Each kind of layer gets the size and the order of elements that docs/matlab-layers.md gives.
    kernel = reshape(1:120, 4, 2, 3, 5);
    matrix = reshape(1:12, 3, 4);
    flattened = reshape(permute(kernel, [1, 4, 3, 2]), 4, 30);
    data = struct('conv', kernel, 'flat', flattened, 'bias', (1:4)', 'fc', matrix, ...
                  'words', matrix, 'plain', matrix);
    attrs.conv = struct('layer', 'conv', 'groups', 2);
    attrs.flat = struct('layer', 'conv', 'groups', 2, 'kernel_shape', [3, 5]);
    attrs.bias = struct('layer', 'conv', 'role', 'bias', 'groups', 2, 'spatial_axes', 2);
    attrs.fc = struct('layer', 'linear', 'in_out', true);
    attrs.words = struct('layer', 'embedding');
    tpk_write(file, data, 'Attrs', attrs);

    net = tpk_read(file, fieldnames(attrs), 'Layout', 'dlt', 'As', 'struct');
    grouped = reshape(permute(kernel, [3, 4, 2, 1]), 3, 5, 2, 2, 2);
    expect_same(net.conv, grouped, 'a grouped convolution');
    expect_same(net.flat, grouped, 'a flattened convolution');
    expect_same(net.bias, reshape(1:4, 1, 1, 2, 2), 'the bias of a convolution');
    expect_same(net.fc, matrix.', 'a fully connected weight');
    expect_same(net.words, matrix.', 'an embedding');
    expect_same(tpk_read(file, 'plain', 'Layout', 'dlt', 'Layer', 'linear'), matrix, ...
                'a weight whose layer the caller gives');
    expect_error('bad_argument', @() tpk_read(file, 'plain', 'Layout', 'dlt'));
    expect_error('bad_argument', @() tpk_read(file, 'conv', 'Layout', 'dlt', 'Layer', 'linear'));
end

function check_recurrent_layouts(file)
% Gates are reordered, biases are added and directions are joined, and all of it is undone.
    data = struct('weight', reshape(1:8, 1, 4, 2), 'bias', 1:8, 'bias_ih', 1, 'bias_hh', 2, ...
                  'bias_ih_reverse', 3, 'bias_hh_reverse', 4);
    attrs.weight = struct('layer', 'lstm', 'gate_order', 'iofc', 'direction', 'forward', ...
                          'hidden_size', 1);
    attrs.bias = attrs.weight;
    attrs.bias.role = 'bias';
    tpk_write(file, data, 'Attrs', attrs);

    lstm = tpk_read(file, {'weight', 'bias'}, 'Layout', 'dlt', 'As', 'struct');
    expect_same(lstm.weight, [1, 5; 3, 7; 4, 8; 2, 6], 'the weight of an LSTM');
    expect_same(lstm.bias, [6; 10; 12; 8], 'the bias of an LSTM');
    as_rnn = {'Layout', 'dlt', 'Layer', 'rnn'};
    expect_same(tpk_read(file, 'bias_ih', as_rnn{:}), [3; 7], 'a bias in four parts');
    expect_error('bad_argument', @() tpk_read(file, 'bias_hh', as_rnn{:}));

    lstm.bias(2) = 0.5;
    tpk_write(file, lstm, 'Like', file, 'Layout', 'dlt');
    expect_same(tpk_read(file, 'weight'), data.weight, 'the weight that was written back');
    expect_same(tpk_read(file, 'bias'), [1, 2, 0.5, 4, 5, 6, 0, 8], 'the bias written back');
end

function check_other_axes(file)
% A depthwise kernel and a Dense as Keras stores them, and a sum as Caffe does.
    kernel = reshape(1:24, 2, 2, 3, 2);
    data = struct('kernel', kernel, 'dense', reshape(1:12, 6, 2), 'mean_sum', [2; 6], 'count', 2);
    attrs.kernel = struct('layer_kind', 'conv', 'axes', '12go', 'axis_sizes', [2, 2, 3, 2]);
    attrs.dense = struct('layer', 'linear', 'in_out', true, 'flatten_order', 'channels_last', ...
                         'feature_map', [2, 0]);
    attrs.mean_sum = struct('layer', 'batch_norm', 'role', 'state', 'part', 'mean_sum');
    attrs.count = struct('layer', 'batch_norm', 'role', 'state', 'part', 'count');
    tpk_write(file, data, 'Attrs', attrs);

    options = {'Layout', 'dlt', 'Flatten', [2, 3]};
    net = tpk_read(file, 'As', 'struct', options{:});
    expect_same(net.kernel, permute(kernel, [1, 2, 5, 4, 3]), 'a depthwise kernel');
    expect_same(net.dense(1, :), [1, 3, 5, 2, 4, 6], 'the inputs of a Dense');
    expect_same(net.mean_sum, [1; 3], 'a mean');
    tpk_write(file, net, 'Like', file, options{:});
    expect_same(tpk_read(file, 'As', 'struct'), data, 'the tensors that were written back');
    expect_error('bad_argument', @() tpk_read(file, 'Layout', 'dlt', 'Flatten', [3, 2]));
    expect_error('bad_argument', @() tpk_read(file, 'Layout', 'dlt', 'Flatten', [3, 3]));
    expect_error('bad_argument', @() tpk_read(file, 'kernel', 'Layout', 'dlt', 'Groups', 2));
end

function check_new_layers(file)
% What tpk_write records of the toolbox's arrays is enough to read them as they were.
    net.conv = struct('Weights', reshape(1:48, 2, 3, 2, 2, 2), 'Bias', reshape(1:4, 1, 1, 2, 2));
    net.fc = struct('Weights', reshape(1:12, 2, 6));
    net.lstm = struct('InputWeights', reshape(1:24, 8, 3), 'RecurrentWeights', (1:8)');
    layers = {'conv.*', 'conv'; 'fc', 'linear'; 'lstm', 'lstm'};
    tpk_write(file, net, 'Layout', 'dlt', 'Layer', layers, 'Flatten', [2, 3]);
    expect_same(tpk_read(file, 'As', 'struct', 'Layout', 'dlt'), net, 'the layers');
end

function check_undone_layouts(file)
% 'Flatten' reorders a weight's inputs, and tpk_write undoes each layout, also for a new size.
    stored = reshape(1:24, 12, 2);
    attrs.fc = struct('layer', 'linear', 'in_out', true);
    tpk_write(file, struct('fc', stored), 'Attrs', attrs);
    options = {'Layout', 'dlt', 'Flatten', [2, 2, 3]};
    weight = tpk_read(file, 'fc', options{:});
    expect_same(weight(1, :), [1, 4, 2, 5, 3, 6, 7, 10, 8, 11, 9, 12], 'the reordered inputs');

    tpk_write(file, struct('fc', weight([1, 2, 1], :)), 'Like', file, options{:});
    expect_same(tpk_read(file, 'fc'), stored(:, [1, 2, 1]), 'a weight with another output');
    tpk_write(file, struct('fc', stored.'), 'Like', file, 'Layout', 'reversed');
    expect_same(tpk_read(file, 'fc'), stored, 'a weight that was written reversed');
end

function check_alias_edits(file)
% An alias and its original change together. Only Python ties tensors, so the file is built here.
    first = plan_tensor('original', [1, 2; 3, 4], [], 0, file);
    first.owner = 1;
    second = first;
    second.name = 'alias';
    second.attrs = merge_attrs(cell(0, 2), encode_attrs({'alias_of', 'original'}, file));
    write_and_replace(file, struct('tensors', [first; second], 'metadata', first.attrs, ...
                                   'alignment', 64, 'block_size', 2^18));

    tensors = tpk_read(file, 'As', 'struct');
    tensors.alias(2) = 7;
    tpk_write(file, tensors, 'Like', file);
    expect_same(tpk_read(file, 'original'), [1, 2; 7, 4], 'the original of an edited alias');
end

function check_class_option(file)
% 'Class' converts numbers, but never changes an integer.
    tpk_write(file, struct('small', int16([-3, 7]), 'large', intmax('int64')));
    converted = tpk_read(file, 'small', 'Class', 'single');
    expect_same({class(converted), converted}, {'single', [-3, 7]}, 'the converted values');
    expect_error('cannot_represent', @() tpk_read(file, 'large', 'Class', 'double'));
end

function check_written_attrs(file)
% Each type of attribute comes back as it was given, and so does text outside ASCII.
    text = decode_utf8(uint8([195, 169, 0, 240, 159, 152, 128]));  % An accent, a zero, an emoji.
    items = {7.5, int64(-7), true, text, {'a', text}, {int64(1), int64(2)}};
    names = {'a', 'b', 'c', 'd', 'e', 'f'};
    tpk_write(file, struct(), 'Metadata', cell2struct(items, names, 2));
    info = tpk_info(file);
    expect_same(values(info.metadata, names), items, 'the metadata');
end

function check_replacing(file)
% A good write replaces the old file, a failed write does not, and neither leaves anything else.
    tpk_write(file, struct('w', int8(1)));
    tpk_write(file, struct('w', 2), 'Like', file);
    expect_error('cannot_represent', @() tpk_write(file, struct('w', 0.5), 'Like', file));
    value = tpk_read(file, 'w');
    expect_same({class(value), value}, {'int8', 2}, 'the new value');
    listing = dir(fileparts(file));
    expect_same(sum(~[listing.isdir]), 1, 'the number of files in the folder');
end

function check_printing(file)
% tpk_info prints a table of the file, or one tensor with its attributes.
    attrs = struct('w', struct('layer', 'conv', 'pads', [1, 2]));
    tpk_write(file, struct('w', eye(2, 3)), 'Attrs', attrs, 'Metadata', struct('rate', 0.5));
    printed = evalc('tpk_info(file)');
    expect_words(printed, 'w     float64  2x3       48');
    expect_words(printed, 'rate = 0.5');
    printed = evalc('tpk_info(file, ''w'')');
    expect_words(printed, 'layer = ''conv''');
    expect_words(printed, 'pads = {1, 2}');
end

function check_wrong_calls(file)
% A wrong name or option gets an error that helps.
    tpk_write(file, struct('weight', 1, 'bias', 2));
    message = expect_error('not_found', @() tpk_read(file, 'wieght'));
    expect_words(message, 'Did you mean ''weight''?');
    expect_error('bad_argument', @() tpk_read(file, 'weight', 'As', 'table'));
end

function check_relative_names(file)
% A relative name means the current folder, even if a folder on the path has a file of that name.
    tpk_write(file, struct('w', 1));
    [folder, name, extension] = fileparts(file);
    addpath(folder);
    restorer = onCleanup(@() rmpath(folder));
    expect_error('io', @() tpk_read([name extension], 'w'));
end

function check_string_arguments(file)
% Strings work as file names, tensor names, options and values.
    data.words = string({'one', 'two'});
    tpk_write(string(file), data, string('Metadata'), struct('by', string('me')));
    words = tpk_read(string(file), string('words'), string('Layout'), string('reversed'));
    expect_same(words, {'one'; 'two'}, 'the strings');
    info = tpk_info(string(file));
    expect_same(info.metadata('by'), 'me', 'the metadata');
end
