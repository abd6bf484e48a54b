"""tpk_read in GNU Octave, against a bare `fread` and `permute`, and `load` of a v7 MAT file.

It also reads .npy files, saves and restores many small records, and measures how much memory
tpk_write needs beside the tensor that it writes.

    python -m benchmarks.octave [--megabytes 500] [--repeats 5]

Each reading runs in a fresh Octave, on a warm page cache, and the methods take turns.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensorpack
from tensorpack._cli.shipped import data_folder

Shapes = dict[str, tuple[int, ...]]

# The most that a verified read may take, as a multiple of the bare read.
LARGE_TARGET = 2.5
SMALL_TARGET = 3.0
# One transformer block of width 768, and a convolution.
BLOCK: Shapes = {
    "qkv.weight": (2304, 768),
    "qkv.bias": (2304,),
    "out.weight": (768, 768),
    "out.bias": (768,),
    "up.weight": (3072, 768),
    "up.bias": (3072,),
    "down.weight": (768, 3072),
    "down.bias": (768,),
    "conv.weight": (256, 256, 3, 3),
}
PREPARE = """
[m, names] = tpk_read('model.tpk');
s = cell2struct(values(m, names), strrep(names, '.', '_'), 2);
save('-v7', 'model.mat', '-struct', 's');
tensors = getfield(tpk_info('model.tpk'), 'tensors');
offsets = [tensors.offset]; shapes = {tensors.shape};
save('-v6', 'layout.mat', 'offsets', 'shapes');
"""
BARE = "fread and permute"
VERIFIED = "tpk_read"
MAT = "load, v7 MAT"
COMPRESSED = "tpk_read, compressed"
METHODS = {
    BARE: """
        fid = fopen('model.tpk'); m = cell(size(shapes));
        for k = 1:numel(shapes)
          fseek(fid, offsets(k), 'bof');
          w = fread(fid, prod(shapes{k}), '*single');
          n = numel(shapes{k});
          if n > 1, w = permute(reshape(w, shapes{k}(n:-1:1)), n:-1:1); end
          m{k} = w;
        end
        fclose(fid);""",
    VERIFIED: "m = tpk_read('model.tpk');",
    "tpk_read, unverified": "m = tpk_read('model.tpk', 'Verify', false);",
    "tpk_read, reversed": "m = tpk_read('model.tpk', 'Layout', 'reversed');",
    COMPRESSED: "m = tpk_read('compressed.tpk');",
    MAT: "m = load('model.mat');",
}
WRITES = {
    "tpk_write": "tpk_write('out.tpk', s);",
    "tpk_write, row-major": "tpk_write('out.tpk', s, 'Like', 'model.tpk');",
}
# The most that saving or restoring records may take, as a multiple of Octave's own call.
RECORDS_TARGET = 100.0
RECORDS = "v = struct('step', num2cell(1:4000), 'x', num2cell(rand(4000, 4), 2)');"
BARE_NPY = """
    fid = fopen('w.npy'); fseek(fid, 128, 'bof');
    w = reshape(fread(fid, Inf, '*single'), side, side).'; fclose(fid);"""
# Two calls take turns in one Octave, once each has been loaded. It prints their median times.
RACE = """
{setup}
for turn = 0:{repeats}
  tic; {ours} times(turn + 1, 1) = toc;
  tic; {theirs} times(turn + 1, 2) = toc;
end
printf('%f ', median(times(2:end, :), 1));
"""
# Linux gives a process's own peak in /proc. getrusage would count the parent's too.
MEASURE = """
function kb = peak()
  kb = NaN;
  if exist('/proc/self/status', 'file')
    kb = str2double(regexp(fileread('/proc/self/status'), 'VmHWM:\\s*(\\d+)', 'tokens'){{1}});
  end
end
{setup} before = peak(); tic;
{method}
printf('%f %f', toc, (peak() - before) * 1024);
"""


def octave(script: str, folder: Path) -> str:
    """Run a script in a fresh Octave, and return what it printed."""
    command = ["octave-cli", "--quiet", "--norc", "--path", str(data_folder("matlab"))]
    run = subprocess.run([*command, "--eval", script], cwd=folder, capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"Octave failed: {run.stderr}")
    return run.stdout


def compare(title: str, shapes: Shapes, repeats: int) -> dict[str, float]:
    """Print a table for one model, and return each method's median time."""
    random = np.random.default_rng(0)
    tensors = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    sizes = [array.nbytes / 1e6 for array in tensors.values()]
    runs: dict[str, list[list[float]]] = {name: [] for name in METHODS}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tensorpack.write(folder / "model.tpk", tensors)
        # The MAT file is column-major too.
        tensorpack.write(folder / "compressed.tpk", tensors, order="F", compress=True)
        del tensors
        octave(PREPARE, folder)
        for _ in range(repeats):
            for name, method in METHODS.items():
                printed = octave(MEASURE.format(setup="load('layout.mat');", method=method), folder)
                runs[name].append([float(word) for word in printed.split()])
    times = {name: statistics.median(run[0] for run in runs[name]) for name in METHODS}
    print(f"\n{title}: {len(sizes)} tensors, {sum(sizes):.0f} MB, the largest {max(sizes):.3g} MB")
    print(f"{'':22}{'seconds':>9}{'x fread':>9}{'x load':>9}{'peak MB':>9}")
    for name, seconds in times.items():
        peak = max(run[1] for run in runs[name]) / 1e6
        ratios = f"{seconds / times[BARE]:9.2f}{seconds / times[MAT]:9.2f}"
        print(f"{name:22}{seconds:9.3f}{ratios}{peak:9.0f}")
    return times


