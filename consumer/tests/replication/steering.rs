//! Several requests in one consumer, and the operator's orders.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tapline_consumer::{Error, ErrorKind, Event, Kind, Link, Phase, Reason, Request, Stage};
use tapline_consumer::{Steering, TableReport};

use crate::rig::{Call, Rig, Running, difference, loads};
use crate::row;
use crate::tables::{Sql, integer_keyed, typed};

const LONG: Duration = Duration::from_secs(120);

pub fn request(name: &str, kind: Kind, tables: &[&str]) -> Request {
    Request {
        name: name.to_owned(),
        kind,
        tables: names(tables),
        ..Request::default()
    }
}

pub fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

/// The tables `a` and `b`, with a row each, and a request of the same name for each.
fn two_requests(mut rig: Rig, kind_of_b: Kind) -> (Rig, Steering) {
    rig.host.commit(|db| {
        db.create(integer_keyed("a", &["v"]));
        db.create(integer_keyed("b", &["v"]));
    });
    write(&rig, 0);
    rig.options.requests = vec![
        request("a", Kind::Synchronize, &["a"]),
        request("b", kind_of_b, &["b"]),
    ];
    let steering = rig.options.steering.clone();
    (rig, steering)
}

fn write(rig: &Rig, id: i64) {
    rig.host.commit(|db| {
        db.insert("a", row![id, "a"]);
        db.insert("b", row![id, "b"]);
    });
}

fn ids(rig: &Rig, table: &str) -> Vec<i64> {
    let rows = rig.query(&format!("SELECT id FROM {table} ORDER BY id"));
    let id = |row: &Vec<Sql>| match row[0] {
        Sql::Integer(id) => id,
        _ => unreachable!(),
    };
    rows.iter().map(id).collect()
}

fn report(running: &Running, table: &str) -> TableReport {
    let mut tables = running.progress.tables().into_iter();
    tables.find(|it| it.source_table == table).unwrap()
}

fn wait_for_phase(running: &Running, table: &str, phase: Phase) {
    running.wait_for(&format!("{table} to be {phase:?}"), || {
        let tables = running.progress.tables();
        (tables.iter()).any(|it| it.source_table == table && it.phase == phase)
    });
}

#[test]
fn a_stopped_request_catches_up_by_turns_with_the_others_and_across_failures() {
    const BACKLOG: i64 = 70_000;
    let (rig, steering) = two_requests(Rig::with_scans(), Kind::Synchronize);
    let running = rig.follow();
    steering.set_stopped(&names(&["b"])).unwrap();
    let stopped = report(&running, "b");
    assert!(stopped.phase == Phase::Offline && stopped.position.is_some());
    let mut db = rig.host.lock();
    let b = db.definition("b");
    for id in 1..=BACKLOG {
        let image = crate::tables::whole_image(&row![id, "b"]);
        db.writer.insert(b, 0, &image).unwrap();
        if id % 100 == 0 {
            db.commit();
        }
    }
    db.redefine(integer_keyed("b", &["v", "w"]), |row| row.push(Sql::Null));
    db.insert("a", row![1, "a"]);
    db.commit();
    drop(db);
    assert!(steering.drain(LONG));
    assert_eq!((ids(&rig, "a"), ids(&rig, "b")), (vec![0, 1], vec![0]));
    running.stop();

    // Each commit of the backlog is followed by a change to `a`, and two replies are lost.
    steering.set_stopped(&[]).unwrap();
    let (host, target) = (rig.host.clone(), rig.target.clone());
    let (seen, sights) = mpsc::channel();
    let (mut last, mut turns) = (1, 0);
    let spy = move |call| {
        let Call::Committed(_) = call else {
            return Ok(());
        };
        let connection = rusqlite::Connection::open(&target).unwrap();
        let count = |table: &str| {
            let sql = format!("SELECT count(*) FROM {table}");
            connection.query_one(&sql, [], |row| row.get::<_, i64>(0))
        };
        let (a, b) = (count("a").unwrap(), count("b").unwrap());
        if b == std::mem::replace(&mut last, b) || b > BACKLOG {
            return Ok(());
        }
        seen.send(a).unwrap();
        turns += 1;
        host.commit(|db| db.insert("a", row![1 + turns, "a"]));
        match turns {
            1 | 2 => Err(Error::new(ErrorKind::Unavailable, "the reply was lost")),
            _ => Ok(()),
        }
    };
    let running = rig.start(rig.options.clone(), spy);
    wait_for_phase(&running, "b", Phase::Replicating);
    assert!(steering.drain(LONG));
    assert_eq!(loads(&running.stop()), []);
    let totals = rig.query("SELECT count(*), sum(id), count(w) FROM b");
    assert_eq!(totals, [row![BACKLOG + 1, BACKLOG * (BACKLOG + 1) / 2, 0]]);
    let sights = Vec::from_iter(sights.try_iter());
    assert!(
        sights.len() >= 2 && sights.last() > sights.first(),
        "{sights:?}"
    );
}

