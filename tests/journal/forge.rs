//! Puts any bytes into a journal as frames, with checksums that pass, then recovers and reads it.
//! The fuzzer shares this file. It knows the format from `docs/journal.md` alone.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use tapline::*;

const OPENING_BYTES: usize = 56;
const K: u64 = 0x9e37_79b9_7f4a_7c15;

/// Returns how many transactions were delivered, if no error came first.
pub fn recover_and_read(frames: &[u8]) -> Option<u64> {
    let folder = tempfile::tempdir().unwrap();
    let options = Options {
        create: true,
        busy_timeout: Some(Duration::ZERO),
        ..Options::default()
    };
    let journal = Journal::open(&folder, &options).unwrap();
    let column = Column {
        id: 1,
        name: "a".into(),
        declared_type: String::new(),
        key: None,
        attributes: vec![],
    };
    let table = Table {
        number: 1,
        name: "t".into(),
        layout: Layout::Typed(vec![column]),
        attributes: vec![],
    };
    let table = journal.store(&table).unwrap();
    let (id, epoch) = (journal.id().0, journal.summary().unwrap().epoch);
    drop(journal);

    // Under the id 0 too, which a fuzzer can guess.
    let tables = folder.path().join("tables");
    let definition = fs::read_dir(&tables)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    fs::copy(definition, tables.join("00000000.definition")).unwrap();
    let segment = File::options()
        .write(true)
        .open(folder.path().join("0000000001.segment"))
        .unwrap();
    let frames = with_checksums(frames, id as u64 ^ (id >> 64) as u64, epoch);
    segment.write_all_at(&frames, OPENING_BYTES as u64).unwrap();
    // A control file with a new inode is recovered.
    let [control, copy] = ["tapline.control", "copy"].map(|name| folder.path().join(name));
    fs::copy(&control, &copy)
        .and_then(|_| fs::rename(&copy, &control))
        .unwrap();

    let journal = Journal::open(&folder, &options).expect("a host can always go on");
    for doubt in journal.in_doubt().unwrap() {
        // An earlier answer may have settled it.
        let _ = journal.resolve(doubt.token, doubt.token % 2 == 0);
    }
    let mut writer = journal.writer().unwrap();
    writer
        .insert(table, 0, &[0])
        .and_then(|()| writer.et(0))
        .expect("a host can always go on");
    match journal.check(|_| {}) {
        Ok(checked) => Some(
            checked
                .transactions
                .checked_sub(1)
                .expect("the host's commit is delivered"),
        ),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Damaged);
            None
        }
    }
}

fn with_checksums(frames: &[u8], salt: u64, mut epoch: u64) -> Vec<u8> {
    let (mut bytes, mut start) = (frames.to_vec(), 0);
    while let Some(header) = bytes.get(start..start + 24) {
        let length = u32::from_le_bytes([header[4], header[5], header[6], 0]) as usize;
        let kind = header[7] & 0xf;
        if matches!(kind, 3 | 5) {
            epoch = epoch.max(u64::from_le_bytes(header[8..16].try_into().unwrap()));
        }
        let Some(covered) = bytes.get(start + 4..start + length.max(24)) else {
            break;
        };
        let offset = 1 << 32 | (OPENING_BYTES + start) as u64;
        let seed = ((salt ^ epoch.wrapping_mul(K) ^ offset).wrapping_mul(K) >> 32) as u32;
        let checksum = crc32fast::hash(covered) ^ seed;
        bytes[start..start + 4].copy_from_slice(&checksum.to_le_bytes());
        start += length.max(24).next_multiple_of(8) + if kind == 2 { 8 } else { 0 };
    }
    bytes
}
