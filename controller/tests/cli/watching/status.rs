//! `tapline status`, its JSON, and the metrics.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{AWKWARD, AWKWARD_SHOWN, shop_with, state_file};
use crate::support::controller::{Controller, ONE_REQUEST, consumer, table};
use crate::support::{Process, Scratch, assert_mentions, curl};

fn members(value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::Object(object) => object.iter().for_each(|(name, inner)| {
            found.insert(name.clone());
            members(inner, found);
        }),
        Value::Array(items) => items.iter().for_each(|item| members(item, found)),
        _ => {}
    }
}

/// The names in the manual's tables of the statistics and of the JSON.
fn promised_members() -> BTreeSet<String> {
    let manual = include_str!("../../../../docs/monitoring.md");
    let section = |start| {
        manual
            .split_once(start)
            .unwrap()
            .1
            .split_once("\n## ")
            .unwrap()
            .0
    };
    let sections = ["| Per consumer and per loader |", "| Member of |"].map(section);
    let quoted = sections
        .iter()
        .flat_map(|it| it.split('`').skip(1).step_by(2));
    let names = quoted.filter(|it| !it.contains('['));
    names.map(str::to_owned).collect()
}

#[test]
fn the_table_the_json_and_the_metrics_agree_and_keep_names_as_text() {
    let scratch = shop_with(0);
    let mut controller = Controller::start(&scratch, ONE_REQUEST);
    controller.wait_for("Replicating");
    scratch.write("INSERT INTO item VALUES (2, 'bellows'), (3, 'chisel')");
    let mut status = controller.wait_until(|status| {
        let figures = &consumer(status, "shop", "copy")["figures"];
        figures["work"]["since_start"]["total"]["inserts"] == 2
    });
    assert_eq!(table(&status, "all", AWKWARD)["state"], "Replicating");
    let mut found = BTreeSet::new();
    status["alerts"].take();
    members(&status, &mut found);
    assert_eq!(found, promised_members());
    assert_eq!(status["version"], 1);

    let brief = scratch.tapline("status").succeeded().stdout;
    assert_mentions(
        &brief,
        &[
            "All is well: Replicating",
            "shop -> copy",
            "active",
            AWKWARD_SHOWN,
        ],
    );
    assert!(
        !brief.contains(['\u{1b}', '\u{202e}']) && !brief.contains("INSERTS"),
        "{brief}"
    );
    let mut coloured = scratch.tapline_command("status --statistics");
    coloured.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR");
    let full = Process::run(&mut coloured, "").succeeded().stdout;
    assert_mentions(
        &full,
        &[
            "\u{1b}[32mReplicating",
            "INSERTS",
            "loader 1",
            "HIGH-WATER",
            "TASKS",
        ],
    );
    assert!(!full.contains("\u{1b}[2J"));

    let url = state_file(&scratch, "url");
    let metrics = curl(&format!("{url}metrics"), &[]).is(200).body;
    Process::run(
        scratch.command("promtool").args(["check", "metrics"]),
        &metrics,
    )
    .succeeded();
    assert_mentions(
        &metrics,
        &[
            "\ntapline_well 1",
            r#"tapline_consumer_inserts_total{source="shop",target="copy"} 2"#,
            r#"tapline_table_state{request="all",target="copy",table="item",state="Replicating"} 1"#,
            r#"table="<img src=x>\\u{1b}[2J\\n'\\\\\\u{202e}\"""#,
        ],
    );
    curl(&format!("{url}healthz"), &[]).is(200);

    scratch.tapline("stop all").succeeded();
    let stopped = scratch.tapline("status").exited(1).stdout;
    assert_mentions(
        &stopped,
        &["Needs attention", "Replication offline (stopped)"],
    );
    assert_eq!(
        scratch.tapline("status --json").exited(1).json()["well"],
        false
    );
    curl(&format!("{url}healthz"), &[]).is(503);
}

#[test]
fn many_tables_fit_a_screen_with_the_troubled_ones_named() {
    let scratch = shop_with(30);
    let two = ONE_REQUEST.to_owned()
        + "tables = ['t*']\n[requests.held]\nsource = 'shop'\ntargets = ['copy']\ntables = ['item']";
    let mut controller = Controller::start(&scratch, &two);
    controller.wait_for("Replicating");
    scratch.tapline("stop held").succeeded();
    let brief = scratch.tapline("status").exited(1).stdout;
    assert_mentions(&brief, &["item", "30 more tables not listed"]);
    assert!(brief.lines().count() <= 24, "{brief}");
    assert_mentions(
        &scratch.tapline("status --all").exited(1).stdout,
        &["t000", "t029"],
    );
}

#[test]
fn watching_outlasts_the_lack_of_a_controller() {
    let scratch = Scratch::shop("WAL");
    let absent = scratch.tapline("status --json").exited(2).json();
    assert_eq!(absent["state"], "Unable to contact controller");
    assert_eq!(absent["well"], false);

    let mut terminal = crate::terminal::on_a_terminal(&scratch, "status --watch");
    terminal.wait_for_output("Unable to contact controller");
    let _controller = Controller::start(&scratch, ONE_REQUEST);
    terminal.wait_for_output("All is well");
    terminal.send("\u{3}");
    let screen = terminal.wait().succeeded().stdout;
    assert!(screen.matches("\u{1b}[H").count() >= 2, "{screen}");
}
