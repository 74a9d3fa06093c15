//! Many threads and handles at once.

use std::thread;
use std::time::{Duration, Instant};

use tapline::*;

use crate::support::*;

#[test]
fn racing_creators_and_writers_share_one_journal_that_a_reader_follows_and_prunes() {
    const WRITERS: u64 = 8;
    const COMMITS: u64 = 1500;
    let parent = tempfile::tempdir().unwrap();
    let open = |durability| {
        let options = Options {
            busy_timeout: Some(Duration::from_secs(120)),
            ..options(durability)
        };
        Journal::open(parent.path().join("journal"), &options).unwrap()
    };
    thread::scope(|scope| {
        for number in 0..WRITERS {
            scope.spawn(move || {
                let journal = open(if number < 3 {
                    Durability::Durable
                } else {
                    Durability::NoSync
                });
                let table = journal.store(&raw_table(1)).unwrap();
                let (mut writer, mut random) = (journal.writer().unwrap(), Random(number));
                for isn in number * COMMITS..(number + 1) * COMMITS {
                    let bytes = if random.one_in(500) {
                        700_000
                    } else {
                        random.below(4000)
                    };
                    writer.insert(table, isn, &record(isn, bytes)).unwrap();
                    if number % 2 == 0 {
                        writer.prepare(isn + 1, 0).unwrap();
                    }
                    writer.et(0).unwrap();
                }
            });
        }
        let journal = open(Durability::NoSync);
        let mut consumer = journal.subscribe("c", false).unwrap();
        let mut reader = journal.read_from_start().unwrap();
        let (mut counts, start) = ([0; WRITERS as usize], Instant::now());
        while counts != [COMMITS; WRITERS as usize] {
            assert!(
                start.elapsed() < Duration::from_secs(600),
                "stuck at {counts:?}"
            );
            for seen in seen(&mut reader).unwrap() {
                let Seen::Commit(isns) = seen else {
                    panic!("{seen:?}")
                };
                let count = &mut counts[(isns[0] / COMMITS) as usize];
                assert_eq!((isns.len(), isns[0] % COMMITS), (1, *count));
                *count += 1;
            }
            consumer.acknowledge(reader.position()).unwrap();
            reader.wait(Duration::MAX);
        }
        assert!(journal.is_pruned().unwrap());
    });
}

/// A lost wake-up would cost a second each time, and a reader that polls would return early.
#[test]
fn a_sleeping_reader_is_woken_by_each_commit_and_by_nothing_else() {
    const ROUNDS: u64 = 200;
    for durability in [Durability::NoSync, Durability::Durable] {
        let scratch = Scratch::with(&options(durability));
        let mut reader = scratch.journal.read_from_start().unwrap();
        let (start, mut waits) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(100) {
            assert!(reader.next().unwrap().is_none());
            reader.wait(Duration::from_millis(100));
            waits += 1;
        }
        assert_eq!(waits, 1);

        let (turn, my_turn) = std::sync::mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                for isn in my_turn {
                    thread::sleep(Duration::from_micros(isn * 3));
                    if isn % 2 == 0 {
                        scratch.commit(isn, 10)
                    } else {
                        scratch.prepare(isn, 0).et(0)
                    }
                    .unwrap();
                }
            });
            for isn in 0..ROUNDS {
                turn.send(isn).unwrap();
                while seen(&mut reader).unwrap().is_empty() {
                    reader.wait(Duration::MAX);
                }
            }
            drop(turn);
        });
        assert!(start.elapsed().as_secs() < ROUNDS / 4);
    }
}

#[test]
fn a_deleted_folder_is_noticed_by_writers_and_readers() {
    let scratch = Scratch::new();
    let mut reader = scratch.journal.read_from_start().unwrap();
    std::fs::remove_dir_all(&scratch.folder).unwrap();
    let successor = Journal::open(&scratch.folder, &options(Durability::NoSync)).unwrap();
    let refusal = (0..20)
        .find_map(|isn| scratch.commit(isn, 100_000).err())
        .unwrap();
    assert_eq!(refusal.kind(), ErrorKind::NotAJournal);
    let mut follow = || seen(&mut reader).map(|_| reader.wait(Duration::MAX)).err();
    assert_eq!(
        (0..5).find_map(|_| follow()).unwrap().kind(),
        ErrorKind::NotAJournal
    );
    assert_eq!(successor.check(|_| {}).unwrap().transactions, 0);
}
