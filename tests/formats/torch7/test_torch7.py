"""Torch7 files give what torchfile reads, or what NumPy says of the values that were written."""

import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tensorpack
from tensorpack._formats.torch7 import scanner as ascii_encoding
from tests.formats.torch7.torch7_writer import (
    ENCODINGS,
    TYPES,
    Function,
    Object,
    Storage,
    View,
    dumps,
)
from tests.support import SOURCES, all_facts, facts, peak_megabytes, refused

SAMPLES = SOURCES / "torch7"
W = np.float32([[1, 2, 3], [4, 5, 6]])
each_encoding = pytest.mark.parametrize("encoding", ENCODINGS)


def load(data):
    return tensorpack.load(io.BytesIO(data))


def pack(source, **options):
    """The packed file, and the names in its notes by kind. `source` is a path or a Lua value."""
    source = source if hasattr(source, "read_bytes") else io.BytesIO(dumps(source))
    report = tensorpack.pack(source, target := io.BytesIO(), **options)
    notes = {}
    for note in report.notes:
        notes.setdefault(note.kind, []).extend(note.names)
    return tensorpack.read(target), notes


def oracle(path):
    torchfile = pytest.importorskip("torchfile")
    torchfile.xrange = range  # its 8-byte longs, which Windows needs, are written for Python 2
    return torchfile.load(str(path), use_list_heuristic=False, force_8bytes_long=True)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@st.composite
def views(draw):
    """Any view of a storage, and its values by NumPy's own strides."""
    dtype = np.dtype(draw(st.sampled_from(list(TYPES))))
    shape = draw(arrays.array_shapes(max_dims=4, max_side=3))
    strides, offset = [draw(st.integers(0, 6)) for _ in shape], draw(st.integers(0, 3))
    size = offset + 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
    drawn = "int32" if dtype == "int64" else dtype  # a 4-byte long holds no more
    values = draw(arrays.arrays(drawn, size, elements={"allow_nan": False})).astype(dtype)
    steps = [s * dtype.itemsize for s in strides]
    want = np.lib.stride_tricks.as_strided(values[offset:], shape, steps)
    return View(Storage(values), shape, strides, offset), want


@given(st.lists(views(), min_size=1, max_size=3), st.sampled_from(ENCODINGS), st.integers(30, 90))
def test_any_view_in_any_encoding_has_its_own_elements(cases, encoding, piece):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ascii_encoding, "_PIECE", piece)
        found = load(dumps([view for view, _ in cases], encoding))
    assert all_facts(found) == {str(n): facts(want) for n, (_, want) in enumerate(cases, 1)}


@pytest.mark.parametrize(
    "name", ["flat_get_parameters", "conv_mm_2d_weights", "batchnorm_running_var"]
)
def test_a_models_state_equals_torchfiles(name):
    layers = oracle(SAMPLES / f"{name}.t7")[b"modules"]
    want = {
        f"{position}.{field}": layer[field.encode()]
        for position, layer in layers.items()
        for field in ("weight", "bias", "running_mean", "running_var")
        if field.encode() in layer._obj
    }
    found = tensorpack.load(SAMPLES / f"{name}.t7")
    assert len(want) >= 6
    assert all_facts({name: found[name] for name in want}) == all_facts(want)


def test_write_takes_the_table_that_torchfile_loads(tmp_path):
    table = oracle(SAMPLES / "views_strided.t7")
    tensorpack.write(tmp_path / "out.tpk", table)
    want = {key.decode(): facts(array) for key, array in table.items()}
    assert all_facts(tensorpack.load(tmp_path / "out.tpk")) == want
    assert all_facts(tensorpack.load(SAMPLES / "views_strided.t7")) == want


def test_write_names_torchfiles_nested_tables_as_pack_does(tmp_path):
    (tmp_path / "in.t7").write_bytes(dumps({"layers": [{"w": W}, {"w": W.T}]}))
    tensorpack.write(tmp_path / "out.tpk", oracle(tmp_path / "in.t7"))
    want = all_facts({"layers.1.w": W, "layers.2.w": W.T})
    assert all_facts(tensorpack.load(tmp_path / "out.tpk")) == want
    assert all_facts(tensorpack.load(tmp_path / "in.t7")) == want


