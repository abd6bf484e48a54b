"""Whatever a pickle holds is kept or reported, however it is wrapped."""

import array
import collections
import functools
import io
import itertools
import os
import pickle
import types
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorpack
from tests.formats.pytorch.test_pytorch import Call, archive
from tests.support import SOURCES, all_facts, facts, nested_type, refused

W = np.arange(6, dtype=np.float32).reshape(2, 3)


def packed(pickled, **options):
    target = io.BytesIO()
    report = tensorpack.pack(archive(io.BytesIO(), pickled), target, **options)
    return tensorpack.read(target), report


def noted(report):
    return [(note.kind, note.names) for note in report.notes]


def rebuild(*parts):
    """Stands for a library's own function, which only its pickles name."""


def like_jax(values):
    """JAX's `Array.__reduce__` passes NumPy's own recipe to a function of JAX."""
    return Call(rebuild, *values.__reduce__(), {"weak_type": False})


class Holder:
    def __init__(self, **attributes):
        self.__dict__.update(attributes)


class Slotted:
    __slots__ = ("part",)

    def __init__(self, part):
        self.part = part

    def __reduce_ex__(self, protocol):
        return rebuild, (), (None, {"part": self.part})


class WithStateSetter(Holder):
    def __reduce__(self):
        return Holder, (), self.__dict__, None, None, rebuild


class NamedByArgument(Holder):
    def __reduce__(self):
        return Holder, ("name",), self.__dict__


class Annotated(np.ndarray):
    """Adds to an array's state in the way that is commonly recommended for subclasses."""

    def __reduce__(self):
        function, args, state = super().__reduce__()
        return function, args, (*state, {"extra": self.extra})


def annotated(extra):
    result = W.view(Annotated)
    result.extra = extra
    return result


def module(**attributes):
    return Holder(**{"_parameters": {}, "_buffers": {}, "_modules": {}, **attributes})


def in_object_array(*items):
    result = np.empty(len(items), object)
    for position, item in enumerate(items):
        result[position] = item
    return result


def in_closure(value):
    return lambda: value


# Each takes a value and the function that pickles, and gives something that holds the value.
WRAPPERS = {
    "list": lambda value, dumps: [1, value],
    "tuple": lambda value, dumps: (value, "text", None),
    "dict": lambda value, dumps: {(1, "a"): value},
    "ordered dict": lambda value, dumps: collections.OrderedDict(key=value),
    "default dict": lambda value, dumps: collections.defaultdict(list, key=value),
    "deque": lambda value, dumps: collections.deque([value]),
    "set": lambda value, dumps: {Holder(part=value)},
    "key": lambda value, dumps: {Holder(part=value): 1},
    "key with a name": lambda value, dumps: {NamedByArgument(part=value): 1},
    "namespace": lambda value, dumps: types.SimpleNamespace(part=value),
    "slots": lambda value, dumps: Slotted(value),
    "arguments": lambda value, dumps: Call(rebuild, int, 3, value),
    "partial": lambda value, dumps: functools.partial(rebuild, part=value),
    "state setter": lambda value, dumps: WithStateSetter(part=value),
    "object array": lambda value, dumps: in_object_array(value, 2.5),
    "array subclass": lambda value, dumps: annotated(value),
    "submodule": lambda value, dumps: module(_modules={"inner": value}),
    "attribute": lambda value, dumps: module(public=value),
    "private attribute": lambda value, dumps: module(_private=value),
    "bytes": lambda value, dumps: dumps(value),
    "bytearray": lambda value, dumps: bytearray(dumps(value)),
    "bytes in an object array": lambda value, dumps: in_object_array(dumps(value)),
    "zip in bytes": lambda value, dumps: archive(io.BytesIO(), dumps(value)).getvalue(),
}
# Python's own pickle cannot write these.
DILL_WRAPPERS = {
    "closure": lambda value, dumps: in_closure(value),
    "default argument": lambda value, dumps: lambda part=value: part,
    "class attribute": lambda value, dumps: type("Local", (), {"part": value})(),
}
# Each turns an array into what is pickled. A .tpk cannot hold the last.
LEAVES = {
    "plain": lambda values: values,
    "jax": like_jax,
    "masked": np.ma.array,
    "python array": lambda values: array.array("d", values),
    "nested type": lambda values: values.view(nested_type(17)),
}


