"""`unpack` chooses, renames and casts as `pack` does, and both can leave constants out."""

import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, all_facts, refused, run

ALEXNET = SOURCES / "torch7/cudnn_alexnet_groups.t7"
ONNX_MODEL = SOURCES / "onnx/torch_export_legacy_grouped_conv.onnx"
SIZES = ("pool1.iSize", "pool2.iSize", "pool5.iSize", "torch_view.size")


def test_unpack_chooses_then_renames_then_casts(tmp_path):
    weight = np.array([0.1, 2.0], np.float32)
    steps = np.array([3])
    tensors = {"net.w": weight, "net.steps": steps, "net.old": weight + 1, "ema.w": weight + 2}
    tensorpack.write(tmp_path / "in.tpk", tensors)
    options = "--include net.* --exclude *.old --strip-prefix net. --rename w=fc --dtype float16"

    done = run("unpack", tmp_path / "in.tpk", tmp_path / "out.npz", *options.split())

    expected = {"fc": weight.astype(np.float16), "steps": steps}
    with np.load(tmp_path / "out.npz") as written:
        assert all_facts(written) == all_facts(expected)
    assert "2 tensors, 3 parameters" in done.stdout
    assert "Left out 2 tensors" in done.stdout
    assert "Cast 1 tensor to float16, with a largest error of 2.44e-05" in done.stdout


def test_a_cast_that_overflows_leaves_no_file_unless_it_saturates(tmp_path):
    source = tmp_path / "in.tpk"
    target = tmp_path / "out.npz"
    tensorpack.write(source, {"w": np.array([1e6], np.float32)})
    assert run("unpack", source, target, "--dtype", "float16").exit_code == 2
    assert not target.exists()
    tensorpack.unpack(source, target, dtype="float16", saturate=True)
    with np.load(target) as written:
        assert written["w"].tolist() == [65504]


def test_unpack_refuses_a_glob_that_matches_nothing(tmp_path):
    with refused("not_found", "conv9.*"):
        tensorpack.unpack(ALEXNET, tmp_path / "out.npz", include="conv9.*")


def test_weights_are_renamed_before_they_go_into_a_model(tmp_path):
    bias = tensorpack.load(ONNX_MODEL)["conv2.bias"] + 1
    tensorpack.write(tmp_path / "in.tpk", {"module.conv2.bias": bias})
    target = tmp_path / "new.onnx"
    tensorpack.unpack(tmp_path / "in.tpk", target, into=ONNX_MODEL, strip_prefix="module.")
    assert tensorpack.load(target)["conv2.bias"].tolist() == bias.tolist()


@pytest.mark.parametrize(("command", "target"), [("pack", "out.tpk"), ("unpack", "out.npz")])
def test_no_constants_drops_only_constants_and_says_so(tmp_path, command, target):
    done = run(command, ALEXNET, tmp_path / target, "--no-constants")
    dropped = set(tensorpack.load(ALEXNET)) - set(tensorpack.load(tmp_path / target))
    assert dropped == set(SIZES)
    assert "Left out 4 constants because of --no-constants: pool1.iSize" in done.stdout


def test_no_constants_keeps_the_scale_of_a_quantized_weight(tmp_path):
    tensors = {"w": np.int8([1, 2]), "s": np.float32([0.5]), "axis": np.int64([0])}
    attrs = {"w": {"quant_scale": "s"}, "s": {"role": "constant"}, "axis": {"role": "constant"}}
    tensorpack.write(tmp_path / "in.tpk", tensors, attrs=attrs)
    tensorpack.pack(tmp_path / "in.tpk", tmp_path / "out.tpk", no_constants=True)
    assert list(tensorpack.read(tmp_path / "out.tpk")) == ["w", "s"]
