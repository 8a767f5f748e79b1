PYTHON ?= python3
BIN := .venv/bin
TOOLS := .venv-proofs
PROOFS ?= tests
AIRFLOW_PYTHON ?= python3.14
PEOPLE ?= 2200000

.PHONY: demo test accuracy bench proofs lint format lock

$(BIN)/.installed: conf/requirements.lock setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r conf/requirements.lock
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --editable .
	touch $@

demo: $(BIN)/.installed
	$(BIN)/hyperlocal demo

test: lint
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest --nbmake --numprocesses 2 --dist loadgroup --no-loadscope-reorder

# Slow, and for Linux: they run in a network of their own that has only loopback. SeaweedFS and Java 17 come through micromamba.
proofs: $(BIN)/.installed $(TOOLS)/.installed
	for spark in 4.3 4.1; do $(BIN)/hyperlocal jars --s3 --spark $$spark > /dev/null; done
	$(BIN)/python tests/proofs/readers.py
	unshare --net --mount --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest -m proof $(PROOFS)'

$(TOOLS)/.installed: tests/proofs/airflow-requirements.txt
	$(AIRFLOW_PYTHON) -m venv $(TOOLS)/airflow
	$(TOOLS)/airflow/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	micromamba create --quiet --yes --prefix $(abspath $(TOOLS))/seaweedfs --channel conda-forge seaweedfs=4.18
	micromamba create --quiet --yes --prefix $(abspath $(TOOLS))/java-17 --channel conda-forge openjdk=17
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --target $(TOOLS)/spark-4.1 'pyspark==4.1.*'
	touch $@

# About 90 minutes on two cores, and 40 GB of disk.
bench: $(BIN)/.installed
	$(BIN)/python benchmarks/speed.py build/bench-$(PEOPLE) --people $(PEOPLE)

# About half an hour on two cores. DATA is the folder of block groups and traces that docs/accuracy.md describes.
accuracy: $(BIN)/.installed
	$(BIN)/python benchmarks/accuracy.py $(or $(DATA),$(error Name the folder, as in make accuracy DATA=data)) build/accuracy

lint: $(BIN)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(BIN)/.installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

lock:
	uv pip compile setup.cfg --extra dev --universal --python-version 3.15 \
		--no-header --no-annotate --output-file conf/requirements.lock
