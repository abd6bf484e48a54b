"""The errors and warnings that tensorpack raises, and the one list of their codes.

Make an error with `refusal`, from its file, its cause and the next step. Code that needs one of
those parts reads the field of that name, and never takes the message apart. No message
holds a URL's password or query, or a control character: the types themselves see to that.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Literal, TypeVar, get_args

from tensorpack._base.text import name_without_secrets, safe_message

# The file was meant to be a .tpk and is not a sound one: `tensorpack verify` exits 1.
DamageCode = Literal[
    "empty_file",
    "text_mode",
    "zero_filled",
    "truncated",
    "trailing_data",
    "damaged_header",
    "damaged_index",
    "damaged_tensor",
    "bad_header",
    "bad_name",
    "bad_record",
    "bad_layout",
    "duplicate_name",
    "bad_attribute",
    "bad_value",
    "bad_padding",
    "bad_frame_table",
    "bad_stream",
    "bad_tree",
]
Code = Literal[
    DamageCode,
    "lfs_pointer",
    "html_page",
    "wrong_format",
    "newer_version",
    "unknown_feature",
    "unsupported_encoding",
    "unsupported_dtype",
    "limit",
    "not_found",
    "io",
    "file_changed",
    "bad_source",
    "unsupported",
    "missing_extra",
    "bad_argument",
    "cannot_represent",
    "would_overwrite",
]
DAMAGE_CODES: frozenset[str] = frozenset(get_args(DamageCode))

# difflib takes seconds on more names than this.
_MOST_NAMES_TO_COMPARE = 2000
_MOST_SUGGESTIONS = 3


class TensorPackError(ValueError):
    """Any refusal. `code` is stable, and the message gives the file, the cause and the next step.

    >>> try:
    ...     tensorpack.read("absent.tpk")
    ... except tensorpack.TensorPackError as error:
    ...     print(error.code)
    io
    """

    def __init__(self, code: Code, message: str) -> None:
        message = safe_message(message)
        super().__init__(message)
        self.code = code
        self._message = message
        # The parts of the message, which `refusal` fills in. They are not public.
        self.file: str | None = None
        self.cause = message
        self.advice = ""

    def __str__(self) -> str:
        return self._message

    def __reduce__(self) -> tuple[Any, ...]:
        parts = {"file": self.file, "cause": self.cause, "advice": self.advice}
        return type(self), (self.code, self._message), parts


class NotFoundError(TensorPackError, KeyError):
    """A name that the file lacks."""


class FileError(TensorPackError, OSError):
    """A system call failed."""


class MissingFileError(FileError, FileNotFoundError):
    """No such file."""


class FolderError(FileError):
    """A folder was given where a file is needed."""

    location = ""  # the folder's path or whole URL, for a caller that can look inside it


class TensorPackWarning(UserWarning):
    """A call had to leave out, rename or change something. `pack` reports the same as notes."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(safe_message(str(part)) for part in args))


_Error = TypeVar("_Error", bound=TensorPackError)


def refusal(code: Code, file: str | None, cause: str, advice: str) -> TensorPackError:
    """The error that reads "FILE: CAUSE. ADVICE".

    `cause` is a clause that starts in lower case and has no full stop. `advice` is one or more
    whole sentences. `file` is None only where no file is concerned, or none is known yet.

    >>> print(refusal("limit", "a.tpk", "tensor 'w' has 40 dimensions", "Reshape it."))
    a.tpk: tensor 'w' has 40 dimensions. Reshape it.
    """
    return refusal_of_type(TensorPackError, code, file, cause, advice)


def refusal_of_type(
    error_type: type[_Error], code: Code, file: str | None, cause: str, advice: str
) -> _Error:
    """As `refusal`, for a subclass that callers can also catch as a built-in error."""
    if file is not None:
        file = name_without_secrets(file)
    statement = cause[:1].upper() + cause[1:] if file is None else f"{file}: {cause}"
    error = error_type(code, f"{statement}. {advice}".rstrip())
    error.file = file
    error.cause = safe_message(cause)
    error.advice = safe_message(advice)
    return error


def reworded(
    error: _Error, *, file: str | None = None, cause: str | None = None, advice: str | None = None
) -> _Error:
    """A copy of an error with the given parts replaced, for a caller that knows more."""
    return refusal_of_type(
        type(error),
        error.code,
        error.file if file is None else file,
        error.cause if cause is None else cause,
        error.advice if advice is None else advice,
    )


def dump_advice(file: str) -> str:
    """The last sentence of the advice on a file that may be of no format at all."""
    return f"If it is a headerless dump, run 'tensorpack doctor {file}'."


def not_found(
    file: str, name: object, names: Iterable[str], verb: str = "is named"
) -> NotFoundError:
    """The error for a missing tensor, with the closest names."""
    suggestions = _closest_names(str(name), list(names))
    if suggestions:
        advice = f"Did you mean {' or '.join(map(repr, suggestions))}?"
    else:
        advice = f"Run 'tensorpack info {file}' to list the names."
    return refusal_of_type(NotFoundError, "not_found", file, f"no tensor {verb} {name!r}", advice)


def _closest_names(wanted: str, names: list[str]) -> list[str]:
    """A few names that contain `wanted`, or failing that, a few that resemble it."""
    import bisect
    import difflib

    containing = [name for name in names if wanted.lower() in name.lower()]
    if containing:
        return containing[:_MOST_SUGGESTIONS]
    if len(names) > _MOST_NAMES_TO_COMPARE:
        # Compare only with the names that sort near the wanted one.
        names = sorted(names)
        middle = bisect.bisect(names, wanted)
        reach = _MOST_NAMES_TO_COMPARE // 4
        names = names[max(middle - reach, 0) : middle + reach]
    return difflib.get_close_matches(wanted, names, n=_MOST_SUGGESTIONS)


def file_error(file: object, action: str, error: OSError) -> FileError:
    """The error for a failed system call. `action` is a verb: "read" or "write"."""
    error_type = FileError
    if isinstance(error, FileNotFoundError):
        error_type = MissingFileError
        advice = "Check the path."
    elif action == "write":
        advice = "Check the folder's free space and permissions, then try again."
    else:
        advice = "Check that the file can be reached and read, then try again."
    reason = error.strerror or str(error) or type(error).__name__
    cause = f"cannot {action} the file ({reason})"
    wrapped = refusal_of_type(error_type, "io", str(file), cause, advice)
    wrapped.errno = error.errno
    return wrapped


def folder_error(name: str, location: str) -> FolderError:
    """The error for opening the folder at `location`, which messages call `name`."""
    error = refusal_of_type(FolderError, "io", name, "this is a folder", "Give the path of a file.")
    error.location = location
    return error


@contextmanager
def system_calls(file: object, action: str) -> Iterator[None]:
    """Turn an OSError in the body into a `file_error`."""
    try:
        yield
    except TensorPackError:
        raise
    except OSError as error:
        raise file_error(file, action, error) from error


def import_extra(module: str, extra: str, purpose: str, file: str | None = None) -> Any:
    """Import an optional dependency, or say how to install it.

    `purpose` is the subject of the message: "reading a URL" needs the package 'fsspec'.
    """
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise refusal(
            "missing_extra",
            file,
            f"{purpose} needs the package '{package}'",
            f"Install it with: pip install 'tensorpack-format[{extra}]'",
        ) from error
