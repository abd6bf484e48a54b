"""`compress=True`: the values come back, and the file is smaller or no larger."""

import io
import struct
import tracemalloc
import zlib

import numpy as np
import pytest

import tensorpack
from fixtures.valid_cases import PACKED, SMALL_FLOATS, WHOLE_BYTES, sample
from tests.support import all_facts, facts, refused
from tests.tpk.samples import FRAME, noise, pruned, weights


def written(tensors, **options):
    tensorpack.write(file := io.BytesIO(), tensors, **options)
    return file.getvalue()


def encodings(file):
    reader = tensorpack.read(file)
    return {name: reader.info(name).encoding for name in reader}


@pytest.mark.parametrize(("order", "byteorder"), [("C", "little"), ("F", "big")])
def test_every_type_comes_back_exactly(order, byteorder):
    tensors = {"string": np.array(["weight", "é", ""] * 400, object).reshape(40, 30)}
    for name in (*WHOLE_BYTES, *SMALL_FLOATS, *PACKED):
        tensors[name] = np.repeat(sample(name, (21,)), 333).reshape(63, 111)
    file = io.BytesIO(written(tensors, compress=True, order=order, byteorder=byteorder))
    assert set(encodings(file).values()) == {1}
    tensorpack.verify(file)
    assert all_facts(tensorpack.load(file)) == all_facts(tensors)
    assert all_facts(tensorpack.read(file)) == all_facts(tensors)


@pytest.mark.parametrize("count", [FRAME // 4 - 1, FRAME // 4, FRAME // 4 + 1, FRAME + 3])
def test_a_tensor_may_end_anywhere_in_a_frame(count):
    array = weights(count)
    file = io.BytesIO(written({"w": array}, compress=True))
    assert encodings(file) == {"w": 1}
    assert facts(tensorpack.load(file)["w"]) == facts(array)


def test_the_file_can_be_decoded_from_the_specification_alone():
    array = np.concatenate([weights(FRAME // 4), pruned(FRAME // 4), weights(999)])
    data = written({"w": array}, compress=True)
    offset = struct.unpack_from("<Q", data, 64)[0]
    table = data.index(b"tpk.frames") + len("tpk.frames")
    length, frame_size, *sizes = struct.unpack_from("<QI12I", data, table)
    assert (length, frame_size) == (array.nbytes, FRAME)
    assert sizes[5:8] == [0, 0, 0]  # the pruned frame is smaller whole

    decoded = b""
    for frame_sizes in np.reshape(sizes, (3, 4)).tolist():
        plane_length = min(frame_size, length - len(decoded)) // np.count_nonzero(frame_sizes)
        planes = []
        for size in filter(None, frame_sizes):
            plane = data[offset : offset + size]
            offset += size
            planes.append(list(plane if size == plane_length else zlib.decompress(plane)))
        decoded += np.array(planes, np.uint8).T.tobytes()
    assert decoded == array.astype("<f4").tobytes()


@pytest.mark.parametrize(
    ("array", "share"),
    [
        (weights(FRAME), 0.845),
        (weights(FRAME, "bfloat16"), 0.676),
        (weights(FRAME, "float16").astype("float32"), 0.438),
        (pruned(FRAME), 0.18),
        (pruned(FRAME, "bfloat16"), 0.18),
        (np.zeros(FRAME), 0.002),
    ],
    ids=["float32", "bfloat16", "widened", "pruned", "pruned bfloat16", "zeros"],
)
def test_weights_shrink(array, share):
    assert len(written({"w": array}, compress=True)) <= share * array.nbytes


def test_noise_and_small_tensors_give_the_raw_file():
    tensors = {"noise": noise(FRAME // 2), "small": np.zeros(9), "empty": np.zeros((0, 3))}
    assert written(tensors, compress=True) == written(tensors)


@pytest.mark.parametrize("align", [1, 64, 4096])
def test_a_small_saving_never_makes_the_file_larger(align):
    for zeros in range(0, 800, 50):
        array = np.concatenate([np.zeros(zeros, np.uint8), noise(1100 - zeros, "uint8")])
        tensors = {f"w{number}": array.copy() for number in range(60)}
        raw = written(tensors, align=align)
        assert len(written(tensors, align=align, compress=True)) <= len(raw)


def test_ties_and_attributes_are_kept_and_the_table_is_not_among_them():
    shared = weights(5000)
    tensors = {"a": shared, "noise": noise(5000), "b": shared}
    file = io.BytesIO(written(tensors, compress=True, attrs={"b": {"layer": "linear"}}))
    reader = tensorpack.read(file)
    assert encodings(file) == {"a": 1, "noise": 0, "b": 1}
    assert reader.info("a").offset == reader.info("b").offset
    assert reader.info("a").nbytes < shared.nbytes
    assert (reader.info("a").attrs, reader.info("b").attrs) == ({}, {"layer": "linear"})
    assert all_facts(reader) == all_facts(tensors)


def test_a_reader_is_written_raw_unless_asked():
    tensors = {"w": weights(5000)}
    compressed = written(tensors, compress=True)
    assert written(tensorpack.read(io.BytesIO(compressed))) == written(tensors)
    assert written(tensorpack.read(io.BytesIO(compressed)), compress=True) == compressed


@pytest.mark.parametrize("has_layout", [False, True])
def test_a_writer_gives_the_bytes_that_write_gives(tmp_path, has_layout):
    tensors = {"a": weights(FRAME // 2), "noise": noise(5000), "b": pruned(3000), "c": np.ones(2)}
    tensors["tied"] = tensors["a"]
    layout = {name: (array.dtype, array.shape) for name, array in tensors.items()}
    path = tmp_path / "out.tpk"
    with tensorpack.Writer(path, layout=layout if has_layout else None, compress=True) as writer:
        for name in ("a", "noise", "b", "c"):
            writer.add(name, tensors[name], attrs={"node": name})
        writer.add("tied", same_as="a", attrs={"node": "tied"})
    attrs = {name: {"node": name} for name in tensors}
    assert path.read_bytes() == written(tensors, attrs=attrs, compress=True)
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    path = tmp_path / "out.tpk"
    path.write_bytes(b"old")
    damaged = written({"a": weights(5000), "b": weights(5000)})[:-1] + b"?"
    with refused("damaged_tensor", "'b'"):
        tensorpack.write(path, tensorpack.read(io.BytesIO(damaged)), compress=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_update_keeps_the_other_tensors_compressed(tmp_path):
    path = tmp_path / "out.tpk"
    shared = weights(5000)
    tensorpack.write(path, {"a": shared, "b": shared, "c": pruned(5000)}, compress=True)
    tensorpack.update(path, {"c": np.ones(3)}, remove="a")
    assert encodings(path) == {"b": 1, "c": 0}
    assert all_facts(tensorpack.load(path)) == all_facts({"b": shared, "c": np.ones(3)})


def test_memory_does_not_grow_with_the_tensor(tmp_path, monkeypatch):
    for module in ("_tpk.writing.compress", "_io.local"):
        monkeypatch.setattr(f"tensorpack.{module}.cores", lambda: 2)
    array = np.broadcast_to(weights(1000), (16_000, 1000))
    tracemalloc.start()
    try:
        tensorpack.write(tmp_path / "out.tpk", {"w": array}, compress=True)
        tensorpack.verify(tmp_path / "out.tpk")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < array.nbytes / 3
