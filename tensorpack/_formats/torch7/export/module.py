"""`Module`: one of a network's modules, as the function for its class sees it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tensorpack._base.dtypes import Array
from tensorpack._base.names import dotted
from tensorpack._base.notes import shape_text
from tensorpack._formats.torch7.export import ops
from tensorpack._formats.torch7.export.faults import BadModule
from tensorpack._formats.torch7.export.graph import Flow, Graph, Value
from tensorpack._formats.torch7.export.sizes import MAX_ELEMENTS, MAX_RANK
from tensorpack._formats.torch7.modules import inner_tables
from tensorpack._formats.torch7.objects import Lua, Table, View
from tensorpack._tensor.core import to_array

if TYPE_CHECKING:
    from tensorpack._formats.torch7.export.trace import Trace

_LARGEST_INTEGER = 2**31 - 1
_SETTINGS_PER_STEP = 10  # reading this many numbers counts as one step of a trace


def title(place: str, table: Table) -> str:
    """A module as errors name it."""
    kind = f"{table.kind!s:.100}"
    return f"module {place:.200} ({kind})" if place else f"the network ({kind})"


@dataclass(frozen=True)
class Module:
    """A module's settings, weights and inner modules. A field that makes no sense is a fault."""

    trace: "Trace"
    table: Table
    place: str  # what the names of its tensors start with
    # Weights that another module computes for this one.
    given_weights: Mapping[str, Value] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return self.trace.graph

    @property
    def kind(self) -> str:
        return self.table.kind or ""

    @property
    def is_cudnn(self) -> bool:
        return self.kind.startswith("cudnn.")

    @property
    def is_on_gpu(self) -> bool:
        """Old modules have no `_type`, but their buffers show it too."""
        views = (value for value in self.table.fields.values() if isinstance(value, View))
        return "Cuda" in str(self.get("_type")) or any(view.is_on_gpu for view in views)

    def forward(self, flow: Flow) -> Flow:
        return self.trace.forward(self, flow)

    def get(self, name: str) -> Lua:
        return self.table.fields.get(name)

    def has(self, name: str) -> bool:
        """Whether a field is set. An empty tensor is how some networks leave out a bias."""
        value = self.get(name)
        if isinstance(value, View):
            return bool(value.shape) and 0 not in value.shape
        return name in self.given_weights or (value is not None and value is not False)

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.get(name)
        return default if value is None else value is not False

    def number(self, name: str, default: float | None = None) -> float:
        value = self.get(name)
        if default is not None and not self.has(name):
            return default
        if not isinstance(value, float) or math.isnan(value):
            raise BadModule(f"has no number in its field {name!r}")
        return value

    def integer(self, name: str, default: int | None = None, least: int = -_LARGEST_INTEGER) -> int:
        value = float(self.number(name, default))
        if not value.is_integer() or not least <= value <= _LARGEST_INTEGER:
            raise BadModule(f"has {value:g} in its field {name!r}, which makes no sense there")
        return int(value)

    def count(self, name: str, default: int | None = None) -> int:
        return self.integer(name, default, least=1)

    def sample_rank(self, name: str) -> int | None:
        """A field such as `nInputDims`, which tells a batch from one sample where it is set."""
        if not self.has(name):
            return None
        return min(self.integer(name, least=0), MAX_RANK)

    def per_axis(
        self, prefix: str, axes: str, defaults: Sequence[int], least: int = 1
    ) -> list[int]:
        """Fields such as `dH` and `dW`, in the order of the tensor's axes."""
        pairs = zip(axes, defaults, strict=True)
        return [self.integer(prefix + axis, default, least) for axis, default in pairs]

    def _view(self, name: str) -> View:
        view = self.get(name)
        if not isinstance(view, View) or not self.has(name):
            raise BadModule(f"has no tensor in its field {name!r}")
        return view

    def array(self, name: str) -> Array:
        """The values of a tensor that is a setting, and so becomes no initializer."""
        view = self._view(name)
        self.graph.spend(math.prod(view.shape) // _SETTINGS_PER_STEP)
        return to_array(self.trace.weights.setting(dotted(self.place, name), view))

    def sizes(self, name: str) -> list[int]:
        """The sizes in a LongStorage. -1 stands for a size that is worked out."""
        sizes: list[int] = self.array(name).ravel().tolist()
        are_sizes = all(isinstance(size, int) and (size > 0 or size == -1) for size in sizes)
        too_many = len(sizes) > MAX_RANK or abs(math.prod(sizes)) > MAX_ELEMENTS
        if not are_sizes or too_many or sizes.count(-1) > 1:
            raise BadModule(f"has {sizes!s:.100} in its field {name!r}, which is no shape")
        return sizes

    def stored_shape(self, name: str, rank: int | None = None) -> tuple[int, ...]:
        if name in self.given_weights:
            shape = tuple(size for size in self.given_weights[name].shape if isinstance(size, int))
        else:
            shape = self._view(name).shape
        if rank is not None and len(shape) != rank:
            raise BadModule(f"has a {name} of {shape_text(shape)}, which is not {rank}-D")
        return shape

    def weight(self, name: str, shape: Sequence[int] | None = None) -> Value:
        """A tensor as an initializer, which keeps its stored shape. A node gives it `shape`."""
        stored_shape = self.stored_shape(name)
        if shape is not None and math.prod(shape) != math.prod(stored_shape):
            raise BadModule(
                f"has a {name} of {shape_text(stored_shape)}, "
                f"where its settings call for {shape_text(shape)}"
            )
        value = self.given_weights.get(name) or self._initializer(name)
        return ops.reshape(value, shape or stored_shape)

    def optional_weight(self, name: str, shape: Sequence[int]) -> Value | None:
        return self.weight(name, shape) if self.has(name) else None

    def _initializer(self, field: str) -> Value:
        name, tensor = self.trace.weights.named(dotted(self.place, field), self._view(field))
        self.graph.weights[name] = tensor
        value = Value(self.graph, name, tensor.shape)
        if tensor.dtype.kind == "float":
            return value
        return ops.apply("Cast", value, to=self.graph.dtype.code)

    def children(self) -> list["Module"]:
        """The modules in a container."""
        return [self.inner(key, value) for key, value in inner_tables(self.table)]

    def child(self, name: str) -> "Module":
        """The module in a field."""
        return self.inner(name, self.get(name))

    def wrapped(self) -> "Module":
        """The one module that a decorator holds. Old decorators have it only in `module`."""
        children = self.children()
        return children[0] if children else self.child("module")

    def inner(self, key: str, value: Lua) -> "Module":
        if not isinstance(value, Table) or value.kind is None:
            raise BadModule(f"has no module under {key!r}")
        self.graph.spend(1)
        place = self.trace.network.own_names.get(value) or dotted(self.place, key)
        return Module(self.trace, value, place)
