"""Run Lua scripts, and spell Python's values and a Torch7 file's content in Lua."""

import ast
import math
import os
import subprocess
from pathlib import Path

from tensorpack._formats.torch7.objects import Function, Table, View
from tensorpack._formats.torch7.parser import parse
from tensorpack._io.locate import open_input
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.core import to_array
from tests.formats.torch7.torch7_writer import TYPES
from tests.support import ROOT

SEARCH_PATH = f"{ROOT / 'lua'}/?.lua;{Path(__file__).parent}/?.lua"
PREAMBLE = "local tpk, emit = require('tpk'), require('emit')\n"
WITH_TORCH = "torch = require('torch')\n"


class Lua:
    """One interpreter, which runs in one folder."""

    def __init__(self, program, folder):
        self.program = program
        self.folder = folder
        self.has_integers = program in ("lua5.3", "lua5.4")
        self.stderr = ""

    def run(self, script, search_path=SEARCH_PATH, **options):
        """The values that the script gave to `emit`."""
        done = subprocess.run(
            [self.program, "-"],
            input=PREAMBLE + script,
            cwd=self.folder,
            env={**os.environ, "LUA_PATH": search_path},
            capture_output=True,
            encoding="utf-8",
            timeout=60,
            **options,
        )
        self.stderr = done.stderr
        assert done.returncode == 0, done.stderr
        return [_emitted(ast.literal_eval(line)) for line in done.stdout.splitlines()]

    def refusal(self, statement, **options):
        """The error that a statement raises."""
        (message,) = self.run(f"emit(select(2, pcall(function() {statement} end)))", **options)
        return message


def _emitted(value):
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, list):
        return [_emitted(item) for item in value]
    if isinstance(value, dict) and "float" in value:
        return float(value["float"])
    if isinstance(value, dict):
        return {_emitted(key): _emitted(item) for key, item in value.items()}
    return value


def literal(value):
    """A number, text, bytes, path, bool or list of them, in Lua."""
    if isinstance(value, str | Path):
        value = str(value).encode(errors="surrogateescape")
    if isinstance(value, bytes):
        return "'" + "".join(f"\\{byte}" for byte in value) + "'"
    if isinstance(value, list | tuple):
        return "{" + ",".join(map(literal, value)) + "}"
    if value is None:
        return "nil"
    if isinstance(value, bool):
        return str(value).lower()
    if math.isnan(value):
        return "(0/0)"
    if math.isinf(value):
        return f"({math.copysign(1, value)}/0)"
    if value == -(2**63) and isinstance(value, int):
        return "(-9223372036854775807-1)"
    if value == 0 and math.copysign(1, value) < 0:
        return "(-1/math.huge)"  # Lua 5.1 merges the constants 0 and -0
    return repr(value)


def rebuilt(path, class_prefix=""):
    """A script that sets `root` to the content of a Torch7 file, made of stand-ins."""
    with Source(open_input(path), SourceOptions()) as source:
        root, _ = parse(source)
        return _Rebuilder(class_prefix).script(root)


class _Rebuilder:
    def __init__(self, class_prefix):
        self.class_prefix = class_prefix
        self.lines = ["local made = {}"]
        self.variables = {}
        self.unfilled = []

    def script(self, root):
        self.lines.append(f"root = {self.expression(root)}")
        for table in self.unfilled:  # the list grows
            for key, value in table.pairs:
                line = f"{self.variables[table]}[{self.expression(key)}] = {self.expression(value)}"
                self.lines.append(line)
        return "\n".join(self.lines) + "\n"

    def expression(self, value):
        if isinstance(value, Function):
            return "function() end"
        if isinstance(value, View) and value.is_storage:
            return self.storage(value.storage)
        if not isinstance(value, View | Table):
            return literal(value)
        if value in self.variables:
            return self.variables[value]
        if isinstance(value, Table):
            self.unfilled.append(value)
            return self.define(
                value, f"torch.object({literal(value.kind)})" if value.kind else "{}"
            )
        storage = self.storage(value.storage) if value.storage else "nil"
        place = ", ".join(map(literal, (value.offset + 1, value.shape, value.strides)))
        return self.define(value, f"torch.tensor({self.prefix(value)}, {storage}, {place})")

    def storage(self, storage):
        if storage.tie not in self.variables:
            array = to_array(storage)
            content = f"{literal(array.tolist())}, {literal(array.tobytes())}"
            self.define(storage.tie, f"torch.storage({self.prefix(storage)}, {content})")
        return self.variables[storage.tie]

    def prefix(self, array):
        return f"'{self.class_prefix}{TYPES[array.dtype.name]}'"

    def define(self, key, expression):
        self.variables[key] = f"made[{len(self.variables) + 1}]"
        self.lines.append(f"{self.variables[key]} = {expression}")
        return self.variables[key]
