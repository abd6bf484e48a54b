import io

import numpy as np
import pytest

import tensorpack
from tests.support import refused

W = np.ones((2, 2))
TENSORS = {"onnx::Conv_1": W, "m.conv.weight": W, "m.q": np.int8([1]), "m.s": 0.5, "x[0]": 1}
ATTRS = {"m.conv.weight": {"alias_of": "onnx::Conv_1"}, "m.q": {"quant_scale": "m.s"}}


def packed(**options):
    tensorpack.write(source := io.BytesIO(), TENSORS, attrs=ATTRS)
    report = tensorpack.pack(source, out := io.BytesIO(), **options)
    return tensorpack.read(out), report


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"include": "m.*"}, ["m.conv.weight", "m.q", "m.s"]),
        ({"include": "m.q"}, ["m.q", "m.s"]),
        ({"include": ["x[0]", "m.?"], "exclude": "*s"}, ["m.q", "x[0]"]),
        ({"exclude": "onnx::*"}, ["m.conv.weight", "m.q", "m.s", "x[0]"]),
        ({"exclude": "*.weight"}, ["m.q", "m.s", "x[0]"]),
        ({"names": "layer"}, ["m.conv.weight", "m.q", "m.s", "x[0]"]),
        ({"names": "source"}, ["onnx::Conv_1", "m.q", "m.s", "x[0]"]),
    ],
)
def test_names_are_chosen_and_no_alias_dangles(options, names):
    file, _ = packed(**options)
    assert list(file) == names
    assert not any("alias_of" in file.info(name).attrs for name in file)


def test_references_and_ties_follow_a_rename():
    file, report = packed(strip_prefix="m.", rename={"onnx::Conv_1": "old", "s": "scale"})
    assert list(file) == ["old", "conv.weight", "q", "scale", "x[0]"]
    assert file.info("conv.weight").attrs == {"alias_of": "old"}
    assert file.info("conv.weight").offset == file.info("old").offset
    assert file.info("q").attrs == {"quant_scale": "scale"}
    assert (report.tensors, report.parameters) == (4, 7)


def test_two_names_can_be_swapped():
    assert packed(rename={"m.q": "m.s", "m.s": "m.q"})[0]["m.q"] == 0.5


def test_what_is_left_out_is_reported():
    assert [(n.kind, n.names) for n in packed(exclude="m.?")[1].notes][-1] == (
        "left_out",
        ("m.q", "m.s"),
    )


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("not_found", {"include": "absent*"}),
        ("not_found", {"exclude": ["m.*", "absent*"]}),
        ("not_found", {"strip_prefix": "module."}),
        ("not_found", {"rename": {"absent": "a"}}),
        ("duplicate_name", {"rename": {"m.q": "m.s"}}),
        ("bad_name", {"strip_prefix": "m.q"}),
    ],
)
def test_an_option_that_matches_nothing_or_merges_names_is_refused(code, options):
    with refused(code):
        packed(**options)


def test_plain_names_are_looked_up_and_not_compared_with_every_tensor(monkeypatch):
    compared = []
    monkeypatch.setattr(
        "tensorpack._tensor.transforms.names.fnmatchcase", lambda *pair: compared.append(pair)
    )
    weights = {f"conv{number}.weight": np.ones((2, 1, 1)) for number in range(20)}
    tensorpack.write(source := io.BytesIO(), weights)
    options = {"include": list(weights), "groups": dict.fromkeys(weights, 2)}
    tensorpack.pack(source, out := io.BytesIO(), **options)
    assert [tensorpack.read(out).info(name).attrs["groups"] for name in weights] == [2] * 20
    assert compared == []