def test_a_grouped_convolution_is_described():
    sizes = {"nInputPlane": 4, "nOutputPlane": 6, "kH": 3, "kW": 5, "dH": 2, "dW": 1, "padW": 2}
    conv = Object(
        "cudnn.SpatialConvolution", weight=zeros(6, 2, 3, 5), bias=zeros(6), groups=2, **sizes
    )
    file, _ = pack(conv)
    both = {"op": "cudnn.SpatialConvolution", "layer": "conv", "groups": 2, "spatial_axes": 2}
    assert file.info("bias").attrs == {**both, "role": "bias"}
    assert file.info("weight").attrs == {
        **both,
        "role": "weight",
        "kernel_shape": [3, 5],
        "strides": [2, 1],
        "pads": [0, 2, 0, 2],
        "dilations": [1, 1],
    }


@pytest.mark.parametrize(
    ("kind", "shape", "want"),
    [
        ("SpatialConvolutionMM", (6, 60), {"layer": "conv", "kernel_shape": [3, 5], "groups": 1}),
        ("SpatialFullConvolution", (4, 6, 3, 5), {"layer": "conv_transpose", "groups": 1}),
        ("VolumetricConvolution", (6, 4, 2, 3, 5), {"kernel_shape": [2, 3, 5], "spatial_axes": 3}),
        ("Linear", (6, 4), {"layer": "linear", "in_out": False}),
        ("LookupTable", (6, 4), {"layer": "embedding"}),
        ("SpatialConvolution", (4, 3, 5, 6), {"layer": None}),  # its shape belies its fields
        ("TemporalConvolution", (6, 20), {"layer": None}),
    ],
)
def test_a_weight_says_what_its_class_and_shape_show(kind, shape, want):
    sizes = {"nInputPlane": 4, "nOutputPlane": 6, "kT": 2, "kH": 3, "kW": 5}
    file, _ = pack(Object(f"nn.{kind}", weight=zeros(*shape), **sizes))
    assert {key: file.info("weight").attrs.get(key) for key in want} == want


VOLUME = {"nInputPlane": 2, "nOutputPlane": 2, "kT": 3, "kH": 3, "kW": 3, "pT": 1, "pH": 2, "pW": 3}


def test_an_old_volumetric_full_convolution_states_its_other_axes():
    file, _ = pack(Object("nn.VolumetricFullConvolution", weight=zeros(2, 2, 3, 3, 3), **VOLUME))
    attrs = file.info("weight").attrs
    assert "layer" not in attrs
    assert (attrs["layer_kind"], attrs["axes"]) == ("conv_transpose", "goi123")


def test_a_volumetric_full_convolution_may_have_its_padding_under_the_old_names():
    layer = Object("nn.VolumetricFullConvolution", weight=zeros(2, 2, 3, 3, 3), adjW=0, **VOLUME)
    assert pack(layer)[0].info("weight").attrs["pads"] == [1, 2, 3, 1, 2, 3]


@pytest.mark.parametrize(
    ("kind", "pads"),
    [
        ("SpatialConvolution", [2, 2, 2, 2]),
        ("SpatialConvolutionMM", [2, 2, 2, 2]),
        ("SpatialFullConvolution", [0, 1, 0, 1]),
    ],
)
def test_the_old_padding_field_counts_exactly_where_nn_lets_it(kind, pads):
    sizes = {"nInputPlane": 2, "nOutputPlane": 2, "kH": 3, "kW": 3, "padH": 0, "padW": 1}
    layer = Object(f"nn.{kind}", weight=zeros(2, 2, 3, 3), padding=2, **sizes)
    assert pack(layer)[0].info("weight").attrs["pads"] == pads


def test_an_old_batch_norms_std_is_marked_as_an_inverse():
    attrs = pack(SAMPLES / "batchnorm_old_running_std.t7")[0].info("2.running_std").attrs
    assert (attrs["layer"], attrs["role"]) == ("batch_norm", "running_inv_std")
    assert attrs["epsilon"] == 1e-5


