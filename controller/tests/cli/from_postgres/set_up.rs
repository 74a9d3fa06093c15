//! Starting and ending capture, and whatever stands in the way.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use tapline_testbed::{Engine, Server};

use super::{Kind, Pair};
use crate::support::{Process, Ran, assert_mentions};

const T: &str = "CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1), (2);";

#[test]
fn every_missing_setting_is_named_at_once() {
    let server = Server::builder(Engine::Postgres)
        .set("shared_preload_libraries", "pg_stat_statements")
        .set("max_replication_slots", "0")
        .start();
    let pair = Pair::on(&server, Kind::Sqlite, T);
    let ran = pair.try_once("").refused(&[
        "wal_level = logical",
        "shared_preload_libraries = 'pg_stat_statements, tapline_postgres'",
        "max_replication_slots = 10",
    ]);
    let sql = "SELECT setting FROM pg_settings WHERE name = 'output_plugin_libraries'";
    for plugins in pair.source.lines(sql) {
        let line = format!("output_plugin_libraries = '{plugins}, tapline_postgres'");
        assert_mentions(&ran.stderr, &[&line]);
    }
    assert!(!pair.scratch.path("copy.db").exists());
    pair.on_source("journal check", "")
        .refused(&["shared_preload_libraries"]);
    pair.on_source("capture remove", "").succeeded();

    // With no module loaded, the server repeats this as a later module would say it.
    let database = pair.source.name();
    pair.write(&[&format!(
        r#"ALTER DATABASE {database} SET tapline.request = '{{"protocol":2}}'"#
    )]);
    pair.try_once("")
        .refused(&["another version", r#""protocol":2"#]);
}

#[test]
fn a_folder_and_a_database_may_have_any_name() {
    let folder = "журнал \"j\" 100% #1";
    let builder = Server::builder(Engine::Postgres);
    let server = builder.set("tapline.directory", folder).start_host();
    let pair = Pair::on(&server, Kind::Sqlite, "");
    pair.write(&[r#"CREATE DATABASE "it's 店 ""a""/?""#]);
    let url = pair
        .source
        .url()
        .replace(pair.source.name(), "it%27s%20%E5%BA%97%20%22a%22%2F%3F");
    let run = |command: &str| {
        pair.scratch
            .tapline(&command.replace("URL", &url))
            .succeeded()
    };
    run("replicate URL sqlite:copy.db --once");
    run("verify URL sqlite:copy.db");
    assert_mentions(&run("journal check URL").stdout, &[folder]);
    run("capture remove URL");
    let journals = server.folder().join("data").join(folder);
    assert_eq!(journals.read_dir().unwrap().count(), 0);
}

#[test]
fn a_slot_that_gets_no_worker_is_not_left_behind() {
    let builder = Server::builder(Engine::Postgres);
    let server = builder.set("max_worker_processes", "2").start_host();
    let pair = Pair::on(&server, Kind::Sqlite, T);
    pair.try_once("").refused(&["max_worker_processes"]);
    assert_eq!(pair.slot(), None);
}

#[test]
fn each_missing_right_is_named_with_the_statement_that_grants_it() {
    let tables = format!(
        "{T} ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY some_rows ON t USING (id = 1);
        CREATE ROLE \"Modest\" LOGIN PASSWORD 'modest-secret'"
    );
    let pair = Pair::new(Kind::Sqlite, &tables);
    let source = pair.source.url_as("Modest", "modest-secret");
    let run = || -> Ran {
        let ran = (pair.scratch).tapline(&format!("replicate {source} sqlite:copy.db --once"));
        assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("modest-secret"));
        ran
    };
    for statement in [
        r#"ALTER ROLE "Modest" REPLICATION"#,
        r#"GRANT pg_read_all_data TO "Modest""#,
        r#"ALTER ROLE "Modest" BYPASSRLS"#,
    ] {
        run().refused(&[statement]);
        pair.write(&[statement]);
    }
    run().succeeded();
    assert_eq!(pair.difference(), Ok(()));
    let removal = pair.scratch.tapline(&format!("capture remove {source}"));
    assert_mentions(&removal.succeeded().stdout, &["removed capture"]);
}

#[test]
fn a_journal_that_cannot_be_read_is_named() {
    let pair = Pair::new(Kind::Sqlite, T);
    if pair.scratch.path("").metadata().unwrap().uid() != 0 {
        return println!("SKIPPED: only root can run tapline as another user than the server's");
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    // Another process copies it, or a fork of this one could hold it open while it is to run.
    let tapline = folder.path().join("tapline");
    let mut copy = std::process::Command::new("cp");
    Process::run(copy.arg(env!("CARGO_BIN_EXE_tapline")).arg(&tapline), "").succeeded();
    let mut replicate = std::process::Command::new(tapline);
    replicate.args(["replicate", &pair.source.url(), "sqlite:copy.db"]);
    replicate.current_dir(&folder).env("HOME", folder.path());
    Process::run(replicate.uid(54_321).gid(54_321), "")
        .refused(&["Permission denied", "tapline.directory = "]);
    assert_eq!(pair.slot(), None);
}

#[test]
fn the_source_is_refused_as_its_own_target_under_any_name() {
    let pair = Pair::new(Kind::Sqlite, T);
    let source = pair.source.url();
    let alias = source.replace("127.0.0.1", "localhost");
    for command in ["replicate", "verify"] {
        let ran = (pair.scratch).tapline(&format!("{command} {source} {alias}"));
        ran.refused(&["is the source"]);
    }
    assert_eq!(pair.slot(), None);

    let neighbour = pair.source.server().database();
    let ran = (pair.scratch).tapline(&format!("replicate {source} {} --once", neighbour.url()));
    assert_mentions(&ran.succeeded().stderr, &["max_slot_wal_keep_size"]);
    assert_eq!(neighbour.value("SELECT count(*) FROM t"), "2");
}

#[test]
fn capture_remove_leaves_no_trace_and_is_not_undone() {
    let pair = Pair::new(Kind::Sqlite, T);
    let mut replication = pair.follow();
    let checked = pair.on_source("journal check", "--json").json();
    let journal = std::path::Path::new(checked["journal"]["folder"].as_str().unwrap());
    assert!(journal.exists() && pair.slot().is_some());

    (pair.on_source("capture remove", "")).refused(&["copy.db is running", "--force"]);
    assert!(journal.exists() && pair.slot().is_some());
    let forced = pair.on_source("capture remove", "--force --json");
    assert_eq!(forced.json()["removed"], true);
    assert_mentions(&forced.stderr, &["a controller that still has this source"]);
    replication.0.wait().exited(2);
    assert!(!journal.exists() && pair.slot().is_none());
    assert_eq!(
        pair.on_source("capture remove", "--json").json()["removed"],
        false
    );

    pair.write(&["DELETE FROM t WHERE id = 1"]);
    pair.try_once("").refused(&["afresh", "--replace"]);
    pair.catch_up("--replace");
}
