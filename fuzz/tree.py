"""The fuzz target for a tree's table: its parser, and the building of Python values from it."""

import io
from argparse import Namespace
from collections import OrderedDict
from contextlib import suppress
from functools import cache
from pathlib import PurePosixPath

import numpy as np

import tensorpack
from fixtures.tree_cases import VALID
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.feed import Feed
from tensorpack._tpk.reading.tpk_file import open_tpk
from tensorpack._tpk.tree.table import decode_tree, encode_tree
from tensorpack._values.context import RestoreOptions
from tensorpack._values.to_values import to_values

_OPTIONS = RestoreOptions(numpy=True, classes=[Namespace])


def _values() -> list:
    """Values with the labels and details that the fixtures lack."""
    matrix = np.arange(6.0).reshape(2, 3)
    values = [
        OrderedDict(a=bytearray(b"x"), b=frozenset({"\udc80"}), c=bytes(1024)),
        [Namespace(p=PurePosixPath("a")), np.dtype("<U3"), np.int8(1), np.timedelta64(1, "s")],
        [matrix.T, matrix.astype(">f4"), np.array(["a", "bc"]), np.array(["\ud800"])],
        np.ma.array(matrix, mask=matrix > 1, fill_value=2),
        np.ones(2, np.dtype([("a", "u1"), ("b", "f4", (2,))], align=True)),
    ]
    with suppress(ImportError):
        from scipy import sparse

        values += [sparse.coo_array(matrix), sparse.lil_matrix(matrix), sparse.dia_array(matrix)]
    return values


@cache
def _tables_and_arrays() -> tuple[list[bytes], dict[str, np.ndarray]]:
    """The seeds, and every tensor that any of them names."""
    files = [io.BytesIO(table.file()) for table in VALID.values()]
    for number, value in enumerate(_values()):
        files.append(io.BytesIO())
        tensorpack.save(files[-1], {number: value})
    tables = []
    arrays = {}
    for file in files:
        with open_tpk(file) as tpk:
            tables.append(tpk.index.tree_entry().data)
            arrays |= tpk.load()
    return tables, arrays


def seeds() -> list[bytes]:
    tables, _ = _tables_and_arrays()
    return tables


def exercise(table: bytes) -> bool:
    """Restore a table, and say whether it was accepted."""
    _, arrays = _tables_and_arrays()
    try:
        root = decode_tree("table", table, arrays)
    except tensorpack.TensorPackError:
        return False
    decode_tree("written again", encode_tree("table", root), arrays)  # this must be valid too
    feed = Feed({name: from_array(array) for name, array in arrays.items()})
    try:
        to_values("table", root, feed, _OPTIONS)
    except tensorpack.TensorPackError:
        return False
    return True
