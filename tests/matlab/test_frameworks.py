"""'Layout', 'dlt' takes weights from Keras and Caffe, and `tpk_write` hands them to PyTorch."""

import numpy as np
import pytest

import tensorpack
from tests.layouts.support import LAYOUTS, assert_close, noise
from tests.matlab.driver import assert_same
from tests.matlab.test_layouts import for_layers
from tests.support import all_facts

pytestmark = pytest.mark.octave

# A convolution by the equations of the toolbox's layers. x is H x W x C.
CONVOLVE = """
function y = convolve(x, weights, bias)
    [h, w, inputs, filters, groups] = size(weights);
    y = zeros(size(x, 1) - h + 1, size(x, 2) - w + 1, filters, groups);
    for g = 1:groups, for f = 1:filters, for c = 1:inputs
        plane = x(:, :, (g - 1) * inputs + c);
        y(:, :, f, g) += filter2(weights(:, :, c, f, g), plane, 'valid');
    end, end, end
    y = y + bias; y = y(:, :, :);
end
function y = spread(x, weights, bias, stride)
    wide = zeros((size(x, 1) - 1) * stride + 1, size(x, 2), size(x, 3));
    wide(1:stride:end, :, :) = x;
    y = bias;
    for c = 1:size(x, 3)
        planes = arrayfun(@(f) conv2(wide(:, :, c), weights(:, :, f, c)), 1:size(weights, 3), ...
                          'UniformOutput', false);
        y = y + cat(3, planes{:});
    end
end
"""


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_keras_cnn_gives_kerass_scores_and_goes_back(octave, tmp_path, order):
    pytest.importorskip("h5py")
    sample = np.load(LAYOUTS / "keras3_cnn.keras.io.npz")
    tensorpack.pack(LAYOUTS / "keras3_cnn.keras", tmp_path / "m.tpk", order=order)
    tensorpack.write(tmp_path / "x.tpk", {"x": sample["input0"][0]})
    (scores,) = octave.alone(f"""{CONVOLVE}
        n = tpk_read('m.tpk', 'As', 'struct', 'Layout', 'dlt');
        x = tanh(convolve(tpk_read('x.tpk', 'x'), n.conv.kernel, n.conv.bias));
        bn = structfun(@(v) reshape(v, 1, 1, []), n.bn, 'UniformOutput', false);
        x = (x - bn.moving_mean) ./ sqrt(bn.moving_variance + 1e-3) .* bn.gamma + bn.beta;
        x = tanh(convolve(x, n.grouped.kernel, n.grouped.bias));
        x = tanh(convolve(x, n.dw.kernel, n.dw.bias));
        x = convolve(x, n.sep.depthwise_kernel, 0);
        x = tanh(convolve(x, n.sep.pointwise_kernel, n.sep.bias));
        x = tanh(spread(x, n.up.kernel, n.up.bias, 2));
        emit(n.out.kernel * tanh(n.fc.kernel * x(:) + n.fc.bias) + n.out.bias);
        tpk_write('again.tpk', n, 'Like', 'm.tpk', 'Layout', 'dlt');
        assert(isempty(lastwarn()));""")
    np.testing.assert_allclose(scores.ravel(), sample["output0"][0], atol=1e-4)
    assert (tmp_path / "again.tpk").read_bytes() == (tmp_path / "m.tpk").read_bytes()


def test_caffes_old_blobs_and_sums_come_as_the_layers_take_them(octave, tmp_path):
    for name in ("caffe_old", "caffe_bn_scale"):
        tensorpack.pack(LAYOUTS / f"{name}.caffemodel", tmp_path / f"{name}.tpk")
    kernel, bias, row, mean, count = octave("""
        options = {'Layout', 'dlt', 'Flatten', {'fc4', [1 3 2]}};
        n = tpk_read('caffe_old.tpk', 'As', 'struct', options{:});
        emit(n.conv2.weight); emit(n.conv2.bias); emit(n.fc6.weight);
        tpk_write('old.tpk', n, 'Like', 'caffe_old.tpk', options{:});
        options = {'Layout', 'dlt', 'Flatten', {'fc3', [4 3 2]}};
        n = tpk_read('caffe_bn_scale.tpk', 'As', 'struct', options{:});
        emit(n.bn1.mean_sum); emit(n.bn1.count);
        n.bn1.mean_sum(2) = 5;
        tpk_write('new.tpk', n, 'Like', 'caffe_bn_scale.tpk', options{:});
        assert(isempty(lastwarn()));""")
    old = np.load(LAYOUTS / "caffe_old.caffemodel.torch.npz")
    assert_same(kernel, for_layers(old["conv2.weight"], 2))
    assert_same(bias, old["conv2.bias"].reshape(2, 2).T[None, None])
    assert_same(row, old["fc6.weight"])
    assert (tmp_path / "old.tpk").read_bytes() == (tmp_path / "caffe_old.tpk").read_bytes()

    twin = dict(np.load(LAYOUTS / "caffe_bn_scale.caffemodel.torch.npz"))
    np.testing.assert_allclose(mean.ravel(), twin["bn1.running_mean"], rtol=1e-5)
    assert count == 1
    twin["bn1.running_mean"][1] = 5
    assert_close(tensorpack.load(tmp_path / "new.tpk", layout="torch"), twin)


