"""Each feature with each other one.

One small model with a tie is packed with two features at a time. What should come out is worked out
here with NumPy. Each language has a test_seams.py that reads the result.
"""

import uuid
from itertools import combinations

import numpy as np
import pytest

import tensorpack
from tests.support import run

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


def pack_in_python(source, target, pair):
    options = {}
    for feature in OPTIONS.keys() & pair:
        options |= OPTIONS[feature][0]
    return tensorpack.pack(source, target, **options)


def pack_by_command(source, target, pair):
    flags = [flag for feature in pair if feature in OPTIONS for flag in OPTIONS[feature][1]]
    result = run("pack", source, target, *flags)
    assert result.exit_code == 0, result.stderr


def packed(pair, tmp_path, pack=pack_in_python):
    if "from a URL" in pair or "to a URL" in pair:
        pytest.importorskip("fsspec")
    url = f"memory://{uuid.uuid4()}"
    source = make_source(pair, url if "from a URL" in pair else tmp_path)
    target = f"{url if 'to a URL' in pair else tmp_path}/out.tpk"
    pack(source, target, pair)
    return target


def packed_pairs(folder):
    """The file of each pair that is packed to the disk."""
    files = {}
    for number, pair in enumerate(LOCAL_PAIRS):
        (folder / str(number)).mkdir()
        files[pair] = packed(pair, folder / str(number))
    return files
