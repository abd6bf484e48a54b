"""The walk names every leaf of a tree, or reports it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorpack._source.graph import Branch, Edge, Mode, Plain, TensorLeaf, link_objects
from tensorpack._source.walk import Cycle, TooManyPaths, WalkOptions, walk


class Weight:
    """Stands for a tensor."""


def describe(value):
    """Dicts are branches, in which a key that starts with "_" holds scratch."""
    if isinstance(value, Weight):
        return TensorLeaf(value)
    if not isinstance(value, dict):
        return Plain(value)
    modes = {key: Mode.SCRATCH if key.startswith("_") else Mode.EVERYTHING for key in value}
    return Branch([Edge(key, child, modes[key]) for key, child in value.items()])


def walked(root, **options):
    return walk(link_objects(root, describe), WalkOptions(**options))


def names(content):
    return [named.name for named in content.tensors]


def reported(content):
    return [(topic.kind, name) for topic, name in content.log.entries()]


def test_leaves_get_dotted_names_in_order():
    content = walked({"b": {"w": Weight(), "n": 3}, "a": Weight()}, root_name="top")
    assert names(content) == ["top.b.w", "top.a"]
    assert content.plain_values == [("top.b.n", 3)]


def test_a_shared_value_is_described_once_and_has_every_name():
    inner = {"w": Weight()}
    content = walked({"a": inner, "b": inner})
    assert names(content) == ["a.w", "b.w"]
    assert content.tensors[0].leaf is content.tensors[1].leaf


def test_a_branch_that_holds_nothing_is_reported_at_its_top():
    assert reported(walked({"w": Weight(), "a": {"b": {}, "c": {}}})) == [("left_out", "a")]
    assert reported(walked({"a": {}, "b": {}})) == [("left_out", "a"), ("left_out", "b")]


def test_scratch_is_reported_unless_it_is_kept_under_some_name():
    weight = Weight()
    root = {"_again": weight, "w": weight, "_grad": Weight()}
    assert reported(walked(root)) == [("scratch", "_grad")]
    assert names(walked(root, keep_scratch=True)) == ["_again", "w", "_grad"]


def test_a_cycle_is_cut_or_refused_as_the_caller_chooses():
    root = {"w": Weight()}
    root["inner"] = {"parent": root, "n": 1}
    assert names(walked(root)) == ["w"]
    with pytest.raises(Cycle, match=r"inner\.parent"):
        walked(root, refuse_cycles=True)


def test_metadata_past_its_number_of_copies_is_reported():
    settings = {"a": 1, "b": 2}
    content = walked({"x": settings, "y": settings}, max_metadata_copies=1)
    assert content.plain_values == [("x.a", 1), ("x.b", 2)]
    assert reported(content) == [("left_out", "y")]


def test_too_many_paths_are_refused():
    root = Weight()
    for _ in range(40):
        root = {"left": root, "right": root}
    with pytest.raises(TooManyPaths):
        walked(root, max_repeats=1000)


@given(st.lists(st.lists(st.integers(0, 7), max_size=6), min_size=8, max_size=8))
def test_every_tensor_that_can_be_reached_has_a_name_that_leads_to_it(links):
    tables = [{"w": Weight()} for _ in links]
    for table, targets in zip(tables, links, strict=True):
        table.update({f"t{target}": tables[target] for target in targets})
    reachable = {0}
    for _ in links:
        reachable |= {target for position in reachable for target in links[position]}

    # Eight tables with no cycle have at most 128 paths, so denser webs take the fallback.
    content = walked(tables[0], max_repeats=1000)
    assert {named.leaf.tensor for named in content.tensors} == {tables[n]["w"] for n in reachable}
    for named in content.tensors:
        value = tables[0]
        for key in named.name.split("."):
            value = value[key]
        assert value is named.leaf.tensor
