PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: bench demo test test-crashes test-vllm lint

demo: $(READY)
	$(BIN)/hotpate demo

# DATA is a folder with BANKING77's train.csv.
bench: $(READY)
	@test -n "$(DATA)" || { echo "usage: make bench DATA=FOLDER" >&2; exit 2; }
	$(BIN)/python scripts/bench_speed.py --data $(DATA)
	$(BIN)/python scripts/bench_scale.py --data $(DATA)

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

test-crashes: $(READY)
	HOTPATE_KILLS=200 OMP_NUM_THREADS=1 $(BIN)/pytest --capture no tests/hotpate/test_crashes.py

# vLLM's official wheel on the CPU, in an environment of its own.
test-vllm: .venv-vllm/.ready
	.venv-vllm/bin/pytest tests/vllm/test_*.py

.venv-vllm/.ready: pyproject.toml tests/vllm/constraints.txt tests/vllm/install.py
	$(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/python tests/vllm/install.py
	touch $@

# mypy does not follow pyproject.toml's package-dir, so it checks a tree of links.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -rs $(CURDIR)/hotpate $(CURDIR)/scripts $(CURDIR)/examples build/typed/
	cp -rs $(CURDIR)/accounting $(CURDIR)/teachers build/typed/hotpate/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache hotpate scripts examples

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
