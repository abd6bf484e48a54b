"""Edit the attributes of packed models, and convert them for torch and back.

An input's first byte picks a model, and each further three bytes are one edit.
"""

import io
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

from tensorpack import TensorPackError
from tensorpack._api.layout import Layout
from tensorpack._formats.opening import open_source
from tensorpack._formats.table import format_by_extension
from tensorpack._source.source import SourceOptions
from tensorpack._tensor.axes import Unfit
from tensorpack._tensor.core import to_array
from tensorpack._tensor.transforms.ungroup import ungroup

FIXTURES = Path(__file__).parent.parent / "fixtures"
# None of these needs an extra.
SAMPLES = [
    *sorted(FIXTURES.glob("layouts/*.caffemodel")),
    *sorted(FIXTURES.glob("layouts/*.onnx")),
    *sorted(FIXTURES.glob("layouts/*.t7")),
]
EDIT_SIZE = 3
KEYS = [
    *("layer", "layer_kind", "role", "part", "layer_name", "axes", "axis_sizes", "groups"),
    *("kernel_shape", "in_out", "flatten_order", "feature_map", "epsilon", "gate_order"),
    *("direction", "hidden_size", "linear_before_reset", "extras"),
]
VALUES = [
    *("conv", "conv_transpose", "linear", "embedding", "batch_norm", "layer_norm", "gru", "lstm"),
    *("weight", "bias", "state", "recurrent_weight", "running_inv_std", "count", "mean_sum"),
    *("backward", "reverse", "bidirectional", "channels_last", "none", "zrh", "", "oi", "go"),
    *("12io", "doi", "oo", True, False, 0, 2, -1, 2**62, 0.5, [], ["clip"], [True], [0.5]),
    *([2, 2], [2, 3], [6, 6], [4, 0, 0], [4, 3, 2], [3, 2, 4, 4], [1] * 12, [2**62] * 2, [-2, -3]),
]


def seeds() -> list[bytes]:
    harmless_edit = bytes([0, KEYS.index("extras"), VALUES.index([])])
    return [bytes([number]) + 3 * harmless_edit for number in range(len(SAMPLES))]


@cache
def _sample(number: int):
    """The source stays open, since its tensors are lazy."""
    path = SAMPLES[number]
    options = SourceOptions(format=format_by_extension(path.name).name)
    return open_source(io.BytesIO(path.read_bytes()), options)


def exercise(data: bytes) -> bool:
    source = _sample(sum(data[:1]) % len(SAMPLES))
    tensors = dict(source.tensors)
    names = [name for name in tensors if tensors[name].attrs.get("role") != "constant"]
    for start in range(1, len(data) - EDIT_SIZE + 1, EDIT_SIZE):
        which, key, value = data[start : start + EDIT_SIZE]
        name = names[which % len(names)]
        edit = {KEYS[key % len(KEYS)]: VALUES[value % len(VALUES)]}
        tensors[name] = replace(tensors[name], attrs={**tensors[name].attrs, **edit})

    try:
        with warnings.catch_warnings(action="error"):
            state_dict = Layout("torch").state_dict(source.name, tensors, {})
            for conversion in state_dict.conversions:
                # What was not edited goes home exactly.
                for name, tensor in conversion.undo(conversion.tensors).items():
                    assert to_array(tensor).tobytes() == to_array(tensors[name]).tobytes()
            for tensor in ungroup(source.name, tensors)[0].values():
                to_array(tensor)
    except (TensorPackError, Unfit):
        return False
    return not state_dict.refusals
