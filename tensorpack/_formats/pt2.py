"""The archives of `torch.export.save` (.pt2). The graph in them is not read.

Since PyTorch 2.9, a JSON file lists each model's weights and another its constants, as views of raw
storages. Before that, each of the two was a whole file of `torch.save` inside the zip.
"""

import json
import re
from functools import partial
from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.zip import Archive, open_only_archive
from tensorpack._formats._shared.zip_member import Member, MemberInput
from tensorpack._formats.pytorch import dense, zipped
from tensorpack._formats.pytorch.describe import add_value
from tensorpack._formats.pytorch.storages import Blob, Storage, dtype_for
from tensorpack._formats.table import Abilities
from tensorpack._io.input import MIB
from tensorpack._source.graph import Branch, Edge, Omitted, TensorLeaf
from tensorpack._source.source import Source
from tensorpack._tensor.views import axis_order
from tensorpack._tpk.tree import labels

_FORMAT_MEMBER = re.compile(r"([^/]*/)?(archive_format|serialized_exported_program\.json)")
# These are matched inside the top folder.
_CONFIG = re.compile(r"data/(?P<part>weights|constants)/(?P<model>[^/]+)_(?P=part)_config\.json")
_SAVED_WHOLE = re.compile(
    r"data/(?P<part>weights|constants)/(?P<model>[^/]+)\.pt"
    r"|serialized_(?P<old_part>state_dict|constants)\.(pt|json)"
)
_HOLDS_NO_WEIGHTS = re.compile(
    r"archive_format|archive_version|byteorder|version|\.data/.*|models/[^/]+\.json"
    r"|serialized_exported_program\.json"
)
_SAMPLE_INPUTS = re.compile(r"data/sample_inputs/.*|serialized_example_inputs\.pt")
_LARGEST_CONFIG = 100 * MIB
_STRIDED = 7  # export's number for torch.strided
# Export's own numbers for torch's types.
_TYPES = {
    1: "uint8",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "float16",
    7: "float32",
    8: "float64",
    9: "complex32",
    10: "complex64",
    11: "complex128",
    12: "bool",
    13: "bfloat16",
    28: "uint16",
    29: "float8_e4m3fn",
    30: "float8_e5m2",
    31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu",
    34: "uint32",
    35: "uint64",
}

_SAMPLES = Topic(
    "scratch",
    "Left out the sample inputs of the export",
    "Left out the sample inputs of {count} exports",
)
_OTHER_FILES = Topic(
    "left_out",
    "Left out 1 other file of the archive, such as compiled code, which may hold weights",
    "Left out {count} other files of the archive, such as compiled code, which may hold weights",
)
_NO_VALUES = Topic(
    "left_out",
    "Left out 1 fake or meta tensor, which has no values",
    "Left out {count} fake or meta tensors, which have no values",
)
_OBJECTS = Topic(
    "left_out",
    "Left out 1 constant that is an object of a custom class",
    "Left out {count} constants that are objects of custom classes",
)
_OTHER_TYPE = Topic(
    "left_out",
    "Left out 1 tensor of a type or a layout that tensorpack does not know",
    "Left out {count} tensors of types or layouts that tensorpack does not know",
)


def read(source: Source) -> None:
    cause = "this is not an archive of torch.export (it is not a zip)"
    raise source.error(cause, "wrong_format", "Name its format with --format.")


def claims(archive: Archive) -> bool:
    return any(map(_FORMAT_MEMBER.fullmatch, archive.members))


def read_archive(archive: Archive) -> None:
    with archive.source.parsing("its list of weights"):
        models = _Export(archive).models()
    # Several models are told apart by their names.
    prefixes = list(models) if len(models) > 1 else [None] * len(models)
    root = Branch(list(map(Edge, prefixes, map(Branch, models.values()))))
    add_value(archive.source, archive.name, root)


ABILITIES = Abilities(read=read, claims_zip=claims, read_zip=read_archive)


