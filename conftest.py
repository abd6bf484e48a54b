"""Decides which tests run and how, for tests/ and for the docstring examples in tensorpack/."""

import compileall
import gc
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import tensorpack

ROOT = Path(__file__).parent
EXAMPLE_MODEL = ROOT / "fixtures/sources/onnx/torch_export_legacy_grouped_conv.onnx"
TORCH_MODULES = (ROOT / "tensorpack/torch", ROOT / "tensorpack/distributed")
OPT_IN_MARKERS = ("torch", "training", "network", "large")

# Every test is in exactly one part, and noxfile.py has a session for each part. A test with the
# `large` marker is in "large". Any other test goes by its path, and "core" takes the rest.
PART_OF_PATH = {
    "tensorpack/lightning.py": "training",
    "tensorpack": "docs",
    "tests/test_docs.py": "docs",
    "tests/test_spec.py": "docs",
    "tests/formats": "formats",
    "tests/layouts": "formats",
    "tests/matlab": "matlab",
    "tests/c": "c",
    "tests/training": "training",
}
PARTS = sorted({"core", "large", *PART_OF_PATH.values()})

# Each worker imports every test module, so more workers than this cost more than they save.
MAX_WORKERS = 8

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    group = parser.getgroup("tensorpack")
    group.addoption(
        "--everything",
        action="store_true",
        help="also run tests that need torch, a network or gigabytes, and fail any test that skips",
    )
    group.addoption("--no-skips", action="store_true", help="fail any test that skips")
    group.addoption("--part", choices=PARTS, help="run only this part of the tests")
    group.addoption(
        "--record-skips",
        metavar="FILE",
        type=Path,
        help="list the skipped tests in FILE, so that 'pytest @FILE' can run them later",
    )


# Speed


def pytest_sessionstart(session):
    """Hundreds of tests start a Python. Where it writes no bytecode, each would compile anew."""
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(ROOT / "tensorpack", quiet=2)


def pytest_collection_finish():
    """The collected tests live to the end, so the garbage collector need not walk them."""
    gc.freeze()


# Running in parallel


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Use every core for a broad run. This is a wrapper so that it acts before pytest-xdist."""
    if _should_start_workers(config):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The workers use every core already.
        config.option.numprocesses = "auto"
        config.option.maxprocesses = config.option.maxprocesses or MAX_WORKERS
        if config.option.dist == "no":
            # Neighbouring tests stay on one worker, where they share their fixtures.
            config.option.dist = "worksteal"
    return (yield)


def _should_start_workers(config):
    """Workers take seconds to start, which only pays when no files or names were chosen."""
    if not config.pluginmanager.hasplugin("xdist") or hasattr(config, "workerinput"):
        return False
    if config.option.numprocesses is not None:
        return False
    if config.args_source == pytest.Config.ArgsSource.ARGS or config.option.keyword:
        return False
    return not _may_run_large_tests(config)  # Two of them at once can exhaust the memory.


def _may_run_large_tests(config):
    if config.option.part:
        return config.option.part == "large"
    return _includes_opt_in_tests(config)


# Choosing tests


def _includes_opt_in_tests(config):
    return config.option.everything or bool(config.option.markexpr)


def _part_of_path(path):
    for prefix, part in PART_OF_PATH.items():
        if path.is_relative_to(ROOT / prefix):
            return part
    return "core"


def _part_of_test(item):
    return "large" if item.get_closest_marker("large") else _part_of_path(item.path)


def pytest_ignore_collect(collection_path, config):
    """Avoid importing a file whose tests cannot be chosen. None leaves the choice to pytest."""
    if collection_path in TORCH_MODULES and not config.option.everything:
        return True
    wants_training = config.option.everything and config.option.part in (None, "training")
    if _part_of_path(collection_path) == "training" and not wants_training:
        return True  # These import Lightning, JAX and the like at their tops.
    is_module = collection_path.suffix == ".py" and collection_path.is_relative_to(ROOT / "tests")
    if is_module and not collection_path.name.startswith("test_"):
        return True  # A helper has no docstring examples, and may import what is not installed.
    part = config.option.part
    chosen_by_path = part not in (None, "large")
    if chosen_by_path and collection_path.is_file() and _part_of_path(collection_path) != part:
        return True
    return None


def pytest_itemcollected(item):
    # A docstring's example cannot carry a marker itself.
    if any(map(item.path.is_relative_to, TORCH_MODULES)):
        item.add_marker("torch")
    if _part_of_path(item.path) == "training":
        item.add_marker("training")


def _is_chosen(item, config):
    markers = {marker.name for marker in item.iter_markers()}
    if "linux" in markers and sys.platform != "linux":
        return False
    if markers.intersection(OPT_IN_MARKERS) and not _includes_opt_in_tests(config):
        return False
    return config.option.part in (None, _part_of_test(item))


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _is_chosen(item, config)])
    items[:] = [item for item in items if _is_chosen(item, config)]


# Skips


def _fail_if_skipped(report, config):
    if report.skipped and (config.option.everything or config.option.no_skips):
        report.outcome = "failed"
        report.longrepr = f"This run allows no skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return _fail_if_skipped(report, item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _fail_if_skipped(report, collector.config)


def pytest_terminal_summary(terminalreporter, config):
    if config.option.record_skips and not hasattr(config, "workerinput"):
        skipped = {report.nodeid for report in terminalreporter.stats.get("skipped", [])}
        config.option.record_skips.write_text("\n".join(sorted(skipped)), encoding="utf-8")


# Docstring examples


@pytest.fixture(autouse=True)
def _docstring_examples(request, doctest_namespace):
    """Examples run in a folder that holds model.onnx and model.tpk."""
    if not isinstance(request.node, pytest.DoctestItem):
        return
    folder = request.getfixturevalue("tmp_path")
    request.getfixturevalue("monkeypatch").chdir(folder)
    shutil.copy(EXAMPLE_MODEL, "model.onnx")
    tensorpack.pack("model.onnx", "model.tpk")
    doctest_namespace.update(np=np, os=os, tensorpack=tensorpack)
