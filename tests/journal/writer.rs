//! What a writer records, and what it refuses.

use proptest::prelude::*;
use tapline::*;

use crate::support::*;

#[test]
fn a_failed_change_bars_the_commit_until_it_is_rolled_back() {
    let scratch = Scratch::new();
    let mut writer = scratch.begin(1, 10).unwrap();
    let savepoint = writer.savepoint().unwrap();
    writer.insert(scratch.table, 2, &record(2, 10)).unwrap();
    let too_large = vec![0; limits::MAX_IMAGE + 1];
    assert_eq!(
        kind(writer.insert(scratch.table, 3, &too_large)),
        ErrorKind::Limit
    );
    assert_eq!(kind(writer.insert(scratch.table, 4, b"")), ErrorKind::State);
    assert_eq!(kind(writer.savepoint()), ErrorKind::State);
    assert_eq!(kind(writer.prepare(1, 0)), ErrorKind::State);
    assert_eq!(kind(writer.et(0)), ErrorKind::State);
    writer.rollback_to(savepoint).unwrap();
    writer.et(0).unwrap();
    assert_eq!(scratch.seen(), [commit(1)]);
}

#[test]
fn a_savepoint_that_is_gone_is_refused_and_bars_the_commit() {
    let scratch = Scratch::new();
    let mut writer = scratch.begin(1, 10).unwrap();
    let (outer, inner) = (writer.savepoint().unwrap(), writer.savepoint().unwrap());
    writer.release(outer).unwrap();
    assert_eq!(kind(writer.rollback_to(inner)), ErrorKind::State);
    assert_eq!(kind(writer.et(0)), ErrorKind::State);
    writer.bt().unwrap();
    assert_eq!(scratch.seen(), []);
}

#[test]
fn a_change_after_prepare_needs_another_prepare() {
    let scratch = Scratch::new();
    let mut writer = scratch.prepare(5, 0);
    assert_eq!(kind(writer.et(6)), ErrorKind::Invalid);
    writer.insert(scratch.table, 6, &record(6, 10)).unwrap();
    assert_eq!(kind(writer.et(5)), ErrorKind::State);
    scratch.commit(9, 10).unwrap();
    writer.prepare(5, 0).unwrap();
    writer.et(5).unwrap();
    assert_eq!(scratch.seen(), [commit(9), Seen::Commit(vec![5, 6])]);
}

#[test]
fn a_definition_becomes_current_only_if_its_transaction_commits() {
    let scratch = Scratch::new();
    let names = || {
        scratch
            .journal
            .tables()
            .unwrap()
            .iter()
            .map(|table| table.name.clone())
            .collect::<Vec<_>>()
    };
    scratch.journal.define(&raw_table(1)).unwrap();
    let renamed = scratch
        .journal
        .store(&Table {
            name: "renamed".into(),
            ..raw_table(1)
        })
        .unwrap();
    let mut writer = scratch.journal.writer().unwrap();
    writer.define(renamed).unwrap();
    writer.prepare(1, 0).unwrap();
    writer.bt().unwrap();
    assert_eq!(names(), ["file1"]);

    writer.define(renamed).unwrap();
    writer.et(0).unwrap();
    assert_eq!(names(), ["renamed"]);

    writer.define(scratch.table).unwrap();
    writer.prepare(2, 0).unwrap();
    drop(writer);
    assert!(
        names().is_empty(),
        "in doubt, neither definition can be trusted"
    );
}

#[test]
fn malformed_and_oversized_definitions_are_refused() {
    let scratch = Scratch::new();
    let column = |id: u32, name: &str, key| Column {
        id,
        name: name.into(),
        declared_type: String::new(),
        key,
        attributes: Vec::new(),
    };
    let store = |columns| {
        kind(scratch.journal.store(&Table {
            layout: Layout::Typed(columns),
            ..raw_table(2)
        }))
    };
    assert_eq!(store(vec![]), ErrorKind::Definition);
    assert_eq!(
        store(vec![column(1, "a", None), column(1, "b", None)]),
        ErrorKind::Definition
    );
    assert_eq!(
        store(vec![column(1, "a", None), column(2, "a", None)]),
        ErrorKind::Definition
    );
    assert_eq!(store(vec![column(1, "a", Some(1))]), ErrorKind::Definition);
    assert_eq!(
        store(vec![column(1, &"a".repeat(limits::MAX_NAME + 1), None)]),
        ErrorKind::Limit
    );
    let too_many = (0..=limits::MAX_COLUMNS as u32).map(|id| column(id, &id.to_string(), None));
    assert_eq!(store(too_many.collect()), ErrorKind::Limit);
}

