use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tapline::{Definition, Durability, Journal, Layout, Options, Position, Table};

use super::{Backlog, Queued};
use crate::ErrorKind;

struct Host {
    _folder: tempfile::TempDir,
    journal: Journal,
    tables: Vec<Definition>,
}

impl Host {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = Options {
            create: true,
            durability: Durability::NoSync,
            ..Options::default()
        };
        let journal = Journal::open(folder.path(), &options).unwrap();
        let table = |number| Table {
            number,
            name: format!("t{number}"),
            layout: Layout::Fdt {
                fdt: "1,AA,0,A".into(),
                ddm: None,
            },
            attributes: Vec::new(),
        };
        Self {
            tables: (0..3).map(|n| journal.store(&table(n)).unwrap()).collect(),
            _folder: folder,
            journal,
        }
    }

    /// One row for each of `tables`.
    fn commit(&self, tables: &[usize], commit_time: u64) -> Position {
        let mut writer = self.journal.writer().unwrap();
        writer.set_commit_time(commit_time);
        for table in tables {
            writer.insert(self.tables[*table], 1, &[7; 200]).unwrap();
        }
        writer.et(0).unwrap();
        self.journal.end().unwrap()
    }
}

fn exactly(backlog: &mut Backlog, position: Position) -> Queued {
    let deadline = Instant::now() + Duration::from_secs(600);
    let queued = backlog.measure(position, deadline).unwrap();
    assert!(!queued.is_estimate);
    queued
}

fn rows(queued: &Queued) -> u64 {
    queued.tables.iter().map(|(_, depth)| depth.rows).sum()
}

#[test]
fn counts_are_exact_wherever_the_position_moves_and_deadlines_fall() {
    let seed = std::env::var("SEED").map_or(fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let (mut random, host) = (fastrand::Rng::with_seed(seed), Host::new());
    let mut history = vec![(host.commit(&[0], 1), vec![0])];
    let (mut backlog, mut passed) = (Backlog::new(&host.journal), 0);
    for _ in 0..30 {
        for _ in 0..random.usize(..40) {
            let count = if random.u8(..100) == 0 {
                8000
            } else {
                random.usize(1..200)
            };
            let tables = Vec::from_iter((0..count).map(|_| random.usize(..3)));
            history.push((host.commit(&tables, history.len() as u64 + 1), tables));
        }
        passed = match random.u8(..10) {
            0 => random.usize(..history.len()),
            1..4 => passed,
            _ => (passed + random.usize(..15)).min(history.len() - 1),
        };
        let position = history[passed].0;
        backlog.measure(position, Instant::now()).unwrap();
        if random.bool() {
            continue;
        }
        let mut expected = BTreeMap::new();
        for (index, (_, tables)) in history.iter().enumerate().skip(passed + 1) {
            for table in tables {
                let entry = expected.entry(format!("t{table}"));
                entry.or_insert((0, index as u64 + 1)).0 += 1;
            }
        }
        let queued = exactly(&mut backlog, position).tables;
        let found = queued
            .iter()
            .map(|(name, it)| (name.to_string(), (it.rows, it.oldest)));
        assert_eq!(BTreeMap::from_iter(found), expected, "SEED={seed}");
        assert!(queued.iter().all(|(_, it)| it.bytes >= 200 * it.rows));
    }
}

#[test]
fn what_the_deadline_leaves_unread_is_reckoned_and_a_lost_place_is_told() {
    let host = Host::new();
    let start = host.commit(&[0], 1);
    (0..2000).for_each(|_| _ = host.commit(&[1; 10], 2));
    let mut backlog = Backlog::new(&host.journal);
    let estimate = backlog.measure(start, Instant::now()).unwrap();
    assert!(estimate.is_estimate);
    assert!((19_000..21_000).contains(&rows(&estimate)), "{estimate:?}");
    assert_eq!(rows(&exactly(&mut backlog, start)), 20_000);

    let (mut place, end) = (
        host.journal.subscribe("it", true).unwrap(),
        host.commit(&[2], 3),
    );
    place.acknowledge(end).unwrap();
    assert_eq!(host.journal.place_of("it").unwrap(), Some(end));
    let error = backlog.measure(start, Instant::now()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Lost);
}

#[test]
fn only_complete_transactions_count_also_behind_an_undecided_one() {
    let host = Host::new();
    let (start, mut backlog) = (host.commit(&[0], 1), Backlog::new(&host.journal));
    let (mut open, mut prepared) = (
        host.journal.writer().unwrap(),
        host.journal.writer().unwrap(),
    );
    (0..20_000).for_each(|isn| open.insert(host.tables[0], isn, &[7; 200]).unwrap());
    prepared.insert(host.tables[1], 1, b"undecided").unwrap();
    prepared.prepare(5, 0).unwrap();
    host.commit(&[2, 2], 2);
    while exactly(&mut backlog, start).blocked_since.is_none() {
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(rows(&exactly(&mut backlog, start)), 2);
    prepared.et(5).unwrap();
    let queued = exactly(&mut backlog, start);
    assert_eq!((rows(&queued), queued.blocked_since), (3, None));
}
