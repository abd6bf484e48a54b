"""The steps from a Torch7 source to an ONNX model, and the notes on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorpack._base.dtypes import DType
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._formats.onnx.edits import edit_notes
from tensorpack._formats.onnx.schema import Message
from tensorpack._formats.torch7.export.find import find_network
from tensorpack._formats.torch7.export.graph import Value
from tensorpack._formats.torch7.export.inputs import parse_shapes
from tensorpack._formats.torch7.export.model import onnx_model
from tensorpack._formats.torch7.export.trace import Tracer
from tensorpack._formats.torch7.export.weights import Weights
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor

_DTYPES = ("float16", "float32", "float64")
_SHAPES_SHOWN = 6
_UNUSED = Topic(
    "left_out",
    "Left out 1 tensor that the forward pass does not read",
    "Left out {count} tensors that the forward pass does not read",
)
_STILL_DOUBLE = Note(
    "converted",
    "The model is in double precision, like the network. Runtimes lack many operators for that, "
    "such as Conv: add --dtype float32",
)


@dataclass(frozen=True)
class Converted:
    """A model whose initializers have no values yet. The `weights` must be cast to `dtype`."""

    model: Message
    weights: dict[str, Tensor]
    dtype: DType
    notes: list[Note]


def convert(
    source: Source,
    inputs: Any,
    key: str | None,
    dtype: DType | None,
    edited: Mapping[str, Tensor] | None,
) -> Converted:
    """The network at `key`, for `inputs` as `unpack` takes them, with any `edited` tensors."""
    if dtype is not None and dtype.name not in _DTYPES:
        cause = f"ONNX's operators do not work in {dtype.name}"
        raise source.error(cause, "bad_argument", f"Use one of: {', '.join(_DTYPES)}.")
    shapes = parse_shapes(source.name, () if inputs is None else inputs)
    network = find_network(source, key)
    model_dtype = dtype or network.dtype
    weights = Weights(source)
    if edited is not None:
        weights.edit(edited, model_dtype)

    tracer = Tracer(network, weights, model_dtype)
    traced = tracer.with_shapes(shapes) if shapes else tracer.without_shapes()
    model, initializers = onnx_model(traced)

    ends = f"The model takes {_shapes_text(traced.inputs)} and gives {_shapes_text(traced.outputs)}"
    notes = [Note("converted", ends), *traced.graph.log.notes()]
    if edited is not None:
        notes += edit_notes(weights.changed, weights.fitted, weights.absent)
    notes += summarize(_UNUSED, weights.unused(initializers))
    if dtype is None and model_dtype.name == "float64":
        notes.append(_STILL_DOUBLE)
    return Converted(model, initializers, model_dtype, notes)


def _shapes_text(values: list[Value]) -> str:
    shown = [str(value) for value in values[:_SHAPES_SHOWN]]
    if len(values) > _SHAPES_SHOWN:
        shown.append("...")
    return ", ".join(shown)
