"""What the ONNX reader records about LSTM, GRU and RNN nodes, and what it calls their tensors."""

import numpy as np
import pytest
from onnx.helper import make_node

from tests.formats.onnx.test_onnx import attrs_of, floats, model_of
from tests.formats.onnx.test_onnx_layers import aliases

SETTINGS = ("gate_order", "direction", "hidden_size", "linear_before_reset", "extras")


def settings_of(attrs):
    return [attrs.get(key) for key in SETTINGS]


@pytest.mark.parametrize(
    ("op", "given", "expected"),
    [
        ("LSTM", {}, ["iofc", "forward", 2, None, None]),
        ("GRU", {"direction": "reverse"}, ["zrh", "reverse", 2, False, None]),
        ("GRU", {"linear_before_reset": 1}, ["zrh", "forward", 2, True, None]),
        ("RNN", {"activations": ["Tanh"], "hidden_size": 2}, [None, "forward", 2, None, None]),
        ("RNN", {"activations": ["Relu"]}, [None, "forward", 2, None, ["activations"]]),
        (
            "LSTM",
            {"clip": 3.0, "input_forget": 1, "direction": "sideways"},
            ["iofc", None, 2, None, ["clip", "input_forget"]],
        ),
    ],
)
def test_a_recurrent_node_describes_all_three_of_its_tensors(op, given, expected):
    node = make_node(op, ["x", "W", "R", "B"], ["y"], **given)
    weights = {"W": floats(1, 8, 3), "R": floats(1, 8, 2), "B": floats(1, 16)}
    attrs = attrs_of(model_of([node], weights))
    assert [settings_of(attrs[name]) for name in "WRB"] == [expected] * 3


def test_peepholes_are_an_extra():
    node = make_node("LSTM", ["x", "W", "R", "", "", "", "", "P"], ["y"])
    weights = {"W": floats(1, 8, 3), "R": floats(1, 8, 2), "P": floats(1, 6)}
    assert attrs_of(model_of([node], weights))["W"]["extras"] == ["peepholes"]


@pytest.mark.parametrize(("module", "prefix"), [("/rnn", "rnn."), ("", "")])
def test_stacked_layers_are_numbered_and_a_second_call_is_not(module, prefix):
    nodes = [
        make_node("GRU", ["x", "onnx::GRU_1", "onnx::GRU_2"], ["a"], f"{module}/GRU"),
        make_node("GRU", ["a", "onnx::GRU_3", "onnx::GRU_4"], ["b"], f"{module}/GRU_1"),
        make_node("GRU", ["b", "onnx::GRU_1", "onnx::GRU_2"], ["c"], f"{module}/GRU_2"),
        make_node("GRU", ["c", "onnx::GRU_5", "onnx::GRU_6"], ["y"], "/last/GRU"),
    ]
    weights = {f"onnx::GRU_{number}": floats(1, 6, 2) for number in range(1, 7)}
    assert aliases(nodes, weights) == {
        f"{prefix}weight_l0": "onnx::GRU_1",
        f"{prefix}recurrent_weight_l0": "onnx::GRU_2",
        f"{prefix}weight_l1": "onnx::GRU_3",
        f"{prefix}recurrent_weight_l1": "onnx::GRU_4",
        "last.weight": "onnx::GRU_5",
        "last.recurrent_weight": "onnx::GRU_6",
    }


@pytest.mark.parametrize(("name", "gate_order"), [("gru.weight_ih_l0", "rzh"), ("other", None)])
def test_a_weight_that_the_graph_restacks_is_described_only_under_pytorchs_name(name, gate_order):
    nodes = [
        make_node("Slice", [name, "0", "2"], ["reset"]),
        make_node("Slice", [name, "2", "4"], ["update"]),
        make_node("Slice", [name, "4", "6"], ["candidate"]),
        make_node("Concat", ["update", "reset", "candidate"], ["gates"], axis=0),
        make_node("Unsqueeze", ["gates", "0"], ["W"]),
        make_node("GRU", ["x", "W", "R"], ["y"]),
    ]
    weights = {str(edge): np.array([edge]) for edge in (0, 2, 4, 6)}
    attrs = attrs_of(model_of(nodes, weights | {name: floats(6, 3), "R": floats(1, 6, 2)}))
    assert (attrs[name].get("gate_order"), attrs["R"]["gate_order"]) == (gate_order, "zrh")
