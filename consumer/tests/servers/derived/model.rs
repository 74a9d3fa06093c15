//! Random changes, while consumers are cut off, stopped, and told to reload or to fall behind.
//! The change table must have each change once and in order, and the queue each record in its place.

use std::collections::{BTreeMap, HashMap, VecDeque};

use fastrand::Rng;
use tapline_consumer::Strategy::{Mirror, TransactionalCdc};
use tapline_testbed::{Fault, Trigger};

use super::{mapping, queue};
use crate::on_every_target;
use crate::rig::{Kind, Rig, seed, sized};

on_every_target!(each_change_is_there_once_and_each_record_in_its_place);

#[derive(Default)]
struct Model {
    rows: BTreeMap<u8, u32>,
    history: Vec<String>,
    /// Keys are reused as soon as they are free, and each record has a number of its own.
    queue: VecDeque<(u8, u32)>,
    serial: u32,
}

impl Model {
    fn statement(&mut self, random: &mut Rng) -> String {
        self.serial += 1;
        let (id, other, v) = (random.u8(..8), random.u8(..8), self.serial);
        if random.bool() {
            let is_free = |key: &u8| self.queue.iter().all(|(taken, _)| taken != key);
            return match (0..20)
                .find(is_free)
                .filter(|_| random.u8(..5) < 3 || self.queue.is_empty())
            {
                Some(key) => {
                    self.queue.push_back((key, v));
                    format!("INSERT INTO q VALUES ({key}, {v})")
                }
                None => format!(
                    "DELETE FROM q WHERE id = {}",
                    self.queue.pop_front().unwrap().0
                ),
            };
        }
        let Some(old) = self.rows.remove(&id) else {
            self.rows.insert(id, v);
            self.history.push(format!("insert|{id}|{v}"));
            return format!("INSERT INTO t VALUES ({id}, {v})");
        };
        if random.u8(..3) == 0 {
            self.history.push(format!("delete|{id}|{old}"));
            return format!("DELETE FROM t WHERE id = {id}");
        }
        let new = if self.rows.contains_key(&other) {
            id
        } else {
            other
        };
        self.rows.insert(new, v);
        self.history
            .extend([format!("before|{id}|{old}"), format!("update|{new}|{v}")]);
        format!("UPDATE t SET id = {new}, v = {v} WHERE id = {id}")
    }

    /// Each transaction also ticks the clock, with the length of the history at its end.
    fn write(&mut self, rig: &Rig, random: &mut Rng, transactions: usize) {
        for _ in 0..transactions {
            let statements = Vec::from_iter((0..random.u8(1..6)).map(|_| self.statement(random)));
            let tick = format!(
                "INSERT INTO clock VALUES ({}, {})",
                self.serial,
                self.history.len()
            );
            rig.source
                .commit(&format!("{}; {tick}", statements.join("; ")));
        }
    }
}

fn each_change_is_there_once_and_each_record_in_its_place(kind: Kind) {
    let mut random = Rng::with_seed(seed());
    (0..sized(1, 30)).for_each(|_| one_history(kind, &mut random));
}

fn one_history(kind: Kind, random: &mut Rng) {
    let tables = ["t", "q", "clock"]
        .map(|name| format!("CREATE TABLE {name}(id INTEGER PRIMARY KEY, v INT);"));
    let (mut rig, mut model) = (Rig::new(kind, &tables.concat()), Model::default());
    let changes = ["t", "clock"].map(|table| mapping(table, TransactionalCdc));
    rig.request().mappings = [&changes[..], &[mapping("t", Mirror), queue("q")]].concat();
    rig.request().allow_queue_file = true;
    let proxy = (kind != Kind::Sqlite).then(|| rig.proxy());
    rig.once();

    let mut places = HashMap::new();
    let watcher = rig.target.watch(move |client| {
        let due =
            client.number("SELECT coalesce(max(v), 0) FROM clock_cdc WHERE _operation = 'insert'");
        let rows = client.number("SELECT count(*) FROM t_cdc WHERE _sequence IS NOT NULL");
        assert_eq!(rows, due, "a transaction is not whole");
        let mut last = 0;
        for row in client.lines("SELECT v, _queue_key FROM q ORDER BY _queue_key") {
            let (v, key) = row.split_once('|').unwrap();
            assert!(
                std::mem::replace(&mut last, v.parse().unwrap()) < last,
                "{v} is out of order"
            );
            assert_eq!(places.entry(v.to_owned()).or_insert(key.to_owned()), key);
        }
    });
    for round in 0..5 {
        rig = rig.parallel(random.usize(1..=3));
        let backlog = random.choice([0, 3, 100]).unwrap();
        model.write(&rig, random, backlog);
        rig.options.steering = Default::default();
        let (mut running, steering) = (rig.start(), rig.options.steering.clone());
        if round % 2 == 1 {
            // The backlog of a stopped request must outlast a reload.
            running.wait_for_event("caught_up");
            steering.set_stopped(&["r".into()]).unwrap();
            model.write(&rig, random, 10);
            steering.reload("r", &[]).unwrap();
            steering.set_stopped(&[]).unwrap();
        }
        if let Some(proxy) = &proxy {
            let fault = random
                .choice([Fault::LoseRequest, Fault::LoseReply])
                .unwrap();
            proxy.trap(Trigger::After(random.usize(..150)), fault);
        }
        for _ in 0..random.u8(..4) {
            let transactions = random.choice([1, 2, 20]).unwrap();
            model.write(&rig, random, transactions);
            let tick = format!("SELECT 1 FROM clock_cdc WHERE id = {}", model.serial);
            running.wait_until("it is applied", |_| !rig.target.lines(&tick).is_empty());
        }
        model.write(&rig, random, 5);
        running.stop();
    }
    rig.once();
    watcher.finish();
    rig.assert_equal(&["t"]);
    let queued = Vec::from_iter(model.queue.iter().map(|(id, v)| format!("{id}|{v}")));
    assert_eq!(
        rig.target.lines("SELECT id, v FROM q ORDER BY _queue_key"),
        queued
    );
    check_history(&rig, &model);
}

/// Each initial state must be what the changes before it lead to.
fn check_history(rig: &Rig, model: &Model) {
    let history = rig.history("t_cdc", "id, v", 1);
    assert_eq!(
        rig.target.lines("SELECT max(_change) FROM t_cdc"),
        [history.len().to_string()]
    );
    let (mut changes, mut rows, mut reloads) = (Vec::new(), Vec::new(), 0);
    for (place, line) in history.iter().enumerate() {
        let (operation, row) = line.split_once('|').unwrap();
        match operation {
            "reload" => {
                let loaded = history[place + 1..]
                    .iter()
                    .map_while(|it| it.strip_prefix("load|"));
                let mut loaded = Vec::from_iter(loaded);
                loaded.sort_unstable();
                rows.sort_unstable();
                assert_eq!(loaded, rows, "at {place}");
                reloads += 1;
                continue;
            }
            "load" => continue,
            "insert" | "update" => rows.push(row),
            _ => rows.retain(|other| *other != row),
        }
        changes.push(line.clone());
    }
    assert_eq!(changes, model.history);
    assert!(reloads >= 2);
}
