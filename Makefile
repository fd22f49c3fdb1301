# `make train` and `make test` create the environment on first use.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
# Set these to add extras, or to pass flags: make train ARGS=--config=resnet30
EXTRAS ?=
ARGS ?=

CUDA := $(shell sh launch/cuda_extra.sh)
UV := $(VENV)/bin/uv
STAMP = $(VENV)/.installed-$(subst $() ,-,$(strip base $(CUDA) $(EXTRAS) $(1)))
INSTALL = $(UV) pip install --quiet --python $(VENV) --compile-bytecode --constraint requirements.lock \
	--editable . --requirements pyproject.toml $(addprefix --extra=,$(CUDA) $(EXTRAS) $(1))

.PHONY: train test gpu-check lint lock release

train: $(call STAMP)
	@$(VENV)/bin/python -m resflax.main $(ARGS)

test: $(call STAMP,dev)
	$(VENV)/bin/python -m pytest --numprocesses=2 $(ARGS)

# With no GPU, add EXTRAS=cuda.
gpu-check: $(call STAMP)
	$(VENV)/bin/python -m benchmarks.gpu_program --check

lint: $(call STAMP,dev)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

lock: $(UV)
	$(UV) pip compile --quiet --universal --python $(VENV) --all-extras --upgrade --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml

# For a release only. In a fork it would hide your edits from the identity of your runs.
release:
	$(PYTHON) -c 'from resflax.config import release; release.MANIFEST.write_text(release.manifest())'

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv

$(call STAMP): pyproject.toml requirements.lock | $(UV)
	$(call INSTALL)
	@touch $@

$(call STAMP,dev): pyproject.toml requirements.lock | $(UV)
	$(call INSTALL,dev)
	@touch $@
