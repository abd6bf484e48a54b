"""The project's checks. `nox --list` names them, and CONTRIBUTING.md says what each one needs.

Arguments after `--` go to pytest: `nox -s formats -- -k onnx`. With `--no-venv`, sessions use the
current environment instead of making their own, which is how .ci/run shares one among them all.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2024.4.15"
nox.options.sessions = ["lint", "readme"]
nox.options.reuse_existing_virtualenvs = True

ROOT = Path(__file__).parent.resolve()
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")["project"]
EXTRAS = PROJECT["optional-dependencies"]
USER_EXTRAS = ["mat", "hdf5", "tensorflow", "gguf", "lz4", "plot", "remote", "dask"]

# Conda environments and the Wine prefix are slow to make, so they stay here between runs.
CACHE = Path(os.environ.get("TENSORPACK_CI_CACHE", ROOT / ".nox/cache")).resolve()

# For runs on another Python or other libraries. Those make no difference to the MATLAB and C code,
# and the examples in docstrings expect every extra.
PYTHON_TESTS_ONLY = ["--ignore=tests/matlab", "--ignore=tests/c", "--override-ini=testpaths=tests"]


def install(session, *extras):
    """Install the project with these extras, unless the session uses the current environment."""
    if session.venv_backend != "none":
        session.install("-e", f".[{','.join(extras)}]")


def run_pytest(session, *arguments, python="python", env=None):
    session.run(python, "-m", "pytest", *arguments, *session.posargs, env=env, external=True)


def run_part(session, part):
    """Run one of the parts that conftest.py defines, with its opt-in tests and with no skips."""
    passed = [0]
    if "-m" in session.posargs:
        passed.append(5)  # pytest found no test, which is right if this part lacks the marker.
    command = ["python", "-m", "pytest", "--everything", f"--part={part}", *session.posargs]
    session.run(*command, success_codes=passed)


def conda_environment(session, name, *arguments):
    """The folder of an environment from conda-forge, which is made the first time it is needed."""
    folder = CACHE / name
    finished = folder / ".finished"
    if not finished.exists():
        shutil.rmtree(folder, ignore_errors=True)  # An interrupted run may have left half of it.
        create = ["micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge"]
        session.run(*create, *arguments, external=True)
        finished.touch()
    return folder


def uv(session, *arguments):
    """Run uv, which installs much faster than pip, and can do so for another platform."""
    session.run("python", "-m", "uv", "--quiet", *arguments)


def oldest_versions(requirements):
    """Turn each lower bound, such as "numpy>=1.26", into a pin of exactly that version."""
    unbounded = [requirement for requirement in requirements if ">=" not in requirement]
    if unbounded:
        raise ValueError(f"pyproject.toml gives no lower bound for {', '.join(unbounded)}")
    return [requirement.replace(">=", "==") for requirement in requirements]


@nox.session
def lint(session):
    """Check style, types, import layers, the GitHub workflow and the shell scripts."""
    install(session, "dev")  # mypy reads the types of the optional libraries too.
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy", "--strict", "tensorpack")
    session.run("lint-imports")
    session.run("pre-commit", "validate-config", ".pre-commit-config.yaml")

    tools = conda_environment(session, "actionlint", "actionlint", "shellcheck") / "bin"
    session.run(tools / "actionlint", "-shellcheck", tools / "shellcheck", external=True)
    session.run(tools / "shellcheck", ".ci/run", ".ci/smoke", external=True)


@nox.session
def readme(session):
    """Run the README's test command: all tests that need no torch, network or gigabytes."""
    install(session, "test")
    run_pytest(session)


@nox.session
def core(session):
    """Test reading, writing, analysis, the commands, and whatever no other part takes."""
    install(session, "test", "test-torch")
    run_part(session, "core")


@nox.session
def formats(session):
    """Test the converters and the containers that they read."""
    install(session, "test", "test-torch")
    run_part(session, "formats")


@nox.session
def matlab(session):
    """Test the MATLAB code in the GNU Octave on the PATH."""
    install(session, "test", "test-torch")
    run_part(session, "matlab")


@nox.session
def c(session):
    """Test c/tpk.h with GCC, Clang and MinGW, and on an emulated big-endian machine."""
    install(session, "test-base")
    run_part(session, "c")


@nox.session
def docs(session):
    """Build the manual into site/, run its examples, and check SPEC.md's tables."""
    install(session, "test", "test-torch", "docs")
    session.run("mkdocs", "build", "--strict")
    run_part(session, "docs")


@nox.session
def training(session):
    """Resume real runs of Lightning, Flax, torchao and transformers."""
    install(session, "test", "test-torch", "test-training")
    run_part(session, "training")