#[test]
fn the_journal_keeps_a_backlog_up_to_its_limit_and_only_that_table_is_reloaded() {
    let (rig, steering) = two_requests(Rig::with_scans(), Kind::Synchronize);
    let journal = rig.host.lock().journal.clone();
    journal.configure(Some(16 << 20), None).unwrap();
    let running = rig.follow();
    let fill = |megabytes: usize| {
        let large = row![-1, "x".repeat(250_000)];
        for _ in 0..megabytes {
            rig.host.commit(|db| {
                for _ in 0..2 {
                    db.insert("a", large.clone());
                    db.delete("a", &large);
                }
            });
            assert!(steering.drain(LONG));
        }
    };
    steering
        .take_offline("b", "b", "it is under repair")
        .unwrap();
    write(&rig, 1);
    fill(6);
    running.stop();
    let running = rig.follow();
    let offline = report(&running, "b");
    assert_eq!(offline.phase, Phase::Offline);
    assert!(offline.messages[0].text.contains("under repair"));
    steering.resume("b", "b").unwrap();
    assert!(steering.drain(LONG) && rig.is_equal());

    steering.set_stopped(&names(&["b"])).unwrap();
    write(&rig, 2);
    fill(20);
    let (table, reason) = ("b".to_owned(), Reason::LostPlace);
    let outdated = Event::Outdated { table, reason };
    running.wait_for("the loss to be told", || {
        running.events().contains(&outdated)
    });
    assert_eq!(ids(&rig, "b"), [0, 1]);
    steering.set_stopped(&[]).unwrap();
    assert!(steering.drain(LONG) && rig.is_equal());
    assert_eq!(loads(&running.stop()), [("b", Reason::LostPlace)]);
}

#[test]
fn a_discarded_request_stays_offline_until_it_is_reloaded() {
    let (rig, steering) = two_requests(Rig::with_scans(), Kind::Synchronize);
    let running = rig.follow();
    steering.discard("b").unwrap();
    write(&rig, 1);
    running.stop();
    let running = rig.follow();
    let discarded = report(&running, "b");
    assert_eq!(
        (discarded.phase, discarded.position),
        (Phase::Offline, None)
    );
    assert_eq!(ids(&rig, "b"), [0]);
    for refused in [
        steering.resume("b", "b"),
        steering.reload("b", &names(&["a"])),
        steering.reload("c", &[]),
    ] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Invalid);
    }
    steering.reload("b", &names(&["B"])).unwrap();
    assert!(steering.drain(LONG) && rig.is_equal());
    let load = report(&running, "b").load.unwrap();
    assert!(load.rows == 2 && load.ended >= Some(load.started));
    assert_eq!(loads(&running.stop()), [("b", Reason::Ordered)]);
}

#[test]
fn a_copy_is_made_once_and_holds_no_place_in_the_journal() {
    let (mut rig, steering) = two_requests(Rig::with_scans(), Kind::Copy);
    rig.once();
    write(&rig, 1);
    let running = rig.follow();
    steering.set_stopped(&names(&["b"])).unwrap();
    steering.set_stopped(&[]).unwrap();
    assert!(steering.drain(LONG));
    assert_eq!((ids(&rig, "a"), ids(&rig, "b")), (vec![0, 1], vec![0]));
    assert_eq!(report(&running, "b").phase, Phase::Loaded);
    steering.reload("b", &[]).unwrap();
    assert!(steering.drain(LONG) && rig.is_equal());
    assert_eq!(loads(&running.stop()), [("b", Reason::Ordered)]);

    rig.options.requests.remove(0);
    write(&rig, 2);
    assert_eq!(loads(&rig.once()), []);
    assert_eq!(rig.host.lock().journal.summary().unwrap().consumers, []);
    rig.host.lock().replace_journal(|_| ());
    assert_eq!(loads(&rig.once()), []);

    // Its rows stay when the changes take over.
    rig.options.requests = vec![request("later", Kind::Changes, &["b"])];
    rig.once();
    write(&rig, 3);
    assert_eq!(loads(&rig.once()), []);
    assert_eq!(ids(&rig, "b"), [0, 1, 3]);
}

