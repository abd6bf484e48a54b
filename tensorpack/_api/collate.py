"""`numpy_collate`: samples to a batch of NumPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, refusal, reworded
from tensorpack._tensor.arrays import to_numpy
from tensorpack._tensor.exact import exact_array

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
