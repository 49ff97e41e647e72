PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test lint types pin

run: .venv/installed
	$(BIN)/python -m benchmark run --all $(ARGS)

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

pin: .venv/installed
	$(BIN)/python -m tools.pin $(ARGS)

lint: .venv/installed-dev types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy reads the source laid out as it is installed: the three sibling packages inside `benchmark`.
types:
	layout=$$(mktemp -d) && cp -r benchmark $$layout && cp -r datamodules leaderboards models $$layout/benchmark && \
	cd $$layout && "$(CURDIR)/$(BIN)/mypy" --config-file "$(CURDIR)/pyproject.toml" --cache-dir "$(CURDIR)/.mypy_cache" benchmark; \
	status=$$?; rm -rf $$layout; exit $$status

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev,hf,slurm]'
	touch $@
