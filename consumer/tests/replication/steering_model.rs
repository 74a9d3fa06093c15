//! Random orders and failures. After every commit, each table must show the state that the source
//! had at that table's position.

use std::collections::BTreeSet;
use std::time::Duration;

use rusqlite::Connection;
use tapline::Position;
use tapline_consumer::{Error, ErrorKind, Kind, Phase, Reason, Request, Result};

use crate::model::{Random, create_tables, for_each_seed, transaction};
use crate::rig::{Call, Rig, difference, loads, query};
use crate::steering::request;
use crate::tables::Sql;

const REQUESTS: [&str; 3] = ["one", "two", "all"];
/// The request `all` puts this before its tables' names.
const PREFIX: &str = "all_";

/// Checks each commit as a reader would see it. Some writes fail, and some replies are lost.
fn observer(rig: &Rig, mut random: Random) -> impl FnMut(Call) -> Result<()> + use<> {
    let (host, target) = (rig.host.clone(), rig.target.clone());
    let mut cuts_left = 5;
    move |call| {
        if let Call::Committed(checkpoint) = call {
            let (database, target) = (host.lock(), Connection::open(&target).unwrap());
            let standings = "SELECT name, ifnull(standing, '') FROM _tapline_tables
                WHERE is_current OR standing LIKE '% at %'";
            for row in query(&target, standings).unwrap() {
                let [Sql::Text(name), Sql::Text(standing)] = &row[..] else {
                    unreachable!()
                };
                let behind = standing.split(' ').nth(2).map(|it| it.parse().unwrap());
                let position: Position = behind.unwrap_or(checkpoint.position);
                let mut history = database.history.iter();
                let Some((_, state)) = history.rfind(|(before, _)| *before < position) else {
                    continue;
                };
                let (mut state, source_table) = (state.clone(), name.trim_start_matches(PREFIX));
                let table = state.tables[source_table].clone();
                state.tables.insert(name.clone(), table);
                assert_eq!(difference(&target, &state, name), None, "{standing}");
            }
        }
        match random.below(25) {
            0 if cuts_left > 0 => {
                cuts_left -= 1;
                Err(Error::new(ErrorKind::Unavailable, "the connection was cut"))
            }
            _ => Ok(()),
        }
    }
}

/// An order may fail only for the connection's sake.
fn insist(mut order: impl FnMut() -> Result<()>) {
    while let Err(error) = order() {
        assert_eq!(error.to_string(), "the connection was cut");
    }
}

#[test]
fn torture_tables_catch_up_exactly_once_under_random_orders_and_failures() {
    for_each_seed(9, |mut random| {
        let (has_scans, reloads) = [(false, false), (true, false), (true, true)][random.below(3)];
        let mut rig = if has_scans {
            Rig::with_scans()
        } else {
            Rig::without_scans()
        };
        rig.host.commit(|db| create_tables(db, !has_scans));
        rig.options.requests = vec![
            request("one", Kind::Synchronize, &["plain", "folded"]),
            request("two", Kind::Synchronize, &["by_rowid", "*key*"]),
            Request {
                prefix: Some(PREFIX.to_owned()),
                ..request("all", Kind::Synchronize, &[])
            },
        ];
        rig.once();
        let steering = rig.options.steering.clone();
        let start = |random: &mut Random| {
            let observer = observer(&rig, Random(random.below(1 << 30) as u64));
            rig.start(rig.options.clone(), observer)
        };
        let (mut running, mut events) = (start(&mut random), Vec::new());
        let (mut stopped, mut discarded) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..25 {
            for _ in 0..random.below(6) {
                transaction(&mut rig.host.lock(), &mut random);
            }
            let request = REQUESTS[random.below(3)];
            match random.below(if reloads { 10 } else { 8 }) {
                0..=3 => {
                    if !stopped.remove(request) {
                        stopped.insert(request.to_owned());
                    }
                    insist(|| steering.set_stopped(&Vec::from_iter(stopped.iter().cloned())));
                }
                4 => insist(|| steering.take_offline("all", "plain", "at random")),
                5 if !discarded.contains("all") => insist(|| steering.resume("all", "plain")),
                5 | 6 => {
                    events.extend(running.stop());
                    running = start(&mut random);
                }
                7 => {
                    let mut requests = rig.options.requests.clone();
                    requests[random.below(3)].allow_queue_file = true;
                    insist(|| steering.set_requests(&requests));
                }
                8 => {
                    insist(|| steering.discard(request));
                    discarded.insert(request);
                }
                _ => {
                    insist(|| steering.reload(request, &[]));
                    discarded.remove(request);
                }
            }
        }
        (discarded.into_iter()).for_each(|request| insist(|| steering.reload(request, &[])));
        insist(|| steering.resume("all", "plain"));
        insist(|| steering.set_stopped(&[]));
        let is_drained = steering.drain(Duration::from_secs(120));
        assert!(is_drained, "{:?}", running.events());
        running.wait_for("all tables to replicate", || {
            let tables = running.progress.tables();
            tables.iter().all(|it| it.phase == Phase::Replicating)
        });
        events.extend(running.stop());
        rig.assert_equal();
        assert!(!events.contains(&tapline_consumer::Event::OlderRows));
        let is_due = |(_, why): &(&str, Reason)| reloads && *why != Reason::Redefined;
        assert!(loads(&events).iter().all(is_due), "{events:?}");
        let behind = rig.query("SELECT name FROM _tapline_tables WHERE NOT is_current");
        assert!(behind.is_empty(), "{behind:?}");
    });
}
