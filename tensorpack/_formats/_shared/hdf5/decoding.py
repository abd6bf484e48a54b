"""The tensors of a dataset that only HDF5 can decode: one in chunks, of text, or of records.

This module runs in the child process.
"""

import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.numpy_arrays import Field, array_fields
from tensorpack._io.input import MIB
from tensorpack._source.source import Source
from tensorpack._tensor.boxes import boxes
from tensorpack._tensor.core import from_strings

_SMALLEST_WINDOW = 2 * MIB
_LARGEST_WINDOW = 64 * MIB
_PYTHON_STRING_OVERHEAD = 64  # bytes, roughly

_NOT_AN_ARRAY = Topic(
    "left_out",
    "Left out 1 dataset of references, or of rows that differ in length",
    "Left out {count} datasets of references, or of rows that differ in length",
)


def decoded_fields(source: Source, dataset: Any) -> Iterator[Field]:
    _check_filters(source, dataset)
    dtype = dataset.dtype
    if not dtype.hasobject:
        source.check_expansion(dataset.size * dtype.itemsize)
        reader = _WindowReader(dataset)
        yield from array_fields(source, reader.read_into, dtype, dataset.shape, "C")
    elif dtype.names is None and not _is_text(dtype):
        yield Field((), None, _NOT_AN_ARRAY)
    else:
        source.check_expansion(dataset.size * (dtype.itemsize + _PYTHON_STRING_OVERHEAD))
        yield from _fields_in_memory(source, dataset[...], ())


def _check_filters(source: Source, dataset: Any) -> None:
    properties = dataset.id.get_create_plist()
    for position in range(properties.get_nfilters()):
        code, _, _, name = properties.get_filter(position)
        if not h5py.h5z.filter_avail(code):
            raise source.error(
                f"dataset {dataset.name!r:.200} is compressed by filter {code} "
                f"({name.decode(errors='replace')!r:.60}), which h5py lacks",
                "unsupported",
                "Set HDF5_PLUGIN_PATH to a folder that has the filter, or save it with gzip.",
            )


def _is_text(dtype: np.dtype[Any]) -> bool:
    return h5py.check_string_dtype(dtype.base) is not None


def _fields_in_memory(source: Source, array: Array, path: tuple[str, ...]) -> Iterator[Field]:
    """The tensors of an array in which h5py has put Python objects, such as strings."""
    if array.dtype.names is not None:
        for name in array.dtype.names:
            yield from _fields_in_memory(source, array[name], (*path, name))
    elif not array.dtype.hasobject:
        content = memoryview(array.tobytes())

        def read_into(start: int, buffer: memoryview) -> None:
            buffer[:] = content[start : start + len(buffer)]

        for field in array_fields(source, read_into, array.dtype, array.shape, "C"):
            yield replace(field, path=path)
    elif all(isinstance(item, bytes | str) for item in array.flat):
        yield Field(path, from_strings(array))
    else:
        yield Field(path, None, _NOT_AN_ARRAY)


class _WindowReader:
    """Reads any range of a dataset's row-major bytes, and holds one window of them at a time."""

    def __init__(self, dataset: Any) -> None:
        # A reference, and not the open dataset, for which HDF5 holds about 70 kB.
        self._file = dataset.file
        self._reference = dataset.ref
        self._length = dataset.size
        self._element_size = dataset.dtype.itemsize
        self._window_length = _window_length(dataset)
        self._lock = threading.Lock()
        self._held: dict[int, memoryview] = {}  # at most one window, by its number

    def read_into(self, start: int, buffer: memoryview) -> None:
        with self._lock:
            while len(buffer):
                number, skipped = divmod(start, self._window_length * self._element_size)
                part = self._window(number)[skipped : skipped + len(buffer)]
                buffer[: len(part)] = part
                buffer = buffer[len(part) :]
                start += len(part)
            if start == self._length * self._element_size:
                self._held.clear()

    def _window(self, number: int) -> memoryview:
        if number not in self._held:
            self._held.clear()
            start = number * self._window_length
            stop = min(start + self._window_length, self._length)
            dataset = self._file[self._reference]
            parts = [dataset[(*cut, ...)].tobytes() for cut in boxes(dataset.shape, start, stop)]
            self._held[number] = memoryview(b"".join(parts))
        return self._held[number]


def _window_length(dataset: Any) -> int:
    """How many elements to read at once.

    HDF5 decompresses each chunk that a read touches, so a window is whole rows of chunks where
    those fit, and is never smaller than one chunk.
    """
    element_size: int = dataset.dtype.itemsize
    fewest = max(_SMALLEST_WINDOW // element_size, 1)
    if dataset.chunks is None or dataset.size == 0:
        return fewest
    row_of_chunks: int = dataset.chunks[0] * math.prod(dataset.shape[1:])
    most: int = max(_LARGEST_WINDOW // element_size, math.prod(dataset.chunks))
    if row_of_chunks > most:
        return most
    return max(fewest // row_of_chunks, 1) * row_of_chunks
