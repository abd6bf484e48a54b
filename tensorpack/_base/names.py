"""Make the names of tensors: from keys, from paths, and apart from the names that are taken."""

from collections.abc import Callable
from numbers import Integral

_LONGEST_KEY = 4096  # no name is longer
_MOST_PARTS_IN_A_KEY = 32
_WIDEST_KEY = 2048  # bits; Python refuses to write out an integer of thousands of digits


def key_text(key: object) -> str | None:
    """A dict's key as a step of a name, or None if the key is more than a few scalars.

    Bytes that are not UTF-8 come as `surrogateescape` decodes them.

    >>> [key_text(key) for key in ("w", 3, b"k", None, (1, 2), frozenset())]
    ['w', '3', 'k', 'None', '1.2', None]
    """
    if key is None:
        return "None"
    if not isinstance(key, tuple):
        return _scalar_text(key)
    if not 0 < len(key) <= _MOST_PARTS_IN_A_KEY:
        return None
    parts = [text for text in map(_scalar_text, key) if text is not None]
    is_whole = len(parts) == len(key) and sum(map(len, parts)) <= _LONGEST_KEY
    return ".".join(parts) if is_whole else None


def _scalar_text(value: object) -> str | None:
    if isinstance(value, str):
        return str.__str__(value)  # the text itself, even of an enum's member
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape") if len(value) <= _LONGEST_KEY else None
    if isinstance(value, int) and value.bit_length() > _WIDEST_KEY:
        return None
    return str(value) if isinstance(value, Integral | float) else None


def _append_number(name: str, number: int) -> str:
    return f"{name}_{number}"


class UniqueNames:
    """Finds a free name: the wanted one, or else the first free of "w_2", "w_3" and so on.

    The caller keeps the names that are in use, and `is_taken` consults them, so each target decides
    which names clash. `numbered` is for a target that spells a numbered name in its own way.

    >>> used = {"w", "w_2"}
    >>> UniqueNames(used.__contains__).free("w")
    'w_3'
    """

    def __init__(
        self, is_taken: Callable[[str], bool], numbered: Callable[[str, int], str] = _append_number
    ) -> None:
        self._is_taken = is_taken
        self._numbered = numbered
        # Counting on from the last number keeps many equal names from taking quadratic time.
        self._last_numbers: dict[str, int] = {}

    def free(self, wanted: str) -> str:
        name = wanted
        while self._is_taken(name):
            number = self._last_numbers.get(wanted, 1) + 1
            self._last_numbers[wanted] = number
            name = self._numbered(wanted, number)
        return name


def dotted(path: str, key: str) -> str:
    """A path with one more step."""
    return f"{path}.{key}" if path else key


def is_within(name: str, path: str) -> bool:
    """Whether a dotted name is this path, or goes on from it."""
    return name == path or name.startswith(f"{path}.")
