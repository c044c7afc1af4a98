GO            ?= go
GOLANGCI_LINT ?= golangci-lint
FUZZTIME      ?= 10m

# The tags leave out the databases of smallstep, which Saltgate does not use.
# GOFLAGS carries them to the programs that the tests build.
TAGS    := nobadger,nobbolt,nomysql,nopgx
GOFLAGS += -tags=$(TAGS) -trimpath
export GOFLAGS

# The linter's cache names files by their full paths. If two clones share it, one is told of the other's lines.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache

# All but -race is built as a release is, and so is compiled once.
export CGO_ENABLED := 0
RACE := $(shell command -v "$$($(GO) env CC)" >/dev/null && echo -race)
TEST := $(GO) test -vet=off -count=1 -timeout 30m

# Each pinned Salt gets a virtual environment when it is first needed. The newest comes first.
# Debian's Python is preferred, as a master that runs as the user salt cannot read one in a home directory.
PYTHON ?= $(shell /usr/bin/python3 -c 'import ensurepip' 2>/dev/null && echo /usr/bin/python3 || echo python3)
PIP    := pip --quiet --disable-pip-version-check
PINNED := $(shell cat e2e/lab/salts/pinned.txt)
NEWEST := $(firstword $(PINNED))
SALTS  := $(PINNED:%=bin/salt/%/bin/salt-master)
# The tests use these beside Salt. The older lines have Vault's modules built in.
EXTRAS = redis==8.2.1 salt-pepper==0.7.6 $(if $(filter $(NEWEST),$*),saltext.vault==1.8.0)
MIXED  := SALTGATE_SALT=3008,3006,3007 SALTGATE_E2E_USER=salt SALTGATE_E2E_LONG=1 SALTGATE_E2E_REAL=1

SUITE_DIR := bin/salt-suite/$(NEWEST)

# step-ca is of the release whose library the CA uses.
STEP_CA := bin/tools/step-ca-0.30.2
MOTO    := bin/tools/moto-5.2.7
KUBE    := bin/kubernetes

RUFF_VERSION := 0.17.8
MYPY_VERSION := 2.5.0
LINTERS      := bin/tools/python-$(RUFF_VERSION)-$(MYPY_VERSION)

.PHONY: salt salts salt-suite lint-python build dist test test-all race e2e e2e-all parity compat networks root-of-trust clouds windows arm64 clean-host health chaos bench bench-quick demo lint fuzz clean

build:
	$(GO) build -ldflags='-s -w' -o bin/ ./cmd/saltgate ./cmd/saltgate-shim

salts: $(SALTS)

# A Salt that the user names, or has on PATH, wins over the pinned one.
salt:
	@[ -n "$$SALTGATE_SALT" ] || command -v salt-master >/dev/null || $(MAKE) -s bin/salt/$(NEWEST)/bin/salt-master || \
		echo "WARNING: SALT $(NEWEST) COULD NOT BE INSTALLED. Masters and minions are STAND-INS, and tests that need real Salt are SKIPPED."

bin/salt/%/bin/salt-master:
	@echo "Installing Salt $* in bin/salt/$*."
	$(PYTHON) -m venv --clear bin/salt/$*
	bin/salt/$*/bin/$(PIP) install salt==$* $(EXTRAS)

# DIST passes flags, like -targets linux/amd64 or -version v1.0.0.
dist:
	$(GO) run -C packaging . -out $(CURDIR)/dist $(DIST)

test: salt
	@command -v haproxy >/dev/null || echo "No haproxy on PATH: the main job and chaos tests are SKIPPED."
	@[ -n "$(RACE)" ] || echo "No C compiler: testing without the race detector."
	$(if $(RACE),CGO_ENABLED=1) $(TEST) $(RACE) $$($(GO) list ./... | grep -v /e2e)
	$(TEST) -run ReadsANewFile ./internal/shared/natsd
	@# The longest start first, so that none runs alone at the end.
	SALTGATE_E2E_BIN=$(CURDIR)/bin/e2e $(TEST) -p 3 ./e2e ./e2e/stock ./e2e/watch ./e2e/...

# Whole installations take three times the CPU under the race detector.
race:
	CGO_ENABLED=1 SALTGATE_E2E_BIN=$(CURDIR)/bin/race $(TEST) -race ./e2e/...

# Each line takes its turn as the first master, and the others are dealt out to the rest. It needs root and a user salt.
test-all: salts
	for lines in 3008,3006,3007 3007,3008,3006 3006,3007,3008; do \
		SALTGATE_SALT=$$lines SALTGATE_E2E_USER=salt SALTGATE_E2E_LONG=1 $(TEST) -v -run '^TestMainJob' ./e2e || exit; \
	done
	$(MIXED) $(TEST) -v -p 1 -timeout 90m ./e2e/stock ./e2e/onesalt ./e2e/customers ./e2e/parity ./e2e/kinds ./e2e/shortcuts ./e2e/upgrade

e2e: salt
	SALTGATE_E2E_REAL=1 SALTGATE_E2E_LONG=1 $(TEST) -v -run '^TestMainJob' ./e2e

e2e-all: salts
	SALTGATE_E2E_REAL=1 SALTGATE_E2E_LONG=1 $(TEST) -v -p 1 -timeout 90m -skip '^TestChaos' ./e2e/...

parity: salts
	$(MIXED) $(TEST) -v -p 1 -timeout 60m ./e2e/parity ./e2e/kinds

# It builds the first release from git, runs an installation on it, and upgrades that.
compat: salt
	SALTGATE_E2E_LONG=1 $(TEST) -v ./e2e/compat ./internal/shared/natsd

