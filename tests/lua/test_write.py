"""tpk.write gives the bytes of Python's writer, and replaces a file whole or not at all."""

import functools
import re
import shutil

import numpy as np
import pytest

import tensorpack
from tensorpack._formats.torch7 import modules as torch7_modules
from tests.formats.torch7.torch7_writer import TYPES, Object, Storage, dumps
from tests.lua.driver import WITH_TORCH, Lua, literal, rebuilt
from tests.support import SOURCES, all_facts

# The checkpoint has a list of numbers, which pack makes metadata and tpk.write a tensor.
SAVED = [path for path in sorted(SOURCES.glob("torch7/*.t7")) if path.stem != "training_checkpoint"]

cached_rebuilt = functools.cache(rebuilt)


def assert_writes_as_pack_does(lua, saved, class_prefix="", keep_all=False):
    target = lua.folder / f"{saved.stem}.tpk"
    call = f"tpk.write({literal(target)}, root, {{all = {literal(keep_all)}}})"
    lua.run(WITH_TORCH + cached_rebuilt(saved, class_prefix) + call)
    packed = lua.folder / "packed.tpk"
    tensorpack.pack(saved, packed, all=keep_all)
    assert tensorpack.info(target) == tensorpack.info(packed)
    assert target.read_bytes() == packed.read_bytes()


def save(lua, value):
    path = lua.folder / "saved.t7"
    path.write_bytes(dumps(value))
    return path


def python_bytes(lua, tensors, **options):
    tensorpack.write(lua.folder / "python.tpk", tensors, **options)
    return (lua.folder / "python.tpk").read_bytes()


def written(lua):
    return (lua.folder / "out.tpk").read_bytes()


@pytest.mark.parametrize("lua", ["luajit"], indirect=True)
@pytest.mark.parametrize("saved", SAVED, ids=lambda path: path.stem)
def test_whatever_torch7_saved_is_written_as_pack_writes_it(lua, saved):
    assert_writes_as_pack_does(lua, saved)


@pytest.mark.parametrize("name", ["cudnn_alexnet_groups", "views_strided", "odd_keys"])
def test_every_lua_writes_the_same_bytes(lua, name):
    assert_writes_as_pack_does(lua, SOURCES / f"torch7/{name}.t7")


def test_all_keeps_gradients_and_scratch(lua):
    assert_writes_as_pack_does(lua, SOURCES / "torch7/batchnorm_running_var.t7", keep_all=True)


@pytest.mark.parametrize("name", ["shared_weights_siamese", "views_strided", "bare_storage"])
def test_cuda_tensors_are_copied_to_the_host_and_stay_tied(lua, name):
    assert_writes_as_pack_does(lua, SOURCES / f"torch7/{name}.t7", class_prefix="Cuda")


@pytest.mark.parametrize("lua", ["lua5.4"], indirect=True)
def test_cuda_halves_are_written_where_torch7_has_no_half_tensor(lua):
    lua.run(f"""{WITH_TORCH} torch.HalfTensor = nil
        local storage = torch.storage('CudaHalf', {{1.5, -2}})
        tpk.write('out.tpk', {{h = torch.tensor('CudaHalf', storage, 1, {{2}}, {{1}})}})""")
    assert written(lua) == python_bytes(lua, {"h": np.float16([1.5, -2])})


def test_the_extremes_of_every_type_keep_their_bits(lua):
    arrays = {}
    for dtype in map(np.dtype, TYPES):
        if dtype.kind == "f":
            limits = np.finfo(dtype)
            values = [limits.max, limits.min, limits.tiny, limits.smallest_subnormal, limits.eps]
            values += [0.0, -0.0, np.inf, -np.inf, np.nan, 1 / 3, 8, 1 - limits.epsneg]
        elif dtype == np.int64 and lua.program != "luajit" and not lua.has_integers:
            values = [2**53 - 1, 1 - 2**53, -1]
        else:
            values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 1]
        arrays[dtype.name] = np.array(values, dtype)
    assert_writes_as_pack_does(lua, save(lua, arrays))


def test_views_that_cross_blocks_give_their_own_elements(lua):
    values = np.arange(36_000, dtype=np.float64)
    lua.run(f"""{WITH_TORCH} local storage = torch.DoubleStorage(36000)
        for position = 1, 36000 do storage[position] = position - 1 end
        tpk.write('out.tpk', {{
          a = torch.tensor('Double', storage, 1, {{180, 200}}, {{1, 180}}),
          b = torch.tensor('Double', storage, 4, {{180, 1, 190}}, {{200, 7, 1}}),
          c = torch.tensor('Double', storage, 2, {{2, 3}}, {{1, 0}}),
        }})""")
    expected = {
        "a": values.reshape(200, 180).T,
        "b": values.reshape(180, 1, 200)[:, :, 3:193],
        "c": np.broadcast_to(values[1:3, None], (2, 3)),
    }
    assert written(lua) == python_bytes(lua, {n: a.copy(order="C") for n, a in expected.items()})