def test_an_option_that_contradicts_the_file_is_refused(octave, tmp_path):
    pytest.importorskip("h5py")
    tensorpack.pack(LAYOUTS / "keras3_cnn.keras", tmp_path / "m.tpk")
    tensorpack.pack(LAYOUTS / "torch7_lenet_mm.t7", tmp_path / "lenet.tpk")
    earlier = {"kernel": {"op": "Conv2D", "role": "weight"}}
    tensorpack.write(tmp_path / "earlier.tpk", {"kernel": noise(3, 3, 3, 3)}, attrs=earlier)
    cases = {
        "'m.tpk', 'up.kernel', 'Layer', 'conv'": "has the 'Layer' 'conv_transpose' in the file",
        "'m.tpk', 'Layer', {'*', 'linear'}": "has the 'Layer' 'conv' in the file",
        "'m.tpk', 'grouped.kernel', 'Groups', 4": "has the 'Groups' 2 in the file, but 4",
        "'m.tpk', 'conv.bias', 'SpatialAxes', 1": "has the 'SpatialAxes' 2",
        "'m.tpk', 'out.kernel', 'InOut', false": "has the 'InOut' true in the file",
        "'m.tpk', 'Flatten', [6 5 4]": "follows a feature map of 4x6x5",
        "'m.tpk', 'Flatten', [1 2 3]": "follows no flattened feature map",
        "'lenet.tpk', 'Flatten', [2 1 6]": "follows a feature map of 6x?x?",
        "'earlier.tpk', 'kernel', 'Layer', 'conv'": "is a kernel of Keras's",
        "'m.tpk', 'Layer', {'conv*', 'conv', 'fc'}": "pairs as in",
    }
    calls = [f"tpk_read({arguments}, 'Layout', 'dlt')" for arguments in cases]
    for (arguments, words), outcome in zip(cases.items(), octave.outcomes(calls), strict=True):
        assert outcome.identifier == "tensorpack:bad_argument", arguments
        assert words in outcome.message, arguments

    forgotten, mistyped, agreeing = octave.outcomes(
        [
            "tpk_read('lenet.tpk', 'Layout', 'dlt')",
            "tpk_read('m.tpk', 'Layout', 'dlt', 'Layer', {'cnov*', 'conv'})",
            "assert(isequal(tpk_read('m.tpk', 'conv.kernel', 'Layout', 'dlt', 'Layer', 'conv'), "
            "tpk_read('m.tpk', 'conv.kernel')))",
        ]
    )
    assert forgotten.identifier == "tensorpack:flatten"
    assert "'8.weight' follows a flattened feature map of 6x?x?" in forgotten.message
    assert mistyped.identifier == "tensorpack:not_found"
    assert agreeing.identifier == ""


