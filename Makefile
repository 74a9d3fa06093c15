# make                   tapline, libtapline.so, libtapline.a and libtapline_sqlite.so, in target/release
# make install           those, with headers and man pages; takes PREFIX, LIBDIR and DESTDIR
# make uninstall         takes the same
# make postgres          tapline_postgres.so for the server of PG_CONFIG (default: pg_config)
# make install-postgres  puts it among that server's modules
# make dist              a tarball and a .deb, and a .deb of that module, in target/dist
# make demo              the whole path on SQLite, in a scratch folder
# make demo-nucleus      an Adabas-style database in C feeds SQL tables, and survives a kill
# make bench             every figure beside its target; ONLY="journal --quick nosync/10" for one row
# make test              all tests. docs/testing.md has the other checks

RELEASE := target/release
BUILT := $(addprefix $(RELEASE)/,tapline libtapline.so libtapline.a libtapline_sqlite.so)
WITH_TOOLS := scripts/with-tools
WORKSPACES := $(wildcard Cargo.toml benches/Cargo.toml fuzz/Cargo.toml)

.PHONY: all command libraries libtapline libtapline_sqlite postgres install uninstall install-postgres dist \
	demo demo-nucleus test test-postgres test-install test-fresh torture soak fuzz bench lint audit clean
.NOTPARALLEL:

all: command libraries

command:
	cargo build --locked --release --target-dir target -p tapline-cli

libraries: libtapline libtapline_sqlite

# An rlib beside a cdylib turns LTO off, so each library is built without one. Cargo gives both
# builds of a library the same file names, so each also needs a folder of its own.
libtapline:
	cargo rustc --locked --release --target-dir target/$@ -p tapline --crate-type cdylib,staticlib
	install -D -t $(RELEASE) target/$@/release/$@.so target/$@/release/$@.a
	ln -sf $@.so $(RELEASE)/$@.so.0

libtapline_sqlite:
	cargo rustc --locked --release --target-dir target/$@ -p tapline-sqlite --crate-type cdylib
	install -D -t $(RELEASE) target/$@/release/$@.so

postgres:
	folder=$$(scripts/build-postgres --release) && install -t $(RELEASE) "$$folder/tapline_postgres.so"

# Installing builds only what is absent, since root may have no cargo.
$(BUILT):
	$(MAKE) all

$(RELEASE)/tapline_postgres.so:
	$(MAKE) postgres

install: $(BUILT)
	packaging/install

uninstall:
	packaging/install --remove

install-postgres: $(RELEASE)/tapline_postgres.so
	modules=$$("$${PG_CONFIG:-pg_config}" --pkglibdir) && install -m 644 -D -t "$$DESTDIR$$modules" $<

dist: all postgres
	packaging/dist

demo: command
	$(RELEASE)/tapline demo

demo-nucleus: command libtapline $(RELEASE)/nucleus
	scripts/demo-nucleus $(RELEASE)

$(RELEASE)/nucleus: $(wildcard capi-tests/nucleus/*) include/tapline.h
	mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -Iinclude $(filter %.c,$^) -pthread -ldl -o $@

test:
	@scripts/install-packages test
	$(WITH_TOOLS) scripts/build-postgres
	scripts/test

test-postgres:
	@scripts/install-packages test
	$(WITH_TOOLS) scripts/build-postgres
	$(WITH_TOOLS) cargo test --locked --workspace --test postgres_host

test-install:
	@scripts/install-packages test
	$(WITH_TOOLS) $(MAKE) dist
	$(WITH_TOOLS) packaging/tests/run

test-fresh:
	scripts/test-fresh target/fresh

torture:
	@scripts/install-packages test
	TAPLINE_TORTURE=1 scripts/test torture interruptions:: misfits:: model:: outages:: verify:: proving:: relaying::cluster

# Needs cargo-fuzz.
fuzz:
	for target in frames fdt; do cargo fuzz run --sanitizer none $$target -- -max_total_time=300 || exit; done

soak: all $(RELEASE)/nucleus
	@scripts/install-packages test
	$(WITH_TOOLS) cargo run --locked --release --manifest-path benches/Cargo.toml --features soak --example soak -- $(MINUTES)

bench: all $(RELEASE)/nucleus
	@scripts/install-packages test
	scripts/bench $(ONLY)

lint:
	@scripts/install-packages lint
	$(WITH_TOOLS) scripts/lint $(WORKSPACES)
	$(WITH_TOOLS) scripts/build-postgres --lint
	scripts/deny bans licenses sources
	@echo "Advisories were not checked: that needs github.com, and is left to make audit."

audit:
	scripts/deny advisories

clean:
	rm -rf $(WORKSPACES:Cargo.toml=target)
