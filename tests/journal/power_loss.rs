//! Recovery from the images that a power cut could leave, and from a failed sync.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tapline::*;
use tempfile::TempDir;

use crate::disk::Watch;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Plain,
    Replay,
    TwoPhase,
    Chain,
}

/// What the world outside the journal knows at the moment of a cut. Tokens and ISNs are the same.
#[derive(Clone, Default)]
struct World {
    committed: Vec<u64>,
    /// How many of those the journal has acknowledged, and how many of those as durable.
    acknowledged: usize,
    durable: usize,
    /// What a reader has been given, and how many of those a consumer has acknowledged.
    delivered: Vec<Position>,
    consumed: usize,
}

type Cuts = Arc<Mutex<Vec<(TempDir, World)>>>;

fn watch(
    folder: &TempDir,
    world: &Arc<Mutex<World>>,
    mut random: Random,
    odds: usize,
) -> (Watch, Cuts) {
    let cuts = Cuts::default();
    let (world, found) = (Arc::clone(world), Arc::clone(&cuts));
    let watch = Watch::start(folder.path(), move |disk| {
        if random.one_in(odds) {
            found
                .lock()
                .unwrap()
                .push((disk.image(&mut random), world.lock().unwrap().clone()));
        }
        true
    });
    (watch, cuts)
}

#[test]
fn torture_every_image_of_a_power_cut_recovers_with_nothing_lost_in_silence() {
    let mut outcomes = BTreeSet::new();
    for seed in seeds(12) {
        let style = [Style::Plain, Style::Replay, Style::TwoPhase, Style::Chain][seed as usize % 4];
        let unsynced_in_three = [0, 2, 3][seed as usize / 4 % 3];
        for (index, (image, world)) in run(seed, style, unsynced_in_three).into_iter().enumerate() {
            let context = format!("{style:?}, image {index}, SEED={seed}");
            // The power may fail again, during recovery.
            let (watch, cuts) = watch(
                &image,
                &Arc::new(Mutex::new(world.clone())),
                Random(seed + index as u64),
                12,
            );
            let journal = Journal::open(&image, &options(Durability::Durable)).expect(&context);
            watch.stop();
            outcomes.insert(verify(journal, &world, style, &context));
            for (image, _) in cuts.lock().unwrap().drain(..) {
                let journal = Journal::open(&image, &options(Durability::Durable)).expect(&context);
                verify(journal, &world, style, &format!("twice, {context}"));
            }
        }
    }
    assert!(
        seeds(12).count() == 1 || outcomes.len() == 3,
        "the images led only to {outcomes:?}"
    );
}

fn run(seed: u64, style: Style, unsynced_in_three: usize) -> Vec<(TempDir, World)> {
    let (folder, world, mut random) = (tempfile::tempdir().unwrap(), Arc::default(), Random(seed));
    let (watch, cuts) = watch(&folder, &world, Random(!seed), 5);
    let update = |change: &dyn Fn(&mut World)| change(&mut world.lock().unwrap());
    let scratch = Scratch::open(folder, &options(Durability::Durable));
    let mut consumer = scratch.journal.subscribe("c", false).unwrap();
    let mut reader = scratch.journal.read_from_start().unwrap();
    if style != Style::Plain {
        scratch.journal.resume(1).unwrap();
    }
    let mut last_token = 1;
    for token in 2..42 {
        let bytes = [100, 3000, 3000, 200_000, 400_000, 1_200_000][random.below(6)];
        let mut writer = scratch.begin(token, bytes).unwrap();
        let durable = random.below(3) >= unsynced_in_three;
        writer.set_durability(if durable {
            Durability::Durable
        } else {
            Durability::NoSync
        });
        if matches!(style, Style::TwoPhase | Style::Chain) {
            for _ in 0..=usize::from(random.one_in(6)) {
                writer
                    .prepare(token, if style == Style::Chain { last_token } else { 0 })
                    .unwrap();
                watch.pause();
            }
        }
        if random.one_in(6) {
            writer.bt().unwrap();
            continue;
        }
        update(&|world| world.committed.push(token));
        writer
            .et(if style == Style::Plain { 0 } else { token })
            .unwrap();
        last_token = token;
        let delivered = seen_at(&mut reader).unwrap();
        let consumes = random.one_in(8);
        update(&|world| {
            world.acknowledged = world.committed.len();
            world.durable = if durable {
                world.acknowledged
            } else {
                world.durable
            };
            world
                .delivered
                .extend(delivered.iter().map(|(_, position)| *position));
            world.consumed = if consumes {
                world.delivered.len()
            } else {
                world.consumed
            };
        });
        if consumes {
            consumer.acknowledge(delivered[0].1).unwrap();
        }
        watch.pause();
    }
    drop((consumer, reader, scratch.journal));
    watch.stop();
    std::mem::take(&mut cuts.lock().unwrap())
}