def test_a_state_dict_is_read_in_one_call_and_comes_back_with_no_template(octave, tmp_path):
    shapes = {
        "conv1": (4, 1, 5, 3),
        "conv2": (6, 2, 3, 2),
        "conv3": (1, 6, 2, 2),
        "conv4": (5, 3, 2),
        "conv5": (5, 3, 2, 4, 2),
        "up": (4, 3, 2, 2),
        "fc": (5, 24),
        "head": (5, 5),
        "bn": (4,),
    }
    state = {f"{name}.weight": noise(*shape) for name, shape in shapes.items()}
    state |= {f"{name}.bias": noise(3 if name == "up" else shapes[name][0]) for name in shapes}
    state |= {"words.weight": noise(7, 3), "bn.running_mean": noise(4), "bn.running_var": noise(4)}
    for number, way in enumerate(["", "_reverse"]):
        for layer, rows in [("lstm", 8), ("gru", 6)]:
            state[f"{layer}.weight_ih_l0{way}"] = noise(rows, 3, seed=number)
            state[f"{layer}.weight_hh_l0{way}"] = noise(rows, 2, seed=number)
            state[f"{layer}.bias_ih_l0{way}"] = noise(rows, seed=number)
            state[f"{layer}.bias_hh_l0{way}"] = noise(rows, seed=5) * (layer == "gru") + 0
    state["bn.num_batches_tracked"] = np.int64(3)
    tensorpack.write(tmp_path / "dict.tpk", state)

    (grouped,) = octave("""
        layers = {'conv2', {'conv', 'Groups', 2}; 'conv[1345].*', 'conv'; 'up.*', 'conv_transpose'
                  'fc', 'linear'; 'head', 'linear'; 'bn', 'batch_norm'; 'w?rds', 'embedding'
                  'lstm', 'lstm'; 'gru', 'gru'};
        options = {'Layout', 'dlt', 'Layer', layers, 'Flatten', [2 3 4]};
        n = tpk_read('dict.tpk', 'As', 'struct', options{:});
        emit(n.conv2.weight);
        tpk_write('like.tpk', n, 'Like', 'dict.tpk', options{:});
        tpk_write('alone.tpk', n, options{:});
        assert(isequal(tpk_read('alone.tpk', 'As', 'struct', 'Layout', 'dlt'), n));
        assert(isempty(lastwarn()));""")
    assert_same(grouped, for_layers(state["conv2.weight"], 2))
    assert (tmp_path / "like.tpk").read_bytes() == (tmp_path / "dict.tpk").read_bytes()
    assert all_facts(tensorpack.load(tmp_path / "alone.tpk", layout="torch")) == all_facts(state)


def test_a_layers_own_properties_load_into_pytorch(octave, tmp_path):
    kernel, matrix = octave("""
        n.conv = struct('Weights', rand(3, 2, 4, 5), 'Bias', rand(1, 1, 5));
        n.bn = struct('Scale', ones(1, 1, 5), 'Offset', ones(1, 1, 5), ...
                      'TrainedMean', ones(5, 1), 'TrainedVariance', ones(5, 1));
        n.fc = struct('Weights', rand(2, 30));
        layers = {'conv', 'conv', 'bn', 'batch_norm', 'fc', 'linear'};
        tpk_write('m.tpk', n, 'Layout', 'dlt', 'Layer', layers);
        emit(n.conv.Weights); emit(n.fc.Weights);""")
    state = tensorpack.load(tmp_path / "m.tpk", layout="torch", flatten={"fc": (5, 3, 2)})
    assert np.array_equal(state["conv.weight"], kernel.transpose(3, 2, 0, 1))
    assert (
        state["bn.weight"].shape
        == state["bn.running_var"].shape
        == state["conv.bias"].shape
        == (5,)
    )
    image = noise(3, 2, 5)
    scores = state["fc.weight"] @ image.transpose(2, 0, 1).ravel()
    np.testing.assert_allclose(scores, matrix @ image.ravel("F"))

    write = "tpk_write('o.tpk', struct('x', struct({})), 'Layout', 'dlt', 'Layer', {{'x', '{}'}})"
    unnamed, misshapen, alone = octave.outcomes(
        [
            write.format("'w', 1", "linear"),
            write.format("'Weights', ones(2, 2, 2)", "linear"),
            write.format("'InputWeights', ones(4, 2)", "lstm"),
        ]
    )
    assert "does not say what it is to its layer" in unnamed.message
    assert "the shape 2x2x2" in misshapen.message
    assert "recurrent weights are not given" in alone.message


def test_a_recurrent_layer_and_a_normalization_follow_the_map_before_them(octave, tmp_path):
    flattened = {"flatten_order": "channels_last", "feature_map": [2, 0, 0]}
    rnn = {"layer": "rnn", "direction": "forward", "in_out": True}
    attrs = {"kernel": rnn | flattened, "gamma": {"layer": "batch_norm"} | flattened}
    tensorpack.write(tmp_path / "m.tpk", {"kernel": noise(24, 5), "gamma": noise(24)}, attrs=attrs)
    kernel, gamma = octave("""
        options = {'Layout', 'dlt', 'Flatten', [2 3 4]};
        n = tpk_read('m.tpk', 'As', 'struct', options{:}); emit(n.kernel); emit(n.gamma);
        tpk_write('again.tpk', n, 'Like', 'm.tpk', options{:});""")
    matlabs_order = np.arange(24).reshape(3, 4, 2).ravel("F")
    assert_same(kernel, noise(24, 5)[matlabs_order].T)
    assert_same(gamma, noise(24)[matlabs_order])
    assert (tmp_path / "again.tpk").read_bytes() == (tmp_path / "m.tpk").read_bytes()
