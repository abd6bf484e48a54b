"""The walk that names a graph's leaves: each gets a dotted name, or a line in a note.

Whatever the walk does not hand back, it reports. The one exception is a module's settings, which
the format marks with `Mode.TENSORS_ONLY`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorpack._base.notes import NoteLog, Topic
from tensorpack._source.graph import (
    Branch,
    Edge,
    Mode,
    ObjectGraph,
    Omitted,
    Plain,
    TensorLeaf,
    Vertex,
    no_limit,
)
from tensorpack._tensor.core import NO_ATTRS, Attrs

SCRATCH = Topic(
    "scratch",
    "Left out 1 gradient or scratch buffer (--all keeps it)",
    "Left out {count} gradients and scratch buffers (--all keeps them)",
)
EMPTY = Topic(
    "left_out",
    "Left out 1 container that holds no values",
    "Left out {count} containers that hold no values",
)
REPEATED = Topic(
    "left_out",
    "Left out 1 repeat of other metadata",
    "Left out {count} repeats of other metadata",
)

# A list of at most this many items is as cheap to repeat as a number.
_SHORT_LIST = 16
_EVERYTHING = Mode.EVERYTHING


class TooManyPaths(Exception):
    """Shared branches have more paths than `WalkOptions.max_repeats` allows."""


class Cycle(Exception):
    """A branch contains itself, under the name that is the exception's argument."""


@dataclass(frozen=True)
class WalkOptions:
    """The ways in which the callers of `walk` differ."""

    root_name: str = ""  # what comes first in every name
    keep_scratch: bool = False
    refuse_cycles: bool = False  # otherwise a cycle is not followed
    max_metadata_copies: int | None = None  # paths into one branch that holds no tensor
    max_repeats: int | None = None  # edges that are followed again, because a branch is shared
    check_depth: Callable[[int], None] = no_limit
    check_name_lengths: Callable[[int], None] = no_limit  # gets the length of all names so far


class NamedLeaf(NamedTuple):
    """A leaf under one of its names. A leaf that is the root has the name ""."""

    name: str
    leaf: TensorLeaf | Omitted
    attrs: Attrs


class NamedValue(NamedTuple):
    """A plain value under one of its names."""

    name: str
    value: Any


@dataclass
class Leaves:
    """What a graph holds, in its order. One leaf under several names is a tie."""

    tensors: list[NamedLeaf] = field(default_factory=list)
    plain_values: list[NamedValue] = field(default_factory=list)
    log: NoteLog = field(default_factory=NoteLog)
    is_nested: bool = False  # whether a container, other than a module, is flattened into names


def walk(graph: ObjectGraph, options: WalkOptions) -> Leaves:
    """Name each leaf by every path that reaches it and that meets no branch twice.

    Where branches refer to each other so densely that those paths are too many, the edges that
    close cycles are left aside. Every leaf still has a name then, though fewer names.
    """
    try:
        return _Walk(graph, options, follow_cycles=True).run()
    except TooManyPaths:
        if not graph.has_cycle:
            raise
    return _Walk(graph, options, follow_cycles=False).run()


def _holds_arrays(vertex: Vertex) -> bool:
    return isinstance(vertex, TensorLeaf) or (isinstance(vertex, Omitted) and vertex.holds_arrays)


def _is_plain(vertex: Vertex) -> bool:
    return not isinstance(vertex, Branch) and not _holds_arrays(vertex)


def _drops_plain_values(mode: Mode | None) -> bool:
    # Most edges have no mode, and testing for a flag is slow.
    return mode is not None and mode is not _EVERYTHING and Mode.TENSORS_ONLY in mode


def _keeps_plain_values(holder: Branch, edge: Edge) -> bool:
    return not _drops_plain_values(edge.mode) and not _drops_plain_values(holder.own_mode)


def _branches_leading_to(
    graph: ObjectGraph,
    is_wanted: Callable[[Vertex], bool],
    is_usable: Callable[[Branch, Edge], bool],
) -> set[Branch]:
    """The branches from which usable edges lead to a wanted leaf."""
    holders: defaultdict[Branch, list[Branch]] = defaultdict(list)
    found: set[Branch] = set()
    for branch in graph.branches:
        for edge in branch.edges:
            if isinstance(edge.child, Branch):
                if is_usable(branch, edge):
                    holders[edge.child].append(branch)
            elif branch not in found and is_wanted(edge.child) and is_usable(branch, edge):
                found.add(branch)
    pending = list(found)
    while pending:
        new_holders = set(holders[pending.pop()]) - found
        found |= new_holders
        pending += new_holders
    return found


def _is_cheap_to_repeat(branch: Branch) -> bool:
    """Whether a branch wraps one small value, like the `betas` that parameter groups share."""
    if len(branch.edges) != 1:
        return False
    child = branch.edges[0].child
    if not isinstance(child, Plain):
        return False
    return not isinstance(child.value, list) or len(child.value) <= _SHORT_LIST


@dataclass(slots=True)
class _Visit:
    """A branch that the walk is inside. Its name is the first `depth` of `keys`."""

    branch: Branch
    edges: Iterator[Edge]
    mode: Mode
    attrs: Attrs
    keys: list[str]
    depth: int


