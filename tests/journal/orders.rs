//! Orders, between two handles of one journal.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use tapline::{Answer, Definition, ErrorKind, Journal, Layout, Options, Order, Reply, Scan, Table};

struct Pair {
    host: Journal,
    consumer: Journal,
    table: Definition,
    _scratch: tempfile::TempDir,
}

fn table(fdt: &str) -> Table {
    let layout = Layout::Fdt {
        fdt: fdt.into(),
        ddm: None,
    };
    Table {
        number: 1,
        name: "words".into(),
        layout,
        attributes: Vec::new(),
    }
}

impl Pair {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let (dir, model) = (scratch.path().join("journal"), scratch.path().join("model"));
        fs::write(&model, "").unwrap();
        fs::set_permissions(&model, fs::Permissions::from_mode(0o666)).unwrap();
        let options = Options {
            create: true,
            takes_orders: true,
            permissions_from: Some(model),
            ..Options::default()
        };
        let host = Journal::open(&dir, &options).unwrap();
        host.define(&table("1,AA,4,A")).unwrap();
        let consumer = Journal::open(&dir, &Options::default()).unwrap();
        Self {
            table: consumer.store(&table("1,AA,4,A")).unwrap(),
            host,
            consumer,
            _scratch: scratch,
        }
    }

    fn take(&self, first_isn: u64) -> (Order, Scan) {
        let order = self.consumer.order_scan(self.table, first_isn).unwrap();
        (
            order,
            self.host.take_order(Duration::ZERO).unwrap().unwrap(),
        )
    }

    fn files(&self) -> Vec<PathBuf> {
        let files = self.host.dir().join("orders").read_dir().unwrap();
        files.map(|file| file.unwrap().path()).collect()
    }
}

#[track_caller]
fn answer(order: &Order) -> Answer {
    match order.wait(Duration::ZERO).unwrap() {
        Reply::Answered(answer) => answer,
        reply => panic!("{reply:?}"),
    }
}

#[test]
fn a_chunk_is_bounded_and_as_private_as_the_journal() {
    let pair = Pair::new();
    let (order, mut scan) = pair.take(5);
    assert!(pair.host.take_order(Duration::ZERO).unwrap().is_none());
    assert!(matches!(order.wait(Duration::ZERO), Ok(Reply::Pending)));
    let last = (5..100_000)
        .find(|&isn| !scan.record(isn, b"word").unwrap())
        .unwrap();
    scan.end(false).unwrap();
    let Answer::Chunk { records, next_isn } = answer(&order) else {
        panic!()
    };
    assert!(records.iter().eq((5..=last).map(|isn| (isn, &b"word"[..]))));
    assert_eq!(next_isn, Some(last + 1));
    let file = &pair.files()[0];
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode(&**file), mode(file.parent().unwrap())),
        (0o660, 0o770)
    );
}

#[test]
fn the_highest_isn_ends_the_table() {
    let pair = Pair::new();
    let (order, mut scan) = pair.take(0);
    scan.record(u64::MAX, b"last").unwrap();
    scan.end(false).unwrap();
    assert!(matches!(
        answer(&order),
        Answer::Chunk { next_isn: None, .. }
    ));
}

#[test]
fn damage_to_any_byte_of_an_answer_is_found() {
    let pair = Pair::new();
    let (order, mut scan) = pair.take(0);
    scan.record(1, b"word").unwrap();
    scan.end(true).unwrap();
    let file = &pair.files()[0];
    let sound = fs::read(file).unwrap();
    for place in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[place] ^= 1;
        for damaged in [&flipped, &sound[..place]] {
            fs::write(file, damaged).unwrap();
            let reply = order.wait(Duration::ZERO);
            let is_refused = matches!(reply, Err(_) | Ok(Reply::Answered(Answer::Failed(_))));
            assert!(is_refused, "byte {place}: {reply:?}");
        }
    }
}

#[test]
fn a_chunk_with_a_hole_or_without_an_end_is_a_failure() {
    let pair = Pair::new();
    let (order, mut scan) = pair.take(5);
    assert_eq!(
        scan.record(4, b"word").unwrap_err().kind(),
        ErrorKind::Invalid
    );
    assert_eq!(scan.end(true).unwrap_err().kind(), ErrorKind::State);
    assert!(matches!(answer(&order), Answer::Failed(reason) if reason.contains("ISN 4")));
    let (order, scan) = pair.take(0);
    drop(scan);
    assert!(matches!(answer(&order), Answer::Failed(_)));
}

#[test]
fn records_never_arrive_under_another_definition() {
    let pair = Pair::new();
    let (order, scan) = pair.take(0);
    pair.host.define(&table("1,AA,8,A")).unwrap();
    scan.end(true).unwrap();
    assert!(matches!(answer(&order), Answer::Redefined));
    let order = pair.consumer.order_scan(pair.table, 0).unwrap();
    assert!(pair.host.take_order(Duration::ZERO).unwrap().is_none());
    assert!(matches!(answer(&order), Answer::Redefined));
}

#[test]
fn an_order_that_is_withdrawn_in_mid_scan_leaves_nothing() {
    let pair = Pair::new();
    let (order, mut scan) = pair.take(0);
    drop(order);
    scan.record(1, b"word").unwrap();
    scan.end(true).unwrap();
    assert_eq!(pair.files(), [] as [PathBuf; 0]);
}

#[test]
fn other_record_options_reload_a_file_and_a_longer_fdt_does_not() {
    let pair = Pair::new();
    let mut longer = table("1,AA,4,A\n1,AB,4,A");
    pair.host.define(&longer).unwrap();
    longer.attributes = vec![("fdt.encoding".into(), "koi8-r".into())];
    pair.host.define(&longer).unwrap();
    let (mut reader, mut operations) = (pair.consumer.read_from_start().unwrap(), Vec::new());
    while let Some(event) = reader.next().unwrap() {
        if let tapline::Event::Change(change) = event {
            operations.push(change.operation);
        }
    }
    use tapline::Operation::{Define, Reload};
    assert_eq!(operations, [Define, Define, Define, Reload]);
}

#[test]
fn an_order_keeps_its_bytes_and_one_of_a_later_kind_is_refused() {
    let pair = Pair::new();
    let order = pair.consumer.order_scan(pair.table, 7).unwrap();
    let [path] = &pair.files()[..] else { panic!() };
    let sealed = |kind: u32| {
        let definition = table("1,AA,4,A").to_bytes().unwrap();
        let id = &definition[definition.len() - 4..];
        let fields = [
            &kind.to_le_bytes(),
            &1u32.to_le_bytes(),
            id,
            &7u64.to_le_bytes(),
        ]
        .concat();
        [&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat()
    };
    assert_eq!(fs::read(path).unwrap(), sealed(1));

    fs::write(path, sealed(2)).unwrap();
    fs::write(path.with_extension("of-a-later-version"), "").unwrap();
    assert!(pair.host.take_order(Duration::ZERO).unwrap().is_none());
    let answer = fs::read(path.with_extension("answer")).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("cannot read the order"));
    drop(order);
    assert_eq!(pair.take(9).1.first_isn(), 9);
}
