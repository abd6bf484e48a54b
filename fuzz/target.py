"""What the fuzzer and the mutation tests do with a file's bytes."""

import io
from contextlib import suppress
from pathlib import Path

from fuzz import checkpoints, distributed, dumps, hdf5_edits, layouts, pt2, tfjs, tree
from fuzz.reading import is_accepted, reseal
from tensorpack import TensorPackError, pack, read, verify
from tensorpack._formats.table import FORMATS
from tensorpack._source.source import SourceOptions

FIXTURES = Path(__file__).parent.parent / "fixtures"
# A format's seeds are the files in fixtures/sources/NAME, unless it has a pattern here.
SEED_PATTERNS = {
    "tpk": "valid/*.tpk",
    "safetensors": "sources/safetensors/**/*.safetensors",
    "npy": "sources/numpy/*.npy",
    "npz": "sources/numpy/*.npz",
}
NESTED_FORMATS = ("pytorch", "pickle", "torch7", "mat", "npz")


def _nested_seeds() -> list[bytes]:
    """The seeds of the nested formats, each after a byte that says which format it is."""
    numbered = enumerate(NESTED_FORMATS)
    return [bytes([number]) + data for number, name in numbered for data in seeds(name)]


def _exercise_nested(data: bytes) -> bool:
    """Pack a source with its tree."""
    format = NESTED_FORMATS[sum(data[:1]) % len(NESTED_FORMATS)]
    try:
        pack(io.BytesIO(data[1:]), io.BytesIO(), format=format, tree=True)
    except TensorPackError:
        return False
    return True


# The targets that need more than a format's name, each with its seeds and its use of the bytes.
OTHER_TARGETS = {
    "raw": (dumps.raw_seeds, dumps.exercise_raw),
    "doctor": (dumps.doctor_seeds, dumps.exercise_doctor),
    "tensorflow": (checkpoints.seeds, checkpoints.exercise),
    "graph": (checkpoints.graph_seeds, checkpoints.exercise),  # frozen, or of a SavedModel
    "tfjs": (tfjs.seeds, tfjs.exercise),
    "pt2": (pt2.seeds, pt2.exercise),
    "hdf5": (hdf5_edits.seeds, hdf5_edits.exercise),  # with Keras and Octave
    "dcp": (distributed.seeds, distributed.exercise),
    "layouts": (layouts.seeds, layouts.exercise),
    "tree": (tree.seeds, tree.exercise),
    "nested": (_nested_seeds, _exercise_nested),
}
TARGETS = sorted({*FORMATS, *OTHER_TARGETS} - {"keras"})


def seeds(name: str) -> list[bytes]:
    if name in OTHER_TARGETS:
        make_seeds, _ = OTHER_TARGETS[name]
        return make_seeds()
    found = sorted(FIXTURES.glob(SEED_PATTERNS.get(name, f"sources/{name}/*.*")))
    paths = [path for path in found if path.suffix != ".json" and path.stat().st_size <= 20000]
    return [path.read_bytes() for path in paths]


def _read_unverified(data: bytes) -> None:
    with read(io.BytesIO(data), verify=False) as file:
        for name in file:
            with suppress(TensorPackError):
                assert file[name].shape == file.info(name).shape


def exercise(name: str, data: bytes) -> bool:
    """Read the bytes as that format, and say whether they were accepted."""
    if name in OTHER_TARGETS:
        _, exercise_target = OTHER_TARGETS[name]
        return exercise_target(data)
    if name == "tpk":
        data = reseal(data)
        with suppress(TensorPackError):
            verify(io.BytesIO(data))
        with suppress(TensorPackError):  # without the blocks' checksums, changed streams are read
            _read_unverified(data)
    return is_accepted(data, SourceOptions(format=name))