#[test]
fn the_limits_on_writers_and_prepared_transactions_are_refused_at_once() {
    let scratch = Scratch::new();
    let mut writers: Vec<Writer> = (1..=limits::MAX_PREPARED as u64)
        .map(|token| scratch.prepare(token, 0))
        .collect();
    let mut extra = scratch.begin(0, 10).unwrap();
    assert_eq!(kind(extra.prepare(u64::MAX, 0)), ErrorKind::Limit);
    writers[0].et(0).unwrap();
    extra.prepare(u64::MAX, 0).unwrap();

    writers.extend(std::iter::from_fn(|| scratch.journal.writer().ok()).take(limits::MAX_WRITERS));
    assert_eq!(writers.len() + 1, limits::MAX_WRITERS);
    assert_eq!(kind(scratch.journal.writer()), ErrorKind::Limit);
}

fn values() -> impl Strategy<Value = Vec<(u8, i64, Vec<u8>)>> {
    let integer = prop_oneof![any::<i64>(), any::<i32>().prop_map(i64::from), -200..200i64];
    prop::collection::vec(
        (0..6u8, integer, prop::collection::vec(any::<u8>(), 0..200)),
        0..8,
    )
}

fn value((kind, integer, bytes): &(u8, i64, Vec<u8>)) -> Value<'_> {
    let real = Value::Real(*integer as f64 / 7.0);
    [
        Value::Null,
        Value::Unchanged,
        Value::Integer(*integer),
        real,
        Value::Text(bytes),
        Value::Blob(bytes),
    ][*kind as usize]
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_row_decodes_to_its_values_and_a_cut_one_to_no_others(given in values(), cut in 0..400usize) {
        let (given, mut row): (Vec<Value>, _) = (given.iter().map(value).collect(), Vec::new());
        given.iter().for_each(|value| value.encode(&mut row));
        prop_assert_eq!(&Values::new(&row).collect::<Result<Vec<_>>>().unwrap(), &given);
        let partial: Vec<Value> = Values::new(&row[..cut.min(row.len())]).flatten().collect();
        prop_assert!(given.starts_with(&partial));
    }
}

#[test]
fn a_frame_gives_back_all_that_was_put_in() {
    let scratch = Scratch::new();
    let state = std::cell::RefCell::new((
        scratch.journal.writer().unwrap(),
        scratch.journal.read_from_start().unwrap(),
    ));
    let image = || prop::collection::vec(any::<u8>(), 0..100);
    let change = (
        any::<u64>(),
        prop::option::of(image()),
        prop::option::of(image()),
    );
    let changes = prop::collection::vec(change, 0..5);
    proptest!(seeded(), |(changes in changes, token in 1..u64::MAX, two_phase: bool, origin in ".{0,9}", user in ".{0,9}")| {
        let (writer, reader) = &mut *state.borrow_mut();
        writer.set_origin(&origin).unwrap();
        writer.set_user(&user).unwrap();
        for (isn, before, after) in &changes {
            match after {
                Some(after) => writer.update(scratch.table, *isn, before.as_deref(), after).unwrap(),
                None => writer.delete(scratch.table, *isn, before.as_deref()).unwrap(),
            }
        }
        if two_phase {
            writer.prepare(token, 0).unwrap();
        }
        writer.et(token).unwrap();

        let Some(Event::Begin(begin)) = reader.next().unwrap() else { panic!("no begin") };
        prop_assert_eq!((begin.token, begin.origin, begin.user), (token, &*origin, &*user));
        let committed = std::time::UNIX_EPOCH + std::time::Duration::from_micros(begin.commit_time);
        prop_assert!(committed.elapsed().unwrap().as_secs() < 600);
        for (isn, before, after) in &changes {
            let Some(Event::Change(read)) = reader.next().unwrap() else { panic!("no change") };
            let operation = if after.is_some() { Operation::Update } else { Operation::Delete };
            prop_assert_eq!((read.operation, read.isn), (operation, *isn));
            prop_assert_eq!((read.before, read.after), (before.as_deref(), after.as_deref()));
            prop_assert_eq!(&**read.table, &raw_table(1));
        }
        prop_assert!(matches!(reader.next().unwrap(), Some(Event::End(_))));
    });
}

#[test]
fn many_definitions_are_stored_at_once_as_each_is_alone() {
    let (together, apart) = (Scratch::new(), Scratch::new());
    // One is there already, and one comes twice.
    let tables = Vec::from_iter([7].into_iter().chain(1..40).map(raw_table));
    let alone = Vec::from_iter(tables.iter().map(|it| apart.journal.store(it).unwrap()));
    assert_eq!(together.journal.store_all(&tables).unwrap(), alone);
    let files = |it: &Scratch| it.journal.dir().join("tables").read_dir().unwrap().count();
    assert_eq!(files(&together), files(&apart));
}
