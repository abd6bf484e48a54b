"""ONNX values, in every place and encoding, against the `onnx` package."""

import hashlib
import io
import os
import struct
import warnings

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import tensorpack
from tensorpack._base.dtypes import BY_CODE, BY_NAME
from tensorpack._formats._shared.protobuf.framing import sized_prefix
from tests.support import SOURCES, all_facts, facts, peak_megabytes, python, refused

LEGACY = SOURCES / "onnx/torch_export_legacy_grouped_conv.onnx"
# Earlier releases of onnx have fewer types, and no NumPy arrays of those that NumPy lacks.
NARROW_ARRAYS = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16).name == "bfloat16"


def require_onnx_arrays_of(dtype_name):
    """Skip the test unless the installed onnx has this type, and arrays of it."""
    dtype = BY_NAME[dtype_name]
    if not dtype.in_numpy and not (NARROW_ARRAYS and dtype.code in TensorProto.DataType.values()):
        pytest.skip(f"onnx {onnx.__version__} has no arrays of {dtype_name}")


def graph_of(nodes=(), weights=(), inputs=(), outputs=(), **more):
    def declared(names):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]

    if isinstance(weights, dict):
        weights = [numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items()]
    return helper.make_graph(nodes, "g", declared(inputs), declared(outputs), weights, **more)


def model_of(*arguments, opset=21, functions=(), **more):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = graph_of(*arguments, **more)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def constant(name, array):
    return make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(array)))


def packed(model, **options):
    """The .tpk of a model or of its bytes, opened, and the report."""
    data, target = model if isinstance(model, bytes) else model.SerializeToString(), io.BytesIO()
    report = tensorpack.pack(io.BytesIO(data), target, format="onnx", **options)
    return tensorpack.read(target), report


def attrs_of(model, **options):
    file = packed(model, **options)[0]
    return {name: dict(file.info(name).attrs) for name in file}


def field(number, body):
    return sized_prefix(number, len(body)) + body


def with_initializer(tensor_bytes):
    """A model's bytes around a TensorProto that no protobuf library would write."""
    return model_of().SerializeToString() + field(7, field(5, tensor_bytes))


def random_array(code, shape, seed):
    rng, dtype = np.random.default_rng(seed), helper.tensor_dtype_to_np_dtype(code)
    size = int(np.prod(shape))
    if code == TensorProto.STRING:
        return np.array(["é" * n for n in range(9)], object)[rng.integers(0, 9, size)].reshape(
            shape
        )
    bits = {"bool": 1, "int2": 2, "int4": 4, "float4": 4, "float6": 6}
    width = bits.get(dtype.name.removeprefix("u").split("_")[0], 8)
    array = rng.integers(0, 1 << width, size * dtype.itemsize, np.uint8).view(dtype).reshape(shape)
    with np.errstate(all="ignore"):  # make_tensor goes through Python floats, which change NaNs
        return np.where(array == array, array, np.ones((), dtype))


@pytest.mark.parametrize("code", range(1, 29), ids=lambda code: BY_CODE[code].name)
@settings(max_examples=8)
@given(
    st.sampled_from([(), (0, 3), (1,), (3, 7), (5, 101), (70_001,)]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 99),
)
def test_every_type_is_what_onnx_reads(code, shape, typed, in_node, seed):
    require_onnx_arrays_of(BY_CODE[code].name)
    if typed and not NARROW_ARRAYS and BY_CODE[code].kind in ("complex", "string"):
        return  # those releases also fail to put such arrays in a typed field and read them back
    array = random_array(code, shape, seed)
    with np.errstate(all="ignore"):
        if typed:
            proto = helper.make_tensor("w", code, shape, array.reshape(-1))
        else:
            proto = numpy_helper.from_array(array, "w")
    nodes = [make_node("Constant", [], ["w"], value=proto)]
    file, _ = packed(model_of(nodes) if in_node else model_of([], [proto]))
    assert facts(file["w"]) == facts(numpy_helper.to_array(proto))


