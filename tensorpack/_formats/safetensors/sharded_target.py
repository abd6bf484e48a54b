"""Write a model as shards and their index, in the form that `from_pretrained` loads."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from tensorpack._base.errors import refusal, system_calls
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._formats.safetensors.target import holdable_tensors, metadata_notes, write_file
from tensorpack._io.access import copy_access
from tensorpack._io.locate import is_url
from tensorpack._io.output import atomic_file
from tensorpack._io.temporary import temporary_folder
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
_REMOVED = Topic(
    "left_out",
    "Removed the unsharded model, which would have been loaded in place of the shards",
    "Removed {count} unsharded models",
)


def parse_size(target: str, given: int | str) -> int:
    """A shard size in bytes, from a number of bytes or from a text such as "5GB" or "512MiB"."""
    match = _SIZE.fullmatch(str(given))
    size = 0 if match is None else int(Decimal(match[1]) * _UNITS[(match[2] or "B").upper()])
    if size < 1:
        cause = f"{given!r} is not a shard size"
        raise refusal("bad_argument", target, cause, "Give a size such as 5GB or 512MiB.")
    return size


def write_sharded(
    target: str,
    tensors: Mapping[str, Tensor],
    metadata: Attrs,
    shard_size: int,
    check_replaceable: Callable[[str], None],
) -> tuple[list[Note], int]:
    """Write shards that are named after `target`. Give the notes, and the size of all the files.

    A shard has at most `shard_size` bytes of values, unless one tensor alone has more.
    `check_replaceable` gets the path of each file beforehand, and may raise.
    """
    if is_url(target) or "\0" in target:
        cause = f"the target {target!r} is not a local path"
        raise refusal("bad_argument", None, cause, "Give a path such as model.safetensors.")
    holdable, notes = holdable_tensors(target, tensors)
    whole = Path(target)
    groups = _cut(holdable, shard_size)
    shards = {
        whole.with_name(f"{whole.stem}-{number:05}-of-{len(groups):05}.safetensors"): group
        for number, group in enumerate(groups, start=1)
    }
    index = whole.with_name(f"{whole.stem}.safetensors.index.json")
    for path in (*shards, index):
        check_replaceable(str(path))

    # transformers wants each shard to name a framework. An old index's total no longer holds.
    shard_metadata = {"format": "pt", **metadata}
    shard_metadata.pop("total_size", None)
    with system_calls(target, "write"):
        _replace_shards(target, shards, shard_metadata, index)
        with atomic_file(index) as file:
            file.write(_index_json(shards))
        if whole.is_file():
            whole.unlink()
            notes += summarize(_REMOVED, [whole.name])
        size = sum(path.stat().st_size for path in (*shards, index))
    shard_notes = summarize(_SHARDS, [path.name for path in shards])
    return shard_notes + notes + metadata_notes(shard_metadata), size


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


def _replace_shards(
    target: str, shards: Mapping[Path, Mapping[str, Tensor]], metadata: Attrs, old_index: Path
) -> None:
    """Write every shard aside first, so that a failure leaves an older model as it was."""
    with temporary_folder(os.path.abspath(old_index)) as aside:
        for path, tensors in shards.items():
            with open(os.path.join(aside, path.name), "xb") as file:
                write_file(target, file, tensors, metadata)
                file.flush()
                os.fsync(file.fileno())  # The index must not reach the disk before its shards.
        # While the shards are moved there is no index, so nothing loads a mixture of two models.
        old_index.unlink(missing_ok=True)
        for path in shards:
            written = os.path.join(aside, path.name)
            with suppress(FileNotFoundError):
                copy_access(str(path), written)
            os.replace(written, path)


def _index_json(shards: Mapping[Path, Mapping[str, Tensor]]) -> bytes:
    weight_map = {name: path.name for path, tensors in shards.items() for name in tensors}
    total_size = sum(tensor.nbytes for tensors in shards.values() for tensor in tensors.values())
    index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
    return json.dumps(index, indent=2).encode() + b"\n"
