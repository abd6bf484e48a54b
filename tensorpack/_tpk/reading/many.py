"""Load many tensors at once: small neighbours in one read, and everything on threads."""

import sys
from functools import partial

import numpy as np

from tensorpack._base.dtypes import BY_CODE, PLAIN_TYPES, Array
from tensorpack._io.threads import Job, run_jobs
from tensorpack._tensor.allocation import SharedPages, allocate_bytes
from tensorpack._tpk.layout.header import RAW_ENCODING
from tensorpack._tpk.layout.index import BYTE_ORDERS, MEMORY_ORDERS, Entry
from tensorpack._tpk.reading import decode
from tensorpack._tpk.reading.stored import StoredBytes

_IS_PLAIN_TYPE = np.isin(np.arange(max(BY_CODE) + 1), list(PLAIN_TYPES))  # by type code

_NATIVE_BYTE_ORDER = BYTE_ORDERS.index(sys.byteorder)
_ROW_MAJOR = MEMORY_ORDERS.index("C")


def load_arrays(stored: StoredBytes, positions: Array) -> list[Array]:
    """A new C-contiguous array for each position. Tied tensors get the same array."""
    index = stored.index
    records = index.records[positions]
    is_raw_and_known = records["encoding"] == RAW_ENCODING
    is_raw_and_known &= np.isin(records["dtype"], [*BY_CODE])
    # A tensor that cannot be decoded is refused here, before anything is read or allocated.
    for position in positions[~is_raw_and_known].tolist():
        decode.check_decodable(index, index.entry(position))

    loader = _Loader(stored)
    for group in stored.neighbours(index.distinct_stored(positions)):
        if len(group) == 1:
            loader.add_alone(index.entry(group.item()))
        else:
            loader.add_neighbours(group)
    arrays_by_offset = loader.run()

    def empty_array(position: int) -> Array:
        entry = index.entry(position)
        return np.empty(entry.shape, decode.decoded_type(index, entry).numpy)

    return [
        arrays_by_offset[offset] if offset else empty_array(position)
        for offset, position in zip(records["offset"].tolist(), positions.tolist(), strict=True)
    ]


class _Loader:
    """Gathers the jobs of one load, so that the threads can share all of them."""

    def __init__(self, stored: StoredBytes) -> None:
        self._stored = stored
        self._arrays_by_offset: dict[int, Array] = {}
        self._read_jobs: list[Job] = []
        self._shared_pages = SharedPages()
        # These tensors' arrays hold plain bytes until every read has finished.
        self._unconverted: list[Entry] = []

    def run(self) -> dict[int, Array]:
        """Do the jobs, and give each tensor's array under the tensor's offset."""
        workers = self._stored.file.workers
        try:
            run_jobs(self._read_jobs, workers)
            self._read_jobs.clear()  # so that each conversion can free the bytes that it has used
            run_jobs([partial(self._convert, entry) for entry in self._unconverted], workers)
        finally:
            self._read_jobs.clear()  # they refer to this object, and the cycle would hold memory
        return self._arrays_by_offset

    def add_alone(self, entry: Entry) -> None:
        """Add a tensor that is read straight into the memory of its array."""
        allocate = allocate_bytes if decode.is_raw(entry) else self._shared_pages.allocate_bytes
        raw = allocate(decode.decoded_length(self._stored.index, entry))
        self._read_jobs += decode.read_jobs(self._stored, entry, raw.data)
        is_native = entry.order == "C" and entry.byteorder == sys.byteorder
        if is_native and _IS_PLAIN_TYPE[entry.dtype_code]:
            elements = raw.view(BY_CODE[entry.dtype_code].numpy)
            self._arrays_by_offset[entry.offset] = elements.reshape(entry.shape)
        else:
            self._arrays_by_offset[entry.offset] = raw
            self._unconverted.append(entry)

    def add_neighbours(self, positions: Array) -> None:
        """Add small tensors that are read together, and then copied apart."""
        self._read_jobs.append(partial(self._load_neighbours, positions))

    def _load_neighbours(self, positions: Array) -> None:
        index = self._stored.index
        records = index.records[positions]
        offsets = records["offset"].tolist()
        span_offset = offsets[0]
        span_end = offsets[-1] + int(records["length"][-1])
        span = self._stored.read_span(span_offset, span_end, positions)

        are_plain = _IS_PLAIN_TYPE[records["dtype"]]
        are_plain &= records["encoding"] == RAW_ENCODING
        are_plain &= records["memory_order"] == _ROW_MAJOR
        are_plain &= records["byte_order"] == _NATIVE_BYTE_ORDER
        for position, offset, dtype_code, shape, is_plain in zip(
            positions.tolist(),
            offsets,
            records["dtype"].tolist(),
            index.shapes(positions),
            are_plain.tolist(),
            strict=True,
        ):
            start = offset - span_offset
            if is_plain:  # there may be thousands of tensors, so the usual kind needs no `Entry`
                view = np.ndarray(shape, BY_CODE[dtype_code].numpy, span, start)
                self._arrays_by_offset[offset] = view.copy()
            else:
                entry = index.entry(position)
                checked = span[start : start + entry.stored_length]
                self._arrays_by_offset[offset] = decode.from_stored(index, entry, checked)
                self._convert(entry)

    def _convert(self, entry: Entry) -> None:
        """Replace a tensor's bytes with its array."""
        array = decode.as_array(self._stored, entry, self._arrays_by_offset[entry.offset])
        self._arrays_by_offset[entry.offset] = np.asarray(array, order="C")
