"""Turn a tree of nodes, and the arrays of its tensors, into a Python value.

Each node first becomes the plain value of its kind. Its label then picks a function from a fixed
table, which refines that value. So nothing in a file can cause an import or a call.
"""

import io
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache, partial
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, NoReturn

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import Note, Topic
from tensorpack._source.collector import collector_paused
from tensorpack._tensor.feed import Feed
from tensorpack._tpk.tree.columns import Table, contents_of_tree, node_data
from tensorpack._tpk.tree.labels import WITH_LISTED_CLASS
from tensorpack._tpk.tree.nodes import Kind, Label, PackedNodes, TreeNode
from tensorpack._tpk.tree.rules import bad_tree
from tensorpack._values import (
    classes,
    configs,
    dates,
    enums,
    generators,
    jax_types,
    matlab,
    numpy_types,
    objects,
    sparse,
    torch_subclasses,
    torch_types,
)
from tensorpack._values.context import Details, Refine, RestoreOptions, Restoring, expect

# What is made from the tensors may take this much memory, and so many times the tensors' size.
_FREE_BYTES = 256 << 20
_MAX_EXPANSION = 4000
_BYTES_FOR_A_NUMBER = 40  # in a Python list
# Keys with one hash take quadratic time to insert, and a file can choose its integers so.
MOST_EQUAL_HASHES = 256

_PATH_CLASSES: dict[str, type[PurePath]] = {
    "Path": Path,
    "PurePosixPath": PurePosixPath,
    "PureWindowsPath": PureWindowsPath,
}

_UNKNOWN_LABELS = Topic(
    "converted",
    "Gave plain values for 1 type that only a later version of tensorpack knows",
    "Gave plain values for {count} types that only a later version of tensorpack knows",
)


def to_values(
    file: str, root: TreeNode, feed: Feed, options: RestoreOptions
) -> tuple[Any, list[Note]]:
    """A tree's value, and notes on the parts that came back as another type.

    `feed` has each tensor that the tree names, in the order of `tensor_names`.
    """
    spare_bytes = _FREE_BYTES + _MAX_EXPANSION * feed.nbytes
    contents = contents_of_tree(root)
    labelled = contents.with_each_label()
    saved_names = {node.detail("class") for node in labelled if node.label in WITH_LISTED_CLASS}
    listed = classes.by_name(classes.checked_classes(file, options.classes), saved_names)
    restoring = Restoring(file, options, listed, spare_bytes)
    builder = _Builder(feed, restoring)
    for node in contents.loose:
        if node.kind is Kind.TENSOR:
            builder.expect_tensor(node)
        elif node.label in (Label.OBJECT, Label.TORCH_SUBCLASS):
            torch_subclasses.check_inner_classes(node, restoring)
    with collector_paused():
        for table, is_used in contents.packed.items():
            builder.add_packed(table, is_used)
    for node in contents.loose:
        builder.add_loose(node)
    return builder.values[root], restoring.log.notes()


_MISFITS = (ValueError, TypeError, LookupError, OverflowError)


def _misfit(file: str, node: TreeNode, error: Exception) -> NoReturn:
    """Refuse a node that has no value. The error may quote the file, so it is made printable."""
    if isinstance(error, TensorPackError):
        raise error
    what = str(node.label) or node.kind.name.lower()
    reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    if not reason.isprintable():
        reason = repr(reason)
    problem = f"a value of the type {what!r:.80} cannot be built: {reason:.200}"
    raise bad_tree(file, problem) from error


class _ContentNumbers:
    """Gives nodes the same number if they are equal. A writer need not have made them one node."""

    def __init__(self) -> None:
        self._by_node: dict[TreeNode | None, int] = {None: 0}
        self._by_content: dict[Hashable, int] = {}

    def of(self, node: TreeNode | None) -> int:
        if node is not None and node not in self._by_node:
            children = tuple(map(self.of, node.children))
            content = (
                node.kind,
                node.label,
                node_data(node.kind, node.value),
                children,
                self.of(node.details),
            )
            unused_number = len(self._by_content) + 1
            self._by_node[node] = self._by_content.setdefault(content, unused_number)
        return self._by_node[node]