class _Export:
    """Takes the archive's members one by one, so that it can report those that are left."""

    def __init__(self, archive: Archive) -> None:
        self._source = archive.source
        top = next(filter(None, map(_FORMAT_MEMBER.fullmatch, archive.members)))[1] or ""
        zipped.check_names(archive, top)
        self._byteorder = zipped.byteorder_of(archive, top)
        self._members = {path.removeprefix(top): part for path, part in archive.members.items()}
        self._unused = dict(self._members)
        self._blobs: dict[str, Blob] = {}

    def models(self) -> dict[str, list[Edge]]:
        """The edges to each model's weights, and then to its constants."""
        models: dict[str, list[Edge]] = {}
        for path in sorted(self._members, key=lambda path: "constants" in path):
            if listing := _CONFIG.fullmatch(path):
                edges = self._listed(path, listing["part"])
                models.setdefault(listing["model"], []).extend(edges)
            elif saved := _SAVED_WHOLE.fullmatch(path):
                content = self._saved(self._take(path))
                models.setdefault(saved["model"] or "model", []).append(Edge(None, content))

        for path in self._unused:
            if _SAMPLE_INPUTS.fullmatch(path):
                self._source.report(_SAMPLES, path)
            elif not _HOLDS_NO_WEIGHTS.fullmatch(path):
                self._source.report(_OTHER_FILES, path)
        return models

    def _take(self, path: str) -> Member:
        if path not in self._members:
            raise ValueError(f"the member {path!r:.100} is missing")
        self._unused.pop(path, None)
        return self._members[path]

    def _listed(self, path: str, part: str) -> list[Edge]:
        member = self._take(path)
        if member.size > _LARGEST_CONFIG and not self._source.options.no_limit:
            raise self._source.limit_error(f"{path} is larger than {_LARGEST_CONFIG // MIB} MiB")
        attrs = {"role": "constant"} if part == "constants" else {}
        return [
            Edge(name, self._value(f"data/{part}/{entry['path_name']}", entry), attrs=attrs)
            for name, entry in json.loads(member.read())["config"].items()
        ]

    def _value(self, path: str, entry: dict[str, Any]) -> Any:
        member = self._take(path)
        if entry["tensor_meta"] is None:
            return Omitted(_OBJECTS)
        if entry["use_pickle"]:
            return self._saved(member)
        if path not in self._blobs:
            self._blobs[path] = zipped.blob_of(member, self._byteorder)
        return self._view(self._blobs[path], entry)

    def _view(self, blob: Blob, entry: dict[str, Any]) -> TensorLeaf | Omitted:
        described = entry["tensor_meta"]
        torch_type = _TYPES.get(described["dtype"], "")
        dtype = dtype_for(torch_type)
        if dtype is None or described["layout"] != _STRIDED:
            return Omitted(_OTHER_TYPE)
        shape = [size["as_int"] for size in described["sizes"]]
        strides = [stride["as_int"] for stride in described["strides"]]
        if not blob.nbytes and 0 not in shape:
            return Omitted(_NO_VALUES)

        storage = Storage(blob, torch_type, 0, blob.nbytes)
        place = (described["storage_offset"]["as_int"], shape, strides)
        elements = dense.view(self._source, storage, dtype, place)
        tensor, topic = dense.converted(elements, torch_type, self._byteorder)
        order = axis_order(tuple(shape), tuple(strides), 1)
        return TensorLeaf(tensor, topic, add_label=partial(labels.torch_tensor, axis_order=order))

    def _saved(self, member: Member) -> Branch:
        """What `torch.save` wrote to a member. A model with no constants has an empty one."""
        if not member.size:
            return Branch([])
        inner = open_only_archive(self._source, MemberInput(self._source.name, member))
        if inner is None or zipped.top_folder(inner) is None:
            raise ValueError(f"the member {member.name!r:.100} is not what torch.save writes")
        return zipped.SavedZip(inner).content()
