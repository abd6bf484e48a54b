"""The zip that `torch.save` has written since 1.6, and that TorchScript writes.

Everything lies in one top folder. `data.pkl` is the pickle, and `data/KEY` is each of its storages.
TorchScript adds `constants.pkl` with `constants/KEY`, and its classes as text under `code/`.
A traced module also has `traced_inputs.pkl`, which gives shapes and no values, and is not read.
"""

import io
import re
from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.machine import load
from tensorpack._formats._shared.zip import Archive
from tensorpack._formats._shared.zip_member import Member
from tensorpack._formats.pytorch.storages import (
    Blob,
    Storage,
    checked_count,
    checked_key,
    storage_type,
)
from tensorpack._source.graph import Branch, Edge, Omitted
from tensorpack._tensor.core import ByteOrder

_MAIN_PICKLE = re.compile(r"([^/]*/)?data\.pkl")
# A scripted class's name, and the indented declarations that come before its first method.
_CLASS = re.compile(r"^class (\w+)\(Module\):\n((?:  (?!def ).*\n)*)", re.MULTILINE)
# A declaration of one or more numbers, a bool or a word, as in "  groups : Final[int] = 2".
_CONSTANT = re.compile(
    r'^  (\w+) : Final\[.{1,80}\] = ([-+.,e\d() ]{1,200}|True|False|"\w{1,80}")$', re.MULTILINE
)

_EXTRA_FILES = Topic(
    "left_out",
    "Left out 1 extra file of a TorchScript archive",
    "Left out {count} extra files of a TorchScript archive",
)


def top_folder(archive: Archive) -> str | None:
    """The folder that holds data.pkl, with its slash, or None if this is not a PyTorch file."""
    found = [path for path in archive.members if _MAIN_PICKLE.fullmatch(path)]
    return found[0].removesuffix("data.pkl") if len(found) == 1 else None


def check_names(archive: Archive, top: str) -> None:
    """Check the name of each member that may be absent, since damage there would hide it."""
    # After set_crc32_options(False), torch writes every CRC as 0.
    has_crcs = any(member.crc for member in archive.members.values())
    for path, member in archive.members.items():
        member.has_crc = has_crcs
        if not path.startswith((f"{top}data/", f"{top}code/")):
            member.peek(0)


def byteorder_of(archive: Archive, top: str) -> ByteOrder:
    member = archive.members.get(f"{top}byteorder")
    stated = b"" if member is None else member.read()
    if stated not in (b"", b"little", b"big"):
        raise archive.source.error("its byte order is neither little nor big")
    return "big" if stated == b"big" else "little"


def blob_of(member: Member, byteorder: ByteOrder) -> Blob:
    return Blob(member.size, byteorder, member.read_into, member.read_part_into)


class SavedZip:
    """An archive that has a `top_folder`: its content, and the constants of its classes."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._top = top_folder(archive) or ""
        self._classes_by_module: dict[str, dict[str, str]] = {}
        check_names(archive, self._top)
        self._byteorder = byteorder_of(archive, self._top)

    def _read(self, path: str) -> bytes | None:
        member = self._archive.members.get(self._top + path)
        return None if member is None else member.read()

    def content(self) -> Branch:
        """All that the archive holds, with its pickles' values not yet described."""
        edges = [Edge(None, self._load("data"))]
        constants = self._load("constants")  # A frozen module's weights are here.
        if constants:
            edges.append(Edge("constants", constants))
        for path in self._archive.members:
            if path.startswith(f"{self._top}extra/"):
                edges.append(Edge(path.removeprefix(self._top), Omitted(_EXTRA_FILES)))
        return Branch(edges)

    def _load(self, name: str) -> Any:
        """The value of NAME.pkl, whose storages are in the folder NAME, or None if it is absent."""
        pickled = self._read(f"{name}.pkl")
        if pickled is None:
            return None
        blobs: dict[str, Blob] = {}

        def resolve(persistent_id: Any) -> Storage:
            match persistent_id:
                case ("storage", storage_class, key, _device, count):
                    torch_type, element_size = storage_type(storage_class)
                    path = f"{self._top}{name}/{checked_key(key)}"
                    if path not in blobs:
                        blobs[path] = self._blob(path)
                    blob = blobs[path]
                    if blob.nbytes < element_size * checked_count(count):
                        raise ValueError(f"the storage {path!r:.100} is too short")
                    return Storage(blob, torch_type, 0, blob.nbytes)
            raise ValueError("it has a persistent id of an unknown kind")

        return load(self._archive.source, io.BytesIO(pickled), resolve)

    def _blob(self, path: str) -> Blob:
        member = self._archive.members.get(path)
        if member is None:
            raise ValueError(f"the storage {path!r:.100} is missing")
        return blob_of(member, self._byteorder)

    def class_constants(self, class_path: str) -> dict[str, Any]:
        """A scripted class's settings, such as `groups`, which are in its code, not its state."""
        module, _, class_name = class_path.rpartition(".")
        if module not in self._classes_by_module:
            code = self._read(f"code/{module.replace('.', '/')}.py") or b""
            self._classes_by_module[module] = dict(_CLASS.findall(code.decode(errors="replace")))
        declarations = self._classes_by_module[module].get(class_name, "")
        return {key: _constant_value(text) for key, text in _CONSTANT.findall(declarations)}


def _constant_value(text: str) -> Any:
    if text in ("True", "False"):
        return text == "True"
    if text.startswith('"'):
        return text.strip('"')
    words = re.findall(r"[^(), ]+", text)
    numbers = tuple(int(word) if word.isdigit() else float(word) for word in words)
    if len(numbers) == 1 and "(" not in text:
        return numbers[0]
    return numbers
