"""Every way to read gives a compressed tensor's values, and reads no more than it needs."""

import io
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorpack
from fixtures import compressed_cases
from fixtures.assemble import assemble
from tests.support import INVALID, VALID, all_facts, facts, refused, run, run_json
from tests.tpk.samples import FRAME, pruned, weights

TENSORS = {"dense": weights((700, 300)), "sparse": pruned((700, 300), "float16")}


@pytest.fixture
def path(tmp_path):
    tensorpack.write(tmp_path / "model.tpk", TENSORS, compress=True)
    return tmp_path / "model.tpk"


class CountingFile(io.BytesIO):
    """A file that notes the length of each read."""

    def __init__(self, data):
        super().__init__(data)
        self.reads = []

    def read(self, size=-1):
        self.reads.append(size)
        return super().read(size)


def compressed_file(tensors):
    tensorpack.write(file := io.BytesIO(), tensors, compress=True)
    return CountingFile(file.getvalue())


@given(st.sampled_from(list(compressed_cases.CODES)), st.slices(3), st.slices(67), st.booleans())
def test_any_slice_across_small_frames_is_numpys(name, rows, columns, verify):
    for stem in ("compressed", "compressed_big_endian_column_major"):
        with tensorpack.read(VALID / f"{stem}.tpk", verify=verify) as file:
            expected = compressed_cases.VALID[stem].tensors[name][rows, :, columns]
            assert facts(file.slice(name)[rows, :, columns]) == facts(expected)


def test_a_slice_reads_only_the_blocks_of_its_own_frames():
    array = weights((4096, 512))
    file = compressed_file({"w": array})
    reader = tensorpack.read(file)
    file.reads.clear()
    assert facts(reader.slice("w")[2000:2100]) == facts(array[2000:2100])
    assert sum(file.reads) <= 3 * FRAME  # the rows are in two of the 32 frames


def test_small_neighbours_are_loaded_in_one_read():
    tensors = {f"w{seed}": weights(1000, seed=seed) for seed in range(50)}
    file = compressed_file(tensors)
    assert all_facts(tensorpack.load(file)) == all_facts(tensors)
    assert len(file.reads) < 10


def test_a_url_is_loaded_and_sliced(path):
    fsspec = pytest.importorskip("fsspec")
    url = "memory://compressed/model.tpk"
    with fsspec.open(url, "wb") as file:
        file.write(path.read_bytes())
    assert all_facts(tensorpack.load(url)) == all_facts(TENSORS)
    assert facts(tensorpack.read(url).slice("dense")[200:300]) == facts(TENSORS["dense"][200:300])


def test_a_mapped_read_gives_a_copy_and_a_cast_works(path):
    with tensorpack.read(path, mmap=True) as file:
        assert all_facts(file) == all_facts(TENSORS)
    wide = {name: array.astype("float64") for name, array in TENSORS.items()}
    assert all_facts(tensorpack.load(path, dtype="float64")) == all_facts(wide)


def test_a_dataset_gives_rows_in_any_order(path):
    dataset = tensorpack.Dataset(path, ["dense", "sparse"])
    numbers = [699, 0, 218, 436, 218]  # rows 218 and 436 lie across two frames
    for number, rows in zip(numbers, dataset.__getitems__(numbers), strict=True):
        assert list(map(facts, rows)) == [facts(array[number]) for array in TENSORS.values()]


def test_dask_reads_chunks_and_writes_what_write_does(path):
    pytest.importorskip("dask.array")
    arrays = {name: tensorpack.dask.from_tpk(path, name, chunks=(300, 300)) for name in TENSORS}
    copy = path.with_name("copy.tpk")
    tensorpack.dask.to_tpk(copy, arrays, compress=True)
    assert copy.read_bytes() == path.read_bytes()
    assert set(path.parent.iterdir()) == {path, copy}


@pytest.mark.torch
def test_the_torch_bridge_compresses(tmp_path):
    import torch

    model = torch.nn.Linear(100, 100).to(torch.bfloat16)
    tensorpack.torch.save_model(model, tmp_path / "a.tpk", compress=True)
    assert tensorpack.read(tmp_path / "a.tpk").info("weight").encoding == 1
    assert torch.equal(tensorpack.torch.load_file(tmp_path / "a.tpk")["weight"], model.weight)