def test_every_class_that_pack_knows_gets_the_same_attributes(lua):
    def filled(*shape):
        return np.ones(shape, np.float32)

    settings = {"nInputPlane": 2, "nOutputPlane": 2, "dW": 2, "padH": 1, "pW": 3, "eps": 1}
    settings |= {"kT": 1, "kH": 2, "kW": 3, "dilationH": 2}
    fields = {field for fields in torch7_modules._SCRATCH_FIELDS.values() for field in fields}
    fields |= {"output", "gradInput", "gradWeight", "gradient", "_private"}
    scratch = {field: filled(1) for field in sorted(fields)}
    state = {field: filled(2) for field in torch7_modules._ROLES} | {"size": Storage(np.int64([1]))}
    modules = [
        Object(f"nn.{name}", **settings, **state, **scratch)
        for name in (*torch7_modules._OTHER_LAYERS, *torch7_modules._SCRATCH_FIELDS, "Mine")
        if name not in ("GPU", "DataParallelTable", "WeightNorm")  # These have their own writers.
    ]
    for name in torch7_modules._CONVOLUTIONS:
        for shape in ((2, 2, 2, 3), (2, 2, 1, 2, 3), (2, 12)):
            for more in ({}, {"adjW": 0, "padding": 4}, {"groups": 2}):
                fields = {"weight": filled(*shape), "bias": filled(2), **settings, **more}
                modules.append(Object(f"cudnn.{name}", **fields))
    settings = {**settings, "inputFrameSize": 2, "outputFrameSize": 4}
    del settings["kH"]
    modules += [
        Object("nn.TemporalConvolution", weight=filled(4, 6), bias=filled(4), **settings),
        Object("nn.TemporalRowConvolution", weight=filled(2, 1, 3), bias=filled(2), **settings),
        Object("nn.SpatialDepthWiseConvolution", weight=filled(2, 2, 1, 3), kH=1, **settings),
    ]
    for inputs in (2, 3, 8):
        convolution = Object("nn.SpatialConvolution", weight=filled(1), **settings)
        features = Object("nn.Sequential", modules=[convolution, Object("nn.SpatialMaxPooling")])
        modules += [features, Object("nn.View"), Object("nn.Linear", weight=filled(1, inputs))]
    assert_writes_as_pack_does(lua, save(lua, Object("nn.Sequential", modules=modules)))


def test_names_that_a_file_cannot_hold_are_changed_as_pack_changes_them(lua):
    keys = ["a.b", "nul\0", "caf\udce9", "é" * 3000, "x" + "é" * 3000, 0.1, 1e300, "\x1b[2J\0"]
    value = {key: np.float32([1]) for key in keys}
    value |= {"a": {"b": np.float32([2])}, "tpk": {"tree": "x\udcff"}}
    assert_writes_as_pack_does(lua, save(lua, value))
    assert r"cannot hold in '\x1b[2J\x00'" in lua.stderr


def test_fields_that_a_class_does_not_save_are_left_out(lua):
    lua.run(f"""{WITH_TORCH} local function one() return torch.FloatStorage({{1}}) end
        local inner = torch.object('cudnn.SpatialConvolution')
        local wrapper = torch.object('nn.WeightNorm')
        inner.weight, inner.bias, inner.oSize = one(), one(), one()
        wrapper.modules, wrapper.weight, wrapper.v = {{inner}}, inner.weight, one()
        tpk.write('out.tpk', wrapper)""")
    assert list(tensorpack.read(lua.folder / "out.tpk")) == ["1.bias", "v"]


def test_nested_lists_of_numbers_are_float64_and_other_values_are_metadata(lua):
    lua.run("""local shared = {{1, 2.5, 0/0}, {-1/math.huge, 1e308, 5e-324}}
        tpk.write('out.tpk', {a = shared, b = shared, ragged = {{1}, {2, 3}}, epoch = 7,
                              opt = {rate = 0.5, name = 'sgd', nesterov = false}})""")
    shared = np.array([[1, 2.5, np.nan], [-0.0, 1e308, 5e-324]])
    tensors = {"a": shared, "b": shared, "ragged.1": np.ones(1), "ragged.2": np.array([2.0, 3.0])}
    metadata = {"epoch": 7, "opt.rate": 0.5, "opt.name": "sgd", "opt.nesterov": False}
    assert written(lua) == python_bytes(lua, tensors, metadata=metadata)
    assert lua.stderr == ""


def test_doubles_of_every_size_keep_their_bits(lua):
    values = np.random.default_rng(0).integers(0, 2**64, 3000, np.uint64).view(np.float64)
    powers = 2.0 ** np.arange(-1074, 1024)
    values = np.concatenate([values[np.isfinite(values)], powers, np.nextafter(powers, 0)])
    (back,) = lua.run(
        f"tpk.write('out.tpk', {literal(values.tolist())}) emit(tpk.read('out.tpk').out)"
    )
    assert written(lua) == python_bytes(lua, {"out": values})
    assert back == values.tolist()


