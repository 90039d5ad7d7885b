# `make run` and `make test` are each enough on a bare machine: they set up .venv first.

PYTHON ?= python3
# A torch build other than PyPI's: the pair of requirements, and the index that has them.
TORCH ?= torch torchvision
TORCH_INDEX ?=
# More options for `make run`, such as ARGS="--method finetune".
ARGS ?=
DATA ?= demo
# The image's base, where the Dockerfile's does not suit.
BASE ?=

export MLFLOW_DISABLE_TELEMETRY ?= true

BIN := .venv/bin
INSTALLED := .venv/.installed
AVALANCHE := .venv-avalanche/.installed
OLDEST_MLFLOW := .venv-oldest-mlflow/.installed
# Runs a command in a network namespace with no route out.
OFFLINE := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' -
IMAGE := recil.invalid/build-me-with-make-image
MLFLOW_VERSION ?= $(shell PATH="$$PATH:$(BIN)" mlflow --version 2>/dev/null | sed 's/.* //')

ifneq ($(shell command -v uv),)
VENV = uv venv --quiet --allow-existing --python $(PYTHON) $(@D)
INSTALL = uv pip install --python $(@D)/bin/python --compile-bytecode
else
VENV = $(PYTHON) -m venv $(@D)
INSTALL = $(@D)/bin/python -m pip install
endif

.PHONY: run study test bench lint options ui setup image wheels station-wheels station-installs test-slow test-ui test-station test-container test-cluster test-gpu test-examples examples

run: $(INSTALLED)
	$(BIN)/recil run exp4 --data demo $(ARGS)

# The paper's kinds of experiment on DATA: a folder of photos, demo or invar100.
study: $(INSTALLED)
	$(BIN)/recil study --data "$(DATA)" --out study $(ARGS)

# Three workers keep two cores busy, since tests of meters wait for readings.
test: $(INSTALLED)
	$(BIN)/pytest -p no:benchmark --numprocesses 3 --dist worksteal

test-slow: $(INSTALLED)
	$(BIN)/pytest -p no:benchmark --numprocesses 2 --dist worksteal -m 'slow and not container and not alone'
	$(BIN)/pytest -p no:benchmark -m 'alone and not container'

# Three programs of other frameworks, tracked and compared with a built-in method.
examples: $(INSTALLED) $(AVALANCHE)
	rm -rf examples/out && mkdir examples/out && cd examples/out && \
		PATH="$(CURDIR)/$(BIN):$$PATH" AVALANCHE_PYTHON="$(CURDIR)/.venv-avalanche/bin/python" \
		PYTHONPATH="$(CURDIR)/src" bash ../compare.sh

test-examples: $(INSTALLED) $(AVALANCHE)
	$(BIN)/pytest -p no:benchmark -m examples

test-ui: $(INSTALLED) $(OLDEST_MLFLOW)
	$(OFFLINE) $(BIN)/pytest -p no:benchmark -m ui

test-container: $(INSTALLED)
	$(BIN)/pytest -m container

test-station: $(INSTALLED) station-installs
	$(OFFLINE) $(BIN)/pytest -p no:benchmark -m station

# recil-station from a wheel of the working tree, and from a git URL of the last commit.
station-installs: .venv-station/wheel/.new .venv-station/git/.new
.venv-station/wheel/.new: $(INSTALLED)
	rm -rf $(@D) && $(VENV)
	cd station && ../$(BIN)/hatchling build -t wheel -d ../$(@D)
	$(INSTALL) $(@D)/*.whl && rm $(@D)/*.whl
.venv-station/git/.new:
	rm -rf $(@D) && $(VENV)
	$(INSTALL) "recil-station @ git+file://$(CURDIR)@$$(git rev-parse HEAD)#subdirectory=station"

test-gpu: $(INSTALLED)
	$(BIN)/pytest -p no:benchmark -m gpu --capture=no --durations=3 tests/gpu

# Offline, since a starting Ray node probes addresses of its own.
test-cluster: $(INSTALLED)
	$(OFFLINE) $(BIN)/pytest -m cluster

bench: $(INSTALLED) $(AVALANCHE)
	$(BIN)/pytest benchmarks --benchmark-columns=mean,stddev,rounds --benchmark-autosave $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/write_options.py --check
	$(BIN)/python scripts/write_option_tables.py --check

options: $(INSTALLED)
	$(BIN)/python scripts/write_options.py
	$(BIN)/python scripts/write_option_tables.py

ui: $(INSTALLED)
	$(BIN)/recil ui $(ARGS)

image:
	docker build --network host --tag $(IMAGE) $(if $(BASE),--build-arg BASE="$(BASE)") \
		--build-arg TORCH="$(TORCH)" --build-arg TORCH_INDEX="$(TORCH_INDEX)" \
		--build-arg MLFLOW_VERSION="$(MLFLOW_VERSION)" .

# For building the image where no package index can be reached. PYTHON must be the base's version.
wheels:
	$(PYTHON) -m pip wheel --wheel-dir wheels ".[stores]" uv hatchling $(foreach name,$(TORCH),"$(name)") \
		$(if $(MLFLOW_VERSION),mlflow==$(MLFLOW_VERSION)) \
		$(if $(TORCH_INDEX),--extra-index-url $(TORCH_INDEX))
	rm wheels/recil-*.whl

# All that a station with no network installs from. PYTHON must be the station's version.
station-wheels:
	$(PYTHON) -m pip wheel --wheel-dir station/wheels ./station

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "recil needs Python 3.11 or newer: make PYTHON=python3.12 ..."; exit 2; }
	$(VENV)
	$(if $(TORCH_INDEX),$(INSTALL) --index-url $(TORCH_INDEX) $(foreach name,$(TORCH),"$(name)"))
	$(INSTALL) --editable ".[dev]" $(foreach name,$(TORCH),"$(name)")
	touch $@

# The oldest MLflow that pyproject.toml accepts. On PYTHONPATH, it hides the one in .venv.
$(OLDEST_MLFLOW): $(INSTALLED)
	rm -rf $(@D)
	$(subst $(@D)/bin,$(BIN),$(INSTALL)) --target $(@D) mlflow==3.7.0 "sqlalchemy<2.1"
	touch $@

# Avalanche and CodeCarbon, which bring many packages that recil does not want, beside the light
# distribution and the same torch. Whatever runs there takes today's src/ through PYTHONPATH.
$(AVALANCHE): $(INSTALLED) station/pyproject.toml
	$(VENV)
	$(INSTALL) $(if $(TORCH_INDEX),--extra-index-url $(TORCH_INDEX)) avalanche-lib==0.6.0 codecarbon setuptools ./station \
		"torch==$$($(BIN)/python -c 'from importlib.metadata import version; print(version("torch"))')"
	touch $@
