//! Journals as a release of each format left them. Every later version must read them whole.
//!
//! `TAPLINE_WRITE_GOLDEN=1` writes the present format's anew, which is wrong once it is released.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use tapline::*;

use crate::support::*;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden");

#[test]
fn a_journal_of_format_1_is_read_whole_and_written_on() {
    let (archive, listing) = (
        format!("{GOLDEN}/format-1.tar.gz"),
        format!("{GOLDEN}/format-1.txt"),
    );
    if std::env::var_os("TAPLINE_WRITE_GOLDEN").is_some() {
        let scratch = one_of_everything();
        let flags = [
            "--owner=0",
            "--group=0",
            "--numeric-owner",
            "-czf",
            &archive,
            ".",
        ];
        tar(scratch.folder.path(), &flags);
        fs::write(&listing, list(&scratch.journal)).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    tar(folder.path(), &["--no-same-owner", "-xzf", &archive]);
    let control = folder.path().join("tapline.control");
    let identity = || fs::read(&control).unwrap()[..512].to_vec();
    let as_released = identity();
    let scratch = Scratch::open(folder, &options(Durability::Durable));
    assert_eq!(list(&scratch.journal), fs::read_to_string(listing).unwrap());

    let mut reader = scratch
        .journal
        .read_after(scratch.journal.settled_position().unwrap())
        .unwrap();
    scratch.prepare(61, 60).et(0).unwrap();
    assert_eq!(seen(&mut reader).unwrap(), [commit(60), commit(61)]);

    // The library that made it may still be loaded, so nothing that a consumer does migrates it.
    let mut place = scratch.journal.subscribe("newer", true).unwrap();
    place.acknowledge(reader.position()).unwrap();
    (scratch
        .journal
        .configure(Some(1 << 29), Some(WhenFull::Reload)))
    .unwrap();
    scratch.journal.discard().unwrap();
    assert_eq!(identity(), as_released);
}

fn tar(folder: &Path, arguments: &[&str]) {
    assert!(
        Command::new("tar")
            .current_dir(folder)
            .args(arguments)
            .status()
            .unwrap()
            .success()
    );
}

fn one_of_everything() -> Scratch {
    let scratch = Scratch::with(&Options {
        scannable: true,
        ..options(Durability::NoSync)
    });
    scratch
        .journal
        .configure(Some(1 << 30), Some(WhenFull::Refuse))
        .unwrap();
    scratch.journal.define(&raw_table(1)).unwrap();
    let mut consumer = scratch
        .journal
        .subscribe("sqlite:/srv/copy.db", true)
        .unwrap();
    (0..3).for_each(|isn| scratch.commit(isn, 500_000).unwrap());
    consumer
        .acknowledge(scratch.journal.end().unwrap())
        .unwrap();
    scratch.commit(3, 1_200_000).unwrap();

    let scratch = Scratch::open(scratch.copy(), &options(Durability::Durable));
    let column = |id, name: &str, key| Column {
        id,
        name: name.into(),
        declared_type: "ANY".into(),
        key,
        attributes: vec![("collation".into(), "NOCASE".into())],
    };
    let layout = Layout::Typed(vec![column(7, "id", Some(0)), column(3, "wért", None)]);
    let attributes = vec![("schema".into(), "main".into())];
    let typed = scratch
        .journal
        .store(&Table {
            number: 2,
            name: "typed".into(),
            layout,
            attributes,
        })
        .unwrap();
    let mut writer = scratch.journal.writer().unwrap();
    writer
        .set_origin("branch")
        .and(writer.set_user("clerk"))
        .and(writer.define(typed))
        .unwrap();
    let text = [b'x'; 130];
    let values = [
        Value::Null,
        Value::Unchanged,
        Value::Real(-0.5),
        Value::Text(b"hi"),
        Value::Text(&text),
        Value::Blob(&[0, 255]),
    ];
    for (id, value) in [-1, 1000, i64::MIN].into_iter().cycle().zip(values) {
        let mut row = Vec::new();
        Value::Integer(id).encode(&mut row);
        value.encode(&mut row);
        writer.update(typed, 0, Some(&row), &row).unwrap();
    }
    writer
        .delete(scratch.table, u64::MAX, None)
        .and(writer.truncate(typed))
        .and(writer.reload(typed))
        .unwrap();
    writer.prepare(11, 10).and(writer.et(0)).unwrap();
    scratch.prepare(12, 11).bt().unwrap();
    scratch
        .commit(4, 500_000)
        .and(scratch.journal.resume(50))
        .and(scratch.journal.resume(40))
        .unwrap();
    drop(scratch.prepare(60, 40));
    scratch
}

fn list(journal: &Journal) -> String {
    let Summary {
        id,
        size_limit,
        when_full,
        scannable,
        last_token,
        consumers,
        ..
    } = journal.summary().unwrap();
    let mut text = format!("{id} {size_limit} {when_full:?} {scannable} {last_token}\n");
    let mut line = |item: &dyn std::fmt::Debug| writeln!(text, "{item:?}").unwrap();
    consumers
        .iter()
        .for_each(|consumer| line(&(&consumer.name, consumer.rebuildable, consumer.lost_place)));
    line(&(
        journal.in_doubt().unwrap(),
        journal.last_rewind().unwrap(),
        journal.first_token().unwrap(),
    ));
    journal
        .tables()
        .unwrap()
        .iter()
        .for_each(|table| line(table));
    let mut reader = journal.read_from_start().unwrap();
    while let Some(event) = reader.next().unwrap() {
        match event {
            Event::Begin(begin) => {
                line(&(begin.token, begin.commit_time, begin.origin, begin.user))
            }
            Event::Change(Change {
                table,
                operation,
                isn,
                before,
                after,
            }) => {
                let image = |bytes: &[u8]| match table.layout {
                    Layout::Typed(_) => format!(
                        "{:?}",
                        Values::new(bytes).map(Result::unwrap).collect::<Vec<_>>()
                    ),
                    Layout::Fdt { .. } => format!(
                        "{} bytes, intact: {}",
                        bytes.len(),
                        bytes == record(isn, bytes.len())
                    ),
                };
                line(&(
                    &table.name,
                    operation,
                    isn,
                    before.map(image),
                    after.map(image),
                ));
            }
            Event::End(position) => line(&position.to_string()),
            Event::Gap(gap) => line(&(gap.position.to_string(), gap.cause, gap.source_token)),
        }
    }
    text
}