fn verify(journal: Journal, world: &World, style: Style, context: &str) -> &'static str {
    if style == Style::TwoPhase {
        for doubt in journal.in_doubt().unwrap() {
            journal
                .resolve(doubt.token, world.committed.contains(&doubt.token))
                .unwrap();
        }
    }
    if style != Style::Plain {
        journal
            .resume(world.committed.last().copied().unwrap_or(1))
            .expect(context);
    }
    let table = journal.store(&raw_table(1)).unwrap();
    let mut writer = journal.writer().unwrap();
    writer
        .insert(table, 1000, &record(1000, 3000))
        .and_then(|()| writer.et(0))
        .expect(context);
    journal.check(|_| {}).expect(context);

    let start = match world.consumed {
        0 => journal.read_from_start(),
        consumed => journal.read_after(world.delivered[consumed - 1]),
    };
    let mut reader = match start {
        Err(error) if error.kind() == ErrorKind::Lost => {
            assert!(
                world.consumed > world.durable,
                "a durable position is lost: {context}"
            );
            let kept = seen(&mut journal.read_from_start().unwrap()).expect(context);
            assert!(
                kept.iter().any(|seen| matches!(seen, Seen::Gap(_))),
                "a loss without a gap: {context}"
            );
            return "the consumer is ahead";
        }
        reader => reader.expect(context),
    };
    let mut seen = seen_at(&mut reader).expect(context);
    let (newest, position) = seen.pop().expect(context);
    assert_eq!(newest, commit(1000), "{context}");
    assert!(
        world.delivered.iter().all(|earlier| *earlier < position),
        "a position is reused: {context}"
    );

    let kept = seen
        .iter()
        .take_while(|(seen, _)| matches!(seen, Seen::Commit(_)))
        .count();
    let (commits, gaps) = seen.split_at(kept);
    let total = world.consumed + kept;
    let expected = world
        .committed
        .get(world.consumed..total)
        .unwrap_or_else(|| panic!("invented: {context}"));
    assert!(
        commits
            .iter()
            .map(|(seen, _)| seen.clone())
            .eq(expected.iter().map(|isn| commit(*isn))),
        "{context}"
    );
    assert!(
        gaps.iter().all(|(seen, _)| matches!(seen, Seen::Gap(_))),
        "{context}"
    );
    // Only the next link tells a chain's outcome. If that was unsynced and is lost, the gap
    // starts one transaction earlier.
    let next_link_is_lost =
        style == Style::Chain && world.committed.len() > world.durable && !gaps.is_empty();
    assert!(
        total + usize::from(next_link_is_lost) >= world.durable,
        "a durable commit is lost: {context}"
    );
    assert!(
        total >= world.acknowledged || !gaps.is_empty(),
        "a loss without a gap: {context}"
    );
    if style != Style::Plain {
        assert!(
            total < world.committed.len()
                || gaps.is_empty()
                || kept == 0 && world.consumed > world.durable,
            "a false gap: {context}"
        );
    }
    for (lost, token) in world.delivered.iter().zip(&world.committed).skip(total) {
        match journal.is_still_committed(*lost, *token) {
            Ok(committed) => {
                assert_eq!((style, committed), (Style::Chain, Some(false)), "{context}")
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Lost, "{context}"),
        }
    }
    if gaps.is_empty() { "whole" } else { "a gap" }
}

#[test]
fn the_first_failed_sync_stops_everyone_until_recovery_and_its_commit_never_appears() {
    let scratch = Scratch::with(&options(Durability::Durable));
    scratch.commit(1, 100).unwrap();
    let other = Journal::open(&scratch.folder, &options(Durability::NoSync)).unwrap();
    let mut reader = other.read_from_start().unwrap();
    let has_failed = AtomicBool::new(false);
    let watch = Watch::start(scratch.folder.path(), move |_| {
        has_failed.swap(true, SeqCst)
    });
    assert_eq!(kind(scratch.commit(2, 100)), ErrorKind::Failed);
    assert_eq!(kind(scratch.commit(3, 100)), ErrorKind::Failed);
    assert_eq!(kind(other.writer().unwrap().et(9)), ErrorKind::Failed);
    assert_eq!(kind(seen(&mut reader)), ErrorKind::Failed);
    assert_eq!(
        kind(Journal::open(&scratch.folder, &Options::default())),
        ErrorKind::Failed
    );

    drop((reader, other, scratch.journal));
    let scratch = Scratch::open(scratch.folder, &options(Durability::Durable));
    scratch.commit(4, 100).unwrap();
    watch.stop();
    assert_eq!(scratch.seen(), [commit(1), commit(4)]);
}
