# Use the version in .python-version, or else a newer one. Each candidate is also tried from the root directory,
# because pyenv refuses every interpreter here if the version in .python-version is not installed.
PINNED_VERSION := $(shell cat .python-version)
PRINT_EXECUTABLE := import sys; sys.version_info >= (3, 14) or sys.exit(1); print(sys.executable)
ifndef PYTHON
PYTHON := $(shell for name in python$(PINNED_VERSION) python3 python3.15 python; do for directory in . /; do \
	(cd $$directory && $$name -c '$(PRINT_EXECUTABLE)' 2>/dev/null) && exit; done; done)
endif
PYTHON_VERSION := $(if $(PYTHON),$(shell "$(PYTHON)" -c 'import sys; print(*sys.version_info[:2], sep=".")'))
BIN := .venv/bin
INSTALLED := .venv/.installed-$(PYTHON_VERSION)

# The shell reads the values from the environment, so spaces and quotes in a path stay text.
export DATA RECIPE METHOD BACKBONE SHOT SEED OUT MODEL PHOTOS SUPPORT MORE START UNLABELLED COUNT HOST PORT FIRST SECOND
option = $(if $(value $(1)),$(2) "$$$(1)")
SETTINGS = $(strip $(call option,DATA,--data.root) $(call option,RECIPE,--recipe) \
	$(call option,BACKBONE,--model.backbone) $(call option,SEED,--seed_everything) $(call option,OUT,--out))
EPISODES = $(strip $(call option,METHOD,--method) $(call option,SHOT,--data.shot))
RUNS = $${OUT:-runs}
# PHOTOS is one path, spaces and all, if there is such a path; otherwise several, or a pattern.
WITH_PHOTOS = if [ -e "$$PHOTOS" ]; then set -- "$$PHOTOS"; else set -- $$PHOTOS; fi;
# MORE adds to MODEL, or to the last model. SUPPORT starts afresh, from START if that is given.
LAST_MODEL = "$${MODEL:-$(RUNS)}"
ENROLLED = $(if $(value MORE),--add $(LAST_MODEL) "$$MORE",$(call option,START,) $(or $(call option,SUPPORT,),$(call option,DATA,)))

.PHONY: help enroll diagnose suggest serve audit pretrain meta compare study report weights bench cuda board data test lint

help: ## List the targets and variables
	@sed -n 's/^\([a-z]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "  make %-9s %s\n", $$1, $$2}'
	@echo
	@echo "  SUPPORT   labelled photos for a new model, in class folders or a table;  MORE  the same, to add to a model"
	@echo "  PHOTOS    photos or folders to diagnose or choose from;  UNLABELLED  a folder that enroll also learns from"
	@echo "  MODEL     a model file; without it, the last one made;  START  a run whose encoder enroll takes"
	@echo "  DATA      a folder of photos to train on; without it, the photos last used or else drawn leaves"
	@echo "  RECIPE    paper (default with DATA), quick (default without) or best"
	@echo "  METHOD    fomaml, protonet, relationnet, ridge, anil, metasgd, or your own MODULE.CLASS"
	@echo "  BACKBONE  resnet50plus (default), resnet50, resnet50_leaky, resnet50_eca, resnet50plus_eca1, _eca2, _eca3,"
	@echo "            or a timm model"
	@echo "  SHOT=10  SEED=42  OUT=runs  COUNT=15  HOST=127.0.0.1  PORT=8000"
	@echo "  ARGS      other options, such as ARGS='--trainer.max_epochs 3 --data.way 5'"

enroll: $(INSTALLED) ## Make a model from SUPPORT, or teach the last one MORE; writes MODEL or OUT/enrolled.safetensors
	@$(BIN)/chili-meta enroll $(ENROLLED) --out "$${MODEL:-$(RUNS)/enrolled.safetensors}" --remember "$(RUNS)" \
		$(call option,UNLABELLED,--unlabelled) $(ARGS)