#[test]
fn changes_begin_before_their_deploy_returns_and_are_loaded_for_a_synchronize() {
    let (rig, steering) = two_requests(Rig::with_scans(), Kind::Copy);
    rig.once();
    write(&rig, 1);
    let running = rig.follow();
    assert!(steering.drain(LONG));
    let deploy = |kind| {
        let requests = [rig.options.requests[0].clone(), request("b", kind, &["b"])];
        steering.set_requests(&requests).unwrap();
    };
    deploy(Kind::Changes);
    write(&rig, 2);
    assert!(steering.drain(LONG));
    assert_eq!(ids(&rig, "b"), [0, 2]);
    deploy(Kind::Synchronize);
    assert!(steering.drain(LONG));
    assert_eq!(ids(&rig, "b"), [0, 1, 2]);
    assert_eq!(loads(&running.stop()), [("b", Reason::Stale)]);
}

#[test]
fn changes_are_followed_from_their_first_start_and_a_gap_is_told() {
    for rig in [Rig::with_scans(), Rig::without_scans()] {
        let (rig, steering) = two_requests(rig, Kind::Changes);
        steering.set_stopped(&names(&["b"])).unwrap();
        rig.once();
        write(&rig, 1);
        steering.set_stopped(&[]).unwrap();
        rig.once();
        assert_eq!((ids(&rig, "a"), ids(&rig, "b")), (vec![0, 1], vec![]));
        assert!(!rig.host.lock().journal.summary().unwrap().consumers[0].rebuildable);
        write(&rig, 2);
        rig.host.commit(|db| {
            db.delete("b", &row![0, "b"]);
            db.update("b", &row![1, "b"], row![1, "new"]);
        });
        assert!(loads(&rig.once()).is_empty());
        assert_eq!(ids(&rig, "b"), [1, 2]);
    }
    let (rig, _) = two_requests(Rig::with_scans(), Kind::Changes);
    rig.once();
    write(&rig, 1);
    rig.host.lock().commit_uncaptured();
    write(&rig, 2);
    let events = rig.once();
    let (table, reason) = ("b".to_owned(), Reason::Gap);
    assert!(events.contains(&Event::Missed { table, reason }));
    assert_eq!(loads(&events), [("a", Reason::Gap)]);
    assert_eq!(ids(&rig, "b"), [1, 2]);
}

#[test]
fn a_table_that_returns_to_a_request_for_changes_gets_none_twice() {
    let (mut rig, steering) = two_requests(Rig::with_scans(), Kind::Changes);
    rig.host.commit(|db| db.create(typed("log", &["id"], &[])));
    let with = |tables: &[&str]| [request("c", Kind::Changes, tables)];
    rig.options.requests = with(&["a", "log"]).into();
    let running = rig.follow();
    // The request keeps its beginning for as long as this lasts.
    steering.take_offline("c", "a", "it is moved").unwrap();
    running.stop();
    let journal = rig.host.lock().journal.clone();
    let place =
        tapline_consumer::beginning::place(&journal.summary().unwrap().consumers[0].name, "c");
    (journal.subscribe(&place, false).unwrap())
        .acknowledge(journal.end().unwrap())
        .unwrap();

    let running = rig.follow();
    rig.host.commit(|db| db.insert("log", row![1]));
    assert!(steering.drain(LONG));
    steering.set_requests(&with(&["a"])).unwrap();
    steering.set_requests(&with(&["a", "log"])).unwrap();
    rig.host.commit(|db| db.insert("log", row![2]));
    running.wait_for("the second row", || ids(&rig, "log").contains(&2));
    assert_eq!(ids(&rig, "log"), [1, 2]);
    assert!(journal.has_place(&place));
}

#[test]
fn a_table_that_appears_during_a_stop_gets_all_its_changes_without_scans() {
    let (mut rig, steering) = two_requests(Rig::without_scans(), Kind::Synchronize);
    rig.options.requests[1].tables.push("b*".into());
    rig.once();
    steering.set_stopped(&names(&["b"])).unwrap();
    rig.once();
    rig.host.commit(|db| {
        db.create(typed("beside", &["n"], &[]));
        db.insert("beside", row![1]);
    });
    write(&rig, 1);
    rig.once();
    steering.set_stopped(&[]).unwrap();
    rig.once();
    rig.assert_equal();
}