def test_typed_fields_stream_across_the_writers_chunks():
    arrays = {"i": random_array(TensorProto.INT64, (300_001,), 0), "f": floats(600_001)}
    words = [f"word {n}" * 20 for n in range(15_000)] + ["x" * 3_000_000, ""]
    nodes = [
        make_node("Constant", [], ["i"], value_ints=[0]),
        make_node("Constant", [], ["f"], value_floats=[0.0]),
        make_node("Constant", [], ["s"], value_strings=words),
        make_node("Constant", [], ["one"], value_string="y" * 1000),
    ]
    nodes[0].attribute[0].ints[:] = arrays["i"].tolist()  # make_node checks each item, slowly
    nodes[1].attribute[0].floats[:] = arrays["f"].tolist()
    typed = TensorProto(
        name="t", data_type=TensorProto.INT64, dims=[300_001], int64_data=arrays["i"].tolist()
    )
    more = {"t": arrays["i"], "s": np.array(words, object), "one": np.array("y" * 1000, object)}
    assert all_facts(packed(model_of(nodes, [typed]))[0]) == all_facts({**arrays, **more})


@pytest.mark.parametrize("repeats", [1, 200])
def test_packed_and_unpacked_items_mix_and_nans_keep_their_bits(repeats):
    nan, one = struct.pack("<I", 0x7F800001), struct.pack("<f", 1)
    proto = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3 * repeats])
    items = (b"\x25" + nan + field(4, one + one)) * repeats
    file, _ = packed(with_initializer(items + proto.SerializeToString()))
    assert file["w"].tobytes() == (nan + one + one) * repeats


def test_the_last_raw_data_counts():
    proto = numpy_helper.from_array(floats(100), "w")
    data = with_initializer(field(9, bytes(800)) + proto.SerializeToString())
    expected = numpy_helper.to_array(onnx.load_from_string(data).graph.initializer[0])
    assert facts(packed(data)[0]["w"]) == facts(expected)


def test_names_and_strings_that_are_not_utf8_are_kept():
    proto = TensorProto(data_type=TensorProto.STRING, dims=[1], string_data=[b"\xff\0"])
    file, report = packed(with_initializer(proto.SerializeToString() + field(8, b"w\xfe")))
    assert file["w\\xfe"].tolist() == ["\udcff\0"]
    assert [note.kind for note in report.notes] == ["renamed"]


