"""Find which tensors of a damaged .tpk still verify, and save them."""

from dataclasses import replace
from typing import Any

from tensorpack._analysis.doctor.report import Diagnosis, command_line, unused_name
from tensorpack._api.conversion import check_target
from tensorpack._base.errors import DAMAGE_CODES, TensorPackError, refusal, reworded
from tensorpack._base.notes import Topic, summarize
from tensorpack._base.signatures import MAGIC, resembles_tpk
from tensorpack._formats.raw.crlf import Restored
from tensorpack._io.input import Input
from tensorpack._io.output import Output
from tensorpack._io.target import Target
from tensorpack._tensor.core import AttrValue, Tensor
from tensorpack._tensor.transforms.names import keep
from tensorpack._tpk.layout.attributes import TREE_KEY
from tensorpack._tpk.layout.header import COMPRESSED_ENCODING, or_run_doctor
from tensorpack._tpk.layout.index import Entry
from tensorpack._tpk.reading.tpk_file import TpkFile
from tensorpack._tpk.tree.edit import without_lost_tensors
from tensorpack._tpk.tree.table import stored_tree, with_tree
from tensorpack._tpk.writing.assemble import write_tensors

# What the magic becomes in a transfer that turns CR LF into LF.
_MAGIC_WITHOUT_CR = MAGIC.replace(b"\r", b"")
# How the magic starts after a transfer that puts a CR before every LF, or before every lone LF.
_MAGICS_WITH_ADDED_CR = (b"\x89TPK\r\r", b"\x89TPK\r\n\x1a\r")
# How many bytes may have been lost between one tensor that verifies and the next.
_MOST_LOST_BYTES = 16

_NO_INDEX = "Without a sound header and index, no tensor can be verified or saved."
_ATTRIBUTES_LEFT_OUT = Topic(
    "left_out", "1 attribute cannot be kept", "{count} attributes cannot be kept"
)


def diagnose_tpk(file: Input, salvage: Target | None) -> Diagnosis:
    """Say what is wrong with a .tpk. With `salvage`, write the tensors that verify to that file."""
    if salvage is not None:
        _check_salvage_target(salvage, file)
    fault = _first_fault(file)
    if fault is None and salvage is None:
        return Diagnosis(True, "sound", ("This is a sound .tpk: every checksum holds.",))

    if fault is None:
        diagnosis = Diagnosis(True, "sound", ())
        verdict = "This is a sound .tpk."
    else:
        diagnosis = Diagnosis(False, "damaged", (), code=fault.code)
        verdict = problem_of(fault, file)

    repaired = file if fault is None else _with_text_mode_undone(file)
    try:
        tpk = TpkFile(repaired, any_size=True)
    except TensorPackError as error:
        if error.code in ("io", "file_changed"):
            raise
        if salvage is not None:
            raise refusal(
                error.code, file.name, "nothing was saved", f"{verdict} {_NO_INDEX}"
            ) from None
        return replace(diagnosis, explanation=(verdict, _NO_INDEX))

    survey = _Survey(tpk, repaired.size)
    sentences = [verdict]
    if diagnosis.code == "text_mode" and survey.intact:
        sentences.append(
            "The line ends were put back, and the checksums prove that this restored each tensor "
            "that verifies."
        )
    sentences.append(f"Tensors that verify: {len(survey.intact):,} of {len(tpk.index):,}.")
    sentences += [note.message for note in summarize(_ATTRIBUTES_LEFT_OUT, survey.lost_attributes)]

    command = None
    if salvage is not None:
        if survey.lost and not survey.intact and TREE_KEY not in survey.metadata:
            code = "unsupported_dtype" if fault is None else fault.code
            raise refusal(code, file.name, "no tensor verifies, so nothing was saved", verdict)
        with Output(salvage) as output:
            tensors = keep(survey.intact, survey.intact)  # drops references to lost originals
            align = tpk.index.header.alignment
            was_compressed = COMPRESSED_ENCODING in tpk.index.records["encoding"]
            write_tensors(output, tensors, survey.metadata, align=align, compress=was_compressed)
        sentences.append(f"Saved them in {output.name}.")
    elif survey.intact or TREE_KEY in survey.metadata:
        command = command_line("doctor", file.name, "--salvage", unused_name("out"))
    return replace(
        diagnosis,
        explanation=tuple(sentences),
        command=command,
        intact=tuple(survey.intact),
        damaged=tuple(survey.lost),
    )


def problem_of(error: TensorPackError, file: Input) -> str:
    """An error as sentences, without the file's name, and without the advice to run the doctor."""
    advice = error.advice.replace(or_run_doctor(file.name), "")
    cause = error.cause[:1].upper() + error.cause[1:]
    return f"{cause}. {advice}".rstrip()


def _check_salvage_target(salvage: Target, file: Input) -> None:
    try:
        check_target(salvage, [file], resembles_tpk, force=False)
    except TensorPackError as error:
        if error.code != "would_overwrite":
            raise
        raise reworded(error, advice="Choose another name.") from None  # doctor has no --force


