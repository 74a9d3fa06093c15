//! `journal:DIR` follows a C program that loads the library with `dlopen`.

use std::collections::BTreeMap;

use serde_json::json;

use crate::support::{COPY, Events, Random, Recorder, Replication, Scratch, assert_mentions, seed};

const ACCOUNTS: &str = "SELECT isn, AA, AB, typeof(AB) FROM accounts ORDER BY isn";

#[test]
fn the_target_holds_what_the_program_committed() {
    let scratch = Scratch::new();
    let mut random = Random::with_seed(seed());
    let mut committed = BTreeMap::new();
    let mut host = Recorder::start(&scratch);
    host.run(&transactions(&mut random, &mut committed));

    let mut replication = Replication::start_from(&scratch, Recorder::SOURCE);
    host.run(&transactions(&mut random, &mut committed));
    host.run("insert 1000 unfinished 1");
    host.process.kill();
    Recorder::start(&scratch).run(&transactions(&mut random, &mut committed));

    let expected = committed
        .iter()
        .map(|(isn, balance)| format!("{isn}|name{balance}|{balance}|integer"));
    let expected = expected.collect::<Vec<_>>().join("\n");
    replication.wait_until(|| match scratch.plain_sql(COPY, ACCOUNTS) {
        found if found == expected => Ok(()),
        found => Err(format!("expected\n{expected}\nfound\n{found}")),
    });
    let events = replication.stop();
    events.assert_no_reload();
    assert_eq!(events.named("older_rows").count(), 0, "{events:?}");
}

/// The commands for 200 transactions, some of which are backed out.
fn transactions(random: &mut Random, committed: &mut BTreeMap<u64, i64>) -> String {
    let mut commands = Vec::new();
    for _ in 0..200 {
        let mut accounts = committed.clone();
        for _ in 0..random.usize(1..6) {
            let (isn, balance) = (random.u64(1..60), random.i64(..));
            let verb = match accounts.insert(isn, balance) {
                None => "insert",
                Some(_) if random.u8(..3) > 0 => "update",
                Some(_) => {
                    accounts.remove(&isn);
                    "delete"
                }
            };
            commands.push(format!("{verb} {isn} name{balance} {balance}"));
        }
        if random.u8(..5) == 0 {
            commands.push("bt".into());
        } else {
            commands.push("et".into());
            *committed = accounts;
        }
    }
    commands.join(";")
}

#[test]
fn journal_show_decodes_records() {
    let scratch = Scratch::new();
    Recorder::start(&scratch).run("insert 5 Ada -12; et; insert 6 Bob 1; bt; delete 5; et");
    let shown = Events::of(
        &scratch
            .tapline("journal show journal:journal --json")
            .succeeded(),
    );
    let changes = shown
        .named("change")
        .filter(|change| change["operation"] != "define");
    let changes: Vec<_> = changes
        .map(|it| json!([it["operation"], it["before"], it["after"]]))
        .collect();
    assert_eq!(
        changes,
        [
            json!(["insert", null, {"isn": 5, "AA": "Ada", "AB": -12}]),
            json!(["delete", {"isn": 5}, null])
        ]
    );
    let text = scratch
        .tapline("journal show journal:journal")
        .succeeded()
        .stdout;
    assert_mentions(
        &text,
        &[
            "  insert accounts: isn = 5, AA = 'Ada', AB = -12\n",
            "  delete accounts: isn = 5\n",
        ],
    );
}

#[test]
fn what_needs_the_database_itself_is_refused() {
    let scratch = Scratch::new();
    Recorder::start(&scratch).run("insert 1 Ada 1; et");
    scratch
        .tapline("replicate journal:journal sqlite:copy.db --once")
        .succeeded();
    scratch
        .tapline("verify journal:journal sqlite:copy.db")
        .refused(&["no scan"]);
    scratch
        .tapline("capture remove journal:journal")
        .refused(&["stop the host"]);
    assert_eq!(scratch.check(Recorder::SOURCE)["sound"], true);
}
