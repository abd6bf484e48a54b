"""`doctor`: say what a file is, what is wrong with it, and how to get its tensors back.

This module decides which of four cases a file is. Each ends in a `Diagnosis`, from `report`.

- A .tpk goes to `damage`, which finds the tensors that still verify.
- A file in another known format is simply read through.
- A headerless dump goes to `dump`. `readings` ranks the ways to read its bytes, by the `evidence`
  that the values are weights.
- A dump whose model is at hand goes to `against`, and `search` finds the model's tensors in it.
"""

from dataclasses import replace

from tensorpack._analysis.doctor.against import diagnose_against
from tensorpack._analysis.doctor.damage import diagnose_tpk, problem_of
from tensorpack._analysis.doctor.dump import diagnose_dump
from tensorpack._analysis.doctor.readings import is_torch7_storage_header
from tensorpack._analysis.doctor.report import Diagnosis, command_line, unused_name
from tensorpack._api.verify import verify
from tensorpack._base.errors import TensorPackError, folder_error, refusal
from tensorpack._base.signatures import (
    TENSORFLOW_DATA,
    check_transfer,
    identify_by_name,
    resembles_tpk,
)
from tensorpack._formats.model_path import is_checkpoint_listing
from tensorpack._formats.opening import identify_file, open_file, open_source
from tensorpack._io.folder import Folder
from tensorpack._io.input import Input
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._io.target import Target
from tensorpack._source.source import SourceOptions
from tensorpack._tensor.core import element_chunks
from tensorpack._tensor.transforms.names import one_name_each

# An error with one of these codes does not show that the file is damaged.
_CODES_THAT_ARE_NOT_DAMAGE = ("io", "file_changed", "missing_extra", "limit")
# A file of any real format has more bytes than this before its first value.
_LONGEST_CHANCE_SIGNATURE = 16
# A Torch7 file names the class of its top object within this many bytes.
_TORCH7_CLASS_NAME_END = 64


def doctor(
    path: Location,
    *,
    against: Location | None = None,
    salvage: Location | None = None,
    storage_options: StorageOptions = None,
) -> Diagnosis:
    """Diagnose a headerless dump, a damaged .tpk, or a file of any source format.

    `against` is the model that a dump came from, in any format. `salvage` is a new .tpk for the
    tensors of a damaged one that still verify.

    >>> np.random.default_rng(0).normal(0, 0.02, 4096).astype(">f4").tofile("dump.bin")
    >>> tensorpack.doctor("dump.bin").command
    'tensorpack pack dump.bin out.tpk --raw weights:float32:4096 --raw-byteorder big'
    """
    options = SourceOptions(storage_options=storage_options)
    with open_file(path, options) as file:
        if isinstance(file, Folder):
            raise folder_error(file.name, file.location)
        is_tpk = resembles_tpk(file.head())
        if salvage is not None:
            _check_salvage(file, is_tpk, against)
        if is_checkpoint_listing(file) and against is None and salvage is None:
            return _diagnose_checkpoint(path, storage_options)
        if is_tpk and against is None:
            return diagnose_tpk(file, None if salvage is None else Target(salvage, storage_options))
        if not is_tpk:
            failed_transfer = _diagnose_transfer(file)
            if failed_transfer is not None:
                return failed_transfer
        if against is None:
            return _diagnose_source_or_dump(path, file, options)
        with open_source(against, options) as model:
            return diagnose_against(file, model)


def _check_salvage(file: Input, is_tpk: bool, against: Location | None) -> None:
    if against is not None:
        cause = "--salvage cannot be combined with --against"
        advice = "Use --salvage for a damaged .tpk, or --against for a headerless dump."
        raise refusal("bad_argument", file.name, cause, advice)
    if not is_tpk:
        cause = "--salvage works only on a .tpk, and this file does not start like one"
        advice = "Run doctor without --salvage to see how to recover the tensors."
        raise refusal("bad_argument", file.name, cause, advice)


def _damaged(error: TensorPackError, file: Input) -> Diagnosis:
    explanation = (problem_of(error, file),)
    return Diagnosis(ok=False, verdict="damaged", explanation=explanation, code=error.code)