def test_stats_and_diff_see_the_values(path):
    raw = path.with_name("raw.tpk")
    tensorpack.write(raw, TENSORS)
    assert run_json("stats", path) == run_json("stats", raw)
    assert run("diff", path, raw).exit_code == 0


def test_pack_compresses_only_when_asked_and_shows_the_saving(path):
    raw = path.with_name("raw.tpk")
    again = path.with_name("again.tpk")
    assert "Compression" not in run("pack", path, raw).stdout
    tensorpack.write(again, TENSORS)
    assert raw.read_bytes() == again.read_bytes()

    saved = raw.stat().st_size - path.stat().st_size
    summary = run("pack", raw, again, "--compress").stdout
    assert f"Compression saved {saved / raw.stat().st_size:.1%} ({saved:,} bytes)" in summary
    assert again.read_bytes() == path.read_bytes()
    assert "saved nothing" in run("pack", VALID / "example.tpk", again, "--compress").stdout


def test_progress_ends_at_the_raw_size(path):
    calls = []
    target = path.with_name("b.tpk")
    tensorpack.pack(path, target, compress=True, progress=lambda *call: calls.append(call))
    total = sum(array.nbytes for array in TENSORS.values())
    assert calls == sorted(calls)
    assert calls[-1] == (total, total)


def test_info_shows_the_saving(path):
    listed = run_json("info", path)["tensors"]
    assert [(row["encoding"], row["raw_nbytes"]) for row in listed] == [(1, 840_000), (1, 420_000)]
    saved = 1_260_000 - sum(row["nbytes"] for row in listed)
    printed = run("info", path).stdout
    assert f"({saved / 1000:.1f} kB)" in printed
    assert "compressed from 840.0 kB" in printed
    assert "Compression" not in run("info", VALID / "example.tpk").stdout


def test_the_doctor_saves_a_shifted_tensor_and_keeps_it_compressed(path):
    data = path.read_bytes()
    path.write_bytes(data[:5000] + data[5003:])
    saved = path.with_name("saved.tpk")
    assert tensorpack.doctor(path, salvage=saved).damaged == ("dense",)
    assert all_facts(tensorpack.load(saved)) == all_facts({"sparse": TENSORS["sparse"]})
    assert tensorpack.read(saved).info("sparse").encoding == 1


def test_damage_is_found_before_a_stream_is_read(path):
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with refused("damaged_tensor", "'sparse'"):
        tensorpack.load(path)
    with refused("bad_stream", "'sparse'", "frame 2 of 2"):
        tensorpack.read(path, verify=False)["sparse"]


@pytest.mark.parametrize("fault", [{"attrs": b""}, {"data": bytes(len(compressed_cases.STREAM))}])
def test_a_bad_table_or_stream_leaves_the_other_tensors_usable(tmp_path, fault):
    path = tmp_path / "a.tpk"
    good = compressed_cases.GOOD
    path.write_bytes(assemble([replace(good, name=b"bad", **fault), good]))
    assert [tensor.name for tensor in tensorpack.info(path).tensors] == ["bad", "w"]
    assert tensorpack.read(path)["w"].tobytes() == compressed_cases.DATA
    assert tensorpack.pack(path, io.BytesIO(), exclude="bad").tensors == 1
    assert tensorpack.doctor(path).intact == ("w",)
    with refused("bad_stream" if "data" in fault else "bad_frame_table", "'bad'"):
        tensorpack.pack(path, io.BytesIO())


def test_a_compressed_tensor_of_an_unknown_type_is_listed_and_verified():
    data = assemble([replace(compressed_cases.GOOD, dtype=999, attrs=b"")])
    tensorpack.verify(io.BytesIO(data))
    assert tensorpack.info(io.BytesIO(data)).tensors[0].raw_nbytes is None
    with refused("unsupported_dtype"):
        tensorpack.load(io.BytesIO(data))


def test_a_huge_tensor_in_a_small_file_is_refused_before_any_allocation():
    with refused("bad_frame_table", "67,108,864 frames"):  # allocating would give "limit"
        tensorpack.load(INVALID / "38-huge-tensor.tpk")
