//! Small and large records, narrow and wide typed rows, and few and many tables, all unsynced.

use std::hint::black_box;
use std::path::Path;

use tapline::Durability::NoSync;
use tapline::{Event, Journal, Options};
use tapline_benches::{Bench, Contender, Target, scratch, timed};

use crate::floor;
use crate::library::{Host, INTEGER, TEXT, Value, Writer};
use crate::workload::{RECORD, TABLE, gather_record, in_scratch, new_journal, warm_memory};

const ROUNDS: usize = 3;
/// What a run puts in the journal, roughly.
const RUN_BYTES: u64 = 256_000_000;
const CHANGE_HEAD_BYTES: u64 = 17;
const BYTES_PER_COLUMN: u64 = 12;
/// A transaction has ten changes, or fewer if they would pass this size.
const TRANSACTION_BYTES: u64 = 1 << 20;
const TYPED_TABLE: u32 = TABLE + 1;

pub fn rows(bench: &mut Bench) {
    for bytes in [8, 1_000_000] {
        let record = vec![b'r'; bytes];
        race(
            bench,
            &format!("record/{bytes}"),
            bytes as u64,
            |_| {},
            |writer, isn| writer.insert_record(TABLE, isn, &record),
            |frame, isn| gather_record(TABLE, isn, &record, frame),
        );
    }
    for columns in [5, 1_000] {
        let row = Vec::from_iter((0..columns).map(|column| match column % 2 {
            0 => Value::integer(column as i64 * 7_919),
            _ => Value::text(b"awaiting stock"),
        }));
        race(
            bench,
            &format!("typed/{columns}"),
            columns as u64 * BYTES_PER_COLUMN,
            |host| host.define_typed(TYPED_TABLE..TYPED_TABLE + 1, columns),
            |writer, _| writer.insert_row(TYPED_TABLE, &row),
            |frame, _| gather_row(&row, frame),
        );
    }
    for tables in [1, 2_000] {
        let table = |isn: u64| TABLE + isn as u32 % black_box(tables);
        race(
            bench,
            &format!("tables/{tables}/change"),
            RECORD.len() as u64,
            |host| (TABLE..TABLE + tables).for_each(|table| host.define(table)),
            |writer, isn| writer.insert_record(table(isn), isn, &RECORD),
            |frame, isn| gather_record(table(isn), isn, &RECORD, frame),
        );
    }
}

fn race(
    bench: &mut Bench,
    row: &str,
    image_bytes: u64,
    define: impl Fn(&Host),
    insert: impl Fn(&mut Writer, u64),
    gather: impl Fn(&mut Vec<u8>, u64),
) {
    if !bench.wants(row) {
        return;
    }
    let each = (TRANSACTION_BYTES / image_bytes).min(10);
    let transactions = bench.scaled(RUN_BYTES) / (image_bytes + CHANGE_HEAD_BYTES) / each;
    let isns = |transaction: u64| transaction * each..(transaction + 1) * each;
    let warm = || warm_memory(2 * RUN_BYTES as usize);
    // One journal for all rounds, since defining many tables takes far longer than a round.
    let folder = scratch();
    let dir = new_journal(folder.path());
    let host = Host::open(&dir, NoSync);
    define(&host);
    let journal = Journal::open(&dir, &Options::default()).unwrap();
    let mut place = journal.subscribe("bench", false).unwrap();
    let mut writer = host.writer();
    let ours = || {
        let mut reader = journal.read_after(journal.end().unwrap()).unwrap();
        warm();
        let time = timed(|| {
            for transaction in 0..transactions {
                isns(transaction).for_each(|isn| insert(&mut writer, isn));
                writer.et();
            }
        });
        let mut changes = 0;
        while let Some(event) = reader.next().unwrap() {
            changes += u64::from(matches!(event, Event::Change(_)));
        }
        assert_eq!(changes, transactions * each);
        place.acknowledge(reader.position()).unwrap();
        time
    };
    let floor = |dir: &Path| {
        warm();
        floor::mapped_frames(dir, transactions, |transaction, frame| {
            isns(transaction).for_each(|isn| gather(frame, isn));
        })
    };
    let contenders = [
        Contender::new("tapline", ours),
        Contender::new("floor", || in_scratch(floor)),
    ];
    let rounds = bench.interleave(row, ROUNDS, contenders);
    drop(writer);
    host.discard(&dir);
    let [ours, floor] = rounds.map(|rounds| rounds.ns_per(transactions * each));
    bench.compare(row, &ours, &floor, Target::CostsAtMost(1.5));
}

/// A tag and the bytes of each value, with no check and no care for size.
fn gather_row(row: &[Value], frame: &mut Vec<u8>) {
    frame.extend_from_slice(&TYPED_TABLE.to_le_bytes());
    for value in black_box(row) {
        frame.push(value.kind as u8);
        match value.kind {
            INTEGER => frame.extend_from_slice(&value.integer.to_le_bytes()),
            TEXT => {
                frame.push(value.bytes().len() as u8);
                frame.extend_from_slice(value.bytes());
            }
            _ => unreachable!(),
        }
    }
}