def test_the_metadata_option_takes_lists(lua):
    lua.run("""tpk.write('out.tpk', {w = {1}}, {metadata = {
        sizes = {1, -2}, betas = {1, 0.5}, tags = {'a', ''}, on = {true}, none = {}, Z = 0/0}})""")
    metadata = {"sizes": [1, -2], "betas": [1.0, 0.5], "tags": ["a", ""], "on": [True]}
    metadata |= {"none": [], "Z": np.nan}
    assert written(lua) == python_bytes(lua, {"w": np.ones(1)}, metadata=metadata)


def test_what_is_left_out_is_reported(lua):
    (notes,) = lua.run("emit(tpk.write('out.tpk', {w = {1}, f = print, e = {}}))")
    assert notes == [
        "Left out 'e', which holds no values",
        "Left out 'f', which is of type 'function'",
    ]
    assert lua.stderr.splitlines() == [f"out.tpk: {note}" for note in notes]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nil", "of type nil.*bad_argument"),
        ("{}, {compress = true}", "'compress'.*bad_argument"),
        ("{}, {metadata = {x = {1, 'a'}}}", "'x'.*bad_argument"),
        ("{}, {metadata = {['tpk.x'] = 1}}", "'tpk.x'.*bad_argument"),
        ("{z = torch.object('torch.ZFloatTensor')}", "ZFloatTensor.*unsupported"),
        ("{w = torch.tensor('Float', torch.FloatStorage(3), 2, {3}, {1})}", "'w' reaches outside"),
        ("(function(t) for _ = 1, 40 do t = {a = t, b = t} end return t end){1}", "limit"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_no_file(lua, arguments, words):
    message = lua.refusal(f"{WITH_TORCH} tpk.write('out.tpk', {arguments})")
    assert re.match(f"out.tpk: .*{words}", message)
    assert list(lua.folder.iterdir()) == []


@pytest.mark.parametrize("lua", ["lua5.4"], indirect=True)
@pytest.mark.parametrize("value", ["{9007199254740993}", "torch.LongStorage{2.0 ^ 53}"])
def test_an_integer_is_never_rounded(lua, value):
    message = lua.refusal(f"{WITH_TORCH} tpk.write('out.tpk', {{n = {value}}})")
    assert re.match(r"out.tpk: tensor 'n' .*\[cannot_represent\]", message)


@pytest.mark.linux
@pytest.mark.parametrize("count", [200, 20_000], ids=["when flushed", "when written"])
def test_a_failed_write_keeps_the_old_file(lua, count):
    def limit_file_size():
        import resource
        import signal

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    (lua.folder / "out.tpk").write_bytes(b"old")
    write = f"local w = {{}} for i = 1, {count} do w[i] = i end tpk.write('out.tpk', {{w = w}})"
    message = lua.refusal(write, preexec_fn=limit_file_size)
    assert re.match(r"out.tpk: the file cannot be written \(File too large\).*\[io\]", message)
    assert {path.name: path.read_bytes() for path in lua.folder.iterdir()} == {"out.tpk": b"old"}


@pytest.mark.parametrize("target", ["absent/out.tpk", "folder"])
def test_a_target_that_cannot_be_a_file_is_refused(lua, target):
    (lua.folder / "folder").mkdir()
    assert re.match(rf"{target}: .*\[io\]", lua.refusal(f"tpk.write('{target}', {{1}})"))
    assert [path.name for path in lua.folder.rglob("*")] == ["folder"]


def test_a_device_is_refused_before_anything_is_opened(lua):
    message = lua.refusal("io.open, os.rename = error, error tpk.write('/dev/stdout', {1})")
    assert message.startswith("/dev/stdout: this is a device")


def test_a_file_is_replaced_where_a_rename_cannot_replace_it(lua):
    lua.run(r"""package.config = '\\' .. package.config:sub(2)
        local rename = os.rename
        function os.rename(old, new)
          if io.open(new) then return nil, 'File exists' end
          return rename(old, new)
        end
        tpk.write('out.tpk', {w = {1}})
        tpk.write('out.tpk', {w = {2}})""")
    assert [path.name for path in lua.folder.iterdir()] == ["out.tpk"]
    assert all_facts(tensorpack.read(lua.folder / "out.tpk")) == all_facts({"w": np.array([2.0])})


@pytest.mark.linux
def test_luajit_keeps_a_link_and_the_permissions(tmp_path):
    if not shutil.which("luajit"):
        pytest.skip("luajit is not installed")
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/latest.tpk").symlink_to("7.tpk")
    lua = Lua("luajit", tmp_path)
    lua.run("tpk.write('runs/latest.tpk', {w = {0}})")
    for mode in (0o600, 0o664):
        (tmp_path / "runs/7.tpk").chmod(mode)
        lua.run(f"tpk.write('runs/latest.tpk', {{w = {{{mode}}}}})")
        assert tensorpack.load(tmp_path / "runs/7.tpk")["w"].tolist() == [mode]
        assert (tmp_path / "runs/7.tpk").stat().st_mode & 0o777 == mode
