PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

.PHONY: demo test test-all lint

demo: .venv/has-demo
	rm -rf $(DEMO)
	$(BIN)/python examples/write_documents.py $(DEMO)/documents
	$(BIN)/grcnn ocr $(DEMO)/documents/invoice.pdf --out $(DEMO)/searchable.pdf --plot $(DEMO)/plots
	$(BIN)/grcnn ocr $(DEMO)/searchable.pdf
	$(BIN)/grcnn ocr $(DEMO)/documents/receipt.jpg --fields examples/fields/receipt.toml
	$(BIN)/python examples/write_digits.py $(DEMO)/digits
	$(BIN)/grcnn train --data $(DEMO)/digits --out $(DEMO)/run --epochs 4
	$(BIN)/grcnn predict $(DEMO)/run $(addprefix $(DEMO)/digits/test/,2/1000.png 4/2000.png 7/3500.png) --plot $(DEMO)/run/plots
	@echo "The plots are in $(DEMO)/plots and $(DEMO)/run/plots"

test: .venv/has-test
	$(PYTEST) -m "not slow"

test-all: .venv/has-test
	$(PYTEST)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
