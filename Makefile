PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
DEVELOPING := $(VENV)/.developing
MOSAIC := $(VENV)/mosaic
EXTRAS := dev,cluster,s3,language,crawl,delta,generate,torch
CORPUS ?= corpus
PAGES ?= pages.jsonl
HTML ?= trafilatura/tests/eval
ARTICLES ?= article-extraction-benchmark
DANIEL ?= waddle/corpora/Corpus_daniel_v2.1
WCXB ?= web-content-extraction-benchmark
LANGUAGES ?= languages.jsonl
SEEDS ?= 0:1000
DATA ?= data
CONFIGS ?= fineweb-2/configs
ISOLATED := $(BIN)/python tests/support/isolate.py

# Without cached bytecode, each of Ray's processes compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-machines test-unicode test-drawn test-readers lint wheel bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e .
	touch $@

$(DEVELOPING): $(INSTALLED) tests/support/readers.txt
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[$(EXTRAS)]'
	$(BIN)/pip install --quiet --no-compile --no-deps -r tests/support/readers.txt
	touch $@

$(MOSAIC): tests/support/mosaic.txt | $(DEVELOPING)
	rm -rf $@
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@ -r $<

demo: $(INSTALLED)
	$(BIN)/python examples/write_sample.py out/sample
	$(BIN)/tokenloom build out/sample -o out/demo --tokenizer gpt2 --valid 0.02 --seq-len 2048 \
		--engine ray --overwrite
	$(BIN)/tokenloom show out/demo --count 2
	$(BIN)/tokenloom verify out/demo

test: MARKED = not slow and not machines
test: DIST = -n 2 --dist worksteal
# The tests write and delete many small files. That is done in memory, where 4 GB are free.
test test-slow: IN_MEMORY = $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 4e6 {print "TMPDIR=/dev/shm"}')
test-slow: MARKED = slow
# A file's tests stay on one worker, so that they share a cluster. They often wait, so there are three.
# xdist would start with the files that have the most tests, and leave the longest for the end.
test-slow: DIST = -n 3 --dist loadfile --no-loadscope-reorder
test-slow: $(MOSAIC)

test-machines: MARKED = machines

test test-slow test-machines: $(DEVELOPING)
	$(BIN)/python tests/support/download.py
	$(IN_MEMORY) $(ISOLATED) $(BIN)/pytest $(DIST) -m '$(MARKED)' $(ARGS)

test-unicode:
	TOKENLOOM_TEST_EVERY_CODE_POINT=1 $(MAKE) test ARGS='-k several_contexts --timeout 3600'

test-drawn:
	TOKENLOOM_TEST_SEEDS=$(SEEDS) $(MAKE) test ARGS=tests/differential

test-readers: $(DEVELOPING) $(MOSAIC)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[mindrecord]'
	TOKENLOOM_TEST_READERS=litdata,datatrove,megatron,trl,olmo_core,streaming,mindspore \
		$(MAKE) test MARKED= ARGS='tests/exports tests/jobs/test_tldr.py'

lint: $(DEVELOPING)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

wheel: $(DEVELOPING)
	rm -rf dist
	$(BIN)/python -m build --wheel

.venv-peers/.installed: bench/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -r $<
	touch $@

$(VENV)/.neural: | $(DEVELOPING)
	$(BIN)/hf download --quiet distilbert/distilbert-base-uncased-finetuned-sst-2-english \
		config.json model.safetensors tokenizer_config.json vocab.txt
	touch $@

# Each is a module in bench/. `make bench` runs them all, and `make bench-formats` one.
ON_CORPUS := main_job engines ray_costs gpus scale_out commands large scale loop estimate quality mix near cuts contamination search chats packing loader reference train_tokenizer repositories
ON_PAGES := gaps backends tokenizer_jobs traffic web_filters web_job
BENCHES := $(ON_CORPUS) formats $(ON_PAGES) crawl extract languages harms distil code_rules generate memory_text memory_tables memory_maps
WITH_PEERS := $(addprefix bench-,main_job repositories near harms distil crawl languages web_filters web_job)
.NOTPARALLEL:

bench: $(addprefix bench-,$(BENCHES))

$(addprefix bench-,$(ON_CORPUS)): INPUT = $(CORPUS)
$(addprefix bench-,$(ON_PAGES)): INPUT = $(PAGES)
bench-formats: INPUT = $(CORPUS) $(PAGES)
bench-code_rules: INPUT = $(CORPUS)/*.jsonl
bench-crawl: INPUT = $(HTML)
bench-extract: INPUT = $(HTML) $(ARTICLES) $(WCXB) $(DANIEL)
bench-languages: INPUT = $(LANGUAGES) $(CONFIGS)
bench-harms bench-distil: INPUT = $(DATA)
bench-quality: $(VENV)/.neural
$(WITH_PEERS): PEERS = --peers .venv-peers/bin/python
$(WITH_PEERS): .venv-peers/.installed

$(addprefix bench-,$(BENCHES)): bench-%: $(DEVELOPING)
	$(BIN)/python tests/support/download.py
	PYTHONPATH=bench $(ISOLATED) $(BIN)/python -m $* $(INPUT) $(PEERS) $(ARGS)
