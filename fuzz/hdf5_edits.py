"""The target for what tensorpack makes of the objects in an HDF5 file, as Keras or Octave wrote it.

An HDF5 file's bytes are h5py's to parse, and edits to them would mostly test that library. So here
the first byte chooses a sample, and each four bytes after it are one edit to the sample's objects.
"""

import io
import json
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

from fuzz.reading import read_all
from tensorpack import TensorPackError
from tensorpack._formats import hdf5, keras
from tensorpack._formats._shared.hdf5.objects import Dataset, Group, read_root
from tensorpack._formats._shared.numpy_arrays import Field
from tensorpack._formats.keras.config import parse_config
from tensorpack._io.file_object import ObjectInput
from tensorpack._source.nested import finish_tree
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.arrays import from_array

SOURCES = Path(__file__).parent.parent / "fixtures/sources"
SAMPLES = (
    "hdf5/octave.h5",
    "keras/keras2_nested.h5",
    "keras/keras2.keras",
    "keras/keras3_nested.keras",
    "keras/bfloat16.keras",
)
EDIT_SIZE = 4
MOST_EDITS = 8

AWKWARD_NAMES = ("", "vars", "layers", "cell", "value", "dims", "0", "7", "a\\b", "\udcff", "²")
AWKWARD_VALUES = (None, "", "{", "\udcff", -1, 2**70, 0.5, True, [], [""], ["/"], [1, "a"], [[]])
AWKWARD_ARRAYS = (
    np.float32(1),
    np.zeros((0, 2), np.uint8),
    np.ones((1, 1, 1), np.float32),
    np.array([-1, 0]),
    np.array([2**40, 0, 2**40]),
    np.array([np.nan, np.inf]),
    *(np.array(text) for text in ("cell", "struct", "string", "range", "sparse matrix", "bool")),
)


def without_child():
    """Has h5py read in this process, which is faster, and safe for a file that is sound."""
    return patch(
        "tensorpack._formats._shared.hdf5.objects.read_in_child",
        lambda source, read, library: read(source),
    )


def seeds() -> list[bytes]:
    return [bytes([number]) + bytes(range(1, 1 + EDIT_SIZE)) for number in range(len(SAMPLES))]


def _new_source(data: bytes = b"", tree: bool = False) -> Source:
    return Source(ObjectInput(io.BytesIO(data)), SourceOptions(tree=tree))


@cache
def _sample(name: str) -> tuple[Group, str | None]:
    """A sample's root group, and the configuration of a .keras."""
    data = (SOURCES / name).read_bytes()
    config = None
    if name.endswith(".keras"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            data = archive.read("model.weights.h5")
            config = archive.read("config.json").decode()
    source = _new_source(data)
    with without_child():
        return read_root(source, source.file), config


def _copy(stored, copies: list):
    """A copy of an object and of all that it holds. Each copy is also added to `copies`."""
    copy = replace(stored, attributes=dict(stored.attributes))
    copies.append(copy)
    if isinstance(copy, Group):
        copy.members = {name: _copy(member, copies) for name, member in stored.members.items()}
    return copy


def _pick(choices, number: int):
    choices = list(choices)
    return choices[number % len(choices)]


def _edited_json(text: str, place: int, value) -> str:
    """The JSON with one of its values, at any depth, replaced."""
    document = [json.loads(text)]
    slots = [(document, 0)]
    for holder, key in slots:  # The list grows during the loop.
        child = holder[key]
        if isinstance(child, dict | list):
            keys = child if isinstance(child, dict) else range(len(child))
            slots += [(child, inner_key) for inner_key in keys]
    holder, key = _pick(slots, place)
    holder[key] = value
    return json.dumps(document[0])


def _edit_object(objects: list, kind: int, which: int, part: int, choice: int) -> None:
    stored = _pick(objects, which)
    if kind == 0:
        name = _pick([*stored.attributes, "dtype", "OCTAVE_EMPTY_MATRIX"], part)
        stored.attributes[name] = _pick(AWKWARD_VALUES, choice)
    elif isinstance(stored, Dataset):
        stored.fields = [Field((), from_array(np.asarray(_pick(AWKWARD_ARRAYS, choice))))]
    elif stored.members:
        name = _pick(stored.members, part)
        member = stored.members.pop(name)
        if kind == 1:
            stored.members[_pick(AWKWARD_NAMES, choice)] = member
        elif kind == 2:
            stored.members[name] = _pick(objects, choice)  # This may close a cycle.


def exercise(data: bytes) -> bool:
    original, archive_config = _sample(_pick(SAMPLES, data[0] if data else 0))
    objects: list = []
    root = _copy(original, objects)
    config = archive_config or root.attributes.get("model_config")
    for start in range(1, len(data) - EDIT_SIZE + 1, EDIT_SIZE)[:MOST_EDITS]:
        kind, which, part, choice = data[start : start + EDIT_SIZE]
        if kind % 5 == 4 and config is not None:
            config = _edited_json(config, which * 256 + part, _pick(AWKWARD_VALUES, choice))
        else:
            _edit_object(objects, kind % 5, which, part, choice)

    try:
        with _new_source(tree=len(data) % 2 == 0) as source:
            if archive_config is not None:
                keras.add_numbered(source, [root], parse_config(source, config))
            else:
                root.attributes["model_config"] = config
                hdf5.add_root(source, root)
            finish_tree(source)
            read_all(source)
    except TensorPackError:
        return False
    return True