def recipes(wrappers):
    """Trees of names. A leaf is a key of LEAVES, and a branch is a wrapper and its children."""

    def branches(children):
        return st.tuples(
            st.sampled_from(list(wrappers)), st.lists(children, min_size=1, max_size=3)
        )

    return st.recursive(st.sampled_from(list(LEAVES)), branches, max_leaves=8)


def check_that_every_array_is_kept_or_noted(recipe, dumps):
    numbers = itertools.count()
    arrays = {}

    def build(step):
        if isinstance(step, str):
            number = next(numbers)
            arrays[f"leaf{number}"] = values = np.array([number, 0.5])
            return {f"leaf{number}": LEAVES[step](values)}
        wrapper, children = step
        return (WRAPPERS | DILL_WRAPPERS)[wrapper]([build(child) for child in children], dumps)

    file, report = packed(dumps(build(recipe)))
    kept = {name.rpartition(".")[2]: facts(values) for name, values in file.items()}
    losses = [note for note in report.notes if note.kind in ("left_out", "scratch")]
    reported = {name.rpartition(".")[2] for note in losses for name in note.names}
    for key, values in arrays.items():
        assert kept.get(key) == facts(values) or key in reported
    # A note is no excuse where nothing stands in the way.
    if "nested type" not in str(recipe) and "private" not in str(recipe):
        assert set(arrays) <= set(kept)


@settings(max_examples=200)
@given(recipe=recipes(WRAPPERS), protocol=st.integers(0, 5))
def test_every_array_in_a_generated_pickle_is_in_the_result_or_in_a_note(recipe, protocol):
    dumps = functools.partial(pickle.dumps, protocol=protocol)
    check_that_every_array_is_kept_or_noted(recipe, dumps)


@settings(max_examples=60)
@given(recipe=recipes(WRAPPERS | DILL_WRAPPERS), protocol=st.integers(2, 5))
def test_every_array_that_dill_pickles_is_in_the_result_or_in_a_note(recipe, protocol):
    dill = pytest.importorskip("dill")
    dumps = functools.partial(dill.dumps, protocol=protocol)
    check_that_every_array_is_kept_or_noted(recipe, dumps)


@pytest.mark.parametrize("wrapper", WRAPPERS | DILL_WRAPPERS)
def test_each_wrapper_alone_keeps_or_reports_each_kind_of_array(wrapper):
    dumps = pytest.importorskip("dill").dumps if wrapper in DILL_WRAPPERS else pickle.dumps
    check_that_every_array_is_kept_or_noted((wrapper, list(LEAVES)), dumps)


def test_an_array_of_jax_is_a_tensor_and_gives_no_metadata():
    file, report = packed(pickle.dumps({"w": like_jax(W)}))
    assert all_facts(file) == all_facts({"w": W})
    assert not file.metadata
    assert not report.notes


def test_dill_gives_what_pickle_gives():
    dill = pytest.importorskip("dill")
    table = np.rec.array([(1, 0.5)], [("id", "i2"), ("x", "f8")])
    file, report = packed(dill.dumps({"w": W.T, "table": table, "raw": bytearray(b"text")}, 2))
    assert all_facts(file) == all_facts({"w": W.T, "table.id": table["id"], "table.x": table["x"]})
    assert file.metadata == {"raw": "text"}
    assert not report.notes


def test_the_code_of_a_function_is_reported_and_is_no_tensor():
    file, report = packed(pytest.importorskip("dill").dumps({"w": W, "f": lambda x: x + 1}))
    assert list(file) == ["w"]
    assert any("code of 1 pickled function" in note.message for note in report.notes)


@pytest.mark.parametrize("name", ["state_dict_zip.pt", "state_dict_legacy.pth"])
@pytest.mark.parametrize("wrap", [bytes, io.BytesIO])
def test_a_file_of_torch_inside_bytes_is_read_under_its_key(name, wrap):
    path = SOURCES / "pytorch" / name
    file, report = packed(pickle.dumps({"inner": wrap(path.read_bytes())}))
    alone = all_facts(tensorpack.load(path))
    assert all_facts(file) == {f"inner.{key}": value for key, value in alone.items()}
    assert not report.notes


def test_a_pickle_inside_bytes_runs_nothing(tmp_path):

    inner = pickle.dumps({"x": Call(os.mkdir, str(tmp_path / "made")), "w": W})
    file, _ = packed(pickle.dumps({"inner": inner}))
    assert list(file) == ["inner.w"]
    assert not (tmp_path / "made").exists()


