"""Read a model whose index, a JSON file, says which shard holds each tensor."""

from dataclasses import replace
from typing import Any

from tensorpack._base.signature_checks import check_transfer
from tensorpack._base.signatures import identify
from tensorpack._formats.opening import read_source
from tensorpack._formats.safetensors.header import MAX_HEADER, parse_object
from tensorpack._formats.safetensors.whole import read_whole
from tensorpack._source.source import Source


def read_sharded(source: Source) -> None:
    index = _read_index(source)
    shard_of: dict[str, str] = index["weight_map"]
    shard_names = sorted(set(shard_of.values()))
    shards = {shard_name: _read_shard(source, shard_name) for shard_name in shard_names}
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
        index = parse_object(bytes(source.file.read(0, source.file.size)))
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
    if found is not None and found.format == "pytorch":  # As in pytorch_model.bin.index.json.
        options = replace(source.options, format="pytorch")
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
                source.add(name, tensor)
            else:
                unlisted.append((name, tensor))
    # These come last, so that none of them takes the name of a tensor that the index lists.
    for name, tensor in unlisted:
        source.add(name, tensor)


def _merge_metadata(source: Source, metadata: dict[str, Any]) -> None:
    """Shards usually repeat their metadata, and one copy is enough."""
    for key, value in metadata.items():
        if key not in source.metadata or source.metadata[key] != value:
            source.add_metadata(key, value)
