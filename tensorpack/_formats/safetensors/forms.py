"""A model's two forms in its folder, whole and in shards, and the switch to a new version.

After each step of a switch, the folder gives one whole version, to `from_pretrained` as to us. Both
prefer `model.safetensors` to `model.safetensors.index.json`.
"""

import errno
import json
import os
import re
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Self

from tensorpack._base.errors import FileError, MissingFileError
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._io.file_set import FileSet
from tensorpack._io.output import Output, atomic_file
from tensorpack._io.shared_folder import SharedFolder
from tensorpack._io.target import Target

_INTERIM_INDEX = "interim.json"

_REMOVED_WHOLE = Topic(
    "left_out",
    "Removed the unsharded model, which would have been loaded in place of the shards",
    "Removed {count} unsharded models",
)
_REMOVED_SHARDS = Topic(
    "left_out",
    "Removed 1 file of the older sharded model",
    "Removed {count} files of the older sharded model",
)


class ModelFiles:
    """The files that are named after a target such as `gpt/model.safetensors`."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._files = FileSet(target, self._listed_shards)
        self._whole = self._files.name
        self._stem = os.path.splitext(self._whole)[0]
        self._index = f"{self._stem}.safetensors.index.json"
        self._shard = re.compile(re.escape(self._stem) + r"-\d{5,}-of-\d{5,}\.safetensors")
        self._notes: list[Note] = []

    def shard_name(self, number: int, count: int) -> str:
        return f"{self._stem}-{number:05}-of-{count:05}.safetensors"

    def older_shards(self) -> list[str]:
        """The paths or URLs of the shards and the index that a new version would replace."""
        return [self._files.folder.location_of(name) for name in self._sharded_form()]

    def _sharded_form(self) -> list[str]:
        """The names of the shards that are there now, and last that of the index."""
        try:
            names = self._files.folder.names()
        except FileError as error:  # One may be allowed to add a file, and not to list the others.
            if error.errno != errno.EACCES:
                raise
            return []
        shards = sorted(filter(self._shard.fullmatch, names))
        return [*shards, self._index] if self._index in names else shards

    def _listed_shards(self, folder: SharedFolder) -> list[str]:
        try:
            with folder.open(self._index) as index:
                content = index.read(0, index.size)
        except MissingFileError:
            return []
        try:
            return list(map(str, json.loads(content)["weight_map"].values()))
        except (ValueError, LookupError, TypeError, AttributeError):  # No reader can use it.
            return []

    @cached_property
    def _older_names(self) -> list[str]:
        """The files whose permissions a new file takes."""
        return [self._whole, *self._sharded_form()]

    def output_for_whole(self) -> Output:
        older = self._sharded_form()
        self._target.like = self._files.folder.first_path(older)
        self._target.durable = bool(older)
        return Output(self._target)

    def commit_whole(self, output: Output) -> list[Note]:
        """Make a written file the model, and give notes on what was removed."""
        output.prepare()

        def switch() -> None:
            outdated = self._sharded_form()  # Another process may have written shards by now.
            output.switch()
            self._remove_shards(outdated)

        self._files.commit(switch)
        return self._notes

    def stage_shard(self, name: str) -> Target:
        return self._files.stage(name, like=self._older_names)

    def commit_shards(
        self, shard_of: Mapping[str, str], shards: list[str], size: int
    ) -> list[Note]:
        """Make the staged shards the model. `size` is that of all the tensors' values."""
        self._stage_index(self._index, shard_of, size)
        staged_shard_of = {name: self._files.staged(shard) for name, shard in shard_of.items()}
        self._stage_index(_INTERIM_INDEX, staged_shard_of, size)
        self._files.commit(partial(self._switch_to_shards, shards))
        return self._notes

    def _stage_index(self, name: str, shard_of: Mapping[str, str], size: int) -> None:
        with atomic_file(self._files.stage(name, like=[self._index, *self._older_names])) as file:
            file.write(_index_json(shard_of, size))

    def _switch_to_shards(self, shards: list[str]) -> None:
        files = self._files
        present = files.folder.names()
        has_whole = self._whole in present
        if has_whole or not present.isdisjoint(shards):
            # The old version is in the way. So the new one first takes over where it is staged.
            files.keep_staged()
            files.publish(self._index, _INTERIM_INDEX)
            files.sync()
        if has_whole:
            files.folder.remove(self._whole)
            self._notes += summarize(_REMOVED_WHOLE, [self._whole])
        for shard in shards:
            files.publish(shard)
        files.sync()
        files.publish(self._index)
        files.sync()
        self._remove_shards(sorted(filter(self._shard.fullmatch, present.difference(shards))))

    def _remove_shards(self, names: list[str]) -> None:
        self._files.remove_outdated(reversed(names))  # Without its index, no shard is in use.
        self._notes += summarize(_REMOVED_SHARDS, names)

    def __enter__(self) -> Self:
        self._files.__enter__()
        return self

    def __exit__(self, *details: object) -> None:
        self._files.__exit__(*details)


def _index_json(shard_of: Mapping[str, str], size: int) -> bytes:
    index = {"metadata": {"total_size": size}, "weight_map": shard_of}
    return json.dumps(index, indent=2).encode() + b"\n"