def test_scratch_is_noted_and_kept_on_request():
    layer = Object("nn.CMul", weight=W, odd=W + 1, gradWeight=W + 2, output=[W + 3], _tmp=W + 4)
    model = {"net": layer, "output": W + 5}
    scratch = ["net._tmp", "net.gradWeight", "net.output.1"]
    file, notes = pack(model)
    assert (list(file), notes) == (["net.odd", "net.weight", "output"], {"scratch": scratch})
    file, notes = pack(model, all=True)
    assert (set(file), notes) == ({"net.odd", "net.weight", "output", *scratch}, {})


def test_a_field_of_an_unknown_class_is_not_scratch_for_its_name():
    fields = {"std": W, "indices": W + 1, "_mean": W + 2, "grades": W + 3}
    file, notes = pack(Object("nn.Mine", **fields, gradStd=W + 4, output=W + 5))
    assert (set(file), notes) == (set(fields), {"scratch": ["gradStd", "output"]})


def test_a_layer_in_a_private_field_is_not_scratch():
    file, _ = pack(Object("nn.Wrapper", _inner=Object("nn.Linear", weight=W, gradWeight=W + 1)))
    assert list(file) == ["_inner.weight"]


def test_positions_come_first_and_in_order():
    file, _ = pack({"b": W, 10: W, "a": W, 9: W, True: W})
    assert list(file) == ["9", "10", "a", "b", "true"]


def test_equal_views_of_one_storage_are_tied():
    storage = Storage(np.arange(4.0))
    found = load(dumps([View(storage, (2,), (1,), offset) for offset in (0, 0, 2)]))
    assert found["1"] is found["2"]
    assert found["3"].tolist() == [2, 3]


def test_a_named_module_has_one_name_however_it_is_reached():
    shared = Object("nn.Linear", weight=W, name="fc")
    twins = [Object("nn.Linear", weight=W + n, name="twin") for n in (1, 2)]
    file, notes = pack(Object("nn.Sequential", modules=[shared, *twins, shared]))
    assert (list(file), notes) == (["fc.weight", "2.weight", "3.weight"], {})


def test_an_old_graph_is_numbered_like_a_new_one():
    old, new = (pack(SAMPLES / f"nngraph_{n}.t7")[0] for n in ("old_no_modules", "gmodule"))
    assert list(old) == list(new)


def test_scalars_outside_modules_are_metadata():
    layer = Object("nn.Linear", weight=W, train=True)
    file, _ = pack({"epoch": 12, "opt": {"rate": 0.5, "cuda": True, "data": "é"}, "net": layer})
    assert file.metadata == {"epoch": 12, "opt.cuda": True, "opt.data": "é", "opt.rate": 0.5}
    assert type(file.metadata["epoch"]) is int


def test_a_tensor_that_only_a_function_holds_is_reported():
    layer = Object("nn.Mine", weight=W, harmless=Function(W), hook=Function({"hidden": W + 1}))
    file, notes = pack({"net": layer, "f": Function()})
    assert (list(file), notes) == (["net.weight"], {"left_out": ["f", "net.hook"]})


def test_a_tensor_used_as_a_key_is_kept():
    file, _ = pack({Storage(np.float32([7])): W})
    assert all_facts(file) == all_facts({"<value 1>": W, "<key 1>": np.float32([7])})


def test_tables_that_point_at_each_other_give_every_path_without_a_cycle():
    a, b = {"w": W}, {"w": W + 1}
    a["peer"], b["peer"] = b, a
    assert list(pack({"a": a, "b": b})[0]) == ["a.peer.w", "a.w", "b.peer.w", "b.w"]


def test_a_dense_web_of_tables_keeps_every_tensor():
    tables = [{"w": np.float32([n])} for n in range(12)]
    for table in tables:
        table.update({f"t{n}": other for n, other in enumerate(tables)})
    assert {array.item() for array in load(dumps(tables[0])).values()} == set(range(12))


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


def test_sharing_that_would_explode_is_refused():
    with refused("limit", "--no-limit"):
        load(dumps(doubled(W, 60)))


def test_sharing_with_nothing_under_it_costs_nothing():
    assert list(load(dumps({"w": W, "empty": doubled([], 60)}))) == ["w"]


def test_a_broadcast_that_would_explode_is_refused():
    with refused("limit", "--no-limit"):
        load(dumps(View(Storage(np.float32([1])), (2**20, 2**20), (0, 0))))


