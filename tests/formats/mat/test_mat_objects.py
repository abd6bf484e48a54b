"""`classdef` objects in MAT files. test_sources.py checks the values of the fixtures used here."""

import io
import struct

import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, all_facts, facts

REFERENCE_MARK = 0xDD000000
STORED = 1


def pack(source):
    report = tensorpack.pack(source, target := io.BytesIO())
    return tensorpack.read(target), {note.kind: note.names for note in report.notes}


def element(kind, data):
    return struct.pack("<2I", kind, len(data)) + data + bytes(-len(data) % 8)


def array(array_class, shape, content, name=b""):
    size = element(5, struct.pack("<2i", *shape)) if shape else b""
    flags = element(6, struct.pack("<2I", array_class, 0))
    return element(14, flags + size + element(1, name) + content)


def column(dtype, numbers, name=b""):
    array_class, kind = {"u1": (9, 2), "u4": (13, 6), "u8": (15, 13), "f8": (6, 9)}[dtype]
    data = np.array(numbers, f"<{dtype}").tobytes()
    return array(array_class, (len(numbers), 1), element(kind, data), name)


def cell(*items):
    return array(1, (len(items), 1), b"".join(items))


def record(**fields):
    names = b"".join(name.encode().ljust(32, b"\0") for name in fields)
    start = element(5, struct.pack("<i", 32)) + element(1, names)
    return array(2, (1, 1), start + b"".join(fields.values()))


def opaque(content, name=b"", system=b"MCOS"):
    return array(17, None, element(1, system) + element(1, b"Class") + content, name)


def reference(*numbers, name=b""):
    return column("u4", [REFERENCE_MARK, 2, len(numbers), 1, *numbers, 1], name)


def file_of(class_name, *objects, defaults=None, version=4, others=b""):
    """A file whose variable `x` is the first of these objects, each a dict of properties."""
    names = [class_name]
    stored = []
    lists = [0, 0]
    entries = [0] * 6
    is_saveobj = list(objects[0]) == ["any"]
    for number, properties in enumerate(objects, 1):
        entries += [1, 0, 0, number, 0, 0] if is_saveobj else [1, 0, 0, 0, number, 0]
        lists.append(len(properties))
        for name, value in properties.items():
            names.append(name)
            lists += [len(names), STORED, len(stored)]
            stored.append(value)
        lists += [0] * (len(lists) % 2)
    text = "".join(f"{name}\0" for name in names).encode()
    regions = [[0] * 4 + [0, 1, 0, 0], lists, entries, lists, []]
    parts = [text, *(np.array(words, "<u4").tobytes() for words in regions)]
    starts = 40 + np.cumsum([len(part) for part in parts])
    catalogue = struct.pack("<10I", version, len(names), *starts, 0, 0) + b"".join(parts)
    all_defaults = cell(record(), record(**defaults or {}))
    items = cell(column("u1", list(catalogue)), element(14, b""), *stored, all_defaults)
    subsystem = column("u1", list(b"\0\1IM\0\0\0\0" + record(MCOS=opaque(items))))
    header = b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM"
    return io.BytesIO(header + opaque(reference(1), b"x") + others + subsystem)


def test_only_a_layer_with_the_standard_axes_has_the_attribute_layer():
    file, notes = pack(SOURCES / "mat/matio_networks.mat")
    assert [name for name in file if "layer" in file.info(name).attrs] == ["dlnet.fc.Weights"]
    assert file.info("dlnet.fc.Weights").attrs["in_out"] is False
    attrs = {"op": "BatchNormalizationLayer", "node": "bn", "role": "running_mean"}
    attrs |= {"layer_kind": "batch_norm", "axes": "o", "axis_sizes": [4], "epsilon": 1e-5}
    assert file.info("net.bn.TrainedMean").attrs == attrs
    assert notes == {"left_out": ("dlnet.Connections",)}


def test_version_7_3_gives_the_same_objects():
    pytest.importorskip("h5py")
    want, _ = pack(SOURCES / "mat/matio_objects.mat")
    file, notes = pack(SOURCES / "mat/matio_objects_v73.mat")
    assert (all_facts(file), file.metadata, notes) == (all_facts(want), want.metadata, {})


def test_a_property_that_was_never_set_has_its_default():
    defaults = {"a": column("f8", [1]), "b": column("f8", [2])}
    file, _ = pack(file_of("Model", {"b": column("f8", [3])}, defaults=defaults))
    assert all_facts(file) == all_facts({"x.a": [[1.0]], "x.b": [[3.0]]})


def test_objects_that_refer_to_each_other_are_named_once():
    parent = {"w": column("f8", [1]), "children": reference(2, 3)}
    children = [{"w": column("f8", [number]), "parent": reference(1)} for number in (2, 3)]
    file, _ = pack(file_of("Node", parent, *children))
    want = {"x.w": [[1.0]], "x.children.0.w": [[2.0]], "x.children.1.w": [[3.0]]}
    assert all_facts(file) == all_facts(want)


def test_a_dense_graph_of_objects_keeps_each_array_once():
    everyone = reference(*range(1, 25))
    nodes = [{"w": column("f8", [number]), "neighbours": everyone} for number in range(24)]
    file, notes = pack(file_of("Node", *nodes))
    assert sorted(array.item() for array in file.values()) == list(range(24))
    assert list(notes) == ["left_out"]


def test_a_variable_that_only_looks_like_a_reference_is_kept():
    file, _ = pack(file_of("Model", {"w": column("f8", [1])}, others=reference(1, name=b"y")))
    assert file["y"].ravel().tolist() == [REFERENCE_MARK, 2, 1, 1, 1, 1]


def test_a_missing_string_becomes_empty_with_a_note():
    text = int.from_bytes("hi".encode("utf-16-le"), "little")
    file, notes = pack(file_of("string", {"any": column("u8", [1, 2, 1, 2, 2**64 - 1, 2, text])}))
    assert (file["x"].tolist(), notes) == ([["", "hi"]], {"converted": ("x",)})


@pytest.mark.parametrize("class_name", ["dlnetwork", "dlarray", "table", "string", "gpuArray"])
def test_a_class_in_an_unexpected_form_keeps_its_arrays(class_name):
    file, _ = pack(file_of(class_name, {"any": record(Layers=column("f8", [7]))}))
    assert all_facts(file) == {"x.Layers": facts([[7.0]])}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (lambda w: file_of("Model", {"a": column("f8", [1])}, version=9, others=w), "x"),
        (lambda w: file_of("Model", {"a": reference(5)}, others=w), "x.a"),
        (lambda w: file_of("Model", {"a": opaque(cell(), system=b"java")}, others=w), "x.a"),
        (lambda w: file_of("matlab.ui.Figure", {"a": column("f8", [1])}, others=w), "x"),
    ],
    ids=["later version", "no such object", "java", "figure"],
)
def test_an_object_that_is_not_read_is_reported_and_the_rest_is_kept(source, name):
    file, notes = pack(source(column("f8", [1], b"w")))
    assert (list(file), notes) == (["w"], {"left_out": (name,)})
