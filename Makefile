# Every target links DuckDB's prebuilt library: a plain `cargo build` compiles DuckDB, which takes half an hour or more.

TARGET := $(or $(CARGO_TARGET_DIR),target)
LIBRARY := libduckdb.$(if $(filter Darwin,$(shell uname -s)),dylib,so)
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/annals

# `make FEATURES=` leaves Kafka out, and with it some minutes of the first build. ODBC is in where unixODBC is.
FEATURES ?= kafka$(shell pkg-config --exists openssl 2>/dev/null || echo ,vendored-openssl)$(shell \
	pkg-config --exists odbc 2>/dev/null && echo ,odbc)
FLAGS := --locked --no-default-features --features "$(FEATURES)"

ifneq ($(shell command -v npm),)
# The folder is named after the script that pins the version, so a new pin is fetched afresh.
export DUCKDB_LIB_DIR := $(CACHE)/duckdb-$(firstword $(shell cksum scripts/fetch-duckdb.sh))
PREBUILT := $(DUCKDB_LIB_DIR)/$(LIBRARY)
else
FLAGS += --features download-lib
endif

# The binary looks for the library beside itself. `download-lib` leaves it in deps/.
beside = ln -f "$(or $(PREBUILT),$(TARGET)/$(1)/deps/$(LIBRARY))" "$(TARGET)/$(1)/" 2>/dev/null \
	|| cp -p "$(or $(PREBUILT),$(TARGET)/$(1)/deps/$(LIBRARY))" "$(TARGET)/$(1)/"

PREFIX ?= $(HOME)/.local
DIST ?= $(TARGET)/dist
PROFILE ?= release
ARCHIVE := annals-$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-$(shell uname -sm | tr 'A-Z ' 'a-z-')
BUILT := "$(TARGET)/$(PROFILE)/annals" "$(TARGET)/$(PROFILE)/$(LIBRARY)"

.PHONY: build debug install dist wheel demo test test-all test-python test-search test-spark bench fuzz lint lint-fuzz lint-scripts

build: $(PREBUILT)
	cargo build $(FLAGS) --release
	@$(call beside,release)

debug: $(PREBUILT)
	cargo build $(FLAGS)
	@$(call beside,debug)

# The link leads to the folder in which the binary finds its library.
install: $(if $(filter debug,$(PROFILE)),debug,build)
	install -d "$(PREFIX)/bin" "$(PREFIX)/lib/annals"
	install $(BUILT) "$(PREFIX)/lib/annals"
	ln -sf ../lib/annals/annals "$(PREFIX)/bin/annals"

dist: $(if $(filter debug,$(PROFILE)),debug,build)
	install -d "$(DIST)/$(ARCHIVE)"
	cp -R $(BUILT) README.md CHANGELOG.md docs schemas "$(DIST)/$(ARCHIVE)"
	tar -czf "$(DIST)/$(ARCHIVE).tar.gz" -C "$(DIST)" "$(ARCHIVE)"
	rm -r "$(DIST)/$(ARCHIVE)"

wheel: $(PREBUILT) $(filter debug,$(PROFILE))
	TARGET="$(TARGET)" TOOLS="$(CACHE)/wheel" PROFILE=$(PROFILE) scripts/wheel.sh "$(DIST)"

demo: debug
	rm -rf "$(TARGET)/demo"
	"$(TARGET)/debug/annals" demo "$(TARGET)/demo"

# `make test ONLY=scenarios` runs the tests whose names contain that word.
test: debug
	cargo test $(FLAGS) --workspace $(ONLY)

# The same, with throwaway Postgres and MariaDB servers, and with the long loops at their full size.
test-all: debug
	ANNALS_TEST_THOROUGH=1 scripts/with-servers.sh $(MAKE) test

# The Python package, and the manual's commands. Needs the packages of tests/requirements.txt.
test-python: debug
	folder=$$(cd "$(TARGET)/debug" && pwd) && ANNALS="$$folder/annals" PATH="$$folder:$$PATH" PYTHONPATH="$(CURDIR)/python" \
		scripts/with-servers.sh pytest -q -p no:cacheprovider python/tests tests/manual

# The search sink, on a throwaway OpenSearch. OPENSEARCH names conda-forge's program.
test-search: debug
	scripts/with-opensearch.sh cargo test $(FLAGS) --workspace --test it search::$(ONLY) -- --ignored

# The Spark engine, on a local cluster. It installs pyspark, and needs Java 17.
test-spark: debug
	scripts/with-spark.sh cargo test $(FLAGS) --test it spark::$(ONLY) -- --include-ignored

# `make bench ONLY="plain peers"` runs those benchmarks. docs/performance.md says what they need.
bench: build
	ANNALS="$(TARGET)/release/annals" scripts/bench.sh $(ONLY)

# `make fuzz ONLY="csv binlog"` fuzzes those parsers. It needs cargo-fuzz.
fuzz: $(PREBUILT) fuzz/Cargo.toml
	scripts/fuzz.sh $(ONLY)

lint: $(PREBUILT)
	cargo fmt --all --check
	cargo clippy $(FLAGS) --workspace --all-targets -- -D warnings
	@# Only the crate `history` may depend on DuckDB.
	tree=$$(cargo tree --locked --all-features -p annals-core -p annals-connectors --prefix none) && ! echo "$$tree" | grep duckdb

lint-fuzz: $(PREBUILT) fuzz/Cargo.toml
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	RUSTFLAGS="--cfg fuzzing" cargo clippy --manifest-path fuzz/Cargo.toml -- -D warnings

# Needs shellcheck, and the packages of tests/requirements.txt.
lint-scripts:
	shellcheck .ci/run scripts/*.sh fixtures/*/make*.sh
	ruff format --check --no-cache benches crates python tests
	ruff check --no-cache benches crates python tests
	mypy --strict --cache-dir=/dev/null --ignore-missing-imports benches crates/history/src/engine/spark python/annals

# With a second package that has a binary in the repository, `cargo install --git` would ask which package is meant.
# The copied lock gives the fuzzer the same versions as the product has.
fuzz/Cargo.toml: fuzz/manifest.toml Cargo.lock
	cp Cargo.lock fuzz/
	cp $< $@

$(PREBUILT):
	scripts/fetch-duckdb.sh "$(DUCKDB_LIB_DIR)"