diagnose: $(INSTALLED) ## Classify PHOTOS with MODEL, or with the last model made; writes OUT/diagnoses
	@$(WITH_PHOTOS) $(BIN)/chili-meta diagnose $(LAST_MODEL) "$$@" --out "$(RUNS)/diagnoses" $(ARGS)

suggest: $(INSTALLED) ## Choose COUNT of the PHOTOS to label, for MODEL if it is given; writes OUT/to_label
	@$(WITH_PHOTOS) $(BIN)/chili-meta suggest "$$@" $(call option,MODEL,--model) $(call option,COUNT,--count) \
		--out "$(RUNS)/to_label" $(ARGS)

serve: $(INSTALLED) ## Open the page for the field, with MODEL if it is given; keeps its photos in OUT/field
	@$(BIN)/chili-meta serve $(call option,MODEL,) $(call option,HOST,--host) $(call option,PORT,--port) \
		$(if $(value OUT),--out "$$OUT/field") $(ARGS)

audit: $(INSTALLED) ## Check DATA for copies, shortcuts and wrong labels; writes OUT/audit
	@$(BIN)/chili-meta audit $(call option,DATA,) --out "$(RUNS)/audit" $(ARGS)

pretrain: $(INSTALLED) ## Train the backbone on the training plants
	@$(BIN)/chili-meta pretrain $(SETTINGS) $(ARGS)

meta: $(INSTALLED) ## Meta-train and test, after pretraining if that is not done yet
	@$(BIN)/chili-meta meta $(SETTINGS) $(EPISODES) $(ARGS)

compare: $(INSTALLED) ## Compare the runs FIRST and SECOND on their shared test episodes
	@$(BIN)/chili-meta compare $(call option,FIRST,) $(call option,SECOND,) $(ARGS)

study: $(INSTALLED) ## Run a grid of seeds, shots, backbones and methods; writes OUT/report
	@$(BIN)/chili-meta study $(SETTINGS) $(EPISODES) $(ARGS)

report: $(INSTALLED) ## Write OUT/report again, also for a part-done study
	@$(BIN)/chili-meta report $(call option,OUT,) $(ARGS)

weights: $(INSTALLED) ## Train the built-in weights again, on the public sets that ARGS names
	@$(BIN)/chili-meta weights $(ARGS) --out chili_meta/encoders/weights/vit_small_patch14_dinov2.lvd142m.safetensors

bench: $(INSTALLED) ## Time pretrain and meta on DATA; ARGS='--baseline FILE' compares with a baseline script
	@$(BIN)/python benchmarks/speed.py "$${DATA:-@demo}" $(ARGS)

cuda: $(INSTALLED) ## On a card: check CUDA graphs against eager float32, then time them as bench does
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('There is no CUDA card.')"
	$(BIN)/pytest -q -k cuda
	@$(BIN)/python benchmarks/speed.py "$${DATA:-@demo}" $(ARGS) --against tuned

board: $(INSTALLED) ## Open the runs in TensorBoard, on this machine only
	@$(BIN)/chili-meta board $(call option,OUT,--out) $(ARGS)

data: $(INSTALLED) ## Download the COLD chili photos to data/chili_cold
	@$(BIN)/chili-meta data $(ARGS)

test: $(INSTALLED) ## Run the tests
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(INSTALLED) ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A .venv of another Python version is cleared first.
.venv/.installed-$(PYTHON_VERSION): pyproject.toml
	@test -n "$(PYTHON_VERSION)" || { echo 'chili-meta needs Python $(PINNED_VERSION) or newer. Install it, or set PYTHON to its path.' >&2; exit 1; }
	@echo 'Installing into .venv with Python $(PYTHON_VERSION). The first time takes a few minutes.' >&2
	@"$(PYTHON)" -m venv $$(grep -qs '^version = $(PYTHON_VERSION)\.' .venv/pyvenv.cfg || echo --clear) .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