class _Walk:
    """One pass over a graph's paths, depth first, with no recursion."""

    def __init__(self, graph: ObjectGraph, options: WalkOptions, follow_cycles: bool) -> None:
        self._graph = graph
        self._options = options
        self._follow_cycles = follow_cycles
        self._with_arrays = _branches_leading_to(
            graph, _holds_arrays, lambda _, edge: self._follows(edge)
        )
        self._with_plain_values = _branches_leading_to(
            graph,
            _is_plain,
            lambda holder, edge: self._follows(edge) and _keeps_plain_values(holder, edge),
        )
        self._leaves = Leaves()
        self._scratch: list[NamedLeaf] = []
        self._stack: list[_Visit] = []
        self._ancestors: set[Branch] = set()
        self._visits: dict[Branch | tuple[Branch, Mode], int] = {}
        self._repeats = 0
        self._name_lengths = 0

    def _follows(self, edge: Edge) -> bool:
        return self._follow_cycles or not edge.closes_cycle

    def run(self) -> Leaves:
        top = Branch([Edge(self._options.root_name or None, self._graph.root)])
        self._stack.append(_Visit(top, iter(top.edges), Mode.EVERYTHING, NO_ATTRS, [], 0))
        while self._stack:
            visit = self._stack[-1]
            edge = next(visit.edges, None)
            if edge is None:
                self._ancestors.discard(visit.branch)
                self._stack.pop()
            elif self._follows(edge):
                self._step(visit, edge)
        kept = {named.leaf for named in self._leaves.tensors}
        for named in self._scratch:
            if named.leaf not in kept:
                self._leaves.log.add(SCRATCH, named.name)
        return self._leaves

    def _step(self, visit: _Visit, edge: Edge) -> None:
        keys = visit.keys
        del keys[visit.depth :]
        attrs = visit.attrs
        if edge.key is not None:
            keys.append(edge.key)
            attrs = edge.attrs
        mode = visit.mode if edge.mode is _EVERYTHING else visit.mode | edge.mode
        if isinstance(edge.child, Branch):
            self._reach_branch(edge, keys, mode, attrs)
        else:
            self._reach_leaf(edge, keys, mode, attrs)

    def _reach_leaf(self, edge: Edge, keys: list[str], mode: Mode, attrs: Attrs) -> None:
        leaf: TensorLeaf | Plain | Omitted = edge.child
        if not _drops_plain_values(mode):
            self._leaves.is_nested |= len(keys) > 1
        elif not _holds_arrays(leaf):
            return
        name = self._name(keys)
        if isinstance(leaf, Plain):
            self._leaves.plain_values.append(NamedValue(name, leaf.value))
        elif mode is not _EVERYTHING and Mode.SCRATCH in mode and not self._options.keep_scratch:
            self._scratch.append(NamedLeaf(name, leaf, attrs))
        else:
            self._leaves.tensors.append(NamedLeaf(name, leaf, attrs))

    def _reach_branch(self, edge: Edge, keys: list[str], mode: Mode, attrs: Attrs) -> None:
        branch: Branch = edge.child
        if branch in self._ancestors:
            if self._options.refuse_cycles:
                raise Cycle(self._name(keys))
            return
        # A cycle that is to be refused may lie in a branch that holds nothing else.
        seeks_cycle = self._options.refuse_cycles and self._graph.has_cycle
        if branch not in self._with_arrays and not seeks_cycle:
            if Mode.TENSORS_ONLY in mode:
                return
            # A branch with no key of its own, such as the root, is reported by its parts.
            if branch not in self._with_plain_values and edge.key is not None:
                self._leaves.log.add(EMPTY, self._name(keys))
                return
        if branch.own_mode is not None:
            mode = branch.own_mode
        if not self._count_visit(branch, keys, mode):
            return
        if branch.own_name is not None:
            keys = [branch.own_name]
        self._options.check_depth(len(keys))
        self._ancestors.add(branch)
        self._stack.append(_Visit(branch, iter(branch.edges), mode, attrs, keys, len(keys)))

    def _count_visit(self, branch: Branch, keys: list[str], mode: Mode) -> bool:
        """Count one more path into a branch, and say whether to go in."""
        key = branch if mode is _EVERYTHING else (branch, mode)
        visits = self._visits.get(key, 0) + 1
        self._visits[key] = visits
        if visits == 1:
            return True
        if branch.own_name is not None or Mode.FIRST_PATH_ONLY in mode:
            return False
        max_copies = self._options.max_metadata_copies
        is_metadata = branch not in self._with_arrays and not _is_cheap_to_repeat(branch)
        if is_metadata and max_copies is not None and visits > max_copies:
            self._leaves.log.add(REPEATED, self._name(keys))
            return False
        # A few hundred bytes of shared branches can have more paths than any machine can list.
        self._repeats += len(branch.edges)
        if self._options.max_repeats is not None and self._repeats > self._options.max_repeats:
            raise TooManyPaths
        return True

    def _name(self, keys: list[str]) -> str:
        self._name_lengths += sum(map(len, keys)) + len(keys)
        self._options.check_name_lengths(self._name_lengths)
        return ".".join(keys)
