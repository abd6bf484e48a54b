"""The targets, and results as Markdown and as a chart."""

from collections.abc import Iterator

from benchmarks.contestants import FORMATS
from benchmarks.measure import Result

Results = dict[str, dict[str, Result]]

# The race, our entrant, the peer, and the least speed that ours should have as a multiple of its.
TARGETS = [
    ("GPT-2: fill a model", "tensorpack", "safetensors.torch", 0.6),
    ("GPT-2: fill a model", "tensorpack, assigned", "safetensors.torch", 1.3),
    ("GPT-2: a transformers model", "tensorpack", "from_pretrained", 0.6),
    ("GPT-2: load from a server with 20 ms of delay", "tensorpack", "safetensors.torch", 1),
    ("GPT-2: load", "tensorpack", "safetensors", 2),
    ("GPT-2: load", "tensorpack", "torch", 1),
    ("GPT-2: load", "tensorpack", "ztensor", 1),
    ("GPT-2: load", "tensorpack", "unchecked read, aligned", 0.8),
    ("GPT-2: load", "dict(read())", "safetensors", 1.5),
    ("GPT-2: load, every core busy", "tensorpack", "safetensors", 1.5),
    ("GPT-2: map and sum every value", "tensorpack, unverified", "safetensors.torch", 1),
    ("GPT-2: map and sum every value", "tensorpack", "safetensors.torch", 1 / 1.5),
    ("GPT-2: write", "tensorpack", "safetensors", 1.3),
    ("GPT-2: write, every core busy", "tensorpack", "safetensors", 1),
    ("One 2 GB tensor: load", "tensorpack", "safetensors", 2),
    ("One 2 GB tensor: load", "tensorpack", "unchecked read, aligned", 0.8),
    ("One 2 GB tensor: write", "tensorpack", "safetensors", 1),
    ("100,000 tensors: open and read one", "tensorpack", "safetensors", 10),
    ("100,000 tensors: load", "tensorpack", "safetensors", 1.5),
    ("100,000 tensors: write", "tensorpack", "safetensors", 1),
    ("20,000 tensors: dict(read()) of a .tpk", "tensorpack", "safetensors", 1),
    ("20,000 tensors: load of a .safetensors", "tensorpack", "safetensors", 0.67),
    ("20,000 tensors: load of an ONNX model", "tensorpack", "onnx.load, to_array", 0.33),
    ("pack, 1.5 GB ONNX", "tensorpack", "onnx.load, save_file", 2),
    ("pack, 500 MB .pt", "tensorpack", "torch.load, save_file", 3),
    ("Keras's VGG-16: load as a state dict", "tensorpack", "load, permute", 1),
    ("Keras's VGG-16: unpack as a state dict", "tensorpack", "load, permute, torch.save", 1),
    ("Keras's VGG-16: put weights into a .pt", "tensorpack", "torch.load, torch.save", 1),
    ("Checkpoint: save", "tensorpack", "torch", 2),
    ("Checkpoint: restore", "tensorpack", "torch", 2),
    ("Checkpoint: save in the background", "tensorpack", "clone each tensor", 1 / 1.3),
    ("Checkpoint: a later save by Checkpoints", "tensorpack", "clone each tensor", 2.5),
    ("Checkpoint: update one tensor", "tensorpack", "cp, sync", 1 / 1.3),
    ("Checkpoint: restore only the epoch", "tensorpack", "torch.load(mmap=True)", 2),
    ("100,000 small dicts: save", "tensorpack", "torch", 0.5),
    ("100,000 small dicts: restore", "tensorpack", "torch", 1.5),
    ("A million floats and a None: save", "tensorpack", "torch", 0.5),
    ("A million floats and a None: restore", "tensorpack", "torch", 0.25),
    ("A million gzip HDF5 records: read", "tensorpack", "h5py", 0.33),
    ("10,000 gzip HDF5 datasets: read", "tensorpack", "h5py", 0.5),
    ("A MAT file of 30,000 structs: read", "tensorpack", "SciPy", 0.25),
    ("Compressed float32: load all", "tensorpack", "npz", 5),
    ("Compressed float32: load all", "tensorpack", "HDF5", 1),
    ("Compressed float32: load all", "tensorpack", "ZipNN", 0.75),
    ("Compressed float32: write", "tensorpack", "npz", 10),
    ("Compressed bfloat16: load all", "tensorpack", "npz", 5),
    ("Compressed bfloat16: load all", "tensorpack", "HDF5", 1),
    ("Compressed bfloat16: load all", "tensorpack", "ZipNN", 0.75),
    ("Compressed bfloat16: write", "tensorpack", "npz", 10),
    ("Start-up", "import tensorpack", "import numpy", 1 / 1.5),
    ("Start-up", "import and read", "import numpy", 1 / 1.5),
    ("Start-up", "tensorpack info", "import numpy", 1 / 2.5),
    ("Shuffled epoch, a row at a time", "tensorpack", "np.load(mmap_mode)", 1 / 1.5),
    ("Shuffled epoch, 256 rows at a time", "tensorpack", "np.load(mmap_mode)", 1 / 1.5),
]


def markdown(full: Results, tenth: Results) -> Iterator[str]:
    yield "| Work | Against | Speed, as a multiple | Target | Met |"
    yield "| --- | --- | ---: | ---: | --- |"
    for title, ours, peer, least in TARGETS:
        if title in full:
            ratio = full[title][peer].seconds / full[title][ours].seconds
            work = title if ours == "tensorpack" else f"{title} (`{ours}`)"
            met = "yes" if ratio >= least else "**no**"
            yield f"| {work} | {peer} | {ratio:.2f} | {least:.2f} | {met} |"
    yield ""
    yield "| Work | Contestant | How | ms | Peak MB | File MB | ms at a tenth | MB at a tenth |"
    yield "| --- | --- | --- | ---: | ---: | ---: | ---: | ---: |"
    for title, results in full.items():
        for number, (name, it) in enumerate(results.items()):
            small = tenth[title][name]
            size = "" if it.file_mb is None else f"{it.file_mb:,.1f}"
            yield (
                f"| {'' if number else title} | {name} | {it.how} | {it.seconds * 1e3:,.1f} | "
                f"{it.peak_mb:,.0f} | {size} | {small.seconds * 1e3:,.1f} | {small.peak_mb:,.0f} |"
            )


def chart(full: Results, path: str) -> None:
    from matplotlib.figure import Figure

    titles = [title for title in full if title.endswith(": load")]
    figure = Figure(figsize=(3.8 * len(titles), 2.9), layout="constrained")
    for axes, title in zip(figure.subplots(1, len(titles), squeeze=False)[0], titles, strict=True):
        times = {
            name: result.seconds
            for name, result in sorted(full[title].items(), key=lambda item: -item[1].seconds)
            if name in FORMATS
        }
        colours = ["#1f6fb2" if "verifies" in full[title][n].how else "#b8bec4" for n in times]
        bars = axes.barh(list(times), list(times.values()), color=colours)
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.set(title=title.removesuffix(": load"), xticks=[], xlim=(0, max(times.values()) * 1.2))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Seconds to load into fresh arrays, warm cache. Blue verifies; grey does not.")
    figure.savefig(path, dpi=110)
