PYTHON ?= python3.14
OLDER_PYTHON ?= python3.11
INSTALL = -m pip install --quiet --constraint constraints.txt --editable
# Without cached bytecode, every worker and command would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint check docs verify benchmark survey results guide

# Run the quick suite, and print where its report is.
demo: .venv/installed
	.venv/bin/trajbench run quick

# The tests of workers' limits need the cores to themselves.
test: .venv/installed
	.venv/bin/python -m pytest --numprocesses 2 --ignore tests/execution
	.venv/bin/python -m pytest tests/execution

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Fail if an estimator has become less accurate than its baseline.
check: .venv/installed
	.venv/bin/trajbench check

# The manual as a site, in build/docs. A warning is an error.
docs: .venv/installed
	.venv/bin/sphinx-build --quiet --fail-on-warning docs build/docs

# The slow checks that CI skips: parity with other packages, and claims that take many fits.
verify: .venv-peers/installed
	.venv-peers/bin/python -m pytest -m slow

# Speed and memory beside the peers. Run nothing else meanwhile.
benchmark: .venv-peers/installed .venv-older/installed
	.venv-peers/bin/python -m pytest benchmarks --benchmark-columns=min,median,rounds --ratios results/speed.csv

# Everything's time and memory, cold and warm and at two sizes. Run nothing else meanwhile.
survey: .venv-peers/installed
	.venv-peers/bin/python benchmarks/survey.py results/survey.csv

# The published scores, figures and gallery.
results: .venv/installed
	.venv/bin/python results/make_results.py
	.venv/bin/python results/make_driftfit.py
	.venv/bin/python results/make_twins.py
	.venv/bin/python results/make_gallery.py
	.venv/bin/python results/make_comparison.py
	$(MAKE) guide

# The tables and the figure of docs/which-method.md and docs/timings.md, from results/.
guide: .venv/installed
	.venv/bin/python results/make_guide.py
	.venv/bin/python results/make_timings.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) ".[test,lint,docs]"
	touch $@

# Peers bring PyTorch and JAX, so they have an environment of their own.
.venv-peers/installed: pyproject.toml constraints.txt peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(INSTALL) ".[test,peers]"
	.venv-peers/bin/python -m pip install --quiet --no-deps --requirement peers.txt
	touch $@

# Peers that run only on older libraries.
.venv-older/installed: benchmarks/older-libraries.txt benchmarks/older-peers.txt
	$(OLDER_PYTHON) -m venv .venv-older
	.venv-older/bin/python -m pip install --quiet --requirement benchmarks/older-libraries.txt
	.venv-older/bin/python -m pip install --quiet --no-deps --requirement benchmarks/older-peers.txt
	touch $@
