"""Programs keep working, and files keep opening."""

import dataclasses
import hashlib
import inspect
import re
import typing
from importlib import import_module

import pytest

import tensorpack
from tensorpack._base import errors, notes
from tensorpack._cli import COMMANDS, cli
from tests.support import ROOT, VALID

PINNED = (ROOT / "tests/public_surface.txt").read_text(encoding="utf-8").splitlines()
NEEDS_TORCH = re.compile(r"tensorpack\.(torch|distributed)")


def parameters(name, function):
    """A line for each parameter, so that a new keyword adds a line and changes none."""
    yield f"{name}()"
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        if p.name != "self" and not p.name.startswith("_"):
            place = "keyword" if p.kind is p.KEYWORD_ONLY else f"position {position}"
            default = "" if p.default is p.empty else f"={p.default!r}"
            yield f"{name}({p.name}{default}) {place}"


def fields(name, hint):
    """The fields of a result, which are also those of its command's JSON."""
    if dataclasses.is_dataclass(hint):
        for field, inner in typing.get_type_hints(hint).items():
            if not field.startswith("_"):
                yield f"{name}.{field}"
                yield from fields(f"{name}.{field}", inner)
    for inner in typing.get_args(hint):
        yield from fields(name, inner)


def module_surface(module):
    for short in module.__all__:
        name, value = f"{module.__name__}.{short}", getattr(module, short)
        if inspect.isfunction(value):
            yield from parameters(name, value)
            yield from fields(f"{name}() result", value.__annotations__.get("return"))
            continue
        yield f"class {name}"
        yield from fields(name, value)
        for member, it in vars(value).items():
            if inspect.isfunction(it) and not dataclasses.is_dataclass(value):
                if member[0] != "_" or member in ("__init__", "__getitem__", "__getitems__"):
                    yield from parameters(f"{name}.{member}", it)
            elif member[0] != "_" and not dataclasses.is_dataclass(value):
                yield f"{name}.{member}"


def surface():
    yield from module_surface(tensorpack)
    yield from module_surface(import_module("tensorpack.dask"))
    yield from module_surface(import_module("tensorpack.lightning"))
    for name in COMMANDS:
        for parameter in cli.get_command(None, name).params:
            for flag in parameter.opts:
                for choice in getattr(parameter.type, "choices", [""]):
                    yield f"$ tensorpack {name} {flag} {choice}".strip()
    yield from (f"error code {code}" for code in typing.get_args(errors.Code))
    yield from (f"note kind {kind}" for kind in typing.get_args(notes.Kind))


def test_the_public_surface_is_the_pinned_one():
    assert sorted(set(surface())) == [line for line in PINNED if not NEEDS_TORCH.search(line)]


@pytest.mark.torch
def test_the_torch_bridge_is_the_pinned_one():
    found = module_surface(import_module("tensorpack.torch"))
    assert sorted(set(found)) == [line for line in PINNED if "tensorpack.torch" in line]


@pytest.mark.torch
def test_the_distributed_storage_is_the_pinned_one():
    """The other methods are torch's protocol, which torch may change."""
    module = import_module("tensorpack.distributed")
    found = {line for line in module_surface(module) if re.match(r"class |.*\.__init__", line)}
    assert sorted(found) == [line for line in PINNED if "tensorpack.distributed" in line]


def test_version_1_files_are_only_ever_added_to():
    lines = (ROOT / "fixtures/version-1.sha256").read_text().splitlines()
    assert dict(reversed(line.split("  valid/")) for line in lines) == {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in VALID.iterdir()
    }