class _Builder:
    """Builds each node's value from the values of its parts, which were added before it."""

    def __init__(self, feed: Feed, restoring: Restoring) -> None:
        self.values: dict[TreeNode | None, Any] = {None: {}}  # None stands for no details.
        self._packed_values: dict[Table, list[Any]] = {}  # by the nodes' numbers
        self._feed = feed
        self._restoring = restoring
        self._tied_values: dict[Hashable, Any] = {}
        self._forms_to_come: defaultdict[Hashable, set[Hashable]] = defaultdict(set)  # by tie
        self._numbers = _ContentNumbers()

    def expect_tensor(self, node: TreeNode) -> None:
        """Look ahead, to read an array in its final order, and hold it no longer than needed."""
        self._forms_to_come[self._feed.tie(node.value)].add(self._form_of(node))
        order = node.detail_node("axis_order")
        if order is not None and node.label in (Label.NUMPY, Label.TORCH):
            axes = tuple(axis.value for axis in order.children if axis.kind is Kind.INT)
            self._feed.expect_memory_order(node.value, axes)

    def add_loose(self, node: TreeNode) -> None:
        try:
            if node.kind is Kind.TENSOR:
                self.values[node] = self._tensor_value(node)
            else:
                plain = self._plain_value(node, self._child_values(node.children))
                details = self.values[node.details]
                self.values[node] = self._refined(plain, node.kind, node.label, details)
        except _MISFITS as error:
            _misfit(self._restoring.file, node, error)

    def add_packed(self, table: Table, is_used: Array) -> None:
        """The scalars are made all at once. There may be millions of lists and dicts, too."""
        values = table.values(is_used)
        values[0] = self.values[None]
        value_of = values.__getitem__
        label_of = cache(table.value)
        links = table.links.data
        numbers = np.flatnonzero(is_used & ((table.kinds > Kind.BYTES.value) | (table.labels > 0)))
        kinds, labels, details, _, _ = table.columns[:, numbers]
        link_ranges = map(slice, table.link_stops[numbers - 1].data, table.link_stops[numbers].data)
        fields = (np.ascontiguousarray(column).data for column in (numbers, kinds, labels, details))
        list_kind, dict_kind = Kind.LIST.value, Kind.DICT.value
        try:
            for number, kind, label, detail, link_range in zip(*fields, link_ranges, strict=True):
                value: Any = list(map(value_of, links[link_range]))
                if kind == dict_kind:
                    value = _dict_of(value, self._restoring)
                elif kind < list_kind:
                    value = values[number]
                elif kind != list_kind:
                    value = self._plain_value(table.node(number), value)
                if label:
                    value = self._refined(value, kind, label_of(label), values[detail])
                values[number] = value
        except _MISFITS as error:
            _misfit(self._restoring.file, table.node(number), error)
        self._packed_values[table] = values
        self.values.update({node: values[number] for number, node in table.made.items()})

    def _tensor_value(self, node: TreeNode) -> Any:
        """Tied tensors of one form are one value. Those of other forms share its memory."""
        tie = self._feed.tie(node.value)
        form = self._form_of(node)
        if (tie, form) not in self._tied_values:
            self._restoring.tensor_name = str(node.value)  # In a trial it has no name yet.
            array = self._feed.take(node.value)
            self._forms_to_come[tie].remove(form)
            if self._forms_to_come[tie]:
                self._feed.put_back(node.value, array)
            details = self.values[node.details]
            self._tied_values[tie, form] = self._refined(array, node.kind, node.label, details)
        return self._tied_values[tie, form]

    def _form_of(self, node: TreeNode) -> Hashable:
        return node.label, self._numbers.of(node.details)

    def _child_values(self, children: Sequence[TreeNode]) -> list[Any]:
        if type(children) is not PackedNodes:
            return [self.values[child] for child in children]
        values = list(map(self._packed_values[children.table].__getitem__, children.numbers))
        for position, child in children.loose.items():
            values[position] = self.values[child]
        return values

    def _plain_value(self, node: TreeNode, children: list[Any]) -> Any:
        if node.kind <= Kind.BYTES:
            return node.value
        if node.kind is Kind.LIST:
            return children
        if node.kind is Kind.CELL:
            return matlab.cell_array(node.value, children)
        if node.kind is Kind.STRUCT:
            return matlab.struct_array(node.value, node.field_names(), children[1:])
        return _dict_of(children, self._restoring)

    def _refined(self, plain: Any, kind: int, label: str, details: Any) -> Any:
        if not label:
            return plain
        if label not in _LABELS:
            self._restoring.note_once(_UNKNOWN_LABELS, repr(label))
            return plain
        refine = _LABELS[label].get(kind)
        if refine is None:
            raise ValueError(f"it is stored as a {Kind(kind).name.lower()}")
        if not isinstance(details, dict):
            raise ValueError("its details are not a dict")
        return refine(plain, details, self._restoring)


