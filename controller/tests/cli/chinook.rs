//! The main job: Chinook, written to by stock shells and Python programs while it is copied and followed.

use std::collections::BTreeSet;
use std::path::Path;

use tapline_testbed::Engine;

use crate::support::{
    Kind, Process, Replication, SHOP, Scratch, Target, extension, program, python, seed,
};

const TRANSACTIONS_PER_WRITER: &str = "300";

#[test]
fn the_copy_equals_the_source_in_wal_mode() {
    follow_a_mix_of_writes("WAL", None);
}

#[test]
fn the_copy_equals_the_source_in_rollback_journal_mode() {
    follow_a_mix_of_writes("DELETE", None);
}

#[test]
fn the_copy_in_postgres_equals_the_source() {
    follow_a_mix_of_writes("WAL", Some(Engine::Postgres));
}

#[test]
fn the_copy_in_mariadb_equals_the_source() {
    follow_a_mix_of_writes("WAL", Some(Engine::Mysql));
}

fn follow_a_mix_of_writes(journal_mode: &str, kind: Kind) {
    let chinook =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/chinook/Chinook_Sqlite.sql");
    let Ok(chinook) = std::fs::read_to_string(chinook) else {
        return eprintln!("SKIPPED: Chinook under a mix of writes, because ../shared is absent");
    };
    let additions = std::fs::read_to_string(program("mix.sql")).unwrap();
    let scratch = Scratch::captured(&format!(
        "PRAGMA journal_mode = {journal_mode};\n{chinook}\n{additions}"
    ));
    let (source, target) = (format!("sqlite:{SHOP}"), Target::new(kind, &scratch));
    let mut seeds = seed()..;

    // The first writers run during the initial state, and the second while it follows.
    let writers = Writers::start(&scratch, &mut seeds);
    let mut replication = Replication(Process::start(
        &mut target.replication(&scratch, &source, 2),
    ));
    replication.0.wait_for_output("caught_up");
    let mut took_effect = writers.finish();
    took_effect.extend(Writers::start(&scratch, &mut seeds).finish());
    replication.wait_until(|| target.difference(&scratch));

    let events = replication.stop();
    // A server reloads a table whose values it cannot convert to a wider type in place.
    let loaded: BTreeSet<_> = events.loads().into_iter().collect();
    assert_eq!(loaded.len(), 16, "{events:?}");
    if kind.is_none() {
        events.assert_no_reload();
    }
    assert_eq!(events.named("gap").count(), 0, "{events:?}");
    assert!(events.counter("transactions") > 400, "{events:?}");
    for kind in [
        "insert",
        "update",
        "key change",
        "delete",
        "upsert",
        "replace",
        "cascade",
        "rollback to",
        "failed",
        "rollback",
    ] {
        assert!(took_effect.contains(kind), "the mix had no {kind}");
    }
    scratch
        .tapline(&format!("verify {source} {}", target.url()))
        .succeeded();
    assert_eq!(scratch.plain_sql(SHOP, "PRAGMA integrity_check"), "ok");
    assert_eq!(scratch.check("sqlite:shop.db")["contents"]["gaps"], 0);
}

struct Writers {
    shells: [Process; 2],
    pythons: [Process; 2],
}

impl Writers {
    fn start(scratch: &Scratch, seeds: &mut impl Iterator<Item = u64>) -> Self {
        let mix = |seed: u64| {
            let mut python = scratch.command(python());
            python
                .arg(program("mix.py"))
                .args([&seed.to_string(), TRANSACTIONS_PER_WRITER]);
            python
        };
        let scripts = [(); 2].map(|()| {
            let seed = seeds.next().unwrap();
            let name = format!("{seed}.sql");
            std::fs::write(
                scratch.path(&name),
                Process::run(&mut mix(seed), "").succeeded().stdout,
            )
            .unwrap();
            name
        });
        Self {
            pythons: [(); 2]
                .map(|()| Process::start(mix(seeds.next().unwrap()).arg(SHOP).arg(extension()))),
            shells: scripts.map(|name| {
                let mut shell = Process::start(&mut scratch.shell(SHOP));
                shell.send(&format!(".read {name}\n"));
                shell
            }),
        }
    }

    /// Returns the kinds of write that took effect.
    fn finish(self) -> BTreeSet<String> {
        for mut shell in self.shells {
            let ran = shell.finish();
            assert!(ran.status.code().is_some(), "{ran:?}");
            let unexpected: Vec<_> = ran
                .stderr
                .lines()
                .filter(|line| !line.contains("constraint failed"))
                .collect();
            assert!(
                unexpected.is_empty() && !ran.stderr.is_empty(),
                "{unexpected:?}"
            );
        }
        let outputs = self
            .pythons
            .map(|mut python| python.finish().succeeded().stdout);
        outputs
            .iter()
            .flat_map(|output| output.lines())
            .map(str::to_owned)
            .collect()
    }
}