@nox.session
def large(session):
    """Run the tests that need gigabytes, one at a time."""
    install(session, "test", "test-torch")
    # By default, pytest keeps the files of its last three runs.
    with tempfile.TemporaryDirectory() as scratch:
        run_pytest(session, "--everything", "--part=large", f"--basetemp={scratch}")


@nox.session
def octave(session):
    """Test the MATLAB code in conda-forge's GNU Octave, which is newer than Debian's."""
    install(session, "test")
    home = conda_environment(session, "octave", "octave>=10")
    env = {"TENSORPACK_OCTAVE": str(home / "bin/octave-cli"), "OCTAVE_HOME": str(home)}
    run_pytest(session, "--no-skips", "--part=matlab", env=env)


@nox.session
def oldest(session):
    """Test on the oldest libraries that pyproject.toml admits, without extras and then with."""
    oldest_python = re.search(r"[\d.]+", PROJECT["requires-python"])[0]
    if not sys.version.startswith(f"{oldest_python}."):
        session.error(f"Run this session on Python {oldest_python}, the oldest that is supported")
    install(session, "test-tools")
    required = oldest_versions(PROJECT["dependencies"])
    optional = oldest_versions([need for extra in USER_EXTRAS for need in EXTRAS[extra]])

    with tempfile.TemporaryDirectory() as scratch:
        environment = Path(scratch, "environment")
        python = environment / "bin/python"
        skipped = Path(scratch, "skipped.txt")
        uv(session, "venv", "--python", sys.executable, environment)
        pip_install = ["pip", "install", "--python", python, "-e"]

        uv(session, *pip_install, ".[test-base]", *required)
        run_pytest(session, "-rfE", *PYTHON_TESTS_ONLY, f"--record-skips={skipped}", python=python)

        # The tests that skipped are the tests that need an extra.
        if skipped.read_text(encoding="utf-8"):
            uv(session, *pip_install, ".[test]", *required, *optional)
            session.run(python, "-m", "pytest", "-q", "-n", "auto", f"@{skipped}", external=True)


@nox.session
def windows(session):
    """Test with a real Windows Python under Wine, without extras."""
    install(session, "test-tools")
    home = conda_environment(session, "windows-python", "--platform", "win-64", "python=3.11")
    packages = home / "Lib/site-packages"
    target = ["--python-platform", "windows", "--python-version", "3.11", "--target", packages]
    needs = [*PROJECT["dependencies"], *EXTRAS["test-base"]]
    uv(session, "pip", "install", "--python", sys.executable, *target, "--compile-bytecode", *needs)
    (packages / "tensorpack.pth").write_text(f"Z:{ROOT}\n", encoding="utf-8")

    env = {
        "WINEPREFIX": str(CACHE / "wine-prefix"),
        "WINEDEBUG": "-all",
        # Wine's own C runtime lacks functions that NumPy calls, and its debugger waits on a crash.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d",
    }
    # Python under Wine fails to start when its output is a file, so the output goes through a pipe.
    wine = ["bash", "-o", "pipefail", "-c", 'wine "$@" </dev/null 2>&1 | cat', "wine"]
    pytest = [home / "python.exe", "-m", "pytest", "-p", "no:cacheprovider", "-rfE"]
    try:
        session.run(*wine, *pytest, *PYTHON_TESTS_ONLY, *session.posargs, env=env, external=True)
    finally:
        # This ends the processes of this prefix alone. The code is 1 if none were left.
        session.run("wineserver", "-k", env=env, external=True, success_codes=[0, 1])
        session.run("wineserver", "-w", env=env, external=True)


@nox.session(venv_backend="none")
def wheel(session):
    """Install the wheel, and the last commit by git URL, each alone, and try the main uses."""
    with tempfile.TemporaryDirectory() as scratch:
        session.run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", scratch, ".")
        (built,) = Path(scratch).glob("*.whl")
        environment = Path(scratch, "environment")
        programs = environment / "bin"
        # With PYTHONPATH, Python could import the checkout instead of what was installed.
        env = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": None}
        for source in (built, f"git+{ROOT.as_uri()}"):
            session.run(sys.executable, "-m", "venv", "--clear", environment)
            session.run(programs / "pip", "install", "-q", "--no-compile", source, env=env)
            session.run("bash", ".ci/smoke", ROOT / "fixtures/sources", env=env)


@nox.session
def coverage(session):
    """Report the lines and branches that the README's tests miss, here and in htmlcov/."""
    install(session, "test", "test-tools")
    run_pytest(session, "--cov", "--cov-report=term", "--cov-report=html")
