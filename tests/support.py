"""What many tests share."""

import hashlib
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from fixtures.valid_cases import PACKED
from tensorpack import TensorPackError
from tensorpack._cli import cli

ROOT = Path(__file__).parent.parent
VALID = ROOT / "fixtures/valid"
INVALID = ROOT / "fixtures/invalid"
SOURCES = ROOT / "fixtures/sources"


def facts(array):
    """An array's type, shape and exact values, so that NaN equals NaN and -0 differs from 0."""
    array = np.asarray(array)
    if array.dtype == object:
        return "string", array.shape, array.ravel().tolist()
    raw = np.frombuffer(array.tobytes(), np.uint8) & ((1 << PACKED.get(array.dtype.name, 8)) - 1)
    return array.dtype.name if array.dtype.isnative else array.dtype.str, array.shape, raw.tobytes()


def all_facts(tensors):
    return {name: facts(array) for name, array in tensors.items()}


@contextmanager
def refused(code, *words):
    """The body must raise a TensorPackError with this code, and these words in its one line."""
    with pytest.raises(TensorPackError) as caught:
        yield caught
    message = str(caught.value)
    assert caught.value.code == code, message
    assert "\n" not in message
    for word in words:
        assert str(word) in message


def run(*arguments):
    """Run the command in this process. An exception that would be a traceback fails the test."""
    runner = CliRunner()
    runner.mix_stderr = False  # Before version 8.2, click merges stderr into stdout by default.
    return runner.invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def run_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def python(code, *arguments, **options):
    """Run code in a new interpreter."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )


def peak_megabytes(*arguments):
    """The peak memory of a successful `tensorpack` command, as a whole process, on Linux."""
    code = (
        "import atexit, re; from tensorpack._cli import main\n"
        "atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', "
        "open('/proc/self/status').read())[1])); main()"
    )
    done = python(code, *arguments)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1]) * 1024 / 1e6


def fingerprint(array):
    """An array as the .expected.json files of fixtures/sources describe one."""
    dtype, shape, values = facts(array)
    if dtype == "string":
        return {"dtype": dtype, "shape": list(shape), "values": values}
    return {"dtype": dtype, "shape": list(shape), "sha256": hashlib.sha256(values).hexdigest()}


def nested_type(depth):
    """A structured type around one float64. A pickle's may be nested 16 deep, and no deeper."""
    return np.dtype([("a", nested_type(depth - 1))]) if depth else np.dtype("f8")