def test_what_would_explode_inside_bytes_is_refused():
    shared = [W]
    for _ in range(200):
        shared = [shared, shared]
    with refused("limit", "--no-limit"):
        packed(pickle.dumps({"inner": pickle.dumps(shared)}))


def test_a_zip_inside_bytes_that_claims_too_much_is_refused():
    inner = bytearray(archive(io.BytesIO(), b"N.", method=zipfile.ZIP_DEFLATED).getvalue())
    inner[inner.index(b"PK\1\2") + 27] = 0x7F  # the top byte of a member's inflated size
    with refused("limit", "--no-limit"):
        packed(pickle.dumps({"inner": bytes(inner)}))


@pytest.mark.parametrize(
    "data",
    [
        b"\xff\xd8\xff",
        np.float32(2).tobytes(),  # valid UTF-8, but no text
        pickle.dumps(W)[:-5],
        pickle.dumps(W) + b"more",
        b"PK\3\4 and no more of a zip",
    ],
    ids=["not UTF-8", "zero bytes", "cut pickle", "more than a pickle", "cut zip"],
)
def test_other_binary_data_is_a_tensor_of_its_bytes(data):
    file, report = packed(pickle.dumps({"data": data}))
    assert all_facts(file) == all_facts({"data": np.frombuffer(data, np.uint8)})
    assert not file.metadata
    assert noted(report) == [("converted", ("data",))]


@pytest.mark.parametrize("text", ["", "naïve\r\n\tline", "cat\ndog\n.", "(none)."])
def test_bytes_that_are_text_are_metadata(text):
    file, _ = packed(pickle.dumps({"w": W, "text": text.encode()}))
    assert file.metadata == {"text": text}


@pytest.mark.parametrize("string", [b"U\2\xff\0", b"S'\\xff\\x00'\n"], ids=["binary", "quoted"])
def test_a_binary_string_of_python_2_is_no_text(string):
    file, _ = packed(b"}U\4data" + string + b"s.")
    assert file["data"].tolist() == [255, 0]


@pytest.mark.parametrize(
    "objects",
    [
        np.array(["cat", np.nan], object),
        in_object_array([1, 2], [3]),
        in_object_array({"lr": 0.1}),
        np.array({"lr": 0.1}),
    ],
    ids=["mixed", "ragged", "dicts", "one dict"],
)
def test_load_warns_once_of_an_object_array_that_gives_only_metadata(objects):
    np.savez(source := io.BytesIO(), w=W, objects=objects)
    with pytest.warns(tensorpack.TensorPackWarning, match="1 object array.*: objects$"):
        assert list(tensorpack.load(source)) == ["w"]


def test_load_does_not_warn_of_a_dict_of_weights_in_an_object_array():
    np.savez(source := io.BytesIO(), net={"w": W, "epoch": 3})
    with warnings.catch_warnings(action="error"):
        assert list(tensorpack.load(source)) == ["net.w"]


def wrapper_subclass(class_path, attributes):
    """The opcodes of a tensor that wraps others, as torch writes them, with no need for torch."""
    module_name, _, class_name = class_path.rpartition(".")
    wrapper_class = f"c{module_name}\n{class_name}\n".encode()
    return b"".join(
        [
            b"ctorch._tensor\n_rebuild_from_type_v2\n(ctorch._utils\n_rebuild_wrapper_subclass\n",
            wrapper_class,
            b"(" + wrapper_class + b"ctorch\nfloat32\n(I2\nI3\ntt",
            pickle.dumps(attributes, 0).removesuffix(b"."),
            b"tR",
        ]
    )


def test_a_quantized_tensor_of_torchao_is_marked_and_is_not_passed_off_as_floats():
    parts = {"qdata": W.astype(np.int8), "scale": np.float32([1e-9, 2]), "block_size": [1, 3]}
    pickled = b"}Vweight\n" + wrapper_subclass("torchao.quantization.Int8Tensor", parts) + b"s."
    file, report = packed(pickled, dtype="float16")
    assert facts(file["weight.scale"]) == facts(parts["scale"])
    assert file.info("weight.qdata").attrs == {"quant_scheme": "Int8Tensor"}
    assert ("converted", ("weight",)) in noted(report)
    with refused("unsupported", "weight.qdata", "Int8Tensor"):
        packed(pickled, dequantize=True)
