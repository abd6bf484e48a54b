name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  python:
    name: Python ${{ matrix.python }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: pyproject.toml
      - run: python -m pip install -e ".[test]"
      - run: python -m pytest

  # These runners have too little memory for the `large` session, which only .ci/run calls.
  sessions:
    name: nox -s ${{ matrix.sessions }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - sessions: lint
          - sessions: core formats docs training
            packages: octave luajit lua5.4
          - sessions: matlab octave wheel
            packages: octave unzip
          - sessions: c
            packages: >-
              clang gcc-mingw-w64-x86-64-win32
              gcc-powerpc-linux-gnu libc6-dev-powerpc-cross qemu-user
          - sessions: oldest
          - sessions: coverage
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: pyproject.toml
      - uses: mamba-org/setup-micromamba@v2
      - name: Install system packages
        if: matrix.packages
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends ${{ matrix.packages }}
      - run: python -m pip install -e ".[dev]"
      - run: nox --no-venv -s ${{ matrix.sessions }}
      - uses: actions/upload-artifact@v4
        if: matrix.sessions == 'coverage'
        with:
          name: coverage
          path: htmlcov

  # MathWorks licenses these actions for public repositories. A private repository needs a batch
  # licensing token in the environment variable MLM_LICENSE_TOKEN.
  matlab:
    name: MATLAB ${{ matrix.release }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        release: [latest]
        include:
          - os: ubuntu-22.04
            release: R2021a # The oldest release that setup-matlab offers
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Write the MATLAB functions as a user gets them
        run: |
          python -m pip install .
          tensorpack matlab exported
      - uses: matlab-actions/setup-matlab@v2
        with:
          release: ${{ matrix.release }}
      - name: Run tpk_selftest, which throws if a check fails
        uses: matlab-actions/run-command@v2
        with:
          command: addpath('exported'); tpk_selftest
