PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# The constraints are the versions that were tested on Python 3.11. CONSTRAINTS= takes the newest.
CONSTRAINTS ?= constraints.txt

REPORTS := $(basename $(notdir $(wildcard configs/tables/*.yaml)))
# Table 3 and Fig. 10 need a second data set, aflw needs MTFL, cfp and cfp-dinov2 need CFP,
# parsing needs CelebAMask-HQ, and gpu needs a GPU.
ALL_REPORTS := $(filter-out aflw cfp cfp-dinov2 parsing gpu $(if $(TEST_ROOT),,table3 fig10),$(REPORTS))

.PHONY: install demo test lint test-gpu bench tables outline weights weights-dense weights-mvp detector reproduce $(REPORTS:%=reproduce-%)
.NOTPARALLEL:

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(if $(CONSTRAINTS),-c $(CONSTRAINTS)) -e ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/faceparts fit --config configs/hpcapsule.yaml --run_dir runs/demo $(ARGS)
	$(BIN)/faceparts test --run_dir runs/demo
	@echo "The pictures are runs/demo/previews/parts.png and runs/demo/previews/templates.png"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Idle OpenMP threads must not spin on the other worker's core. With the MALLOC_ settings, glibc
# reuses freed tensors' pages instead of returning them to the kernel and faulting them in again.
test: lint
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE MALLOC_MMAP_THRESHOLD_=33554432 \
		MALLOC_TRIM_THRESHOLD_=1073741824 $(BIN)/pytest -q -n 2 --dist worksteal

# Uses whichever Python has the GPU's torch, so it installs nothing.
test-gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'test-gpu needs a CUDA GPU'"
	$(PYTHON) -m pytest -q tests/ops tests/nn/test_muon.py tests/methods/test_devices.py \
		tests/methods/test_cuda_graph.py tests/test_gpu.py
	$(PYTHON) -m benchmarks gpu

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY) $(if $(PHOTOS),--photos "$(PHOTOS)")

# Puts those reports into the manual, as in FROM="reports/aflw reports/table2".
tables: $(INSTALLED)
	$(BIN)/python -m docs.tables $(FROM)

outline: $(INSTALLED)
	$(BIN)/python -m tools.train_foreground --fairface "$(FAIRFACE)" \
		--out faceparts/weights/outline.ckpt $(ARGS)

# ARGS reaches every `fit`, and CAPSULE_ARGS and DENSE_ARGS those of one kind.
WEIGHTS_RUNS ?= runs/shipped
WEIGHTS_FILE ?= faceparts/weights/hpcapsule.ckpt
weights: $(INSTALLED)
	$(BIN)/faceparts fit --config shipped --run_dir $(WEIGHTS_RUNS)/rendered $(ARGS) $(CAPSULE_ARGS)
	$(BIN)/faceparts fit --config hpcapsule-photos --config shipped-photos --data.root "$(FAIRFACE)" \
		--init_ckpt $(WEIGHTS_RUNS)/rendered --run_dir $(WEIGHTS_RUNS)/photos $(ARGS) $(CAPSULE_ARGS)
	$(MAKE) weights-dense CAPSULES=$(WEIGHTS_RUNS)/photos PRETRAINED_STUDENT=false

# The last step of `weights`. Alone, it keeps the present shipped capsules, and continues their student.
# The test on rendered faces fits the landmark probe that the export carries.
CAPSULES ?= shipped
PRETRAINED_STUDENT ?= true
PROBE_PEOPLE ?= 200
weights-dense: $(INSTALLED)
	$(BIN)/faceparts fit --config hpcapsule-dense --config shipped-dense --data.root "$(FAIRFACE)" \
		--init_ckpt $(CAPSULES) --model.pretrained_student $(PRETRAINED_STUDENT) \
		--run_dir $(WEIGHTS_RUNS)/dense $(ARGS) $(DENSE_ARGS)
	rm -f $(WEIGHTS_RUNS)/dense/checkpoints/best.probe.json
	$(BIN)/faceparts test --run_dir $(WEIGHTS_RUNS)/dense --data.dataset rendered --data.people $(PROBE_PEOPLE)
	rm -f $(WEIGHTS_RUNS)/exported.ckpt
	$(BIN)/faceparts export --run_dir $(WEIGHTS_RUNS)/dense --out $(WEIGHTS_RUNS)/exported.ckpt --half --keep_digests
	cp $(WEIGHTS_RUNS)/exported.ckpt $(WEIGHTS_FILE)

weights-mvp: $(INSTALLED)
	$(BIN)/python -m tools.train_mvp --fairface "$(FAIRFACE)" --london "$(LONDON)" \
		--out faceparts/weights/mvp.ckpt $(ARGS)
	$(BIN)/python -m tools.train_frontalizer --fairface "$(FAIRFACE)" --london "$(LONDON)" \
		--ckpt_path faceparts/weights/mvp.ckpt

# Needs Python 3.11 for its teacher, and Debian's lomiri-wallpapers-16.04 and openclipart-png.
detector: $(INSTALLED)
	$(BIN)/pip install --no-deps yuface==2023.5.1
	mkdir -p runs/detector
	git show 709a994:faceparts/weights/detector.pt > runs/detector/initial.pt
	$(BIN)/python -m tools.train_detector --fairface "$(FAIRFACE)" --london "$(LONDON)" \
		--initial_weights runs/detector/initial.pt \
		--out faceparts/weights/detector.pt $(ARGS)

reproduce: $(ALL_REPORTS:%=reproduce-%)

$(REPORTS:%=reproduce-%): reproduce-%: $(INSTALLED)
	$(BIN)/faceparts reproduce $* --out reports/$* $(if $(SEEDS),--seeds $(SEEDS)) $(if $(FOLDS),--folds $(FOLDS)) \
		$(if $(DATASET),--data.dataset $(DATASET)) \
		$(if $(ROOT),--data.root "$(ROOT)") $(if $(TEST_DATASET),--test_dataset $(TEST_DATASET)) \
		$(if $(TEST_ROOT),--test_root "$(TEST_ROOT)") $(ARGS)
