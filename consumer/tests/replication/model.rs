//! Random histories. After every commit, the target must show a state that the source had.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rusqlite::Connection;
use tapline_consumer::{Error, ErrorKind, Event, Result};

use crate::host::{Database, Host, Row};
use crate::rig::{Call, Rig, difference, loads, query};
use crate::tables::{Sql, columns, integer_keyed, rowid_keyed, typed, with_column_attribute};
use crate::tables::{whole_image, without_rowid};

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    fn pick<'a, T>(&mut self, among: &'a [T]) -> &'a T {
        &among[self.below(among.len())]
    }

    /// Few values, so that keys meet often. Some texts differ only in case, or only late.
    fn value(&mut self, column: &tapline::Column) -> Sql {
        let texts = ["a", "A", "b", "B", "", "1", "same head 1", "same head 2"];
        let kind = match column.declared_type.as_str() {
            "INTEGER" => 0,
            "TEXT" => 1,
            // SQLite takes the keys 1 and 1.0 for the same.
            _ if column.key.is_some() => self.below(4),
            _ => self.below(5),
        };
        match kind {
            0 => Sql::Integer(self.below(14) as i64 - 3),
            1 => Sql::Text((*self.pick(&texts)).to_owned()),
            2 => Sql::Null,
            3 => Sql::Blob(vec![b'a'; self.below(3)]),
            _ => Sql::Real(self.below(4) as f64 / 2.0),
        }
    }
}

/// `TAPLINE_SEED` repeats one history; `TAPLINE_TORTURE` runs many.
pub fn for_each_seed(usual: u64, check: impl Fn(Random)) {
    let seeds = match std::env::var("TAPLINE_SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..=seed).unwrap(),
        Err(_) if std::env::var_os("TAPLINE_TORTURE").is_some() => 1..=500,
        Err(_) => 1..=usual,
    };
    for seed in seeds {
        println!("TAPLINE_SEED={seed}");
        check(Random(seed));
    }
}

pub fn create_tables(database: &mut Database, with_keyless: bool) {
    let folded = without_rowid("folded", &["v", "k TEXT", "n INTEGER"], &["k", "n"]);
    let wide = ["a", "b", "c", "d", "e", "f"];
    database.create(integer_keyed("plain", &wide));
    database.create(rowid_keyed("by_rowid", &["a", "b TEXT"]));
    database.create(with_column_attribute(folded, 1, "collation", "NOCASE"));
    database.create(typed("null_keys", &["k", "v", "w"], &["k"]));
    if with_keyless {
        database.create(typed("keyless", &["a", "b INTEGER"], &[]));
    }
}

fn change(database: &mut Database, random: &mut Random) {
    let names: Vec<String> = database.contents.tables.keys().cloned().collect();
    let name = random.pick(&names);
    let (table, rows) = database.contents.tables[name].clone();
    let mut new: Row = columns(&table).iter().map(|c| random.value(c)).collect();
    let old = (!rows.is_empty() && random.below(3) > 0).then(|| random.pick(&rows));
    if let Some(old) = old {
        for (index, column) in columns(&table).iter().enumerate() {
            if random.below(if column.key.is_some() { 5 } else { 2 }) > 0 {
                new[index] = old[index].clone();
            }
        }
    }
    let key = database.key(name, &new);
    let is_rival = |row: &Row| Some(row) != old && database.key(name, row) == key;
    let is_taken = !key.is_empty() && rows.iter().any(is_rival);
    database.sparse = random.below(2) == 0;
    match old {
        _ if random.below(150) == 0 => database.truncate(name),
        Some(old) if random.below(4) == 0 => database.delete(name, old),
        _ if is_taken => {}
        Some(old) => database.update(name, old, new),
        None => database.insert(name, new),
    }
}

pub fn transaction(database: &mut Database, random: &mut Random) {
    let before = database.contents.clone();
    for _ in 0..=random.below(12) {
        change(database, random);
    }
    if random.below(10) == 0 {
        database.writer.bt().unwrap();
        database.contents = before;
    } else {
        database.commit();
    }
}

/// Changes a table without journalling the rows, and says so.
fn upheaval(database: &mut Database, random: &mut Random) {
    if random.below(2) == 0 {
        database.rows("plain").pop();
        database.reload("plain");
    } else {
        let width = columns(&database.contents.tables["by_rowid"].0).len();
        let added: Vec<String> = (3..=width).map(|n| format!("added{n}")).collect();
        let names = ["a", "b TEXT"]
            .into_iter()
            .chain(added.iter().map(String::as_str));
        let table = rowid_keyed("by_rowid", &names.collect::<Vec<_>>());
        let with_default = |table, column| with_column_attribute(table, column, "default", "7");
        let table = (3..=width).fold(table, with_default);
        database.redefine(table, |row| row.push(Sql::Integer(7)));
    }
    transaction_that_commits(database, random);
}

fn transaction_that_commits(database: &mut Database, random: &mut Random) {
    change(database, random);
    database.commit();
}

