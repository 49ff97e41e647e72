name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: make cpu-torch
      - run: bash .ci/run
      - name: Test on Slurm, whose daemons need root
        run: sudo .venv/bin/python -B -m pytest -p no:cacheprovider tests/benchmark/scheduling/test_slurm.py