networks:
	SALTGATE_E2E_LONG=1 $(GO) test -count=1 -v -timeout 20m ./e2e/networks

root-of-trust: $(STEP_CA)/step-ca $(MOTO)/bin/moto_server
	PATH=$(CURDIR)/$(STEP_CA):$(CURDIR)/$(MOTO)/bin:$$PATH SALTGATE_E2E_LONG=1 CI=1 $(TEST) -v ./e2e/rootoftrust

clouds: $(MOTO)/bin/moto_server $(KUBE)/bin/kube-apiserver
	PATH=$(CURDIR)/$(MOTO)/bin:$(CURDIR)/$(KUBE)/bin:$$PATH SALTGATE_E2E_LONG=1 CI=1 $(TEST) -v ./e2e/clouds

# It needs Debian's wine, wine64, wixl, msitools and binutils-mingw-w64-x86-64.
windows: salt
	SALTGATE_E2E_LONG=1 CI=1 $(TEST) -v ./e2e/windows

# It needs qemu-user.
arm64: salt
	SALTGATE_E2E_LONG=1 CI=1 $(TEST) -v -run '^TestOnArm64$$' ./e2e

# It needs root, mmdebstrap, ssh-keygen and a mirror of Debian.
clean-host: salt
	SALTGATE_E2E_LONG=1 CI=1 $(TEST) -v -run '^Test(OneLine|ASignedDist)' ./e2e

$(KUBE)/bin/kube-apiserver:
	micromamba create -y -q -p $(CURDIR)/$(KUBE) -c conda-forge kubernetes-server=1.34.3 etcd

$(STEP_CA)/step-ca:
	GOBIN=$(CURDIR)/$(STEP_CA) $(GO) install -tags nobadger,nomysql,nopgx,noazurekms \
		github.com/smallstep/certificates/cmd/step-ca@v$(STEP_CA:bin/tools/step-ca-%=%)

$(MOTO)/bin/moto_server:
	$(PYTHON) -m venv $(MOTO)
	$(MOTO)/bin/$(PIP) install 'moto[server]==$(MOTO:bin/tools/moto-%=%)'

# Most of it is waiting, so its five installations run together.
health: salts
	$(MIXED) $(TEST) -v -parallel 5 ./e2e/health

chaos: salt
	SALTGATE_E2E_LONG=1 $(GO) test -count=1 -v -timeout 40m ./e2e/chaos
	SALTGATE_E2E_LONG=1 $(TEST) -v -timeout 120m -run '^TestChaos' ./e2e/accidents

# Salt's own integration tests, on stock Salt and through Saltgate. It needs root, and takes hours. A second run
# goes on where the first stopped. SUITE passes parts of tests' ids, or --report.
salt-suite: $(SUITE_DIR)/installed
	$(GO) build -o $(SUITE_DIR)/programs/ ./cmd/saltgate ./cmd/saltgate-shim
	$(SUITE_DIR)/venv/bin/python e2e/saltsuite/main.py --source $(SUITE_DIR)/salt-$(NEWEST) --results $(SUITE_DIR)/results \
		--programs $(SUITE_DIR)/programs --build $$(cat $(SUITE_DIR)/programs/* | sha256sum | cut -c-12) $(SUITE)

$(SUITE_DIR)/installed: e2e/saltsuite/requirements.txt
	$(PYTHON) -m venv $(SUITE_DIR)/venv
	$(SUITE_DIR)/venv/bin/$(PIP) install salt==$(NEWEST) -r $<
	$(SUITE_DIR)/venv/bin/$(PIP) download --no-deps --no-binary salt --dest $(SUITE_DIR) salt==$(NEWEST)
	tar -xzf $(SUITE_DIR)/salt-$(NEWEST).tar.gz -C $(SUITE_DIR)
	@# The tests start Salt from this source thousands of times, and write no bytecode.
	$(SUITE_DIR)/venv/bin/python -m compileall -q $(SUITE_DIR)/salt-$(NEWEST)/salt >/dev/null || true
	touch $@

# BENCH passes flags, like -run edge or -write docs.
bench: build salt
	$(GO) build -C bench/peers -o ../../bin/peers .
	$(GO) run ./bench $(BENCH)

# The hot paths against the first release, for use before each change to one.
bench-quick: build salt
	$(GO) run ./bench -run hot

demo: salt
	$(GO) run ./e2e/demo

lint: lint-python
	$(GOLANGCI_LINT) run ./...
	$(GO) vet ./...
	$(GO) vet -C bench/peers .
	cd packaging && $(GOLANGCI_LINT) run . && $(GO) vet .
	GOOS=windows $(GOLANGCI_LINT) run ./cmd/saltgate-shim ./internal/command/service ./minionshim/... ./internal/base/statedir

# The Python that ships is all that lies outside the tests.
lint-python: $(LINTERS)/bin/mypy
	$(LINTERS)/bin/ruff check
	$(LINTERS)/bin/mypy $$(find bridge ca cmd gateway internal minionshim -name '*.py' -not -path '*/testdata/*')

$(LINTERS)/bin/mypy:
	$(PYTHON) -m venv $(LINTERS)
	$(LINTERS)/bin/$(PIP) install ruff==$(RUFF_VERSION) mypy==$(MYPY_VERSION)

# Go fuzzes one target at a time.
fuzz:
	@set -e; packages=$$($(GO) list ./...); \
	for package in $$packages; do \
		listed=$$($(GO) test -list '^Fuzz' $$package); \
		for target in $$(echo "$$listed" | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			$(GO) test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

clean:
	rm -rf bin dist
