//! Damage is named, and never taken for the end.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use tapline::*;

use crate::support::*;

fn flip(path: &Path, byte: u64, bit: u8) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut value = [0];
    file.read_exact_at(&mut value, byte).unwrap();
    file.write_all_at(&[value[0] ^ 1 << bit], byte).unwrap();
}

fn three_synced_segments() -> (Scratch, Vec<Position>) {
    let scratch = Scratch::with(&options(Durability::Durable));
    (0..25).for_each(|isn| scratch.commit(isn, 100_000).unwrap());
    let seen = seen_at(&mut scratch.journal.read_from_start().unwrap()).unwrap();
    assert_eq!(place(seen[24].1).0, 3);
    (
        scratch,
        seen.into_iter().map(|(_, position)| position).collect(),
    )
}

#[test]
fn readers_stop_at_damage_and_the_host_goes_on() {
    let (original, positions) = three_synced_segments();
    for victim in [12, 22, 24] {
        let (number, byte) = place(positions[victim]);
        let copy = original.copy();
        flip(&segment(copy.path(), number), byte + 5000, 3);
        let scratch = Scratch::open(copy, &options(Durability::Durable));
        scratch.commit(100, 10).unwrap();

        let mut reader = scratch.journal.read_from_start().unwrap();
        let error = seen(&mut reader).unwrap_err();
        assert_eq!(
            (error.kind(), reader.position()),
            (ErrorKind::Damaged, positions[victim - 1])
        );
        let message = scratch.journal.check(|_| {}).unwrap_err().to_string();
        assert!(
            message.contains(&format!("segment {number} "))
                && message.contains(&format!("byte {byte}:")),
            "{message}"
        );

        drop(scratch.journal.subscribe("c", false).unwrap());
        scratch.journal.discard().unwrap();
        scratch.commit(101, 10).unwrap();
        assert_eq!(kind(seen(&mut reader)), ErrorKind::Lost);
        assert!(scratch.journal.summary().unwrap().consumers[0].lost_place);
        assert_eq!(
            scratch.rebooted().seen(),
            [Seen::Gap(GapCause::Discarded), commit(101)]
        );
    }
}

#[test]
fn a_missing_or_shortened_segment_is_damage() {
    let (original, _) = three_synced_segments();
    for number in 1..=3 {
        for shorten in [false, true] {
            let copy = original.copy();
            let path = segment(copy.path(), number);
            match shorten {
                true => File::options()
                    .write(true)
                    .open(path)
                    .unwrap()
                    .set_len(4096)
                    .unwrap(),
                false => fs::remove_file(path).unwrap(),
            }
            let journal = Journal::open(&copy, &Options::default()).unwrap();
            let error = journal.check(|_| {}).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Damaged);
            assert!(
                error.to_string().contains(&format!("segment {number} ")),
                "{error}"
            );
            journal.discard().unwrap();
            assert_eq!(journal.check(|_| {}).unwrap().gaps, 1);
        }
    }
}

#[test]
fn no_flipped_bit_changes_what_is_delivered_unnoticed() {
    let scratch = Scratch::new();
    scratch.commit(1, 30).unwrap();
    scratch.prepare(11, 10).et(0).unwrap();
    scratch.prepare(12, 11).bt().unwrap();
    scratch.journal.resume(15).unwrap();
    scratch.commit(2, 30).unwrap();
    let (expected, end) = (scratch.seen(), place(scratch.journal.end().unwrap()).1 + 71);
    let mut in_padding = 0;
    for (byte, bit) in (0..end).flat_map(|byte| (0..8).map(move |bit| (byte, bit))) {
        flip(&scratch.segment(1), byte, bit);
        match scratch
            .journal
            .read_from_start()
            .and_then(|mut reader| seen(&mut reader))
        {
            Ok(seen) => {
                assert_eq!(seen, expected, "byte {byte}, bit {bit}");
                in_padding += 1;
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Damaged),
        }
        flip(&scratch.segment(1), byte, bit);
    }
    assert!(
        in_padding <= 7 * 7 * 8,
        "seven frames have no more padding than that"
    );
}

#[test]
fn a_frame_is_valid_only_in_its_own_place_and_journal() {
    let [scratch, other] = [(); 2].map(|()| Scratch::new());
    for journal in [&scratch, &other] {
        (0..2).for_each(|_| journal.commit(1, 23).unwrap());
    }
    let second = place(scratch.journal.end().unwrap()).1 as usize;
    let [own, foreign] = [&scratch, &other].map(|journal| fs::read(journal.segment(1)).unwrap());
    for stale in [&own[second - 64..second], &foreign[second..second + 64]] {
        File::options()
            .write(true)
            .open(scratch.segment(1))
            .unwrap()
            .write_all_at(stale, second as u64)
            .unwrap();
        assert_eq!(kind(scratch.journal.check(|_| {})), ErrorKind::Damaged);
    }
}

