"""Write a .pt without torch: one dict of tensors, which `weights_only=True` loads."""

import pickle
from collections.abc import Hashable, Mapping

from tensorpack._base.dtypes import STRING, DType
from tensorpack._base.notes import Note, NoteLog
from tensorpack._formats._shared.fitting import TargetRules, common_type, fit_tensor
from tensorpack._formats._shared.zip import new_archive, new_member
from tensorpack._formats.pytorch import opcodes
from tensorpack._formats.pytorch.storages import STORAGE_TYPES
from tensorpack._io.target import Target
from tensorpack._tensor.chunks import write_values
from tensorpack._tensor.core import Attrs, Shape, Tensor
from tensorpack._tensor.views import dense_strides

_STORAGE_CLASSES = {torch_type: name for name, torch_type in STORAGE_TYPES.items()}


def _type_for(tensor: Tensor) -> DType | None:
    if tensor.dtype is STRING:
        return None
    return common_type(tensor.dtype) if tensor.dtype.packed else tensor.dtype


_RULES = TargetRules("a PyTorch state dict", _type_for, has_ties=True, notes_wider_type=False)


def write(target: Target, tensors: Mapping[str, Tensor], metadata: Attrs) -> list[Note]:
    """Tied tensors share a storage. Metadata is left out, or `load_state_dict` would refuse it."""
    log = NoteLog()
    storages = Storages(target, log)
    items = [opcodes.plain(name) + storages.tensor(name, given) for name, given in tensors.items()]
    storages.write(opcodes.dict_of(items))
    _RULES.report_metadata(log, metadata)
    return log.notes()


class Storages:
    """Gathers the storages of a .pt while its pickle is put together, and then writes the file."""

    def __init__(self, target: Target, log: NoteLog) -> None:
        self._target = target
        self._log = log
        self._keys: dict[Hashable, str] = {}
        self._tensors: dict[str, Tensor] = {}

    def tensor(self, name: str, given: Tensor, requires_grad: bool = False) -> bytes:
        """The opcodes of a tensor. Tied tensors share a storage."""
        tensor = fit_tensor(self._target.name, name, given, _RULES, self._log)
        can_share = given.tie is not None and tensor.size > 0
        identity = ("tie", given.tie) if can_share else (name, tensor.dtype)
        key = self._keys.setdefault(identity, str(len(self._keys)))
        self._tensors.setdefault(key, tensor)
        return _tensor(tensor, key, requires_grad)

    def write(self, value: bytes) -> None:
        """Write the file whose value has these opcodes."""
        small_members = {
            "data.pkl": opcodes.whole_pickle(value),
            "byteorder": b"little",
            "version": b"3\n",
        }
        with new_archive(self._target) as archive:
            for path, data in small_members.items():
                with new_member(archive, f"archive/{path}", len(data)) as file:
                    file.write(data)
            for key, tensor in self._tensors.items():
                with new_member(archive, f"archive/data/{key}", tensor.nbytes) as file:
                    write_values(file, tensor)


def _tensor(tensor: Tensor, storage_key: str, requires_grad: bool) -> bytes:
    """The opcodes of a contiguous tensor that fills a storage."""
    class_name = _STORAGE_CLASSES.get(tensor.dtype.name)
    if class_name is not None:
        maker = "_rebuild_tensor_v2"
        storage = _storage(opcodes.name("torch", class_name), storage_key, tensor.size)
        dtype_arguments = []
    else:
        maker = "_rebuild_tensor_v3"
        untyped = opcodes.name("torch.storage", "UntypedStorage")
        storage = _storage(untyped, storage_key, tensor.nbytes)
        dtype_arguments = [opcodes.name("torch", tensor.dtype.name)]

    offset = 0
    # In its strides, torch counts an empty axis as if it had one element.
    strides = dense_strides(tuple(max(length, 1) for length in tensor.shape), "C")
    view = map(opcodes.plain, (offset, _ints(tensor.shape), _ints(strides), requires_grad))
    hooks = opcodes.call("collections", "OrderedDict")
    return opcodes.call("torch._utils", maker, storage, *view, hooks, *dtype_arguments)


def _storage(storage_class: bytes, key: str, count: int) -> bytes:
    place = map(opcodes.plain, (key, "cpu", int(count)))
    return opcodes.tuple_of([opcodes.plain("storage"), storage_class, *place]) + pickle.BINPERSID


def _ints(numbers: Shape) -> Shape:
    """A reader may have left NumPy's integers in a shape, which would be pickled as NumPy's."""
    return tuple(map(int, numbers))