def _first_fault(file: Input) -> TensorPackError | None:
    """The damage that `verify` reports, if there is any."""
    try:
        TpkFile(file).verify()
    except TensorPackError as error:
        if error.code not in DAMAGE_CODES:
            raise
        return error
    return None


def _with_text_mode_undone(file: Input) -> Input:
    """The file with its line ends and its magic put back. Only the checksums can confirm that."""
    if file.head(len(MAGIC)).startswith(_MAGICS_WITH_ADDED_CR):
        file = Restored(file)
    if file.head(len(MAGIC)).startswith(_MAGIC_WITHOUT_CR):
        return _WithMagic(file, len(_MAGIC_WITHOUT_CR))
    if file.size < len(MAGIC):
        return file
    return _WithMagic(file, len(MAGIC))


class _WithMagic(Input):
    """A file whose first `replaced_size` bytes are replaced by the magic."""

    def __init__(self, file: Input, replaced_size: int) -> None:
        self._file = file
        self._added_size = len(MAGIC) - replaced_size
        self.name = file.name
        self.size = file.size + self._added_size

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        if offset < len(MAGIC):
            part = MAGIC[offset : offset + len(buffer)]
            buffer[: len(part)] = part
            return len(part)
        self._file.read_into(offset - self._added_size, buffer)
        return len(buffer)


class _Survey:
    """Goes through a file's tensors, and sorts them into those that verify and those that do not.

    Bytes that were lost or added earlier in the file shift a tensor without harming it. So a tensor
    that fails at one place is tried at the other places to which it may have moved.
    """

    def __init__(self, tpk: TpkFile, real_size: int) -> None:
        self.intact: dict[str, Tensor] = {}
        self.lost: list[str] = []
        self.lost_attributes: list[str] = []
        self._tpk = tpk
        self._real_size = real_size
        self._latest_shift = 0  # that of the last tensor that was found
        self._found_offsets: dict[int, int | None] = {}  # by the offset that the index gives

        # The names may hold duplicates, which `named_entries` would refuse.
        for name, entry in zip(tpk.index.names.as_list(), tpk.index.entries(), strict=True):
            self._add(name, entry)
        self.metadata: dict[str, Any] = self._attributes(None, "the metadata")
        self._keep_tree()

    def _keep_tree(self) -> None:
        """The plain values are in the index, which is sound, so only a lost tensor costs a part."""
        description = f"{TREE_KEY} of the metadata"
        if description not in self.lost_attributes:
            return
        try:
            root = stored_tree(self._tpk.index)
        except TensorPackError:
            return
        if root is not None:
            remaining = without_lost_tensors(root, self.intact)
            self.metadata = with_tree(self._tpk.name, self.metadata, remaining)
            self.lost_attributes.remove(description)

    def _add(self, name: str, entry: Entry) -> None:
        is_usable = name not in self.intact and self._tpk.decoded_length(entry) is not None
        offset = self._real_offset(entry) if is_usable else None
        if offset is None:
            self.lost.append(name)
            return
        tensor = self._tpk.tensor(entry._replace(offset=offset))
        self.intact[name] = replace(tensor, attrs=self._attributes(entry.position, name))

    def _real_offset(self, entry: Entry) -> int | None:
        """The offset at which a tensor verifies, if there is one. Tied tensors share the search."""
        if not entry.stored_length:
            return entry.offset
        if entry.offset not in self._found_offsets:
            self._found_offsets[entry.offset] = self._search(entry)
        return self._found_offsets[entry.offset]

    def _search(self, entry: Entry) -> int | None:
        # The likely shifts are that of the tensor before, that of the file's end, and those of a
        # few more bytes lost since the tensor before.
        shift_at_end = self._real_size - self._tpk.index.header.file_size
        lowest_shift = max(self._latest_shift - _MOST_LOST_BYTES, shift_at_end)
        after_more_losses = reversed(range(lowest_shift, self._latest_shift))
        for shift in dict.fromkeys((self._latest_shift, shift_at_end, *after_more_losses)):
            if self._verifies(entry._replace(offset=entry.offset + shift)):
                self._latest_shift = shift
                return entry.offset + shift
        return None

    def _verifies(self, entry: Entry) -> bool:
        if entry.offset < 0 or entry.offset + entry.stored_length > self._real_size:
            return False
        try:
            self._tpk.verify_tensor(entry)
        except TensorPackError as error:
            if error.code not in DAMAGE_CODES:
                raise
            return False
        return True

    def _attributes(self, position: int | None, owner: str) -> dict[str, AttrValue]:
        """The attributes that can be written again. The others are added to `lost_attributes`."""
        try:
            attrs, lost_keys = self._tpk.index.writable_attributes(position)
        except TensorPackError:
            attrs = {}
            lost_keys = ["all"]
        self.lost_attributes += [f"{key} of {owner}" for key in lost_keys]
        return attrs
