"""`Dataset`: the rows of a .tpk's tensors, for a data loader."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import refusal
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._tpk.layout.index import Entry
from tensorpack._tpk.reading.tpk_file import TpkFile, open_tpk


class Dataset:
    """Item `i` is a tuple of row `i` of each named tensor, verified and writable.

    It works with `torch.utils.data.DataLoader`, in forked and spawned workers. A local file is
    memory-mapped, and each block is verified the first time that a row touches it.

    >>> tensorpack.write("data.tpk", {"x": np.eye(3, dtype=np.float32), "y": np.arange(3)})
    >>> tensorpack.Dataset("data.tpk", ["x", "y"])[1]
    (array([0., 1., 0.], dtype=float32), np.int64(1))
    """

    def __init__(
        self, path: Location, names: str | Iterable[str], *, storage_options: StorageOptions = None
    ) -> None:
        name_list = [names] if isinstance(names, str) else list(names)
        tpk = open_tpk(path, storage_options)
        try:
            self._set_up(tpk, name_list)
        except BaseException:
            tpk.close()
            raise

    def _set_up(self, tpk: TpkFile, names: list[str]) -> None:
        self._tpk = tpk
        self._names = names
        entries = [tpk.entry(name) for name in names]
        self._length = _common_row_count(tpk.name, names, entries)
        self._columns = [tpk.rows(entry) for entry in entries]

    # A spawned worker gets a pickle. It opens the file again, and verifies blocks for itself.
    def __getstate__(self) -> tuple[TpkFile, list[str]]:
        return self._tpk, self._names

    def __setstate__(self, state: tuple[TpkFile, list[str]]) -> None:
        self._set_up(*state)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if type(index) is not int or not 0 <= index < self._length:
            index = self._row_number(index)
        return tuple([column.row(index) for column in self._columns])

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, ...]]:
        """Several items in one fetch. A DataLoader calls this for each batch."""
        numbers = self._row_numbers(indices)
        self._tpk.check_mapping_is_safe()
        batches = [column.rows(numbers) for column in self._columns]
        return list(zip(*batches, strict=True))

    def _row_numbers(self, indices: Sequence[int]) -> Array:
        """`_row_number` of each index. The usual indices are checked all at once."""
        numbers = np.asarray(indices)
        are_integers = numbers.ndim == 1 and numbers.dtype == np.intp
        if are_integers and numbers.min(initial=0) >= 0 and numbers.max(initial=-1) < self._length:
            return numbers
        return np.array([self._row_number(index) for index in indices], np.intp)

    def _row_number(self, index: int) -> int:
        """The row that an index means. A negative index counts from the end, as in a list."""
        number = operator.index(index)
        if not -self._length <= number < self._length:
            raise IndexError(
                f"{self._tpk.name}: there is no row {number} in a dataset of {self._length:,} rows"
            )
        return number % self._length


def _common_row_count(file: str, names: list[str], entries: list[Entry]) -> int:
    """The length of the first axis, which every tensor must have and agree on."""
    shapes = [entry.shape for entry in entries]
    has_scalar = () in shapes
    if not has_scalar and len({shape[0] for shape in shapes}) == 1:
        return shapes[0][0]
    described = [f"{name!r} is {shape}" for name, shape in zip(names, shapes, strict=True)]
    details = ", ".join(described) or "no tensor is named"
    cause = f"a dataset needs tensors with the same number of rows ({details})"
    raise refusal("bad_argument", file, cause, "Name tensors whose first axes agree.")