def _dict_of(keys_and_values: list[Any], restoring: Restoring) -> dict[Any, Any]:
    count = len(keys_and_values) // 2
    if count > MOST_EQUAL_HASHES:
        _check_keys(keys_and_values[:count], restoring)
    try:
        mapping = dict(zip(keys_and_values, keys_and_values[count:]))  # noqa: B905
    except TypeError:
        _check_keys(keys_and_values[:count], restoring)
        raise
    if len(mapping) < count and restoring.lacks_classes:
        cause = "two keys of a dict would come back as one plain value"
        raise refusal("cannot_represent", restoring.file, cause, "List their classes in classes.")
    if len(mapping) < count:
        raise ValueError("it has one key twice")
    return mapping


def _check_keys(keys: Collection[Any], restoring: Restoring) -> None:
    """Refuse the keys of a dict, or the items of a set, if Python cannot use them."""
    if set(map(type, keys)) == {str}:
        return
    try:
        hashes = list(map(hash, keys))
    except TypeError as error:
        cause = f"a dict's key or a set's item would come back as an {error}"
        advice = "If it is an object, list its class in classes."
        raise refusal("cannot_represent", restoring.file, cause, advice) from None
    if len(hashes) > MOST_EQUAL_HASHES and max(Counter(hashes).values()) > MOST_EQUAL_HASHES:
        cause = f"a dict or a set has more than {MOST_EQUAL_HASHES} keys with the same hash"
        raise refusal("limit", restoring.file, cause, "Read the tensors with tensorpack.load.")


def _container(
    make: Callable[[Any], Any], items: Any, details: Details, restoring: Restoring
) -> Any:
    """A list, a tuple or a set, from a list or from a run."""
    if isinstance(items, np.ndarray):
        if items.ndim != 1 or items.dtype.name not in ("bool", "int64", "float64"):
            raise ValueError("its tensor is not a vector of bool, int64 or float64")
        restoring.spend(items.size * _BYTES_FOR_A_NUMBER)
        items = items.tolist()
    if make in (set, frozenset):
        _check_keys(items, restoring)
    return make(items)


def _bytes(make: Callable[[Any], Any], data: Any, details: Details, restoring: Restoring) -> Any:
    if isinstance(data, np.ndarray):
        if data.ndim != 1 or data.dtype != np.uint8:
            raise ValueError("its tensor is not a vector of uint8")
        restoring.spend(data.size)
    return make(memoryview(data))


def _text(data: str | bytes, details: Details, restoring: Restoring) -> str:
    return data if isinstance(data, str) else data.decode(errors="surrogatepass")


def _path(data: str | bytes, details: Details, restoring: Restoring) -> PurePath:
    class_name = expect(details.get("class", "Path"), str)
    return _PATH_CLASSES[class_name](_text(data, details, restoring))


def _dict_subclass(
    make: Callable[[Any], Any], items: dict[Any, Any], details: Details, restoring: Restoring
) -> Any:
    mapping = make(items)
    if "_metadata" in details:
        mapping._metadata = details["_metadata"]
    return mapping


def _deque(items: list[Any], details: Details, restoring: Restoring) -> deque[Any]:
    maxlen = details.get("maxlen")
    if maxlen is not None and len(items) > expect(maxlen, int):
        raise ValueError("it has more items than its maxlen")
    return deque(items, maxlen)


def _range(parts: dict[str, Any], details: Details, restoring: Restoring) -> range:
    return range(parts["start"], parts["stop"], parts["step"])


def _bytes_io(parts: dict[str, Any], details: Details, restoring: Restoring) -> io.BytesIO:
    stream = io.BytesIO(expect(parts["content"], bytes))
    stream.seek(parts["position"])
    return stream


