"""Read a safetensors file, or an index and its shards."""

import json
import math
from collections import Counter
from dataclasses import replace
from typing import Any

from tensorpack._base.dtypes import BY_NAME, DType
from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import Topic
from tensorpack._base.signatures import check_transfer, identify
from tensorpack._formats.opening import read_source
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape, Shifted, Tensor, unreadable

# The format's constants, and its JSON.
#
# A file is the size of its header, the header as JSON, and then every tensor's bytes with no gaps.

SIZE_BYTES = 8  # The header's size is a little-endian integer of this many bytes.
MAX_HEADER = 100_000_000  # This is the format's own limit.
METADATA_KEY = "__metadata__"

_DTYPE_NAMES = {
    "BOOL": "bool",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
}
DTYPE_CODES = {name: code for code, name in _DTYPE_NAMES.items()}


def _parse_object(text: str | bytes) -> dict[str, Any]:
    """A JSON object in which no key is repeated, or a ValueError."""
    parsed = json.loads(text, object_pairs_hook=_without_repeats)
    if not isinstance(parsed, dict):
        raise ValueError("it is not a JSON object")
    return parsed


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would silently keep only the last value of a repeated key."""
    result = dict(pairs)
    if len(result) < len(pairs):
        ((repeated, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {repeated!r} occurs twice")
    return result


# Read one safetensors file.

_DTYPES = {code: BY_NAME[name] for code, name in _DTYPE_NAMES.items()}
_NUMBER_LIMIT = 2**64

_SIX_BIT_FLOATS = Topic(
    "converted",
    "Read 1 tensor of 6-bit floats lowest bit first (safetensors defines no bit order)",
    "Read {count} tensors of 6-bit floats lowest bit first (safetensors defines no bit order)",
)


def read_whole(source: Source) -> None:
    file = source.file
    header_size = int.from_bytes(file.read(0, SIZE_BYTES), "little")
    if header_size > MAX_HEADER:
        raise source.error(
            "this is not a safetensors file, or it is damaged "
            f"(it claims a header of {header_size:,} bytes)"
        )
    header_bytes = file.read(SIZE_BYTES, header_size)
    _add_header(source, header_bytes)


def _add_header(source: Source, header_bytes: bytearray) -> None:
    with source.parsing("the safetensors header"):
        header = _parse_object(header_bytes.decode())
        metadata = header.pop(METADATA_KEY, None) or {}
        for key, value in metadata.items():
            source.add_metadata(key, value)

    values_start = SIZE_BYTES + len(header_bytes)
    read_into = source.file.read_into
    extents = []
    for name, fields in header.items():
        dtype, shape, begin, end = _parse_entry(source, name, fields)
        extents.append((begin, end, name))
        if dtype is None:
            source.add(name, unreadable(end - begin, _unknown_type(source, name, fields["dtype"])))
            continue
        place = Shifted(read_into, values_start + begin)
        source.add(name, Tensor(dtype, shape, end - begin, place))
        if dtype.bits == 6:
            source.report(_SIX_BIT_FLOATS, name)
    _check_tensors_fill_file(source, extents, values_start)


def _parse_entry(source: Source, name: str, fields: Any) -> tuple[DType | None, Shape, int, int]:
    """A tensor's type and shape, and where it begins and ends, counted from the header's end."""
    try:
        code = fields["dtype"]
        sizes = fields["shape"]
        begin, end = fields["data_offsets"]
    except (KeyError, TypeError, ValueError):
        raise _malformed(source, name) from None
    if type(code) is not str or type(sizes) is not list:
        raise _malformed(source, name)
    for number in (begin, end, *sizes):
        # The type is compared exactly, because JSON's true is an int to Python.
        if type(number) is not int or not 0 <= number < _NUMBER_LIMIT:
            raise _malformed(source, name)

    dtype = _DTYPES.get(code)
    shape = tuple(sizes)
    source.check_shape(name, shape)
    if dtype is not None and math.prod(shape) * dtype.bits != 8 * (end - begin):
        raise source.error(
            f"tensor {name!r:.200} has {end - begin:,} bytes, which do not fit its type {code} "
            f"and its shape {sizes}"
        )
    return dtype, shape, begin, end


def _unknown_type(source: Source, name: str, code: str) -> TensorPackError:
    cause = f"tensor {name!r:.200} has the unknown type {code!r:.40}"
    advice = "Upgrade tensorpack, copy the file again, or leave the tensor out with --exclude."
    return source.error(cause, "unsupported_dtype", advice)


def _malformed(source: Source, name: str) -> TensorPackError:
    return source.error(f"tensor {name!r:.200} lacks a valid dtype, shape or data_offsets")


def _check_tensors_fill_file(
    source: Source, extents: list[tuple[int, int, str]], values_start: int
) -> None:
    """The format allows no overlap, no gap, and nothing after the last tensor."""
    position = 0
    for begin, end, name in sorted(extents):
        if begin != position:
            fault = "overlaps" if begin < position else "leaves a gap after"
            raise source.error(f"tensor {name!r:.200} {fault} the tensor before it")
        position = end
    source.file.check_range(values_start, position)
    extra = source.file.size - values_start - position
    if extra:
        raise source.error(f"the file has {extra:,} bytes after its last tensor")


# Read a model whose index, a JSON file, says which shard holds each tensor.


def read_sharded(source: Source) -> None:
    index = _read_index(source)
    shard_of: dict[str, str] = index["weight_map"]
    shard_names = sorted(set(shard_of.values()))
    shards = {shard_name: _read_shard(source, shard_name) for shard_name in shard_names}
    if any(shard.format == "flax" for shard in shards.values()):  # Its index joins keys by "/".
        shard_of = {name.replace("/", "."): shard_name for name, shard_name in shard_of.items()}
    for name, shard_name in shard_of.items():
        if name not in shards[shard_name].tensors:
            raise source.error(
                f"the index puts tensor {name!r:.200} in {shard_name!r:.200}, which lacks it",
                advice="Copy the index and all its shards from the same version of the model.",
            )

    _add_tensors(source, shards, shard_of)
    for shard in shards.values():
        _merge_metadata(source, shard.metadata)
        for topic, name in shard.log.entries():
            source.report(topic, name)
    if isinstance(index.get("metadata"), dict):
        _merge_metadata(source, index["metadata"])


def _read_index(source: Source) -> dict[str, Any]:
    if source.file.size > MAX_HEADER:
        raise source.error("this JSON file is too large to be a safetensors index", "limit")
    with source.parsing("the safetensors index"):
        index = _parse_object(bytes(source.file.read(0, source.file.size)))
    shard_of = index.get("weight_map")
    if not isinstance(shard_of, dict) or not all(type(name) is str for name in shard_of.values()):
        raise source.error(
            "this JSON file has no weight_map from tensor names to file names",
            advice="Give the model's .safetensors.index.json, or its one .safetensors file.",
        )
    return index


def _read_shard(source: Source, shard_name: str) -> Source:
    """A shard, as a source of its own so that errors name it."""
    file = source.open_beside(shard_name)
    head = file.head()
    check_transfer(file.name, head)
    found = identify(head)
    if found is not None and found.format in ("pytorch", "flax"):  # Each has such an index too.
        options = replace(source.options, format=found.format)
        return source.resources.enter_context(read_source(file, options))
    shard = Source(file, source.options)
    read_whole(shard)
    return shard


def _add_tensors(source: Source, shards: dict[str, Source], shard_of: dict[str, str]) -> None:
    unlisted = []
    for shard_name, shard in shards.items():
        for name, tensor in shard.tensors.items():
            if tensor.tie is not None:  # Two shards may use the same key for different values.
                tensor = replace(tensor, tie=(shard_name, tensor.tie))
            if shard_of.get(name) == shard_name:
                source.homes[source.add(name, tensor)] = shard.file
            else:
                unlisted.append((name, tensor, shard.file))
    # These come last, so that none of them takes the name of a tensor that the index lists.
    for name, tensor, file in unlisted:
        source.homes[source.add(name, tensor)] = file


def _merge_metadata(source: Source, metadata: dict[str, Any]) -> None:
    """Shards usually repeat their metadata, and one copy is enough."""
    for key, value in metadata.items():
        if key not in source.metadata or source.metadata[key] != value:
            source.add_metadata(key, value)
