//! Random work by several writers on two handles, against a model of what must be delivered.

use tapline::*;

use crate::support::*;

struct Session {
    writer: Writer,
    isns: Vec<u64>,
    savepoints: Vec<(Savepoint, usize)>,
    /// Its place among the expected transactions, while its prepare stands.
    place: Option<usize>,
    is_two_phase: bool,
}

#[test]
fn torture_readers_get_exactly_what_was_committed_in_order() {
    for seed in seeds(12) {
        let mut random = Random(seed);
        let scratch = Scratch::new();
        let second = Journal::open(&scratch.folder, &options(Durability::Durable)).unwrap();
        let session = |journal: &Journal| Session {
            writer: journal.writer().unwrap(),
            isns: Vec::new(),
            savepoints: Vec::new(),
            place: None,
            is_two_phase: false,
        };
        let mut sessions = [&scratch.journal, &scratch.journal, &second].map(session);
        let mut expected: Vec<Option<Seen>> = Vec::new();
        let mut reader = second.read_from_start().unwrap();
        let mut followed = Vec::new();
        for step in 1..600 {
            let session = &mut sessions[random.below(3)];
            act(session, scratch.table, step, &mut random, &mut expected);
            if random.one_in(20) {
                followed.extend(seen(&mut reader).unwrap());
                reader = second
                    .read_after(reader.position().to_string().parse().unwrap())
                    .unwrap();
            }
        }
        for session in &mut sessions {
            session.writer.bt().unwrap();
        }
        let expected: Vec<Seen> = expected.into_iter().flatten().collect();
        followed.extend(seen(&mut reader).unwrap());
        assert_eq!(followed, expected, "following, SEED={seed}");
        assert_eq!(
            scratch.journal.check(|_| {}).unwrap().transactions,
            expected.len() as u64
        );

        let Scratch {
            journal,
            table,
            folder,
        } = scratch;
        drop((sessions, reader, second, journal));
        let scratch = Scratch {
            journal: Journal::open(&folder, &Options::default()).unwrap(),
            table,
            folder,
        };
        assert_eq!(
            scratch.rebooted().seen(),
            expected,
            "after a clean close and a reboot, SEED={seed}"
        );
    }
}

fn act(
    session: &mut Session,
    table: Definition,
    step: u64,
    random: &mut Random,
    expected: &mut Vec<Option<Seen>>,
) {
    let Session {
        writer,
        isns,
        savepoints,
        place,
        is_two_phase,
    } = session;
    let action = random.below(20);
    match action {
        0..10 => {
            // Around the size of a piece, a change may end just before, on or after its edge.
            let bytes = match random.below(16) {
                0 => random.below(1_500_000),
                1 => (512 << 10) - random.below(48),
                2 => random.below(60_000),
                _ => random.below(300),
            };
            writer.insert(table, step, &record(step, bytes)).unwrap();
            isns.push(step);
            *place = None;
        }
        10 | 11 => savepoints.push((writer.savepoint().unwrap(), isns.len())),
        12 | 13 if !savepoints.is_empty() => {
            savepoints.truncate(random.below(savepoints.len()) + 1);
            let (savepoint, kept) = *savepoints.last().unwrap();
            writer.rollback_to(savepoint).unwrap();
            isns.truncate(kept);
            *place = None;
        }
        14 | 15 => {
            writer.prepare(step, 0).unwrap();
            (*place, *is_two_phase) = (Some(expected.len()), true);
            expected.push(None);
        }
        16..19 if *is_two_phase && place.is_none() => {}
        16..20 => {
            let committed = Some(Seen::Commit(std::mem::take(isns)));
            match (action, *place) {
                (19, _) => writer.bt().unwrap(),
                (_, Some(place)) => expected[place] = writer.et(0).map(|()| committed).unwrap(),
                (_, None) => expected.push(writer.et(step).map(|()| committed).unwrap()),
            }
            savepoints.clear();
            (*place, *is_two_phase) = (None, false);
        }
        _ => {}
    }
}
