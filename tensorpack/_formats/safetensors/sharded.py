"""Write a model as shards and their index, in the form that `from_pretrained` loads."""

import re
from collections.abc import Mapping
from decimal import Decimal

from tensorpack._base.errors import refusal
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._formats.safetensors.forms import ModelFiles
from tensorpack._formats.safetensors.target import holdable_tensors, metadata_notes, write_file
from tensorpack._io.output import atomic_file
from tensorpack._io.target import Target
from tensorpack._tensor.core import Attrs, Tensor

_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*([KMGT]i?B|B)?\s*", re.IGNORECASE)
_UNITS = {
    "B": 1,
    "KB": 10**3,
    "MB": 10**6,
    "GB": 10**9,
    "TB": 10**12,
    "KIB": 2**10,
    "MIB": 2**20,
    "GIB": 2**30,
    "TIB": 2**40,
}

_SHARDS = Topic("converted", "Wrote an index and 1 shard", "Wrote an index and {count} shards")


def parse_size(target: str, given: int | str) -> int:
    """A shard size in bytes, from a number of bytes or from a text such as "5GB" or "512MiB"."""
    match = _SIZE.fullmatch(str(given))
    size = 0 if match is None else int(Decimal(match[1]) * _UNITS[(match[2] or "B").upper()])
    if size < 1:
        cause = f"{given!r} is not a shard size"
        raise refusal("bad_argument", target, cause, "Give a size such as 5GB or 512MiB.")
    return size


def write_sharded(
    target: Target, tensors: Mapping[str, Tensor], metadata: Attrs, shard_size: int
) -> list[Note]:
    """Write shards that are named after `target`, and that replace the model in either form.

    A shard has at most `shard_size` bytes of values, unless one tensor alone has more.
    """
    holdable, notes = holdable_tensors(target.name, tensors)
    # transformers wants each shard to name a framework. An old index's total no longer holds.
    shard_metadata = {"format": "pt", **metadata}
    shard_metadata.pop("total_size", None)
    groups = _cut(holdable, shard_size)
    shards = []
    shard_of = {}
    with ModelFiles(target) as model:
        for number, group in enumerate(groups, start=1):
            shard = model.shard_name(number, len(groups))
            with atomic_file(model.stage_shard(shard)) as file:
                write_file(target.name, file, group, shard_metadata)
            shards.append(shard)
            shard_of.update(dict.fromkeys(group, shard))
        size = sum(tensor.nbytes for tensor in holdable.values())
        removals = model.commit_shards(shard_of, shards, size)
    return summarize(_SHARDS, shards) + notes + removals + metadata_notes(shard_metadata)


def _cut(tensors: Mapping[str, Tensor], shard_size: int) -> list[dict[str, Tensor]]:
    groups: list[dict[str, Tensor]] = [{}]
    filled = 0
    for name, tensor in tensors.items():
        if groups[-1] and filled + tensor.nbytes > shard_size:
            groups.append({})
            filled = 0
        groups[-1][name] = tensor
        filled += tensor.nbytes
    return groups
