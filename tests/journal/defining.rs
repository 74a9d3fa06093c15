//! What defining many tables costs, and what a crash leaves of it.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use tapline::limits::MAX_PARTITIONS;
use tapline::*;

use crate::disk::Watch;
use crate::support::*;

type Handle = *mut c_void;

/// `tapline_column`: its id, name, type and place in the key.
#[repr(C)]
struct CColumn(u32, *const c_char, *const c_char, u16);

// Only the C ABI stores a definition as a part of a transaction.
unsafe extern "C" {
    fn tapline_open(dir: *const c_char, options: *const c_void, out: *mut Handle) -> c_int;
    fn tapline_close(journal: Handle) -> c_int;
    fn tapline_writer_open(journal: Handle, out: *mut Handle) -> c_int;
    fn tapline_writer_close(writer: Handle) -> c_int;
    fn tapline_define_table(
        writer: Handle,
        table: u32,
        name: *const c_char,
        columns: *const CColumn,
        count: usize,
    ) -> c_int;
    fn tapline_prepare(writer: Handle, token: u64, previous_token: u64) -> c_int;
    fn tapline_et(writer: Handle, token: u64) -> c_int;
}

fn define_in_one_transaction(dir: &Path, tables: u32, is_prepared: bool) {
    let dir = CString::new(dir.as_os_str().as_bytes()).unwrap();
    let (mut journal, mut writer) = (null_mut(), null_mut());
    let column = CColumn(1, c"id".as_ptr(), null(), 1);
    // SAFETY: The types are those of include/tapline.h, and every pointer is valid for its call.
    unsafe {
        assert_eq!(tapline_open(dir.as_ptr(), null(), &mut journal), 0);
        assert_eq!(tapline_writer_open(journal, &mut writer), 0);
        for table in 1..=tables {
            assert_eq!(
                tapline_define_table(writer, table, c"t".as_ptr(), &column, 1),
                0
            );
        }
        if is_prepared {
            assert_eq!(tapline_prepare(writer, 7, 0), 0);
        }
        assert_eq!(tapline_et(writer, 7), 0);
        assert_eq!(
            (tapline_writer_close(writer), tapline_close(journal)),
            (0, 0)
        );
    }
}

#[test]
fn a_transactions_definitions_share_a_sync_that_comes_before_its_frame() {
    const TABLES: u32 = 8;
    for (seed, is_prepared) in seeds(1).flat_map(|seed| [(seed, false), (seed, true)]) {
        let scratch = Scratch::with(&options(Durability::Durable));
        let (images, mut random) = (Arc::new(Mutex::new(Vec::new())), Random(seed));
        let cuts = Arc::clone(&images);
        let watch = Watch::start(scratch.folder.path(), move |disk| {
            cuts.lock()
                .unwrap()
                .push([(); 8].map(|()| disk.image(&mut random)));
            true
        });
        define_in_one_transaction(scratch.folder.path(), TABLES, is_prepared);
        watch.stop();
        let images = images.lock().unwrap();
        // Beside the files: their names, the frame and its segment's name, and the current names.
        assert!(
            images.len() <= TABLES as usize + 4,
            "{} syncs",
            images.len()
        );
        // No frame has been written before the last three.
        for image in images[images.len() - 3..].iter().flatten() {
            let journal = Journal::open(image, &options(Durability::NoSync)).unwrap();
            for doubt in journal.in_doubt().unwrap() {
                journal.resolve(doubt.token, true).unwrap();
            }
            let mut reader = journal.read_from_start().unwrap();
            let context = format!("SEED={seed}");
            while reader.next().expect(&context).is_some() {}
        }
        assert_eq!(scratch.journal.tables().unwrap().len(), TABLES as usize);
    }
}

#[test]
fn a_later_start_defines_only_the_partitions_that_a_crash_left_behind() {
    let scratch = Scratch::new();
    let journal = &scratch.journal;
    let define = |number| {
        journal
            .define_file(&raw_table(number), Some(1), false)
            .unwrap()
    };
    let sizes = || {
        let tables = journal.tables().unwrap();
        Vec::from_iter(tables.iter().map(|table| table.partitions().count()))
    };
    (1..=3).for_each(define);
    let among_three = journal.table(2).unwrap().unwrap();
    define(4);
    let end = journal.end().unwrap();
    (1..=4).for_each(define);
    assert_eq!((journal.end().unwrap(), sizes()), (end, vec![4; 4]));

    for first in [1, 2] {
        journal.define(&among_three).unwrap();
        assert_eq!(sizes(), [4, 3, 4, 4]);
        define(first);
        assert_eq!(sizes(), [4; 4]);
    }
    journal.define_file(&raw_table(3), Some(1), true).unwrap();
    let primary = journal.table(1).unwrap().unwrap();
    assert!(
        primary
            .partitions()
            .all(|it| it.is_remote == (it.number == 3))
    );
}

#[test]
fn a_partition_beyond_the_limit_is_refused() {
    let (scratch, most) = (Scratch::new(), MAX_PARTITIONS as u32);
    // Each lists only itself, which is far quicker to set up.
    let member = |number: u32| Table {
        attributes: vec![
            ("partition.primary".into(), "1".into()),
            (format!("partition.local.{number}"), format!("file{number}")),
        ],
        ..raw_table(number)
    };
    let mut writer = scratch.journal.writer().unwrap();
    let members = Vec::from_iter((1..most).map(member));
    for definition in scratch.journal.store_all(&members).unwrap() {
        writer.define(definition).unwrap();
    }
    writer.et(0).unwrap();
    let join = |number| {
        scratch
            .journal
            .define_file(&raw_table(number), Some(1), false)
    };
    join(most).unwrap();
    assert_eq!(kind(join(most + 1)), ErrorKind::Limit);
    assert_eq!(scratch.journal.tables().unwrap().len(), MAX_PARTITIONS);
}
