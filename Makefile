ARCHES ?= amd64 arm64
NATIVE := $(shell uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
export UNWEDGE_BIN := $(CURDIR)/dist/bin/$(NATIVE)/unwedge

.PHONY: build demo check test test-programs test-engines bench lint check-macos tools image push dist manifests fuzz binary-amd64 binary-arm64

build: binary-$(NATIVE)

binary-amd64 binary-arm64:
	@command -v cargo >/dev/null || { echo "error: install Rust 1.89 or later, from https://rustup.rs" >&2; exit 1; }
	+scripts/build $(@:binary-%=%)

demo: build
	scripts/tools lab
	@cargo run --quiet --locked --package lab --bin demo

tools:
	scripts/tools lab older extras image kubelet $(ARCHES)

CARGO_TEST := cargo test --locked --workspace --no-fail-fast

check:
	$(CARGO_TEST) --exclude lab

# Cross compilers are installed first, because two installers cannot run at once.
test: tools
	$(MAKE) --jobs=$$(( $$(nproc) + 1 )) build image dist test-programs
	$(CARGO_TEST)

test-programs:
	+$(CARGO_TEST) --quiet --no-run

test-engines: build
	scripts/tools lab extras
	@cargo run --quiet --locked --package lab --bin engines

bench: build
	scripts/tools lab
	@cargo run --quiet --locked --package lab --bin bench -- $(BENCH)

# Nothing is linked, so ring's C need not be compiled, which would take Apple's SDK.
check-macos:
	scripts/tools macos
	RUSTC=$(CURDIR)/target/tools/rust-macos/bin/rustc CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true SDKROOT=/ \
		cargo check --quiet --locked --package unwedge --target aarch64-apple-darwin --target-dir target/macos

lint: check-macos
	scripts/tools lint
	cargo fmt --all --check
	cargo clippy --quiet --locked --workspace --all-targets --all-features -- -D warnings
	shellcheck scripts/* .ci/run
	target/tools/actionlint .github/workflows/release.yml
	clang-format --dry-run --Werror tests/lab/src/connect.bpf.c
	target/tools/cargo-deny --log-level error check bans licenses sources

image: $(addprefix binary-,$(ARCHES))
	scripts/tools image
	scripts/image $(ARCHES)

push:
	@test -n "$(IMAGE)" || { echo "error: name the destination, as in: make push IMAGE=REGISTRY/unwedge:TAG" >&2; exit 2; }
	@test -f dist/image/index.json || $(MAKE) image
	scripts/tools image
	target/tools/crane push --index dist/image "$(IMAGE)"

# After the image, since both unpack the same Debian packages.
dist: $(addprefix binary-,$(ARCHES)) | $(filter image,$(MAKECMDGOALS))
	scripts/tools image
	scripts/dist $(ARCHES)

manifests:
	cargo run --quiet --locked --package lab --bin manifests

FUZZ_SECONDS ?= 180
fuzz:
	scripts/fuzz $(FUZZ_SECONDS)
