# make          tapline, libtapline.so, libtapline.a and libtapline_sqlite.so, in target/release
# make postgres tapline_postgres.so for the server of PG_CONFIG (default: pg_config)
# make install-postgres  puts it among that server's modules
# make demo     the whole path on SQLite, in a scratch folder
# make demo-nucleus  an Adabas-style database in C feeds SQL tables, and survives a kill
# make test     all tests; installs the system packages that they lack
# make test-postgres PG_CONFIG=...  the tests of the PostgreSQL module, on another server
# make torture  the crash and size tests at full length
# make soak     an hour of kills and schema changes on all three hosts; MINUTES=N for another length
# make fuzz     the frame reader and the FDT parser, five minutes each
# make bench    every figure beside its target; ONLY="journal --quick nosync/10" for one row
# make lint     formatters and linters, warnings denied

RELEASE := target/release
export PG_CONFIG ?= pg_config
WORKSPACES := $(wildcard Cargo.toml benches/Cargo.toml fuzz/Cargo.toml)

.PHONY: all command libraries libtapline libtapline_sqlite postgres install-postgres demo demo-nucleus \
	test test-postgres torture soak fuzz bench lint clean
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

libtapline_sqlite:
	cargo rustc --locked --release --target-dir target/$@ -p tapline-sqlite --crate-type cdylib
	install -D -t $(RELEASE) target/$@/release/$@.so

postgres:
	folder=$$(scripts/build-postgres --release) && install -t $(RELEASE) "$$folder/tapline_postgres.so"

install-postgres:
	install -D -t "$(DESTDIR)$$($(PG_CONFIG) --pkglibdir)" $(RELEASE)/tapline_postgres.so

demo: command
	$(RELEASE)/tapline demo

demo-nucleus: command libtapline $(RELEASE)/nucleus
	scripts/demo-nucleus $(RELEASE)

$(RELEASE)/nucleus: $(wildcard capi-tests/nucleus/*) include/tapline.h
	mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -Iinclude $(filter %.c,$^) -pthread -ldl -o $@

test:
	@scripts/install-packages test
	scripts/build-postgres
	scripts/test

test-postgres:
	@scripts/install-packages test
	scripts/build-postgres
	cargo test --locked --workspace --test postgres_host

torture:
	@scripts/install-packages test
	TAPLINE_TORTURE=1 scripts/test torture interruptions:: misfits:: model:: outages:: verify:: proving:: relaying::cluster

# Needs cargo-fuzz.
fuzz:
	for target in frames fdt; do cargo fuzz run --sanitizer none $$target -- -max_total_time=300 || exit; done

soak: all $(RELEASE)/nucleus
	cargo run --locked --release --manifest-path benches/Cargo.toml --features soak --example soak -- $(MINUTES)

bench: all $(RELEASE)/nucleus
	scripts/bench $(ONLY)

lint:
	@scripts/install-packages lint
	scripts/lint $(WORKSPACES)
	scripts/build-postgres --lint

clean:
	rm -rf $(WORKSPACES:Cargo.toml=target)
