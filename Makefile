PYTHON ?= python3.15
CONDA ?= micromamba
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet
INSTALLED := .venv/installed
# The stock stack: mmdet with compiled mmcv, and without mmuda. Every checkout shares it.
STOCK ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mmuda/stock

.PHONY: install install-cpu stock demo test test-gpu

install: $(INSTALLED)

install-cpu: TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
install-cpu: $(INSTALLED)

# mmengine asks for opencv-python, which needs libGL. The headless build is the same cv2 without it.
$(INSTALLED): pyproject.toml requirements.txt setup.py
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(PIP) install --index-url $(TORCH_INDEX) torch torchvision)
	$(PIP) install --editable '.[dev]'
	$(PIP) uninstall --yes opencv-python opencv-python-headless
	$(PIP) install --no-deps opencv-python-headless
	touch $@

stock: $(STOCK)/installed

$(STOCK)/installed:
	$(CONDA) create --quiet --yes --prefix $(STOCK) --channel conda-forge \
		'mmcv=2.1.0=cpu*' 'numpy<2' torchvision pip
	$(STOCK)/bin/python -m pip --quiet install \
		mmdet==3.3.0 'numpy<2' 'opencv-python-headless<4.11' 'setuptools<80'
	touch $@

demo: $(INSTALLED)
	$(BIN)/mmuda demo

test: export MMUDA_STOCK_PYTHON ?= $(if $(wildcard $(STOCK)/installed),$(STOCK)/bin/python)
test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-gpu: $(INSTALLED)
	MMUDA_TEST_GPU=1 $(BIN)/pytest -m gpu
