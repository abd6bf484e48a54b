function scores = run_small_cnn(folder)
%RUN_SMALL_CNN Run a packed CNN in plain MATLAB, and compare it with onnxruntime.
%   SCORES = RUN_SMALL_CNN(FOLDER) takes the files that export_small_cnn.py wrote to FOLDER.
    model = fullfile(folder, 'small_cnn.tpk');
    % The network was trained on a 6 x 5 x 5 feature map in which W varies fastest, and x(:) has H
    % fastest. 'Flatten' reorders the fully connected weight to match.
    net = tpk_read(model, 'As', 'struct', 'Layout', 'dlt', 'Flatten', [6 5 5]);
    sample = tpk_read(fullfile(folder, 'sample.tpk'), 'As', 'struct');

    x = permute(sample.image, [2 3 1]);  % C x H x W becomes H x W x C
    x = max(convolve(x, net.conv1, 1, 1), 0);
    x = max(convolve(x, net.conv2, 2, 0), 0);
    scores = net.fc.weight * x(:) + net.fc.bias;

    fprintf('largest difference from onnxruntime: %.1e\n', max(abs(scores - sample.scores)));
end

function y = convolve(x, layer, stride, padding)
% Apply a grouped convolution to the H x W x C array X, with PADDING zeros on every side.
% LAYER.weight is H x W x C/G x F/G x G, and LAYER.bias is 1 x 1 x F/G x G.
    [height, width, inputs, filters, groups] = size(layer.weight);
    padded = zeros(size(x, 1) + 2 * padding, size(x, 2) + 2 * padding, size(x, 3), 'like', x);
    padded(padding + 1:end - padding, padding + 1:end - padding, :) = x;
    y = zeros(size(padded, 1) - height + 1, size(padded, 2) - width + 1, filters, groups, ...
              'like', x);
    for group = 1:groups
        for output = 1:filters
            for channel = 1:inputs
                kernel = layer.weight(:, :, channel, output, group);
                plane = padded(:, :, (group - 1) * inputs + channel);
                % filter2 correlates, as neural networks do. conv2 would flip the kernel.
                y(:, :, output, group) = y(:, :, output, group) + filter2(kernel, plane, 'valid');
            end
        end
    end
    y = y + layer.bias;
    y = y(1:stride:end, 1:stride:end, :);  % The colon also joins the groups into one axis.
end
