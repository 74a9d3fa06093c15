//! Prepared transactions, the token chain, and gaps.

use tapline::*;

use crate::support::*;

fn doubts(scratch: &Scratch) -> Vec<u64> {
    scratch
        .journal
        .in_doubt()
        .unwrap()
        .iter()
        .map(|doubt| doubt.token)
        .collect()
}

#[test]
fn readers_wait_at_a_prepare_whatever_follows_it() {
    let scratch = Scratch::new();
    let before = scratch.journal.end().unwrap();
    let mut first = scratch.prepare(1, 0);
    scratch.prepare(2, 0).et(0).unwrap();
    let mut reader = scratch.journal.read_from_start().unwrap();
    assert_eq!(seen(&mut reader).unwrap(), []);
    assert!(reader.waits_at_prepare());
    assert_eq!(scratch.journal.settled_position().unwrap(), before);
    assert!(doubts(&scratch).is_empty(), "its writer is alive");
    assert_eq!(kind(scratch.journal.resolve(1, false)), ErrorKind::State);
    first.et(0).unwrap();
    assert_eq!(seen(&mut reader).unwrap(), [commit(1), commit(2)]);
    assert_eq!(scratch.journal.last_token().unwrap(), 2);
}

#[test]
fn doubts_outlast_segments_and_reboots_until_the_host_answers() {
    let scratch = Scratch::with(&options(Durability::Durable));
    drop((scratch.prepare(1, 0), scratch.prepare(2, 0)));
    (10..20).for_each(|isn| scratch.commit(isn, 300_000).unwrap());
    assert_eq!(
        kind(scratch.begin(3, 10).unwrap().prepare(2, 0)),
        ErrorKind::InDoubt
    );
    let scratch = scratch.rebooted().rebooted();
    assert_eq!(doubts(&scratch), [1, 2]);
    assert_eq!(kind(scratch.journal.resume(2)), ErrorKind::InDoubt);
    scratch.journal.resolve(1, false).unwrap();
    scratch.journal.resume(2).unwrap();
    let expected: Vec<Seen> = [2].into_iter().chain(10..20).map(commit).collect();
    assert_eq!(scratch.rebooted().seen(), expected);
}

#[test]
fn the_next_link_settles_a_chain() {
    // 11 and 12 both follow 10, and either may turn out to be the one that the source kept.
    for (survivor, expected) in [(10, vec![13]), (11, vec![11, 13]), (12, vec![12, 13])] {
        let scratch = Scratch::new();
        drop((scratch.prepare(11, 10), scratch.prepare(12, 10)));
        let mut next = scratch.prepare(13, survivor);
        assert_eq!(
            doubts(&scratch).is_empty(),
            survivor != 10,
            "absence proves no abort"
        );
        next.et(0).unwrap();
        assert_eq!(
            scratch.seen(),
            expected.into_iter().map(commit).collect::<Vec<_>>()
        );
        assert_eq!(scratch.journal.first_token().unwrap(), 10);
    }
}

#[test]
fn a_successor_may_prepare_before_the_et() {
    let scratch = Scratch::new();
    let (mut first, mut second) = (scratch.prepare(11, 10), scratch.prepare(12, 11));
    assert_eq!(scratch.seen(), [commit(11)]);
    first.et(0).unwrap();
    second.et(0).unwrap();
    assert_eq!(scratch.seen(), [commit(11), commit(12)]);
}

#[test]
fn two_commits_on_one_link_are_a_gap() {
    let scratch = Scratch::new();
    let (mut first, mut second) = (scratch.prepare(11, 10), scratch.prepare(12, 10));
    second.et(0).unwrap();
    assert_eq!(kind(first.et(0)), ErrorKind::State);
    assert_eq!(
        scratch.seen(),
        [commit(12), Seen::Gap(GapCause::SourceAhead)]
    );
}

#[test]
fn resume_settles_a_chain_and_tells_a_gap_from_a_restored_source() {
    let cases = [
        (11, None),
        (12, Some(commit(12))),
        (15, Some(Seen::Gap(GapCause::SourceAhead))),
        (10, Some(Seen::Gap(GapCause::SourceRewound))),
    ];
    for (last_token, then) in cases {
        let scratch = Scratch::new();
        scratch.prepare(11, 10).et(0).unwrap();
        drop(scratch.prepare(12, 11));
        let scratch = scratch.rebooted();
        scratch.journal.resume(last_token).unwrap();
        scratch.journal.resume(last_token).unwrap();
        assert_eq!(
            scratch.seen(),
            [commit(11)].into_iter().chain(then).collect::<Vec<_>>()
        );
        let rewind = (last_token == 10).then_some(Rewind {
            source_token: 10,
            journal_token: 11,
        });
        assert_eq!(scratch.rebooted().journal.last_rewind().unwrap(), rewind);
    }
}

#[test]
fn the_last_token_survives_the_release_of_everything_else() {
    let scratch = Scratch::with(&options(Durability::Durable));
    let mut consumer = scratch.journal.subscribe("c", false).unwrap();
    let mut writer = scratch.prepare(11, 10);
    (0..4).for_each(|isn| scratch.commit(isn, 400_000).unwrap());
    writer.et(0).unwrap();
    consumer
        .acknowledge(scratch.journal.end().unwrap())
        .unwrap();
    assert_eq!(scratch.rebooted().journal.last_token().unwrap(), 11);

    (0..12).for_each(|isn| scratch.commit(isn, 400_000).unwrap());
    consumer
        .acknowledge(scratch.journal.end().unwrap())
        .unwrap();
    assert!(!scratch.segment(1).exists());
    assert_eq!(scratch.rebooted().journal.last_token().unwrap(), 11);
}
