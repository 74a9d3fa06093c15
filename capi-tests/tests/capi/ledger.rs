//! Holds a journal against the ledger of the host that wrote it. `c/guest/host.h` has the format.

use std::collections::BTreeMap;
use std::path::Path;

use tapline::{Event, GapCause, Journal, Operation, Options};

const RECORD_BYTES: usize = 200;

/// Each transaction's number, and how many changes it has.
type Transactions = BTreeMap<u64, u64>;

/// Checks that the journal has each acknowledged transaction once and whole, and none that was
/// refused or never ended. Returns its gaps.
pub fn check(ledger: &str, dir: &Path) -> Vec<GapCause> {
    let mut last_lines = BTreeMap::new();
    for line in ledger.lines() {
        let [mark @ ("+" | "-" | "?"), number, changes] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("output that is not the host's own: {line}");
        };
        last_lines.insert(
            number.parse::<u64>().unwrap(),
            (mark, changes.parse().unwrap()),
        );
    }
    assert!(
        last_lines.values().any(|(mark, _)| *mark == "+"),
        "nothing was committed"
    );

    let (mut found, gaps) = read(dir);
    for (number, (mark, changes)) in last_lines {
        match (mark, found.remove(&number)) {
            ("+" | "?", Some(count)) => {
                assert_eq!(count, changes, "transaction {number} is not whole")
            }
            ("+", None) => panic!("transaction {number} was acknowledged, and is lost"),
            (_, Some(_)) => panic!("transaction {number} was refused, and is in the journal"),
            (_, None) => {}
        }
    }
    assert!(
        found.is_empty(),
        "never ended, and in the journal: {found:?}"
    );
    gaps
}

fn read(dir: &Path) -> (Transactions, Vec<GapCause>) {
    let journal = Journal::open(dir, &Options::default()).unwrap();
    journal.check(|_| {}).unwrap();
    let mut reader = journal.read_from_start().unwrap();
    let (mut found, mut gaps) = (Transactions::new(), Vec::new());
    let (mut number, mut changes) = (0, 0);
    while let Some(event) = reader.next().unwrap() {
        match event {
            Event::Begin(_) => changes = 0,
            Event::Change(change) if change.operation == Operation::Define => {}
            Event::Change(change) => {
                if changes == 0 {
                    number = change.isn >> 32;
                }
                assert_eq!(change.isn, number << 32 | changes);
                let record = [change.isn.to_ne_bytes(); RECORD_BYTES / 8];
                assert_eq!(change.after, Some(record.as_flattened()));
                changes += 1;
            }
            Event::End(_) if changes == 0 => {}
            Event::End(_) => assert!(
                found.insert(number, changes).is_none(),
                "{number} came twice"
            ),
            Event::Gap(gap) => gaps.push(gap.cause),
        }
    }
    assert!(!reader.waits_at_prepare(), "a transaction is left in doubt");
    (found, gaps)
}