def test_the_duplicate_initializer_that_onnxruntime_uses_has_the_name():
    onnxruntime = pytest.importorskip("onnxruntime")
    copies = [numpy_helper.from_array(floats(3, seed=seed), "w") for seed in range(3)]
    model = model_of([make_node("Neg", ["w"], ["y"])], copies, outputs=["y"])
    (negated,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    file, report = packed(model)
    (note,) = (note for note in report.notes if "onnxruntime passes over" in note.message)
    assert (list(file), note.names) == (["w", "w_2", "w_3"], ("w_2", "w_3"))
    assert facts(file["w"]) == facts(-negated)


def test_only_clashing_names_get_a_scope():
    def branch(seed, **more):
        return graph_of([], {"w": floats(2, seed=seed), **more})

    choose = make_node("If", ["c"], ["y"], "pick", then_branch=branch(1, v=floats(3)))
    choose.attribute.append(helper.make_attribute("else_branch", branch(2)))
    function = helper.make_function("f", "Shift", [], ["w"], [constant("w", floats(4))], [])
    file, report = packed(model_of([choose], {"w": floats(2)}, functions=[function]))
    assert all_facts(file) == all_facts(
        {
            "w": floats(2),
            "pick/then_branch/w": floats(2, seed=1),
            "v": floats(3),
            "pick/else_branch/w": floats(2, seed=2),
            "Shift/w": floats(4),
        }
    )
    assert [(note.kind, len(note.names)) for note in report.notes] == [("renamed", 3)]


def test_tensors_in_any_attribute_and_in_training_graphs_are_kept():
    a, b = (numpy_helper.from_array(floats(n)) for n in (100, 2))
    function = helper.make_function(
        "f", "F", [], [], [], [], attribute_protos=[helper.make_attribute("k", b)]
    )
    node = make_node("Custom", [], ["y"], "n", domain="mine", table=a, tables=[a, b])
    model = model_of([node], functions=[function])
    model.training_info.add().algorithm.CopyFrom(graph_of([], {"rate": floats(1)}))
    sizes = {"n.table": 100, "n.tables.0": 100, "n.tables.1": 2, "rate": 1, "F.k": 2}
    assert all_facts(packed(model)[0]) == all_facts({n: floats(s) for n, s in sizes.items()})


def test_what_is_not_kept_is_noted():
    node = make_node("LinearRegressor", [], ["y"], domain="ai.onnx.ml", coefficients=[1.0, 2.0])
    data = model_of([node]).SerializeToString() + field(7, field(99, b"new"))
    lost = [note.names for note in packed(data)[1].notes if note.kind == "left_out"]
    assert lost == [("field 99 of the graph",), ("y.coefficients",)]


def test_model_properties_become_metadata():
    model = model_of()
    model.producer_name = "maker"
    helper.set_model_props(model, {"labels": "cat,dog"})
    assert dict(packed(model)[0].metadata) == {"labels": "cat,dog", "producer_name": "maker"}


def sparse(values, indices, dims):
    parts = numpy_helper.from_array(values, "w"), numpy_helper.from_array(np.array(indices))
    return model_of(sparse_initializer=[helper.make_sparse_tensor(*parts, dims)])


def test_a_large_sparse_tensor_is_made_in_pieces():
    expected, at = np.zeros((3, 1 << 20), np.float32), [[2, 5], [0, 1], [1, (1 << 20) - 1]]
    expected[tuple(np.transpose(at))] = floats(3)
    assert facts(packed(sparse(floats(3), at, expected.shape))[0]["w"]) == facts(expected)


@pytest.mark.parametrize("code", range(1, 29), ids=lambda code: BY_CODE[code].name)
def test_a_sparse_tensor_may_be_of_any_type(code):
    require_onnx_arrays_of(BY_CODE[code].name)
    values = random_array(code, (3,), seed=1)
    expected = np.full(6, "", object) if code == TensorProto.STRING else np.zeros(6, values.dtype)
    expected[[4, 0, 3]] = values
    file, _ = packed(sparse(values, [[1, 1], [0, 0], [1, 0]], [2, 3]))
    assert facts(file["w"]) == facts(expected.reshape(2, 3))


@pytest.mark.parametrize(
    ("indices", "words"),
    [([0, 6], "outside"), ([[0, 3], [1, 0]], "outside"), ([1, 1], "twice"), ([1], "do not fit")],
)
def test_bad_sparse_indices_are_refused(indices, words):
    with refused("bad_source", "'w'", words):
        packed(sparse(floats(2), indices, [2, 3]))


@pytest.mark.parametrize("values", [floats(1), np.array(["a"], object)])
def test_a_sparse_tensor_may_not_expand_without_limit(values):
    with refused("limit", "--no-limit"):
        packed(sparse(values, [0], [1 << 20, 1 << 20]))


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"data_type": 1, "dims": [3], "raw_data": bytes(8)}, "bad_source", "takes 12 bytes"),
        ({"data_type": 1, "dims": [1 << 40], "float_data": [1]}, "bad_source", "it has 4"),
        ({"data_type": 1, "dims": [2], "int32_data": [1, 2]}, "bad_source", "it has 0"),
        ({"data_type": 3, "dims": [1], "int32_data": [300]}, "bad_source", "does not fit in int8"),
        ({"data_type": 8, "dims": [2], "string_data": [b""]}, "bad_source", "1 strings"),
        ({"data_type": 1, "dims": [-1]}, "bad_source", "negative"),
        ({"data_type": 1, "dims": [1] * 33, "float_data": [1]}, "limit", "32"),
        ({"dims": [0]}, "bad_source", "no element type"),
        ({"data_type": 99}, "unsupported_dtype", "99"),
        ({"data_type": 1, "segment": {"begin": 0, "end": 1}}, "unsupported", "segment"),
    ],
)
def test_a_faulty_tensor_is_refused_by_name(fields, code, words):
    with refused(code, "'w'", words):
        packed(model_of([], [TensorProto(name="w", **fields)]))


