"""Each feature with each other one.

One small model with a tie is packed with two features at a time. What should come out is worked out
here with NumPy. Each language has a test_seams.py that reads the result.
"""

import uuid
from itertools import combinations

import numpy as np
import pytest

import tensorpack
from tests.support import all_facts, run

WEIGHT = np.linspace(-1, 1, 48 * 64, dtype="float32").reshape(48, 64)  # In×Out
BIAS = np.arange(64, dtype="float32")
MODEL = {"fc.weight": WEIGHT, "twin.weight": WEIGHT, "fc.bias": BIAS, "spare": BIAS + 1}
LINEAR = {"layer": "linear", "role": "weight", "in_out": True}
ATTRS = {"fc.weight": LINEAR, "twin.weight": LINEAR, "fc.bias": {"layer": "linear", "role": "bias"}}

# The features that are options of `pack`, in Python and for the command.
OPTIONS = {
    "tree": ({"tree": True}, ["--tree"]),
    "compression": ({"compress": True}, ["--compress"]),
    "layout": ({"layout": "torch"}, ["--layout", "torch"]),
    "filter": ({"exclude": "spare"}, ["--exclude", "spare"]),
    "cast": ({"dtype": "float16"}, ["--dtype", "float16"]),
    "rename": ({"rename": {"fc.bias": "fc.b"}}, ["--rename", "fc.bias=fc.b"]),
    "columns": ({"order": "F"}, ["--order", "F"]),
    "big-endian": ({"byteorder": "big"}, ["--byteorder", "big"]),
}
# The others say how the source was made, or where the files lie.
FEATURES = [*OPTIONS, "background", "shards", "from a URL", "to a URL"]
PAIRS = list(combinations(FEATURES, 2))
REFUSED_PAIR = ("tree", "layout")
PAIRS.remove(REFUSED_PAIR)
LOCAL_PAIRS = [pair for pair in PAIRS if "to a URL" not in pair]


# The options that `unpack` has too, and the files that it writes.
UNPACK_OPTIONS = ["tree", "layout", "filter", "cast", "rename"]
UNPACK_PAIRS = [pair for pair in PAIRS if set(pair) <= set(UNPACK_OPTIONS)]
TARGETS = ["a.pt", "a.safetensors", "a.npz", "a.mat", "a.params", "folder"]


def make_source(pair, folder):
    source = f"{folder}/source.tpk"
    if "background" in pair:
        tensorpack.save(source, MODEL, background=True).result()
    else:
        tensorpack.write(source, MODEL, attrs=ATTRS)
    if "shards" not in pair:
        return source
    tensorpack.unpack(source, f"{folder}/model.safetensors", shard_size=WEIGHT.nbytes)
    return f"{folder}/model.safetensors.index.json"


def knows_its_layers(pair):
    """Neither `save` nor a .safetensors records what a tensor is to its layer."""
    return "background" not in pair and "shards" not in pair


def expected(pair):
    want = dict(MODEL)
    if "layout" in pair and knows_its_layers(pair):
        want |= {"fc.weight": WEIGHT.T, "twin.weight": WEIGHT.T}
    if "filter" in pair:
        del want["spare"]
    if "rename" in pair:
        want["fc.b"] = want.pop("fc.bias")
    if "cast" in pair:
        want = {name: array.astype("float16") for name, array in want.items()}
    return want


def in_python(verb, source, target, features):
    options = {}
    for feature in OPTIONS.keys() & features:
        options |= OPTIONS[feature][0]
    return getattr(tensorpack, verb)(source, target, **options)


def by_command(verb, source, target, features):
    flags = [flag for feature in features if feature in OPTIONS for flag in OPTIONS[feature][1]]
    result = run(verb, source, target, *flags)
    assert result.exit_code == 0, result.stderr


def packed(pair, tmp_path, call=in_python):
    if "from a URL" in pair or "to a URL" in pair:
        pytest.importorskip("fsspec")
    url = f"memory://{uuid.uuid4()}"
    source = make_source(pair, url if "from a URL" in pair else tmp_path)
    target = f"{url if 'to a URL' in pair else tmp_path}/out.tpk"
    call("pack", source, target, pair)
    return target


def packed_pairs(folder):
    """The file of each pair that is packed to the disk."""
    files = {}
    for number, pair in enumerate(LOCAL_PAIRS):
        (folder / str(number)).mkdir()
        files[pair] = packed(pair, folder / str(number))
    return files


def check_each_option(source, folder, as_written):
    """Pack a file in which another language wrote `MODEL`, with each option in turn.

    `as_written` gives an array in the shape and type that the language gives it.
    """
    for feature in OPTIONS:
        in_python("pack", source, folder / "packed.tpk", [feature])
        # Such a file does not know its layers, just as one from a background save does not.
        want = expected([feature, "background"])
        want = {name: as_written(array) for name, array in want.items()}
        if feature == "cast":
            want = {name: array.astype("float16") for name, array in want.items()}
        assert all_facts(tensorpack.load(folder / "packed.tpk")) == all_facts(want), feature