def race(title: str, folder: Path, repeats: int, setup: str, ours: str, theirs: str) -> float:
    """Print a row for our call and another's, and return the ratio of their times."""
    script = RACE.format(setup=setup, repeats=repeats, ours=ours, theirs=theirs)
    our_seconds, their_seconds = map(float, octave(script, folder).split())
    ratio = our_seconds / their_seconds
    print(f"{title:44}{our_seconds:9.4f}{their_seconds:9.4f}{ratio:9.1f}")
    return ratio


def compare_npy(megabytes: int, repeats: int) -> None:
    """Print tpk_read of a large and of a small .npy beside a bare read that knows the header."""
    print(f"\n{'.npy':44}{'tpk_read':>9}{'fread':>9}{'ratio':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for side in (round((megabytes * 1e6 / 4) ** 0.5), 16):
            array = np.random.default_rng(0).standard_normal((side, side), np.float32)
            np.save(folder / "w.npy", array)
            title = f"{side} x {side} float32"
            ours = "w = tpk_read('w.npy', 'w');"
            race(title, folder, repeats, f"side = {side};", ours, BARE_NPY)


def compare_records(repeats: int) -> float:
    """Print tpk_save and tpk_restore beside save and load, and return the worst ratio."""
    print(f"\n{'4,000 records':44}{'ours':>9}{'v6 MAT':>9}{'ratio':>9}")
    forms = {"a struct array": RECORDS, "a cell of structs": f"{RECORDS} v = num2cell(v);"}
    calls = {  # Each restore reads what the save before it wrote.
        "save": ("tpk_save('v.tpk', v);", "save('-v6', 'v.mat', 'v');"),
        "restore": ("w = tpk_restore('v.tpk');", "w = load('v.mat');"),
    }
    with tempfile.TemporaryDirectory() as scratch:
        return max(
            race(f"{action} {form}", Path(scratch), repeats, setup, *pair)
            for form, setup in forms.items()
            for action, pair in calls.items()
        )


def measure_writing(megabytes: int) -> None:
    """Print the time and the extra memory of writing one large matrix in each memory order."""
    side = round((megabytes * 1e6 / 4) ** 0.5)
    print(f"\nWriting one tensor of {4 * side**2 / 1e6:.0f} MB")
    print(f"{'':22}{'seconds':>9}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tensorpack.write(folder / "model.tpk", {"w": np.zeros((2, 2), np.float32)})
        setup = f"s.w = rand({side}, 'single');"
        for name, method in WRITES.items():
            printed = octave(MEASURE.format(setup=setup, method=method), folder)
            seconds, peak = map(float, printed.split())
            print(f"{name:22}{seconds:9.3f}{peak / 1e6:9.0f}")


def main() -> int:
    """Run all measurements. The exit code is 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=500, help="size of the large model")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if not shutil.which("octave-cli"):
        sys.exit("This benchmark needs GNU Octave: octave-cli is not on the PATH.")
    block_bytes = sum(4 * int(np.prod(shape)) for shape in BLOCK.values())
    blocks = range(max(1, round(args.megabytes * 1e6 / block_bytes)))
    model = {f"block{n}.{name}": shape for n in blocks for name, shape in BLOCK.items()}
    times = compare("A large model", model, args.repeats)
    small_model = {f"layer{n}.weight": (16, 16) for n in range(1000)}
    small_times = compare("Small tensors", small_model, args.repeats)
    compare_npy(args.megabytes, args.repeats)
    records = compare_records(args.repeats)
    measure_writing(args.megabytes)

    large = times[VERIFIED] / times[BARE]
    small = small_times[VERIFIED] / small_times[BARE]
    print(f"\nVerified read of small tensors: {small:.2f} x fread (target: at most {SMALL_TARGET})")
    print(f"Verified read of the large model: {large:.2f} x fread (target: at most {LARGE_TARGET})")
    print(f"The same, compressed: {times[COMPRESSED] / times[MAT]:.2f} x load (target: below 1)")
    print(f"Records: up to {records:.0f} x Octave's own (target: at most {RECORDS_TARGET:.0f})")
    return int(large > LARGE_TARGET or small > SMALL_TARGET or records > RECORDS_TARGET)


if __name__ == "__main__":
    sys.exit(main())
