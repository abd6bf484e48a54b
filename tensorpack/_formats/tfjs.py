"""TensorFlow.js: a model.json, or a bare manifest, and the shards of bytes that it lists.

The manifest is a list of groups. A group's shards are one run of bytes, in which its weights follow
each other with no padding.
"""

import json
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from tensorpack._base.dtypes import BY_NAME, STRING, Array
from tensorpack._base.errors import Code
from tensorpack._base.signatures import check_transfer
from tensorpack._formats._shared.byte_runs import LazyBytes, concatenated, file_range
from tensorpack._formats.keras.classes import weight_attributes
from tensorpack._formats.keras.config import Config, config_of
from tensorpack._formats.keras.named import layers_in
from tensorpack._formats.table import Abilities
from tensorpack._io.input import MIB
from tensorpack._source.graph import TensorLeaf
from tensorpack._source.names import valid_text
from tensorpack._source.nested import add_tensor
from tensorpack._source.source import Source
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import (
    NO_ATTRS,
    Attrs,
    Shape,
    Tensor,
    elementwise,
    from_strings,
    stored,
)

_LARGEST_JSON = 100 * MIB
_TYPES = ("float32", "int32", "bool", "complex64", "string")
_QUANTIZED_TYPES = ("float16", "uint8", "uint16")
_LENGTH_SIZE = 4  # Each string follows its length.
_METADATA_KEYS = ("format", "generatedBy", "convertedBy")


def read(source: Source) -> None:
    if source.file.size > _LARGEST_JSON and not source.options.no_limit:
        raise source.limit_error(f"this JSON file is larger than {_LARGEST_JSON // MIB} MiB")
    with source.parsing("its JSON"):
        model = json.loads(source.file.read(0, source.file.size))
        if isinstance(model, list):
            model = {"weightsManifest": model}
        if "weightsManifest" not in model:
            cause = "this JSON file has no weightsManifest, so it names no weights"
            raise source.error(cause, "wrong_format", "Give the manifest that is beside it.")
        groups = model["weightsManifest"]
        weights = [weight for group in groups for weight in _group(source, group)]
        attrs = _layer_attrs(model.get("modelTopology"), dict(weights))

    for name, leaf in weights:
        add_tensor(source, name, leaf, attrs.get(name, NO_ATTRS))
    for key in _METADATA_KEYS:
        if model.get(key) is not None:
            source.add_metadata(key, model[key])
    if model.get("userDefinedMetadata"):
        source.add_metadata("userDefinedMetadata", json.dumps(model["userDefinedMetadata"]))


ABILITIES = Abilities(read=read)


def _group(source: Source, group: dict[str, Any]) -> list[tuple[str, TensorLeaf]]:
    shards = [source.open_beside(path) for path in group["paths"]]
    content = concatenated([file_range(shard, 0, shard.size) for shard in shards])
    weights = []
    offset = 0
    for entry in group["weights"]:
        name, shape = entry["name"], tuple(entry["shape"])
        if type(name) is not str or any(type(size) is not int for size in shape):
            raise ValueError("a weight has no name or no shape")
        source.check_shape(name, shape)
        tensor, size = _stored(source, entry, shape, content, offset)
        weights.append((name, _with_quantization(tensor, entry)))
        offset += size

    if offset != content.size:
        for shard in shards:  # A failed download is the likeliest cause.
            if any(shard.head()) or not shard.size:
                check_transfer(shard.name, shard.head())
        cause = f"its weights take {offset:,} bytes, and their shards have {content.size:,}"
        code: Code = "truncated" if offset > content.size else "bad_source"
        raise source.error(cause, code, "Copy the model's .bin files again, in binary mode.")
    return weights


