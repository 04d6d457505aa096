name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: python -m pip install --constraint constraints.txt --editable ".[dev]"
      - run: ruff check .
      - run: ruff format --check .
      - run: lint-imports
      - run: mypy --platform linux
      - run: mypy --platform darwin
      - run: mypy --platform win32

  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      # Only Linux has a guard that the kernel enforces, and these machines are thrown away.
      TPUREADY_UNSAFE_GUARD: "1"
    steps:
      # The tests compare bytes, so line endings must stay as they were committed.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - name: Allow the namespaces that the strongest guard needs
        if: runner.os == 'Linux'
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: python -m pip install --constraint constraints.txt --editable ".[tensorflow,dev]"
      - run: python -m pytest -n 2 --dist worksteal --durations 10
