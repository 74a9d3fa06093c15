//! Paths and names with blanks, quotes, `?`, `#`, `%` and other scripts.

use std::fs;
use std::process::Command;

use serde_json::json;
use tapline_consumer::shell_word;

use crate::support::controller::{request, table};
use crate::support::{Controller, Process, Ran, Scratch, assert_mentions, curl, eventually};

/// Its last word has a combining mark.
const ODD: &str = r#"it's "a", b?*#%41 \$x! 名 ग्राहक"#;
/// As a pattern, [`ODD`] would match it.
const TWIN: &str = r#"it's "a", bc#%41 \$x! 名 ग्राहक"#;

struct Site {
    scratch: Scratch,
    /// The captured database, which has the tables [`ODD`] and [`TWIN`].
    shop: String,
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Site {
    fn new() -> Self {
        let site = Self {
            scratch: Scratch::new(),
            shop: format!("{ODD}/{ODD}.db"),
        };
        fs::create_dir(site.scratch.path(ODD)).unwrap();
        let (odd, twin) = (identifier(ODD), identifier(TWIN));
        site.write(&format!(
            "PRAGMA journal_mode = WAL;
             CREATE TABLE {odd}(id INTEGER PRIMARY KEY, {odd} TEXT); INSERT INTO {odd} VALUES (1, 'x');
             CREATE TABLE {twin}(id INTEGER PRIMARY KEY); SELECT tapline_enable()"
        ));
        site
    }

    fn write(&self, sql: &str) {
        Process::run(self.scratch.shell(&self.shop).arg("-bail"), sql).succeeded();
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = self.scratch.tapline_command("");
        command.args(words);
        command
    }

    #[track_caller]
    fn tapline(&self, words: &[&str]) -> Ran {
        Process::run(&mut self.command(words), "")
    }

    /// Has a shell run the command that `text` suggests, from `start` to the end of its line.
    #[track_caller]
    fn paste(&self, text: &str, start: &str, more: &str) -> Ran {
        let at = text
            .find(start)
            .unwrap_or_else(|| panic!("no {start:?} in:\n{text}"));
        let line = text[at..].lines().next().unwrap();
        let tapline = shell_word(env!("CARGO_BIN_EXE_tapline"));
        let line = line.replacen("tapline", &tapline, 1) + " " + more;
        Process::run(self.scratch.command("sh").args(["-c", &line]), "").succeeded()
    }
}

#[test]
fn the_commands_on_urls_take_them_and_suggest_commands_that_work() {
    let (site, odd) = (Site::new(), identifier(ODD));
    let (source, copy) = (
        &*format!("sqlite:{}", site.shop),
        format!("{ODD}/{TWIN}.db"),
    );
    let target = &*format!("sqlite:{copy}");
    let only = &*ODD
        .replace(',', r"\,")
        .replace('?', r"\?")
        .replace('*', r"\*");
    let loaded = site.tapline(&["replicate", source, target, "--once", "--tables", only]);
    assert_mentions(&loaded.succeeded().stdout, &["名 ग्राहक\": 1 row"]);
    let names = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'it*'";
    assert_eq!(site.scratch.plain_sql(&copy, names), ODD);

    let events = format!("{ODD}/{ODD}.jsonl");
    let servers =
        [tapline_testbed::postgres(), tapline_testbed::mysql()].map(|it| it.database().url());
    let others = [&*format!("jsonl:{events}"), &servers[0], &servers[1]];
    let replicate = |url| {
        site.tapline(&["replicate", source, url, "--once", "--tables", only])
            .succeeded();
    };
    others.into_iter().for_each(replicate);
    site.write(&format!(
        "UPDATE {odd} SET {odd} = 'y'; INSERT INTO {odd} VALUES (2, 'z')"
    ));
    others.into_iter().for_each(replicate);
    for url in &servers {
        site.tapline(&["verify", source, url, "--tables", only])
            .succeeded();
    }
    let last = fs::read_to_string(site.scratch.path(&events)).unwrap();
    assert_mentions(&last, &[&format!("{}:\"z\"", json!(ODD))]);
    let shown = site.tapline(&["journal", "show", source]).succeeded();
    assert_mentions(&shown.stdout, &[&format!("update {ODD}: id = 1, {ODD} =")]);

    let behind = site
        .tapline(&["verify", source, target, "--tables", only])
        .exited(1);
    site.paste(&behind.stdout, "tapline replicate", "");
    site.scratch.plain_sql(&copy, &format!("DELETE FROM {odd}"));
    let different = site
        .tapline(&["verify", source, target, "--tables", only])
        .exited(1);
    site.paste(&different.stdout, "tapline verify", "");
    let checked = site.tapline(&["journal", "check", source]).succeeded();
    site.paste(&checked.stdout, "tapline journal forget", "");

    let backup = format!("{ODD}/backup.db");
    site.scratch.copy(&site.shop, &backup);
    let refused = site.tapline(&["replicate", source, &format!("sqlite:{backup}"), "--once"]);
    site.paste(&refused.exited(2).stderr, "tapline capture remove", "");
    site.scratch
        .plain_sql(&backup, &format!("DELETE FROM {odd}"));
}

#[test]
fn the_controller_takes_them_in_its_configuration_commands_metrics_and_alerts() {
    let (site, name) = (Site::new(), json!(ODD));
    let file = &*format!("{ODD}/{ODD}.toml");
    let text = |template: &str| json!(template.replace("ODD", ODD));
    let (shop, copy, state) = (
        text("sqlite:ODD.db"),
        text("sqlite:copy ODD.db"),
        text("ODD state"),
    );
    let secret = text("ODD.url");
    fs::write(
        site.scratch.path(&format!("{ODD}/{ODD}.url")),
        copy.as_str().unwrap(),
    )
    .unwrap();
    let server = tapline_testbed::mysql().database().url();
    let config = format!(
        "controller.state = {state}
         alerts = [{{ command = ['tee', '-a', {name}] }}]
         sources.{name}.url = {shop}
         targets.{name}.url = {{ file = {secret} }}
         targets.mysql.url = '{server}'
         [requests.{name}]
         source = {name}
         targets = [{name}, 'mysql']
         table.{name}.rename = {{ {name} = {} }}",
        json!(TWIN)
    );
    fs::write(site.scratch.path(file), config).unwrap();
    let option = format!("--config {}", shell_word(file));
    let order = |words: &[&str]| site.tapline(&[words, &["--config", file]].concat());
    let await_status = |is_it: &dyn Fn(&serde_json::Value) -> bool| {
        eventually(|| {
            let status = order(&["status", "--json"]).json();
            is_it(&status)
                .then(|| status.clone())
                .ok_or(format!("{status:#}"))
        })
    };
    order(&["validate"]).succeeded();
    let controller = Controller::run(&site.scratch, &mut site.command(&["run", "--config", file]));
    let first = await_status(&|it| it["state"] == "Replicating");

    order(&["reload", ODD, ODD, "--target", ODD]).succeeded();
    order(&["capture", "disable", ODD, ODD]).succeeded();
    let status = await_status(&|it| table(it, ODD, ODD)["state"] == "Replication offline");
    assert_eq!(request(&status, ODD)["capture"], "partially enabled");
    let load = |status| &table(status, ODD, TWIN)["initial_state"];
    assert_eq!(load(&first), load(&status));
    order(&["capture", "enable", ODD]).succeeded();
    await_status(&|it| it["state"] == "Replicating");
    let deleted = order(&["queue", "delete", ODD, "--yes"]).succeeded();
    site.paste(&deleted.stdout, "tapline reload", &option);
    order(&["verify", "--request", ODD]).succeeded();
    order(&["aside", "list", "--target", ODD]).succeeded();

    let url = fs::read_to_string(site.scratch.path(&format!("{ODD}/{ODD} state/url"))).unwrap();
    let metrics = curl(&format!("{}metrics", url.trim()), &[]).is(200).body;
    let label = json!(ODD.replace('\\', r"\\"));
    assert_mentions(
        &metrics,
        &[&format!("{{request={label},target={label},table={label},")],
    );
    let alerts = site.scratch.path(&format!("{ODD}/{ODD}"));
    let subject = format!(r#""source":{name},"target":{name},"request":{name},"table":{name}"#);
    eventually(|| {
        let alerts = fs::read_to_string(&alerts).unwrap_or_default();
        alerts.contains(&subject).then_some(()).ok_or(alerts)
    });
    controller.stop();
}

#[test]
fn a_postgresql_source_has_them_in_its_database_schema_table_and_column() {
    let (site, odd, server) = (
        Site::new(),
        identifier(ODD),
        tapline_testbed::postgres_host(),
    );
    let neighbour = server.database();
    neighbour.execute(&format!("CREATE DATABASE {odd}"));
    let escaped = String::from_iter(ODD.bytes().map(|byte| format!("%{byte:02X}")));
    let source = &*format!("{}/{escaped}", neighbour.url().rsplit_once('/').unwrap().0);
    let write = |sql: String| {
        Process::run(neighbour.client("psql").args([source, "-c", &sql]), "").succeeded();
    };
    write(format!(
        "CREATE SCHEMA {odd}; CREATE TABLE {odd}.{odd}({odd} serial PRIMARY KEY)"
    ));
    let targets = [&*format!("sqlite:{ODD}/copy.db"), &neighbour.url()];
    for _ in 0..2 {
        write(format!("INSERT INTO {odd}.{odd} DEFAULT VALUES"));
        for target in targets {
            site.tapline(&["replicate", source, target, "--once"])
                .succeeded();
        }
    }
    for target in targets {
        let verified = site.tapline(&["verify", source, target]).succeeded();
        assert_mentions(&verified.stdout, &["equal: 2 rows"]);
    }
    let next = format!("INSERT INTO {odd}.{odd} DEFAULT VALUES RETURNING {odd}");
    assert_eq!(neighbour.value(&next), "3");

    // A suggested command holds no password.
    let checked = site
        .tapline(&["journal", "check", source])
        .succeeded()
        .stdout;
    let login = format!("{}:{}@", tapline_testbed::USER, tapline_testbed::PASSWORD);
    let checked = checked.replace(&format!("{}@", tapline_testbed::USER), &login);
    let forget = checked
        .lines()
        .find(|it| it.contains("forget") && it.contains("copy.db"));
    site.paste(forget.unwrap(), "tapline journal forget", "");
    site.tapline(&["capture", "remove", source]).succeeded();
}