/// Checks each commit as a reader of the target would see it, and loses the reply to some.
fn observer(rig: &Rig, seed: usize) -> impl FnMut(Call) -> Result<()> + use<> {
    let (host, target): (Host, _) = (rig.host.clone(), rig.target.clone());
    let mut random = Random(seed as u64);
    move |call| {
        let Call::Committed(checkpoint) = call else {
            return Ok(());
        };
        let database = host.lock();
        let mut history = database.history.iter();
        let state = history.rfind(|(before, _)| *before < checkpoint.position);
        let target = Connection::open(&target).unwrap();
        for shown in query(&target, "SELECT name, is_current FROM _tapline_tables").unwrap() {
            let Sql::Text(table) = &shown[0] else {
                unreachable!()
            };
            if shown[1] == Sql::Integer(1) {
                assert_eq!(difference(&target, &state.unwrap().1, table), None);
            } else {
                let mut earlier = database.history.iter().rev();
                assert!(earlier.any(|(_, state)| difference(&target, state, table).is_none()));
            }
        }
        match random.below(8) {
            0 => Err(Error::new(ErrorKind::Unavailable, "the reply was lost")),
            _ => Ok(()),
        }
    }
}

#[test]
fn torture_a_backlog_has_the_effect_of_its_changes_in_order() {
    for_each_seed(40, |mut random| {
        let rig = Rig::without_scans();
        rig.host.commit(|database| create_tables(database, true));
        for round in 0..4 {
            for _ in 0..random.below(60) {
                transaction(&mut rig.host.lock(), &mut random);
            }
            let events = rig.once_with(false, observer(&rig, random.below(1 << 30)));
            // A wrong plan that lost a row would be papered over by this.
            assert!(!events.unwrap().contains(&Event::OlderRows));
            rig.assert_equal();
            if round == 1 {
                rig.execute("CREATE UNIQUE INDEX keeps_order ON plain (id, a)");
            }
        }
    });
}

#[test]
fn torture_tables_that_are_scanned_while_they_change_end_exact() {
    for_each_seed(40, |mut random| {
        let rig = Rig::with_scans();
        rig.host.commit(|database| create_tables(database, false));
        let budget = Arc::new(Mutex::new(0_usize));
        let (left, mut theirs) = (Arc::clone(&budget), Random(random.below(1 << 30) as u64));
        rig.host.lock().between_chunks = Some(Box::new(move |database| {
            let mut left = left.lock().unwrap();
            for _ in 0..theirs.below(3).min(*left) {
                *left -= 1;
                match theirs.below(25) {
                    0 => upheaval(database, &mut theirs),
                    _ => transaction(database, &mut theirs),
                }
            }
        }));
        for _ in 0..3 {
            for _ in 0..random.below(50) {
                match random.below(25) {
                    0 => upheaval(&mut rig.host.lock(), &mut random),
                    _ => transaction(&mut rig.host.lock(), &mut random),
                }
            }
            *budget.lock().unwrap() = 40;
            let replace = random.below(3) == 0;
            (rig.once_with(replace, observer(&rig, random.below(1 << 30)))).unwrap();
            *budget.lock().unwrap() = 0;
            rig.once();
            rig.assert_equal();
            assert_eq!(loads(&rig.once()), []);
        }
    });
}

#[test]
fn a_follower_shows_only_states_that_the_source_had() {
    let (rig, mut random) = (Rig::with_scans(), Random(1));
    rig.host.commit(|database| create_tables(database, false));
    let running = rig.start(rig.options.clone(), observer(&rig, 1));
    for _ in 0..1500 {
        transaction(&mut rig.host.lock(), &mut random);
    }
    running.wait_for("the target to equal the source", || rig.is_equal());
    running.stop();
}

/// Sets that are long enough for the statements that take many rows, in several batches.
#[test]
fn bulk_changes_have_the_effect_of_single_ones() {
    const ROWS: i64 = 40_000;
    let (rig, mut random) = (Rig::without_scans(), Random(1));
    rig.host
        .commit(|db| db.create(integer_keyed("t", &["a", "b"])));
    let mut db = rig.host.lock();
    let (table, mut rows) = (db.definition("t"), BTreeMap::new());
    for pass in 0..12 {
        let (first, stride) = (random.below(20_000) as i64, *random.pick(&[1, 1, 2, 7919]));
        let (column, deletes) = (1 + random.below(2), pass % 4 == 3);
        for id in (0..25_000).map(|n| (first + n * stride) % ROWS) {
            let old: Option<Row> = rows.remove(&id);
            let mut new = old.clone().unwrap_or(vec![Sql::Integer(id); 3]);
            new[if random.below(200) == 0 { 2 } else { column }] = Sql::Integer(id * 100 + pass);
            let (before, after) = (old.as_deref().map(whole_image), whole_image(&new));
            let journalled = match before.as_deref() {
                Some(before) if deletes && random.below(50) > 0 => {
                    db.writer.delete(table, 0, Some(before)).unwrap();
                    continue;
                }
                Some(before) => db.writer.update(table, 0, Some(before), &after),
                None => db.writer.insert(table, 0, &after),
            };
            journalled.unwrap();
            rows.insert(id, new);
        }
        db.commit();
    }
    *db.rows("t") = rows.into_values().collect();
    drop(db);
    assert!(!rig.once().contains(&Event::OlderRows));
    assert!(rig.is_equal());
}
