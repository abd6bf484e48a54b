"""`Feed`: arrays for a caller that uses each once, and may then let it go."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from tensorpack._base.dtypes import Array
from tensorpack._tensor.core import Shape, Tensors, to_array
from tensorpack._tensor.slabs import in_memory_order

_BATCH_BYTES_FOR_A_WORKER = 32 << 20
_FEWEST_BYTES_ALONE = 256 << 10

ReadArrays = Callable[[Sequence[str]], Mapping[str, Array]]


class Feed:
    """Reads the next few tensors together, which keeps the threads busy and memory flat.

    `tensors` is in the order of use. `read` gives one array for tied names. `workers` is how many
    threads it has, or None to have it read everything at once.
    """

    def __init__(
        self, tensors: Tensors, read: ReadArrays | None = None, workers: int | None = None
    ) -> None:
        self.tensors = tensors
        self._read = read or self._read_each
        self._batch_bytes = None if workers is None else workers * _BATCH_BYTES_FOR_A_WORKER
        self._unread = {self.tie(name): name for name in reversed(list(tensors))}
        self._order = iter(tensors)
        self._ready: dict[Hashable, Array] = {}
        self._memory_orders: dict[str, Shape] = {}
        self.nbytes = sum(tensors[name].nbytes for name in self._unread.values())

    def tie(self, name: str) -> Hashable:
        """A key that is equal for the names of one tensor."""
        tie = self.tensors[name].tie
        return ("name", name) if tie is None else tie

    def expect_memory_order(self, name: str, axes: Shape) -> None:
        """Say that a tensor's axes will be reordered. A large one is then read straight so."""
        tensor = self.tensors[name]
        if tensor.nbytes > _FEWEST_BYTES_ALONE and sorted(axes) == list(range(len(tensor.shape))):
            self._memory_orders[name] = axes
            self._unread.pop(self.tie(name), None)

    def take(self, name: str) -> Array:
        if name in self._memory_orders and self.tie(name) not in self._ready:
            return in_memory_order(self.tensors[name], self._memory_orders[name])
        if self.tie(name) not in self._ready:
            self._read_batch(name)
        return self._ready.pop(self.tie(name))

    def put_back(self, name: str, array: Array) -> None:
        """Keep an array that was taken, for a tied name to take too."""
        self._ready[self.tie(name)] = array

    def _read_batch(self, first: str) -> None:
        self._unread.pop(self.tie(first), None)
        names = [first]
        size = self.tensors[first].nbytes
        while self._batch_bytes is None or size < self._batch_bytes:
            name = next(self._order, None)
            if name is None:
                break
            if self._unread.pop(self.tie(name), None) is not None:
                names.append(name)
                size += self.tensors[name].nbytes
        self._ready.update((self.tie(name), array) for name, array in self._read(names).items())

    def _read_each(self, names: Sequence[str]) -> dict[str, Array]:
        return {name: to_array(self.tensors[name]) for name in names}
