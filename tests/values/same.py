"""A strict comparison of nested values, written apart from the code that saves them."""

import copy
import dataclasses
import datetime
import enum
import io
import random
import struct
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np

import tensorpack
from tests.support import facts


def saved(value, **options):
    file = io.BytesIO()
    tensorpack.save(file, value, **options)
    return file


def round_trip(value, **options):
    return tensorpack.restore(saved(value), **options)


def assert_same(got, want):
    assert described(got) == described(want)


def described(value):
    """Plain data that is equal only for equal types, order and bits."""
    if type(value) in (int, str, bool, type(None)):  # A test may compare a million of these.
        return type(value), value
    return type(value), _content(value)


def _content(value):
    if isinstance(value, float | complex) and not isinstance(value, np.generic):
        return struct.pack("dd", value.real, value.imag)
    torch = sys.modules.get("torch")
    scipy_sparse = sys.modules.get("scipy.sparse")
    if isinstance(value, np.ma.MaskedArray):
        # Asking for a default fill value stores it, and other tests use the same array.
        fill_value = np.asarray((value.view() if value._fill_value is None else value).fill_value)
        return [described(part) for part in (value.data, value.mask, fill_value, value.hardmask)]
    if isinstance(value, np.ndarray | np.generic):
        return _array_content(np.asarray(value))
    if torch and isinstance(value, torch.Tensor):
        return value.requires_grad, value.layout, value.dtype, value.shape, _torch_content(value)
    if torch and isinstance(value, torch.Generator):
        return value.get_state().tolist()
    if scipy_sparse and scipy_sparse.issparse(value):
        return value.nnz, described(value.toarray())
    if isinstance(value, Mapping):
        items = [(described(key), described(item)) for key, item in value.items()]
        attributes = getattr(value, "__dict__", None)
        return items, described(attributes) if attributes else None
    if isinstance(value, set | frozenset):
        return sorted(repr(described(item)) for item in value)
    if isinstance(value, deque):
        return value.maxlen, described(list(value))
    if isinstance(value, range):  # Two empty ranges are equal.
        return repr(value)
    if isinstance(value, datetime.date | datetime.time):  # Equal instants may be in two zones.
        return repr(value)
    if isinstance(value, io.BytesIO):
        return value.getvalue(), value.tell()
    if isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
        return _next_draws(copy.deepcopy(value))
    if isinstance(value, np.random.BitGenerator):
        return _next_draws(np.random.Generator(copy.deepcopy(value)))
    if isinstance(value, enum.Enum):
        return value
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if dataclasses.is_dataclass(value):
        return [described(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, Namespace | SimpleNamespace):
        return described(vars(value))
    return value


def _next_draws(generator):
    if isinstance(generator, random.Random):
        return generator.gauss(), generator.random()
    return generator.standard_normal(700).tolist()


def _array_content(array):
    if array.dtype.names is not None:
        values = [_array_content(array[name]) for name in array.dtype.names]
    elif array.dtype.kind in "OT":
        values = [described(item) for item in array.flat]
    else:
        values = facts(array)
    return array.dtype, array.shape, values


def _torch_content(tensor):
    torch = sys.modules["torch"]
    if tensor.is_quantized:
        return tensor.qscheme(), tensor.int_repr().tolist(), tensor.dequantize().tolist()
    if tensor.layout != torch.strided:
        is_coalesced = tensor.is_sparse and tensor.is_coalesced()
        return is_coalesced, tensor._nnz(), _torch_content(tensor.detach().to_dense())
    flat = tensor.detach().resolve_conj().contiguous().reshape(-1)
    return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