@pytest.mark.parametrize("fields", [{"data_type": 99}, {"data_type": 1, "segment": {"end": 1}}])
def test_an_unsupported_tensor_is_listed_and_does_not_block_the_others(fields, tmp_path):
    weights = [TensorProto(name="odd", **fields), numpy_helper.from_array(floats(3), "w")]
    nodes = [make_node("MatMul", ["x", "odd"], ["y"], "/fc/MatMul")]
    onnx.save(model_of(nodes, weights, ["x"], ["y"]), path := tmp_path / "a.onnx")
    listing = tensorpack.info(path)
    assert [tensor.dtype for tensor in listing.tensors] == ["unknown", "float32"]
    assert listing.parameters == 3
    assert "'odd'" in listing.notes[-1].message
    assert facts(tensorpack.load(path, names="w")["w"]) == facts(floats(3))
    assert list(packed(path.read_bytes(), exclude="odd")[0]) == ["w"]
    tensorpack.write(edited := tmp_path / "edited.tpk", {"w": floats(3) + 1})
    with pytest.raises(tensorpack.TensorPackError, match=r"'odd'.*--into"):
        tensorpack.unpack(edited, tmp_path / "new.onnx", into=path)


@pytest.mark.parametrize("part", ["values", "indices"])
def test_an_unsupported_part_of_a_sparse_tensor_is_not_called_damage(part):
    values = numpy_helper.from_array(floats(2), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([0, 2])), [3])
    getattr(sparse, part).data_type = 99
    with refused("unsupported_dtype", "'w'", "99"):
        packed(model_of(sparse_initializer=[sparse]))


def test_a_model_cut_anywhere_is_refused():
    data = LEGACY.read_bytes()
    for size in range(len(data)):
        with pytest.raises(tensorpack.TensorPackError):
            packed(data[:size])
    with refused("truncated", "cut short"):
        packed(data[:1000])


@pytest.mark.parametrize(
    "data",
    [
        field(1, b"AlexNet") + field(100, field(1, b"conv1") + field(7, bytes(40))),
        field(1, field(1, b"x") + field(2, b"Placeholder")) + field(4, b"\x08\x1b"),
        b"\x08\x01" + field(2, field(2, field(1, field(1, b"x")))),
        b"\x08\x01\x10\x03\x18\x02\x20\x02" + field(5, bytes(48)),
        field(5, bytes(8)) + field(7, field(1, b"\x02")),
        np.random.default_rng(0).bytes(5000),
        b"just some text\n",
    ],
    ids=["caffe", "graph_def", "saved_model", "old_blob", "blob", "noise", "text"],
)
def test_another_programs_protobuf_is_no_empty_model(data):
    with refused("wrong_format", "not an ONNX model"):
        packed(data)


def nested(depth):
    graph = field(5, numpy_helper.from_array(floats(2), "w").SerializeToString())
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return model_of().SerializeToString() + field(7, graph)


def test_nesting_is_read_as_deep_as_protobuf_goes():
    assert facts(packed(nested(31))[0]["w"]) == facts(floats(2))
    for depth in (34, 20_000):
        with refused("limit", "nested"):
            packed(nested(depth))


def test_long_chains_and_cycles_end():
    chain = [make_node("Identity", [f"w{n}"], [f"w{n + 1}"]) for n in range(5000)]
    cycle = [make_node("Cast", ["a"], ["a"]), make_node("MatMul", ["a", "w5000"], ["y"])]
    attrs = attrs_of(model_of(chain + cycle, {"w0": floats(2, 2)}))
    assert attrs["w0"]["layer"] == attrs["w5000"]["layer"] == "linear"


