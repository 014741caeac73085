PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install run test test-fast lint bench

install: .venv/.installed

run: install
	$(BIN)/fedsense run $(ARGS)

# Two processes share the cores, so their idle threads must sleep and not spin.
# Huge pages, where glibc offers them, spare the kernel most page faults of the large models.
test: install
	OMP_WAIT_POLICY=PASSIVE GLIBC_TUNABLES=glibc.malloc.hugetlb=1 \
		$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-fast:
	$(MAKE) test ARGS="-m 'not slow' $(ARGS)"

# What mypy infers can depend on the order of a set, so the hash seed is fixed.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONHASHSEED=0 $(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks.speed $(ARGS)

.venv/.installed: EXTRAS := dev
# pfl allows no Python after 3.12, and the contenders must share one.
.venv-bench/.installed: EXTRAS := bench
.venv-bench/.installed: PYTHON := python3.12

.venv/.installed .venv-bench/.installed: pyproject.toml
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --editable '.[$(EXTRAS)]'
	touch $@
