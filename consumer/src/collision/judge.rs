//! Finds the changes of a set whose rows are missing or already there, and settles them.

use crate::changes::Entry;
use crate::set_aside::{Cause, Store};
use crate::target::distinct_runs;
use crate::target::name_row;
use crate::target::{Set, Transaction};
use crate::{Action, Changes, Error, ErrorKind, OnCollision, Request, Result, Row, Value};
use tapline::Position;

/// Writes sets under a request's policy for collisions.
pub(super) struct Judge<'a> {
    pub transaction: &'a mut Transaction,
    pub store: &'a mut Store,
    pub request: &'a Request,
    pub position: Position,
    /// How many collisions it has settled, and the key of the first.
    pub settled: u64,
    pub first_key: String,
    /// Whether the error that it gave is a collision that the policy stops at.
    pub has_stopped: bool,
    /// Whether that error names its row.
    pub has_named: bool,
}

/// The target's rows that a run's changes name, each in `values`.
#[derive(Default)]
struct Found {
    values: Changes,
    old: Vec<Option<Row>>,
    /// For an update of the key, another row that has the new one.
    in_the_way: Vec<Option<Row>>,
}

impl Judge<'_> {
    pub fn write(&mut self, set: &Set<'_>) -> Result<()> {
        let can_collide = match set.action {
            Action::Insert => !set.table.schema.key.is_empty(),
            action => matches!(action, Action::Update | Action::Delete),
        };
        if !can_collide {
            return self.transaction.write(set);
        }
        // Updates that pass unique values among rows must reach the target together.
        let mut waiting: Vec<Entry> = Vec::new();
        for run in distinct_runs(set) {
            if !set.distinct {
                self.write_settled(set, &mut waiting)?;
            }
            let found = self.find(&run)?;
            for (index, &entry) in run.entries.iter().enumerate() {
                let one = Set {
                    entries: &run.entries[index..=index],
                    ..run
                };
                let (old, in_the_way) = (found.old[index], found.in_the_way[index]);
                let action = match (set.action, old, in_the_way) {
                    (Action::Insert, None, _)
                    | (Action::Update | Action::Delete, Some(_), None) => Some(set.action),
                    _ => self.settle(&one, &found.values, old, in_the_way, &mut waiting)?,
                };
                let old = if action == Some(Action::Insert) {
                    entry.row
                } else {
                    entry.old
                };
                waiting.extend(action.map(|action| Entry {
                    action,
                    old,
                    ..entry
                }));
            }
        }
        self.write_settled(set, &mut waiting)
    }

    fn find(&mut self, run: &Set<'_>) -> Result<Found> {
        let mut found = Found::default();
        let mut look_for = |entries: &[Entry]| {
            let mut rows = vec![None; entries.len()];
            self.transaction
                .find(&Set { entries, ..*run }, &mut |index, values| {
                    let row = found.values.row(values.len());
                    (0..)
                        .zip(values)
                        .for_each(|(column, &value)| found.values.set(row, column, value));
                    rows[index] = Some(row);
                    Ok(())
                })?;
            Ok::<_, Error>(rows)
        };
        let (key, old) = (&run.table.schema.key, look_for(run.entries)?);
        let moves =
            |&index: &usize| !key.is_empty() && run.entries[index].old != run.entries[index].row;
        let moving = Vec::from_iter((0..run.entries.len()).filter(moves));
        let moved = moving.iter().map(|&index| run.entries[index]);
        let moved = Vec::from_iter(moved.map(|entry| Entry {
            old: entry.row,
            ..entry
        }));
        let others = if moved.is_empty() {
            Vec::new()
        } else {
            look_for(&moved)?
        };
        found.in_the_way = vec![None; old.len()];
        for (index, other) in moving.into_iter().zip(others) {
            // The target may take both spellings of a key for one.
            let is_itself = |other| {
                old[index].is_some_and(|old| found.values.are_same(old, other, key.iter().copied()))
            };
            found.in_the_way[index] = other.filter(|&other| !is_itself(other));
        }
        found.old = old;
        Ok(found)
    }

    /// Stores what loses, and gives what is to be done with the change's row.
    #[cold]
    fn settle(
        &mut self,
        one: &Set<'_>,
        found: &Changes,
        old: Option<Row>,
        in_the_way: Option<Row>,
        waiting: &mut Vec<Entry>,
    ) -> Result<Option<Action>> {
        let (entry, changes) = (one.entries[0], one.changes);
        let occupant = if one.action == Action::Insert {
            old
        } else {
            in_the_way
        };
        let (kind, reason) = match occupant {
            Some(_) => (ErrorKind::RowRejected, "the target has that row already"),
            None => (ErrorKind::RowMissing, "the target has no such row"),
        };
        let is_whole = changes.is_complete(entry.row);
        let (own, mut keep) = (
            changes.values(entry.row),
            Keep {
                judge: self,
                one,
                reason,
            },
        );
        match (keep.judge.request.on_collision, one.action, occupant) {
            (OnCollision::Stop, ..) => {
                (self.has_stopped, self.has_named) = (true, true);
                Err(name_row(Error::new(kind, reason), one, Some(self.position)))
            }
            // Both agree that there is no such row.
            (_, Action::Delete, _) => keep
                .store(Action::DeleteIfPresent, None, &own)
                .map(|()| None),
            (OnCollision::TargetWins, ..) => {
                let before = changes.values(entry.old);
                let before = (old.is_some() && entry.old != entry.row).then_some(&before[..]);
                let action = if is_whole && before.is_none() {
                    Action::Upsert
                } else {
                    Action::Update
                };
                keep.store(action, before, &own).map(|()| None)
            }
            (OnCollision::SourceWins, Action::Update, _) if old.is_none() && !is_whole => {
                let message =
                    "the target has no such row, and the source has not sent all its values";
                self.has_named = true;
                Err(name_row(
                    Error::new(kind, message),
                    one,
                    Some(self.position),
                ))
            }
            (OnCollision::SourceWins, _, None) => keep
                .store(Action::DeleteIfPresent, None, &own)
                .map(|()| Some(Action::Insert)),
            (OnCollision::SourceWins, action, Some(occupant)) => {
                keep.store(Action::Upsert, None, &found.values(occupant))?;
                if action == Action::Insert {
                    return Ok(Some(Action::Update));
                }
                waiting.push(Entry {
                    action: Action::Delete,
                    old: entry.row,
                    ..entry
                });
                Ok(Some(if old.is_some() {
                    Action::Update
                } else {
                    Action::Insert
                }))
            }
        }
    }

    fn write_settled(&mut self, set: &Set<'_>, waiting: &mut Vec<Entry>) -> Result<()> {
        if set.distinct && !set.table.constrained {
            waiting.sort_by_key(|entry| entry.action == Action::Insert);
        }
        for entries in waiting.chunk_by(|a, b| a.action == b.action) {
            let action = entries[0].action;
            self.transaction.write(&Set {
                action,
                entries,
                ..*set
            })?;
        }
        waiting.clear();
        Ok(())
    }
}

/// Keeps what has lost one collision.
struct Keep<'k, 'j, 's> {
    judge: &'k mut Judge<'j>,
    one: &'k Set<'s>,
    reason: &'static str,
}

impl Keep<'_, '_, '_> {
    fn store(
        &mut self,
        action: Action,
        before: Option<&[Value<'_>]>,
        row: &[Value<'_>],
    ) -> Result<()> {
        let (judge, schema) = (&mut *self.judge, &self.one.table.schema);
        let cause = match judge.request.on_collision {
            OnCollision::SourceWins => Cause::SourceWon,
            _ => Cause::TargetWon,
        };
        if judge.settled == 0 {
            judge.first_key = schema.describe_key(|column| row[column]);
        }
        judge.settled += 1;
        let (target, request) = (&mut **judge.transaction, &judge.request.name);
        let mut entry = judge.store.open(
            target,
            request,
            cause,
            judge.position,
            self.reason.to_owned(),
        )?;
        judge
            .store
            .add(target, &mut entry, schema, action, (before, row))
    }
}
