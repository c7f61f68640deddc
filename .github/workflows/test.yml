name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]  # the oldest and the newest supported
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      # PyPI's torch brings several GB of CUDA libraries, which nearly fill the runner's disk.
      # The CPU build does not depend on Triton, whose interpreter and compiler the tests use.
      - name: Install CPU torch
        run: |
          python3 -m venv .venv
          .venv/bin/pip install -c constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch torchvision
          .venv/bin/pip install -c constraints.txt triton
      - run: make test
