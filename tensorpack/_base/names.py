"""Make the names of tensors: from keys, from paths, and apart from the names that are taken."""

from collections.abc import Callable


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