def _stored(
    source: Source, entry: dict[str, Any], shape: Shape, content: LazyBytes, offset: int
) -> tuple[Tensor, int]:
    """A weight as it is stored, and how many of the group's bytes it takes."""
    quantization = entry.get("quantization")
    type_name = quantization["dtype"] if quantization else entry["dtype"]
    if type_name not in (_QUANTIZED_TYPES if quantization else _TYPES):
        # Its size is unknown, and so is the place of each weight after it.
        cause = f"weight {entry['name']!r:.200} has the unknown type {type_name!r:.40}"
        raise source.error(cause, "unsupported_dtype", "Upgrade tensorpack.")
    if BY_NAME[type_name] is STRING:
        return _strings(shape, content, offset)
    tensor = stored(content.read_into, offset, BY_NAME[type_name], shape)
    return tensor, tensor.nbytes


def _strings(shape: Shape, content: LazyBytes, start: int) -> tuple[Tensor, int]:
    position = start

    def take(size: int) -> bytes:
        nonlocal position
        if position + size > content.size:
            raise ValueError("its strings reach past the end of their shards")
        data = bytearray(size)
        content.read_into(position, memoryview(data))
        position += size
        return bytes(data)

    texts = [take(int.from_bytes(take(_LENGTH_SIZE), "little")) for _ in range(math.prod(shape))]
    return from_strings(np.array(texts, object).reshape(shape)), position - start


def _with_quantization(tensor: Tensor, entry: dict[str, Any]) -> TensorLeaf:
    """The real value of a quantized integer is `stored * scale + min`."""
    quantization = entry.get("quantization")
    if not quantization or tensor.dtype.kind == "float":
        return TensorLeaf(tensor)
    scale = float(quantization["scale"])
    least = float(quantization["min"])

    def as_integers(values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.floor(values * scale + least + 0.5).astype(np.int32)

    if entry["dtype"] == "int32":  # Old converters quantized even a graph's shapes.
        return TensorLeaf(elementwise(tensor, BY_NAME["int32"], as_integers))
    if scale == 0:
        return TensorLeaf(tensor.with_attrs(quant_scheme=f"the one value {least!r}"))
    quantizer = (from_array(np.array(scale)), from_array(np.array(-least / scale)))
    return TensorLeaf(tensor, scale_and_zero_point=quantizer)


# The layers of a model that came from Keras.


def _layer_attrs(topology: Any, weights: dict[str, TensorLeaf]) -> dict[str, Attrs]:
    """The attributes that each weight would have in Keras's own file."""
    if not isinstance(topology, dict):
        return {}
    configs = _layers_by_name(config_of(topology.get("model_config", topology)))
    by_layer: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for path, leaf in weights.items():
        layer_name = next(filter(configs.__contains__, _possible_layers(path)), None)
        assert isinstance(leaf.tensor, Tensor)
        if layer_name is not None:
            # A stand-in, which is a float even if it is quantized, and whose tie is its path.
            by_layer[layer_name][path] = replace(leaf.tensor, dtype=BY_NAME["float32"], tie=path)

    attrs: dict[str, Attrs] = {}
    for layer_name, tensors in by_layer.items():
        for layer in layers_in(layer_name, configs[layer_name], tensors):
            own = weight_attributes(layer.config, layer.name, layer.weights, layer.half)
            for name, tensor in layer.weights.items():
                attrs[str(tensor.tie)] = {**own[name], "layer_name": valid_text(layer.name)}
    return attrs


def _possible_layers(path: str) -> list[str]:
    """A layer's name may hold slashes, and Keras 3 puts the model's name before it."""
    *steps, _weight_name = path.split("/")
    return ["/".join(steps), *steps]


def _layers_by_name(model: Config) -> dict[str, Config]:
    """The layers of a model and of the models inside it, other than those that share a name."""
    found: defaultdict[str, list[Config]] = defaultdict(list)
    pending = [model]
    while pending:
        layer = pending.pop()
        pending += layer.layers
        if not layer.layers:
            found[layer.name].append(layer)
    return {name: layers[0] for name, layers in found.items() if name and len(layers) == 1}
