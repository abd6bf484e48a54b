"""`Dataset` and `numpy_collate`: a .tpk's rows and batches, for a data loader."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, refusal, reworded
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._tensor.arrays import exact_array, to_numpy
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
        self._mapped = tpk.mapped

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
        self._before_reading()
        item = tuple([column.row(index) for column in self._columns])
        self._after_reading()
        return item

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, ...]]:
        """Several items in one fetch. A DataLoader calls this for each batch."""
        numbers = self._row_numbers(indices)
        self._before_reading()
        batches = [column.rows(numbers) for column in self._columns]
        self._after_reading()
        return list(zip(*batches, strict=True))

    # A mapped block is verified only once, so each fetch has to look for a change of the file.

    def _before_reading(self) -> None:
        if self._mapped is not None:
            self._mapped.check_unchanged()

    def _after_reading(self) -> None:
        if self._mapped is not None:
            self._mapped.check_same_content()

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


# `numpy_collate`: samples to a batch of NumPy arrays.

_CALLER = "numpy_collate"  # it stands where other errors have a file's name


def numpy_collate(batch: Sequence[Any]) -> Any:
    """A `collate_fn` that makes a DataLoader yield NumPy arrays, for any dataset.

    Tuples, named tuples, lists and dicts keep their structure. Arrays, torch tensors and scalars
    are stacked with their dtype kept, and strings become an object array.

    >>> tensorpack.numpy_collate([(np.float32(1), {"y": 0}), (np.float32(2), {"y": 1})])
    (array([1., 2.], dtype=float32), {'y': array([0, 1])})
    """
    if not len(batch):
        raise refusal("bad_argument", _CALLER, "the batch has no samples", "Give at least one.")
    return _collate(batch, "sample")


def _collate(samples: Sequence[Any], where: str) -> Any:
    """Collate the same part of each sample. Errors call that part `where`."""
    if isinstance(samples[0], Mapping):
        return _collate_mappings(samples, where)
    if isinstance(samples[0], tuple | list):
        return _collate_sequences(samples, where)
    if all(sample is None for sample in samples):
        return None
    if all(isinstance(sample, str | bytes) for sample in samples):
        return np.array(samples, object)
    return _stack(samples, where)


def _collate_mappings(samples: Sequence[Any], where: str) -> dict[Any, Any]:
    keys = samples[0].keys()
    if not all(isinstance(sample, Mapping) and sample.keys() == keys for sample in samples):
        raise _disagreement(where, "the samples have different keys")
    return {key: _collate([sample[key] for sample in samples], f"{where}[{key!r}]") for key in keys}


def _collate_sequences(samples: Sequence[Any], where: str) -> Any:
    first = samples[0]
    for sample in samples:
        if not isinstance(sample, tuple | list) or len(sample) != len(first):
            raise _disagreement(where, "the samples have different lengths")
    columns = zip(*samples, strict=True)
    parts = [_collate(column, f"{where}[{position}]") for position, column in enumerate(columns)]
    if isinstance(first, list):
        return parts
    if hasattr(first, "_fields"):  # a named tuple
        return type(first)(*parts)
    return tuple(parts)


def _stack(samples: Sequence[Any], where: str) -> Array:
    try:
        if all(type(sample) in (bool, int, float, complex) for sample in samples):
            return exact_array(list(samples))
        arrays = [_as_array(sample) for sample in samples]
    except TensorPackError as error:
        raise reworded(error, file=_CALLER, cause=f"{where} {error.cause}") from error
    forms = {_form(array) for array in arrays}
    if len(forms) > 1:
        some = " and ".join(sorted(f"{dtype} {shape}" for dtype, shape in forms)[:3])
        raise _disagreement(where, f"the samples differ in type or shape ({some})")
    return np.array(arrays)


def _as_array(sample: Any) -> Any:
    """A sample as an array. A batch is not stored, so any NumPy type will do, even a date."""
    if isinstance(sample, np.generic):
        return sample
    if isinstance(sample, np.ndarray):
        return exact_array(sample)
    return to_numpy(sample)


def _form(array: Array) -> tuple[object, tuple[int, ...]]:
    """What samples must agree in. Texts of different lengths can be stacked."""
    is_text = array.dtype.kind in "SU"
    return array.dtype.kind if is_text else array.dtype, array.shape


def _disagreement(where: str, problem: str) -> TensorPackError:
    advice = "Pad or convert the samples so that they agree."
    return refusal("bad_argument", _CALLER, f"in {where}, {problem}", advice)