def test_nesting_past_the_limit_is_refused_unless_lifted():
    link = struct.pack("<3i", 1, 2, 1) + b"k"
    chain = b"".join(struct.pack("<2i", 3, n + 1) + link for n in range(10_001)) + dumps(7)
    with refused("limit", "nested"):
        load(chain)
    tensorpack.pack(io.BytesIO(chain), target := io.BytesIO(), no_limit=True)
    assert list(tensorpack.read(target).metadata.values()) == [7]


@pytest.mark.parametrize(
    ("strides", "offset"), [((3, 1), 1), ((4, 1), 0), ((3, -1), 2), ((3, 1), -1)]
)
def test_a_view_outside_its_storage_is_refused(strides, offset):
    with refused("bad_source", "'w'", "outside its storage of 6 elements"):
        load(dumps({"w": View(Storage(W.ravel()), (2, 3), strides, offset)}))


@each_encoding
@pytest.mark.parametrize(
    "value",
    [{"net": Object("nn.Linear", weight=W / 7), "b": np.uint8([10, 13])}, W[0], Storage(W[0])],
    ids=["model", "tensor", "storage"],
)
def test_a_file_cut_anywhere_is_called_cut(value, encoding):
    data = dumps(value, encoding)
    for size in range(4, len(data)):
        with refused("truncated"):
            tensorpack.pack(io.BytesIO(data[:size]), io.BytesIO(), format="torch7")


@each_encoding
def test_anything_after_the_first_value_is_refused(encoding):
    with refused("bad_source", "more after its end"):
        load(dumps(W, encoding) * 2)


@pytest.mark.parametrize("first", [{"version": 2}, 3, W])
def test_a_class_that_saves_itself_its_own_way_is_named(first):
    model = {"a": Object("my.Plain", w=W), "b": Object("nn.Odd", first, weight=W), "c": W + 1}
    with refused("bad_source", "'nn.Odd'", "plain table"):
        load(dumps(model))


def ascii_storage(dtype, line):
    template = dumps(Storage(np.full(len(line.split()), 7, dtype)), "ascii")
    return template[: template.rindex(b"\n", 0, -1) + 1] + line + b"\n"


def test_numbers_as_any_c_library_prints_them_are_read():
    (found,) = load(ascii_storage("f4", b"1.#INF -1.#IND -nan(ind) -inf 0,5 -0 1e-005")).values()
    want = np.float32([np.inf, -np.nan, -np.nan, -np.inf, 0.5, -0.0, 1e-5])
    assert facts(found) == facts(want)


@pytest.mark.parametrize(
    ("dtype", "line"), [("f4", b"1 2x"), ("f4", b"1 1e39"), ("i2", b"1 70000"), ("i4", b"1 2.5")]
)
def test_text_that_is_no_number_of_the_type_is_refused(dtype, line):
    with refused("bad_source", "storage near byte"):
        load(ascii_storage(dtype, line))


def test_an_editors_mark_and_blank_lines_change_nothing():
    assert all_facts(load(b"\xef\xbb\xbf" + dumps({"w": W}, "ascii") + b"\n\n")) == {"w": facts(W)}


@pytest.mark.large
@pytest.mark.linux
@pytest.mark.parametrize("layers", [1, 500])
def test_two_gigabytes_in_one_storage_pack_in_little_memory(layers, tmp_path):
    count, source = 2**29, tmp_path / "big.t7"
    marker, each = Storage(np.float32([1.5])), count // layers
    data = dumps([View(marker, (each,), (1,), count - each * (n + 1)) for n in range(layers)])
    before, after = data.split(struct.pack("<qf", 1, 1.5))
    with source.open("wb") as file:
        file.write(before + struct.pack("<q", count))
        file.seek(4 * (count - 1), io.SEEK_CUR)
        file.write(struct.pack("<f", 1.5) + after)
    assert peak_megabytes("pack", source, tmp_path / "big.tpk") < 200
    assert tensorpack.read(tmp_path / "big.tpk").slice("1")[-2:].tolist() == [0, 1.5]
    (tmp_path / "big.tpk").unlink()