#[test]
fn orders_leave_the_loads_of_other_requests_alone() {
    let (rig, steering) = two_requests(Rig::with_scans(), Kind::Synchronize);
    rig.host.commit(|db| db.create(integer_keyed("c", &["v"])));
    let running = rig.follow();
    // The scan of `a` never ends while this is set.
    let (is_endless, chunks) = (
        Arc::new(AtomicBool::new(true)),
        Arc::new(AtomicUsize::new(0)),
    );
    let (goes_on, count) = (Arc::clone(&is_endless), Arc::clone(&chunks));
    rig.host.lock().rows_per_chunk = 0;
    rig.host.lock().between_chunks = Some(Box::new(move |db| {
        count.fetch_add(1, Ordering::Relaxed);
        db.rows_per_chunk = usize::from(!goes_on.load(Ordering::Relaxed));
    }));
    steering.reload("a", &[]).unwrap();
    wait_for_phase(&running, "a", Phase::Loading);
    steering.set_stopped(&names(&["a"])).unwrap();
    assert_eq!(report(&running, "a").phase, Phase::Offline);
    let scanned = chunks.load(Ordering::Relaxed);
    write(&rig, 1);
    assert!(steering.drain(LONG));
    assert_eq!(chunks.load(Ordering::Relaxed), scanned);

    steering.set_stopped(&[]).unwrap();
    wait_for_phase(&running, "a", Phase::Loading);
    let requests = [
        request("a", Kind::Synchronize, &["a"]),
        request("renamed", Kind::Synchronize, &["b", "c"]),
    ];
    steering.set_requests(&requests).unwrap();
    assert_eq!(report(&running, "b").request, "renamed");
    assert_eq!(report(&running, "c").phase, Phase::Pending);
    assert!(!steering.drain(Duration::from_millis(20)));
    is_endless.store(false, Ordering::Relaxed);
    write(&rig, 2);
    assert!(steering.drain(LONG) && rig.is_equal());
    let events = running.stop();
    let ordered = ("a", Reason::Ordered);
    assert_eq!(loads(&events)[2..], [ordered, ordered, ("c", Reason::New)]);
}

#[test]
fn two_requests_share_a_source_table_but_never_a_target_table() {
    let (mut rig, _) = two_requests(Rig::with_scans(), Kind::Synchronize);
    rig.options.requests[1].tables.clear();
    let error = rig.fails(ErrorKind::Mismatch);
    assert!(
        error.to_string().contains(r#"requests "a" and "b""#),
        "{error}"
    );
    assert!(!rig.target.exists());
    rig.options.requests[1].prefix = Some("b_".into());
    rig.once();
    write(&rig, 1);
    rig.once();
    assert_eq!((ids(&rig, "a"), ids(&rig, "b_a")), (vec![0, 1], vec![0, 1]));
}

#[test]
fn a_renamed_request_gets_the_last_changes_of_a_table_that_is_gone() {
    let (mut rig, _) = two_requests(Rig::with_scans(), Kind::Synchronize);
    rig.once();
    write(&rig, 1);
    rig.host.lock().contents.tables.remove("b");
    rig.options.requests = vec![request("renamed", Kind::Synchronize, &[])];
    let table = "b".to_owned();
    assert!(rig.once().contains(&Event::Dropped { table }));
    assert_eq!(ids(&rig, "b"), [0, 1]);
}

#[test]
fn the_link_says_which_end_is_down() {
    let (rig, steering) = two_requests(Rig::with_scans(), Kind::Synchronize);
    let is_down = Arc::new(AtomicBool::new(false));
    let its_down = Arc::clone(&is_down);
    let running = rig.start(rig.options.clone(), move |call| match call {
        Call::Writing { .. } if its_down.load(Ordering::Relaxed) => {
            Err(Error::new(ErrorKind::Unavailable, "it is down"))
        }
        _ => Ok(()),
    });
    assert!(steering.drain(LONG));
    assert_eq!(running.progress.link(), Link::Up);
    is_down.store(true, Ordering::Relaxed);
    write(&rig, 1);
    running.wait_for("the link to say so", || {
        let link = running.progress.link();
        matches!(link, Link::Waiting { stage: Stage::Target, reason, .. } if reason == "it is down")
    });
    assert!(!steering.drain(Duration::from_millis(20)));
    is_down.store(false, Ordering::Relaxed);
    assert!(steering.drain(LONG) && rig.is_equal());
    assert_eq!(running.progress.link(), Link::Up);
    running.stop();
}

#[test]
fn only_a_reload_of_all_requests_overwrites_the_last_good_copy() {
    let (rig, steering) = two_requests(Rig::with_scans(), Kind::Synchronize);
    let backup = rig.host.lock().contents.clone();
    write(&rig, 1);
    rig.once();
    rig.host.lock().contents = backup;
    write(&rig, 2);
    for requests in [names(&["a"]), names(&["a", "b"])] {
        let (steering, is_all) = (steering.clone(), requests.len() == 2);
        let order = std::thread::spawn(move || steering.reload_requests(&requests));
        while !order.is_finished() {
            let _ = rig.once_with(false, |_| Ok(()));
        }
        let refusal = order.join().unwrap().err().map(|error| error.kind());
        assert_eq!(refusal, (!is_all).then_some(ErrorKind::SourceRewound));
        let contents = rig.host.lock().contents.clone();
        assert_eq!(difference(&rig.connect(), &contents, "b").is_none(), is_all);
    }
}