#[test]
fn damaged_pieces_and_definitions_are_found() {
    let original = Scratch::with(&options(Durability::Durable));
    original.commit(1, 2_000_000).unwrap();
    for (folder, extension, byte) in [("", "pieces", 700_000), ("tables", "definition", 3)] {
        for remove in [false, true] {
            let copy = original.copy();
            let mut files = fs::read_dir(copy.path().join(folder))
                .unwrap()
                .map(|file| file.unwrap().path());
            let path = files
                .find(|path| path.extension().is_some_and(|found| found == extension))
                .unwrap();
            if remove {
                fs::remove_file(path).unwrap()
            } else {
                flip(&path, byte, 0)
            }
            let journal = Journal::open(&copy, &Options::default()).unwrap();
            assert_eq!(
                kind(journal.check(|_| {})),
                ErrorKind::Damaged,
                "{extension}"
            );
        }
    }
}

#[test]
fn what_is_no_journal_is_refused_and_left_alone() {
    let open = |folder: &Path| kind(Journal::open(folder, &options(Durability::NoSync)));
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(
        kind(Journal::open(&folder, &Options::default())),
        ErrorKind::NotAJournal
    );
    fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    assert_eq!(open(folder.path()), ErrorKind::NotAJournal);
    assert_eq!(
        open(&folder.path().join("notes.txt")),
        ErrorKind::NotAJournal
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    for (byte, expected) in [
        (0, ErrorKind::NotAJournal),
        (9, ErrorKind::Version),
        (20, ErrorKind::Damaged),
    ] {
        let copy = Scratch::new().copy();
        let control = copy.path().join("tapline.control");
        flip(&control, byte, 0);
        let before = fs::read(&control).unwrap();
        assert_eq!(open(copy.path()), expected);
        assert!(fs::read(&control).unwrap() == before);
    }
}

#[test]
fn a_damaged_definition_is_replaced_by_defining_it_again_and_dropped_by_discard() {
    for discard in [false, true] {
        let original = Scratch::with(&options(Durability::Durable));
        original.journal.define(&raw_table(1)).unwrap();
        let copy = original.copy();
        for file in fs::read_dir(copy.path().join("tables")).unwrap() {
            flip(&file.unwrap().path(), 3, 0);
        }
        let journal = Journal::open(&copy, &Options::default()).unwrap();
        assert_eq!(kind(journal.check(|_| {})), ErrorKind::Damaged);
        if discard {
            journal.discard()
        } else {
            journal.define(&raw_table(1))
        }
        .unwrap();
        journal.check(|_| {}).unwrap();
    }
}

#[test]
fn damage_to_the_number_of_the_first_segment_deletes_nothing() {
    const FIRST_SEGMENT_BYTE: u64 = 512 + 3 * 8;
    for (zeroed, rebooted) in [(false, false), (false, true), (true, false), (true, true)] {
        let (scratch, _) = three_synced_segments();
        let copy = scratch.copy();
        let folder = if rebooted {
            copy.path()
        } else {
            scratch.folder.path()
        };
        let control = folder.join("tapline.control");
        if zeroed {
            let file = File::options().write(true).open(control).unwrap();
            file.write_all_at(&[0; 512], 512).unwrap();
        } else {
            flip(&control, FIRST_SEGMENT_BYTE, 1);
        }
        assert_eq!(
            kind(Journal::open(folder, &Options::default())),
            ErrorKind::Damaged
        );
        assert!(segment(folder, 1).exists());
    }
}

#[test]
fn a_backup_copied_over_the_folder_brings_back_nothing_of_the_later_history() {
    let durable = options(Durability::Durable);
    let scratch = Scratch::with(&durable);
    let backup = scratch.copy();
    (0..300).for_each(|isn| scratch.commit(isn, 10_000).unwrap());
    let undone = scratch.journal.end().unwrap();
    drop(scratch.journal);
    copy_folder(backup.path(), scratch.folder.path());

    let scratch = Scratch::open(scratch.folder, &durable);
    (1000..1120).for_each(|isn| scratch.commit(isn, 10_000).unwrap());
    let scratch = scratch.rebooted();
    assert_eq!(scratch.seen(), (1000..1120).map(commit).collect::<Vec<_>>());
    assert_eq!(kind(scratch.journal.read_after(undone)), ErrorKind::Lost);
}