def external(folder, **entries):
    proto = TensorProto(name="w", data_type=1, dims=[4], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": "w.bin", **entries}.items():
        proto.external_data.add(key=key, value=value)
    folder.mkdir(exist_ok=True)
    (folder / "w.bin").write_bytes(floats(4).tobytes())
    (folder / "m.onnx").write_bytes(model_of([], [proto]).SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize(
    ("entries", "code", "words"),
    [
        ({"location": "gone.bin"}, "io", "gone.bin"),
        ({"location": "../w.bin"}, "bad_source", "outside its folder"),
        ({"location": ""}, "bad_source", "no file is named"),
        ({"offset": "4"}, "truncated", "w.bin"),
        ({"offset": "-4"}, "bad_source", "not a number of bytes"),
        ({"length": "12"}, "bad_source", "takes 16 bytes"),
        ({"checksum": "0" * 40}, "bad_source", "checksum"),
    ],
)
def test_faulty_external_data_is_refused(tmp_path, entries, code, words):
    with refused(code, words):
        tensorpack.load(external(tmp_path / "model", **entries))


def test_external_data_with_the_right_checksum_is_read(tmp_path):
    path = external(tmp_path, checksum=hashlib.sha1(floats(4).tobytes()).hexdigest())
    assert facts(tensorpack.load(path)["w"]) == facts(floats(4))


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_the_links_of_a_hugging_face_cache_are_followed(tmp_path):
    external(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "w.bin"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    with warnings.catch_warnings(action="error"):
        assert facts(tensorpack.load(tmp_path / "snapshot/m.onnx")["w"]) == facts(floats(4))


def test_reading_leaves_the_classes_of_an_imported_onnx_as_they_were():
    done = python(
        "import sys, onnx, tensorpack; tensorpack.load(sys.argv[1])\n"
        "assert isinstance(onnx.load(sys.argv[1]).graph, onnx.GraphProto)",
        LEGACY,
    )
    assert done.returncode == 0, done.stderr


def test_reading_imports_neither_onnx_nor_ml_dtypes_and_both_work_afterwards():
    """This fails if a release of onnx moves its generated module, or makes it import the rest."""
    done = python(
        "import sys, tensorpack; tensorpack.load(sys.argv[1])\n"
        "assert not {'onnx', 'ml_dtypes'} & set(sys.modules)\n"
        "import onnx; onnx.checker.check_model(onnx.load(sys.argv[1]))\n"
        "assert isinstance(onnx.load(sys.argv[1]).graph, onnx.GraphProto)\n"
        "tensorpack.load(sys.argv[1])",
        LEGACY,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.large
@pytest.mark.parametrize("form", ["raw_data", "float_data", "int32_data", "value", "value_floats"])
def test_a_two_gigabyte_tensor_packs_in_flat_memory(tmp_path, form):
    count, block = 500 << 20, np.arange(1 << 20) % 127
    values = block.astype("<i4" if form == "int32_data" else "<f4")
    data = values.tobytes()
    if form == "int32_data":
        data = block.astype(np.uint8).tobytes()
    if form == "value_floats":
        data = np.insert(values.view(np.uint8).reshape(-1, 4), 0, 0x3D, axis=1).tobytes()
    size, front = 500 * len(data), b""

    def wrap(number, before=b""):
        return before + sized_prefix(number, len(front) + size) + front

    if form != "value_floats":
        proto = TensorProto(name="w", data_type=6 if form == "int32_data" else 1, dims=[count])
        front = wrap({"float_data": 4, "int32_data": 5}.get(form, 9), proto.SerializeToString())
    if form.startswith("value"):
        front = field(1, form.encode()) + (wrap(5) if form == "value" else b"")
        front = wrap(5, make_node("Constant", [], ["w"]).SerializeToString())
    front = wrap(1 if form.startswith("value") else 5)
    model, target = tmp_path / "m.onnx", tmp_path / "m.tpk"
    with model.open("wb") as file:
        file.writelines([wrap(7, model_of().SerializeToString()), *[data] * 500])
    try:
        assert peak_megabytes("pack", model, target) < 200
        with tensorpack.read(target) as file:
            assert file.info("w").shape == (count,)
            assert facts(file.slice("w")[-len(block) :]) == facts(values)
    finally:
        model.unlink()
        target.unlink(missing_ok=True)
