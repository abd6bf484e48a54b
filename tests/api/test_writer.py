import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorpack
from tests.api.test_write import written
from tests.strategies import arrays, orders
from tests.support import refused

A, B = np.arange(6.0).reshape(2, 3), np.arange(5, dtype=np.int8)
LAYOUT = {"a": ("float64", (2, 3)), "b": (np.int8, [5])}


@given(st.lists(arrays(), max_size=4), orders, st.booleans())
def test_a_writer_gives_the_bytes_of_write(values, orders, declared):
    tensors = {f"t{i}": a for i, a in enumerate(values) if not declared or a.dtype != object}
    layout = {name: (a.dtype, a.shape) for name, a in tensors.items()} if declared else None
    with tensorpack.Writer(file := io.BytesIO(), layout=layout, metadata={"k": 1}, **orders) as w:
        for name in reversed(tensors) if declared else tensors:
            w.add(name, tensors[name])
    assert file.getvalue() == written(tensors, metadata={"k": 1}, **orders)


def test_a_layout_is_written_in_place(tmp_path, monkeypatch):
    monkeypatch.delattr("tensorpack._api.writer.copy_into_place")
    attrs = {"a": {"layer": "linear"}}
    with tensorpack.Writer(tmp_path / "x.tpk", layout=LAYOUT, attrs=attrs) as writer:
        writer.add("b", B)
        writer.add("a", A)
    assert (tmp_path / "x.tpk").read_bytes() == written({"a": A, "b": B}, attrs=attrs)


@pytest.mark.parametrize("layout", [None, LAYOUT | {"c": LAYOUT["a"]}])
@pytest.mark.parametrize("attrs", [{}, {"k": 1}, {"text": "x" * 200}])
def test_ties_and_attributes_are_given_as_tensors_are_added(tmp_path, layout, attrs):
    with tensorpack.Writer(tmp_path / "x.tpk", layout=layout) as writer:
        writer.add("a", A, attrs=attrs)
        writer.add("b", B)
        writer.add("c", same_as="a")
    assert (tmp_path / "x.tpk").read_bytes() == written(
        {"a": A, "b": B, "c": A}, attrs={"a": attrs}
    )


def test_a_reused_buffer_is_neither_tied_nor_read_late(tmp_path):
    buffer = np.zeros(3)
    with tensorpack.Writer(tmp_path / "x.tpk") as writer:
        for i in range(3):
            buffer[:] = i
            writer.add(str(i), buffer)
    assert [a[0] for a in tensorpack.load(tmp_path / "x.tpk").values()] == [0, 1, 2]


def test_a_refused_tensor_does_not_spoil_the_writer(tmp_path):
    with tensorpack.Writer(tmp_path / "x.tpk", layout=LAYOUT) as writer:
        writer.add("a", A)
        for code, name, options in (
            ("duplicate_name", "a", {"array": A}),
            ("not_found", "c", {"array": A}),
            ("not_found", "b", {"same_as": "z"}),
            ("bad_argument", "b", {}),
            ("bad_argument", "b", {"array": B[1:]}),
            ("bad_argument", "b", {"array": B.astype(np.uint8)}),
            ("cannot_represent", "b", {"array": B, "attrs": {"k": None}}),
        ):
            with refused(code, "x.tpk"):
                writer.add(name, **options)
        writer.add("b", B)
    assert (tmp_path / "x.tpk").read_bytes() == written({"a": A, "b": B})
    with refused("bad_argument", "closed"):
        writer.add("c", A)


def test_an_unfinished_writer_leaves_nothing(tmp_path):
    with refused("bad_argument", "'b'"), tensorpack.Writer(tmp_path / "x", layout=LAYOUT) as writer:
        writer.add("a", A)
    with pytest.raises(ZeroDivisionError), tensorpack.Writer(tmp_path / "x") as writer:
        writer.add("a", A)
        writer.add("b", 1 / 0)
    tensorpack.Writer(tmp_path / "x").add("a", A)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("entry", [("string", (1,)), ("float32", (-1,)), ("real", (1,)), 3, ()])
def test_a_bad_layout_is_refused_at_once(tmp_path, entry):
    with refused("bad_argument", "'a'"):
        tensorpack.Writer(tmp_path / "x.tpk", layout={"a": entry})


@pytest.mark.parametrize("layout", [None, LAYOUT])
def test_a_change_of_folder_does_not_move_the_file(tmp_path, monkeypatch, layout):
    other = tmp_path / "other"
    other.mkdir()
    (other / "x.tpk").write_bytes(b"precious")
    monkeypatch.chdir(tmp_path)
    with tensorpack.Writer("x.tpk", layout=layout) as writer:
        writer.add("a", A)
        monkeypatch.chdir(other)
        writer.add("b", B)
    assert (tmp_path / "x.tpk").read_bytes() == written({"a": A, "b": B})
    assert (other / "x.tpk").read_bytes() == b"precious"


def test_a_second_name_may_come_before_the_first_in_the_layout(tmp_path):
    layout = {"c": LAYOUT["a"], "empty": ("int8", (0,)), **LAYOUT}
    with tensorpack.Writer(tmp_path / "x.tpk", layout=layout) as writer:
        writer.add("b", B)
        writer.add("a", A)
        writer.add("empty", B[:0])
        writer.add("c", same_as="a")
    assert (tmp_path / "x.tpk").read_bytes() == written({"c": A, "empty": B[:0], "a": A, "b": B})


def test_another_formats_extension_is_warned_of(tmp_path):
    with pytest.warns(tensorpack.TensorPackWarning, match="unpack"):
        writer = tensorpack.Writer(tmp_path / "x.safetensors")
    writer.close()
    assert (tmp_path / "x.safetensors").read_bytes() == written({})
