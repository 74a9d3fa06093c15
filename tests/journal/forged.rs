//! Frames that pass their checksums, and that no writer would make.

use crate::forge::recover_and_read;

fn frame(kind: u8, subject: u64, body: &[u8]) -> Vec<u8> {
    let shape = (24 + body.len() as u32) | u32::from(kind) << 24;
    let mut frame = [
        &[0; 4][..],
        &shape.to_le_bytes(),
        &subject.to_le_bytes(),
        &[0; 8],
        body,
    ]
    .concat();
    frame.resize(
        frame.len().next_multiple_of(8) + if kind == 2 { 8 } else { 0 },
        0,
    );
    frame
}

fn insert(length: u32, row: &[u8]) -> Vec<u8> {
    [&[0x81][..], &[0; 12], &length.to_le_bytes(), row].concat()
}

#[test]
fn frames_made_from_the_documented_format_are_delivered() {
    let frames = [
        frame(1, 0, &insert(2, &[2, 7])),
        frame(2, 4, &[insert(1, &[0]), vec![0; 8]].concat()),
    ];
    assert_eq!(recover_and_read(&frames.concat()), Some(2));
}

#[test]
fn a_malformed_change_or_row_is_damage() {
    for changes in [
        insert(u32::MAX, &[0]),
        insert(1, &[4]),
        vec![0x3f; 13],
        vec![1],
    ] {
        assert_eq!(
            recover_and_read(&frame(1, 0, &changes)),
            None,
            "{changes:?}"
        );
    }
}

#[test]
fn marks_that_make_no_sense_end_the_journal() {
    let misplaced_opening = frame(3, 0, &[0xff; 28]);
    let last_epoch = frame(5, u64::MAX, &[]);
    let endless_pieces = frame(0x41, 0, &[0xff; 12]);
    let no_token = frame(2, 0, &[0; 8]);
    for mark in [misplaced_opening, last_epoch, endless_pieces, no_token] {
        assert_eq!(
            recover_and_read(&[mark.clone(), frame(1, 0, &[])].concat()),
            Some(0),
            "{mark:?}"
        );
    }
}
