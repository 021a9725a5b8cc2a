PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
# The plain install has no onnxruntime, so it can use the newest Python
PLAIN_PYTHON ?= $(shell command -v python3.15 || echo python3)
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Seconds to wait for Hugging Face. Its HTTP client overflows on the huge values that some environments set
export HF_HUB_ETAG_TIMEOUT := 300

.PHONY: demo test lint export outputs tutorials docs browser wheel plain bench gpu

demo: .venv/installed
	$(BIN)/esc-fastai demo --out demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2
	OMP_NUM_THREADS=1 ESC_FASTAI_CACHE=$(CURDIR)/.venv/notebook-cache $(BIN)/nbdev-test --n-workers 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python .ci/check_sync.py

# DATA is ESC-10, by name or as a folder
DATA ?= esc10

bench: .venv/installed
	$(BIN)/python benchmarks/speed.py "$(DATA)"

gpu: .venv/installed
	$(BIN)/pytest -q tests/test_gpu.py
	if $(BIN)/python -c "import torch; exit(not torch.cuda.is_available())"; then \
		$(BIN)/python benchmarks/speed.py "$(DATA)" --only strategy2 na2 prediction; fi

# After editing a notebook
export: .venv/installed
	$(BIN)/ruff format -q .
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export
	$(BIN)/python .ci/derive.py

# Run the notebooks and store their pictures
outputs: .venv/installed
	TQDM_DISABLE=1 $(BIN)/nbdev-test --n-workers 1 --save
	$(BIN)/python .ci/shrink_outputs.py
	$(BIN)/nbdev-clean
	$(BIN)/python .ci/derive.py

# Run the tutorials on ESC-10 and store their outputs
tutorials: .venv/installed
	TQDM_DISABLE=1 $(BIN)/python .ci/tutorials.py nbs/tutorials/*.ipynb
	$(BIN)/python .ci/shrink_outputs.py
	$(BIN)/nbdev-clean
	$(BIN)/python .ci/derive.py

docs: .venv/installed wheel
	.ci/quarto.sh $(BIN)/python .ci/build_site.py

browser: docs
	$(BIN)/pip install -q -e ".[browser]"
	command -v chromium || $(BIN)/playwright install chromium
	$(BIN)/pytest -q tests/browser.py

plain:
	PYTHON=$(PLAIN_PYTHON) .ci/plain_install

wheel:
	rm -rf build/lib dist/esc_fastai-*.whl
	$(PYTHON) -m pip wheel -q --no-deps -w dist .

.venv/installed: settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