def _diagnose_checkpoint(path: Location, storage_options: StorageOptions) -> Diagnosis:
    """A sound manifest says nothing of the files that it lists."""
    try:
        verify(path, storage_options=storage_options)
    except TensorPackError as error:
        is_no_damage = error.code in (*_CODES_THAT_ARE_NOT_DAMAGE, "unsupported", "newer_version")
        if is_no_damage and not isinstance(error, FileNotFoundError):
            raise
        return Diagnosis(ok=False, verdict="damaged", explanation=(str(error),), code=error.code)
    sentence = "This is a sound distributed checkpoint: every checksum in its files holds."
    return Diagnosis(ok=True, verdict="sound", explanation=(sentence,))


def _diagnose_transfer(file: Input) -> Diagnosis | None:
    """The diagnosis of what a failed download leaves, such as a web page. None for other files."""
    try:
        check_transfer(file.name, file.head())
    except TensorPackError as error:
        # A dump may start with a bias of zeros. A .tpk never starts with zeros.
        may_be_dump = error.code == "zero_filled" and not file.name.lower().endswith(".tpk")
        if not may_be_dump:
            return _damaged(error, file)
    return None


def _diagnose_source_or_dump(path: Location, file: Input, options: SourceOptions) -> Diagnosis:
    try:
        format, tensor_count = _read_through(path, options)
    except TensorPackError as error:
        return _diagnose_unreadable(file, error)
    if tensor_count == 0 and identify_file(file) is None:
        # Only the extension suggested the format, and the file has no tensor to bear it out.
        return diagnose_dump(file)

    tensors = "1 tensor reads" if tensor_count == 1 else f"{tensor_count:,} tensors read"
    sentence = (
        f"This file is in the {format} format, and its {tensors} without error. It has a header, "
        "so use pack or load, and not a raw read. To check the values, run 'tensorpack stats'."
    )
    if format == "torch7" and tensor_count == 1:
        dump = _diagnose_torch7_storage(file)
        if dump is not None:
            return replace(dump, explanation=(*dump.explanation, sentence))
    command = command_line("pack", file.name, unused_name("out"))
    return Diagnosis(ok=True, verdict="sound", explanation=(sentence,), command=command)


def _read_through(path: Location, options: SourceOptions) -> tuple[str, int]:
    """Read every value, to meet any error. Gives the file's format and its number of tensors."""
    with open_source(path, options) as source:
        tensors = one_name_each(source.tensors)
        for tensor in tensors.values():
            for _ in element_chunks(tensor):
                pass
        return source.format, len(tensors)


def _diagnose_unreadable(file: Input, error: TensorPackError) -> Diagnosis:
    """Decide whether a file that no format can read is a dump, or a damaged file of some format."""
    signature = identify_file(file)
    if signature is None:
        return _with_kind_by_name(diagnose_dump(file), file)
    if signature is TENSORFLOW_DATA:
        return _damaged(error, file)
    if error.code in _CODES_THAT_ARE_NOT_DAMAGE:
        raise error
    dump = diagnose_dump(file)
    if dump.ok and _starts_with_weights(dump):
        remark = f"Its first bytes resemble {signature.title}, but the rest does not."
        return replace(dump, explanation=(*dump.explanation, remark))
    return _damaged(error, file)


def _with_kind_by_name(dump: Diagnosis, file: Input) -> Diagnosis:
    """Add what else a dump may be, going by its name."""
    signature = identify_by_name(file.name, file.head())
    if signature is None:
        return dump
    remark = f"Going by its name, this may be {signature.title}. {signature.advice}"
    return replace(dump, explanation=(*dump.explanation, remark))


def _starts_with_weights(dump: Diagnosis) -> bool:
    """Whether the weights start so early that the format's signature must be a coincidence."""
    best = dump.candidates[0]
    return best.offset <= _LONGEST_CHANCE_SIGNATURE and "float" in best.dtype


def _diagnose_torch7_storage(file: Input) -> Diagnosis | None:
    """Explain a file that holds only a Torch7 storage as a dump, or else give None.

    Such a file comes from calling writeObject where a dump was meant, so its user needs the size of
    the header. A Torch7 tensor is another matter, since it has a shape that `pack` would keep.
    """
    if b"Tensor" in file.head(_TORCH7_CLASS_NAME_END):
        return None
    dump = diagnose_dump(file)
    if dump.candidates and is_torch7_storage_header(file.head(dump.candidates[0].offset)):
        return dump
    return None
