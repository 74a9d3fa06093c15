//! What holds for any FDT, options and records.

use proptest::prelude::{any, proptest};
use tapline::fdt::EmptyGroups;

use crate::generator::{Content, Generator, Node};
use crate::mirror::Rows;

/// Adds the rows that the contents should become, each value as `describe` gives it.
fn expect(
    table: &str,
    key: &[i64],
    nodes: &[Node],
    contents: &[Content],
    describe: fn(&[u8], &str) -> String,
    rows: &mut Rows,
) {
    let mut values = Vec::new();
    for (at, content) in contents.iter().enumerate() {
        match content {
            Content::Value { bytes, shown } => values.push(describe(bytes, shown)),
            Content::Occurrences(all) => {
                let (name, inner) = match &nodes[at] {
                    Node::Periodic(name, inner) => (name, &inner[..]),
                    Node::Multiple(field) | Node::Field(field) => (&field.name, &[][..]),
                };
                for (occurrence, contents) in (1..).zip(all) {
                    expect(
                        &format!("t_{name}"),
                        &[key, &[occurrence]].concat(),
                        inner,
                        contents,
                        describe,
                        rows,
                    );
                }
            }
        }
    }
    rows.insert((table.to_owned(), key.to_vec()), values);
}

fn rows_of(
    nodes: &[Node],
    records: &[Option<Vec<Content>>],
    describe: fn(&[u8], &str) -> String,
) -> Rows {
    let mut rows = Rows::new();
    for (isn, record) in (0..).zip(records) {
        if let Some(contents) = record {
            expect("t", &[isn], nodes, contents, describe, &mut rows);
        }
    }
    rows
}

proptest! {
    #[test]
    fn any_changes_leave_exactly_the_records_rows(seed in any::<u64>()) {
        changes_leave_exactly_the_records_rows(seed);
    }

    #[test]
    fn any_damaged_record_is_decoded_or_named(seed in any::<u64>()) {
        damaged_records_are_decoded_or_named(seed);
    }
}

fn changes_leave_exactly_the_records_rows(seed: u64) {
    let mut generator = Generator::new(seed);
    let nodes = generator.nodes(1);
    let mut mirror = generator.mirror();
    let mut records = [None, None];
    let raw_rows = |records: &[_]| rows_of(&nodes, records, |bytes, _| format!("{bytes:?}"));
    for _ in 0..20 {
        let isn = generator.random.usize(..records.len());
        let old_rows = raw_rows(&records);
        let old: Option<Vec<Content>> = records[isn].take();
        let new = generator.contents(&nodes, old.as_ref());
        let before = old
            .as_ref()
            .map(|old| generator.encode(old))
            .filter(|_| generator.random.bool());
        let after = generator.encode(&new);
        match old {
            Some(_) if generator.random.usize(..5) == 0 => {
                mirror.delete(isn as u64, before.as_deref())
            }
            Some(_) => {
                records[isn] = Some(new);
                mirror.update(isn as u64, before.as_deref(), &after)
            }
            None => {
                records[isn] = Some(new);
                mirror.insert(isn as u64, &after)
            }
        }
        .unwrap();
        assert_eq!(
            mirror.rows,
            rows_of(&nodes, &records, |_, shown| shown.to_owned()),
            "{}",
            generator.fdt
        );
        if before.is_some() {
            let new_rows = raw_rows(&records);
            let needless = mirror
                .touched
                .iter()
                .find(|id| id.0 != "t" && old_rows.get(id) == new_rows.get(id));
            assert_eq!(needless, None, "an unchanged occurrence was written");
        }
    }
}

fn damaged_records_are_decoded_or_named(seed: u64) {
    let mut generator = Generator::new(seed);
    let nodes = generator.nodes(1);
    generator.options.empty_groups = EmptyGroups::Always;
    let contents = generator.contents(&nodes, None);
    let whole = generator.encode(&contents);
    let mut decoder = generator.mirror();
    let mut insert = |bytes: &[u8]| {
        decoder.rows.clear();
        decoder.insert(1, bytes)
    };
    for _ in 0..20 {
        let at = generator.random.usize(..whole.len());
        assert!(insert(&whole[..at]).unwrap_err().contains("ends too early"));
        let mut damaged = whole.clone();
        damaged[at] = generator.random.u8(..);
        if let Err(error) = insert(&damaged) {
            assert!(error.starts_with("file 11 (t), ISN 1, field "), "{error}");
        }
    }
    assert!(
        insert(&[&whole[..], &[0]].concat())
            .unwrap_err()
            .contains("goes on")
    );
}
