PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test test-gpu

install: $(INSTALLED)

# mmengine asks for opencv-python, which needs libGL. The headless build is the same cv2 without it.
$(INSTALLED): pyproject.toml requirements.txt setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m pip uninstall --quiet --yes opencv-python opencv-python-headless
	$(BIN)/python -m pip install --quiet --no-deps opencv-python-headless
	touch $@

demo: $(INSTALLED)
	$(BIN)/mmuda demo

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-gpu: $(INSTALLED)
	MMUDA_TEST_GPU=1 $(BIN)/pytest -m gpu
