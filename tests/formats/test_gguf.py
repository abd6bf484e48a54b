"""GGUF files, as the gguf package writes, reads and dequantizes them."""

import io
import struct
import sys

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tensorpack._tensor.transforms.gguf_blocks import BLOCK_TYPES
from tests.support import SOURCES, all_facts, facts, peak_megabytes, refused, run

gguf = pytest.importorskip("gguf")
Type = gguf.GGMLQuantizationType

W = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
KNOWN_BLOCKS = [row for row in BLOCK_TYPES if row.name in Type.__members__]
NO_DECODER = ("Q8_1", "Q8_K", "Q1_0")


def save(path, tensors, fill=lambda writer: None, **options):
    """Each tensor is an array, or an array and the type whose bytes it holds."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    fill(writer)
    for name, value in tensors.items():
        array, raw_type = value if isinstance(value, tuple) else (value, None)
        writer.add_tensor(name, array, raw_dtype=raw_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def pack(source, **options):
    report = tensorpack.pack(source, target := io.BytesIO(), **options)
    return tensorpack.read(target), {note.kind: note.names for note in report.notes}


def random_blocks(name, rows=3):
    _values, size = gguf.GGML_QUANT_SIZES[Type[name]]
    return np.random.default_rng(0).integers(0, 256, (rows, 2 * size), np.uint8), Type[name]


def text(value):
    return struct.pack("<Q", len(value)) + value


def handmade(entries=(), records=(), data=b"", version=3):
    header = b"GGUF" + struct.pack("<I2Q", version, len(records), len(entries))
    header += b"".join([*entries, *records])
    return io.BytesIO(header + bytes(-len(header) % 32) + data)


def vector_record(name, length, type_code, offset):
    return text(name) + struct.pack("<IQIQ", 1, length, type_code, offset)


@pytest.mark.parametrize("endianess", list(gguf.GGUFEndian))
def test_plain_types_and_metadata_are_exact_in_both_byte_orders(endianess, tmp_path):
    def fill(writer):
        writer.add_custom_alignment(128)
        writer.add_float32("epsilon", 1e-5)
        writer.add_int16("negative", -2)
        writer.add_bool("flag", True)
        writer.add_array("tokens", ["a", "é", "\0"])
        writer.add_array("nested", [[1, 2], [3]])

    arrays = {code: W.astype(code) for code in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}
    brain = W.astype(ml_dtypes.bfloat16)
    tensors = {**arrays, "brain": (brain.view("u2"), Type.BF16)}
    file, notes = pack(save(tmp_path / "a.gguf", tensors, fill, endianess=endianess))
    assert (all_facts(file), notes) == (all_facts({**arrays, "brain": brain}), {})
    assert file.metadata == {
        "general.architecture": "llama",
        "general.alignment": 128,
        "epsilon": float(np.float32(1e-5)),
        "negative": -2,
        "flag": True,
        "tokens": ["a", "é", "\0"],
        "nested.0": [1, 2],
        "nested.1": [3],
    }


def test_every_block_type_keeps_its_bytes_and_its_name(tmp_path):
    # The package takes a block of Q8_1 for 40 bytes, where ggml has 36.
    names = [row.name for row in KNOWN_BLOCKS if row.name != "Q8_1"]
    path = save(tmp_path / "a.gguf", {name: random_blocks(name) for name in names})
    file, _ = pack(path)
    assert all_facts(file) == {t.name: facts(t.data) for t in gguf.GGUFReader(path).tensors}
    assert all(file.info(name).attrs == {"quant_scheme": name} for name in file)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Random scales may be infinite.
def test_dequantize_gives_what_the_package_gives_even_from_a_tpk(tmp_path):
    tensors = {r.name: random_blocks(r.name) for r in KNOWN_BLOCKS if r.name not in NO_DECODER}
    tensorpack.pack(save(tmp_path / "a.gguf", {**tensors, "w": W}), tmp_path / "a.tpk", order="F")
    file, notes = pack(tmp_path / "a.tpk", dequantize=True)
    want = {name: gguf.dequantize(*blocks) for name, blocks in tensors.items()}
    assert all_facts(file) == all_facts({**want, "w": W})
    assert notes["dequantized"] == tuple(tensors)
    assert not any(file.info(name).attrs for name in file)


def test_blocks_that_cannot_be_decoded_are_refused_unless_left_out(tmp_path):
    path = save(tmp_path / "a.gguf", {"q": random_blocks("Q8_K"), "w": W})
    with refused("unsupported", "'q'", "Q8_K"):
        pack(path, dequantize=True)
    assert list(pack(path, dequantize=True, exclude="q")[0]) == ["w"]


def test_big_endian_blocks_are_kept_but_not_dequantized(tmp_path):
    blocks = random_blocks("Q8_0")
    path = save(tmp_path / "a.gguf", {"q": blocks}, endianess=gguf.GGUFEndian.BIG)
    assert facts(pack(path)[0]["q"]) == facts(blocks[0])
    with refused("unsupported", "big-endian"):
        pack(path, dequantize=True)


def test_only_dequantizing_needs_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    assert "q4" in pack(SOURCES / "gguf/quantized.gguf")[0]
    with refused("missing_extra", "[gguf]"):
        pack(SOURCES / "gguf/quantized.gguf", dequantize=True)


def test_the_first_part_of_a_split_model_gives_all_its_parts(tmp_path):
    tensors = {name: W + number for number, name in enumerate("abc")}
    save(tmp_path / "m.gguf", tensors, split_max_tensors=1)
    first, second, third = sorted(tmp_path.iterdir())
    file, notes = pack(first)
    assert (all_facts(file), notes) == (all_facts(tensors), {})
    assert file.metadata == {"general.architecture": "llama"}

    file, notes = pack(second)
    assert (list(file), notes) == (["b"], {"left_out": (second.stem,)})
    third.replace(second)
    with refused("bad_source", second.name, "not part 2"):
        pack(first)
    second.unlink()
    with refused("io", second.name, "missing"):
        pack(first)


def test_values_that_metadata_cannot_hold_become_tensors():
    tokens = text(b"tokens") + struct.pack("<2IQ", 9, 8, 2) + text(b"a") + text(b"\xff")
    seed = text(b"seed") + struct.pack("<IQ", 10, 2**64 - 1)
    file, notes = pack(handmade([tokens, seed]))
    assert (file["tokens"].tolist(), file["seed"].item()) == (["a", "\udcff"], 2**64 - 1)
    assert notes == {"converted": ("tokens", "seed")}


def test_version_1_has_shorter_counts():
    header = b"GGUF" + struct.pack("<4I", 1, 1, 0, 1) + b"w" + struct.pack("<4IQ", 2, 4, 3, 0, 0)
    file, _ = pack(io.BytesIO(header.ljust(64, b"\0") + W[0].tobytes()))
    assert all_facts(file) == {"w": facts(W[0])}


@pytest.mark.parametrize(
    ("source", "code", "word"),
    [
        (handmade(version=4), "unsupported", "version 4"),
        (handmade(records=[vector_record(b"w", 1, 99, 0)]), "unsupported", "type 99"),
        (handmade(records=[vector_record(b"w", 2**60, 0, 0)]), "truncated", "cut short"),
        (handmade(records=[vector_record(b"w", 33, 8, 0)]), "bad_source", "Q8_0 blocks"),
        (handmade([text(b"k") + struct.pack("<2IQ", 9, 8, 2**60)]), "truncated", "cut short"),
        (handmade([text(b"general.alignment") + bytes(5)]), "bad_source", "alignment"),
        (handmade([text(b"k") + bytes(5)] * 2), "bad_source", "twice"),
        (
            handmade([text(b"k") + b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * 99]),
            "bad_source",
            "deep",
        ),
        (
            handmade([], [vector_record(b"a", 9, 0, 0), vector_record(b"b", 1, 0, 32)], bytes(64)),
            "bad_source",
            "overlap",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(source, code, word):
    with refused(code, word):
        pack(source)


@pytest.mark.linux
def test_dequantizing_takes_flat_memory(tmp_path):
    save(tmp_path / "a.gguf", {"q": (np.zeros((40_000, 34 * 32), np.uint8), Type.Q8_0)})
    assert peak_megabytes("pack", tmp_path / "a.gguf", tmp_path / "a.tpk", "--dequantize") < 150
    assert (tmp_path / "a.tpk").stat().st_size > 160e6


def test_show_and_diff_look_at_the_values_of_blocks(tmp_path):
    original = np.linspace(-1, 1, 128, dtype=np.float32).reshape(2, 64)
    blocks = gguf.quantize(original, Type.Q8_0)
    values = gguf.dequantize(blocks, Type.Q8_0)
    quantized = save(tmp_path / "q.gguf", {"w": (blocks, Type.Q8_0)})

    shown = tensorpack.show(quantized, "w", "1, 40:")
    assert (shown.dtype, shown.shape, shown.values) == ("Q8_0", (2, 64), values[1, 40:].tolist())

    assert f"[{values[1, 40]:.6f}]" in run("show", quantized, "w", "1, 40:41").stdout

    plain = save(tmp_path / "f.gguf", {"w": original})
    (difference,) = tensorpack.diff(quantized, plain).differences
    assert (difference.dtype_a, difference.shape_a) == ("Q8_0", (2, 64))
    assert difference.max_abs_error == pytest.approx(abs(values - original).max())
    assert tensorpack.diff(quantized, plain, atol=0.01).equal
    assert tensorpack.diff(quantized, quantized).equal