def _object(fields: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    if torch_subclasses.is_pickled_subclass(details, restoring):
        return torch_subclasses.restore_pickled(fields, details, restoring)
    return objects.restore_object(fields, details, restoring)


def _on(refine: Refine, *kinds: Kind) -> dict[int, Refine]:
    return dict.fromkeys(kinds, refine)


_SCALARS = (Kind.BOOL, Kind.INT, Kind.FLOAT, Kind.COMPLEX, Kind.TEXT, Kind.BYTES)

# For each label, the kinds that it may be on, and the function that refines each.
_LABELS: dict[str, dict[int, Refine]] = {
    Label.LIST: _on(partial(_container, list), Kind.TENSOR),
    Label.TUPLE: _on(partial(_container, tuple), Kind.LIST, Kind.TENSOR),
    Label.SET: _on(partial(_container, set), Kind.LIST, Kind.TENSOR),
    Label.FROZENSET: _on(partial(_container, frozenset), Kind.LIST, Kind.TENSOR),
    Label.BYTES: _on(partial(_bytes, bytes), Kind.TENSOR),
    Label.BYTEARRAY: _on(partial(_bytes, bytearray), Kind.BYTES, Kind.TENSOR),
    Label.STR: _on(_text, Kind.BYTES),
    Label.PATH: _on(_path, Kind.TEXT, Kind.BYTES),
    Label.ORDERED_DICT: _on(partial(_dict_subclass, OrderedDict), Kind.DICT),
    Label.COUNTER: _on(partial(_dict_subclass, Counter), Kind.DICT),
    Label.DEQUE: _on(_deque, Kind.LIST),
    Label.RANGE: _on(_range, Kind.DICT),
    Label.BYTES_IO: _on(_bytes_io, Kind.DICT),
    Label.DATETIME: _on(dates.restore_date_or_time, Kind.TEXT),
    Label.TIMEDELTA: _on(dates.restore_duration, Kind.DICT),
    Label.RANDOM: _on(generators.restore_python, Kind.DICT),
    Label.OBJECT: _on(_object, Kind.DICT),
    Label.INSTANCE: _on(enums.restore_instance, Kind.NONE, *_SCALARS, Kind.LIST),
    Label.CLASS: _on(classes.restore_class, Kind.TEXT),
    Label.OMEGACONF: _on(configs.restore_config, Kind.LIST, Kind.DICT),
    Label.CHAR: _on(matlab.restore_char, Kind.TENSOR),
    Label.SPARSE: _on(sparse.restore_sparse, Kind.DICT),
    Label.NUMPY: {
        **_on(numpy_types.restore_scalar, *_SCALARS),
        **_on(numpy_types.restore_array, Kind.TENSOR, Kind.CELL),
    },
    Label.NUMPY_DTYPE: _on(numpy_types.restore_dtype, Kind.TEXT),
    Label.NUMPY_MASKED: _on(numpy_types.restore_masked, Kind.DICT),
    Label.NUMPY_STRUCTURED: _on(numpy_types.restore_structured, Kind.DICT),
    Label.NUMPY_RANDOM: _on(generators.restore_numpy, Kind.DICT),
    Label.TORCH: _on(torch_types.restore_tensor, Kind.TENSOR),
    Label.TORCH_DEVICE: _on(torch_types.restore_device, Kind.TEXT),
    Label.TORCH_DTYPE: _on(torch_types.restore_dtype, Kind.TEXT),
    Label.TORCH_SIZE: _on(torch_types.restore_size, Kind.LIST),
    Label.TORCH_GENERATOR: _on(torch_types.restore_generator, Kind.DICT),
    Label.TORCH_QUANTIZED: _on(torch_types.restore_quantized, Kind.DICT),
    Label.TORCH_SUBCLASS: _on(torch_subclasses.restore_flattened, Kind.DICT),
    Label.JAX_KEY: _on(jax_types.restore_key, Kind.TENSOR),
    Label.MATLAB_COMPLEX: _on(partial(matlab.restore_labelled, Label.MATLAB_COMPLEX), Kind.DICT),
    Label.MATLAB_MAP: _on(partial(matlab.restore_labelled, Label.MATLAB_MAP), Kind.DICT),
    Label.MATLAB_STRING: _on(matlab.restore_strings, Kind.CELL),
}
