//! What the consumer knows of each source table, and of the target tables that it fills.

use std::collections::HashMap;
use std::sync::Arc;

use tapline::{Position, Table};

use super::unreadable::Unreadable;
use crate::decode::{Decoder, Wishes, wishes_of};
use crate::selection::Selection;
use crate::statistics::{Meter, TableSlot};
use crate::target::{Abilities, HeldTable};
use crate::{Error, ErrorKind, Schema};

pub(super) struct Followed {
    pub name: String,
    pub state: State,
    /// Where its changes are counted.
    pub slot: TableSlot,
    /// The source's number for it, as last seen.
    pub number: Option<u32>,
    /// Its tables on the target.
    pub held: Vec<HeldTable>,
    /// Whether the target has rows of it that are no longer kept up.
    pub is_abandoned: bool,
    /// Whether the host's advice on it has been reported.
    pub is_advised: bool,
    /// Whether it was kept up until its load was asked for.
    pub was_current: bool,
    /// The last transaction that changed its rows or defined it.
    pub changed_in: Option<Position>,
    /// The definitions met since it was loaded, the one in use last.
    pub versions: Vec<Version>,
    pub unreadable: Unreadable,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum State {
    /// It is not selected.
    Ignored,
    /// Its load takes care of the changes that pass meanwhile.
    Loading,
    /// It stands at the consumer's position, or the source did not have it when last asked.
    Replicating,
}

/// A definition that is ready for use.
pub(super) struct Version {
    pub definition: Arc<Table>,
    pub decoder: Box<dyn Decoder>,
    pub first_table: u32,
}

pub(super) struct Tables {
    pub all: Vec<Followed>,
    by_name: HashMap<String, usize>,
    by_number: HashMap<u32, usize>,
    /// By number, the tables that the source did not have under their names at the start.
    vanished: HashMap<u32, usize>,
    last: usize,
    /// The source table that fills each target table, by its folded name.
    owners: HashMap<String, usize>,
    abilities: Abilities,
    selection: Selection,
    meter: Arc<Meter>,
}

impl Tables {
    pub fn new(
        held: Vec<HeldTable>,
        selection: Selection,
        abilities: Abilities,
        meter: Arc<Meter>,
    ) -> Self {
        let mut tables = Self {
            all: Vec::new(),
            by_name: HashMap::new(),
            by_number: HashMap::new(),
            vanished: HashMap::new(),
            last: 0,
            owners: HashMap::new(),
            abilities,
            selection,
            meter,
        };
        for held in held {
            let index = tables.index(&held.source_table);
            tables.owners.insert(abilities.fold(&held.name), index);
            tables.all[index].held.push(held);
        }
        tables
    }

    /// The place of a source table in `all`, where it is added if it is new.
    #[inline]
    pub fn index(&mut self, name: &str) -> usize {
        if self.all.get(self.last).is_none_or(|last| last.name != name) {
            self.last = match self.by_name.get(name) {
                Some(&index) => index,
                None => self.add(name),
            };
        }
        self.last
    }

    fn add(&mut self, name: &str) -> usize {
        self.by_name.insert(name.to_owned(), self.all.len());
        self.all.push(Followed {
            name: name.to_owned(),
            state: match self.selection.includes(name) {
                true => State::Replicating,
                false => State::Ignored,
            },
            slot: self.meter.slot("", name),
            number: None,
            held: Vec::new(),
            is_abandoned: false,
            is_advised: false,
            was_current: false,
            changed_in: None,
            versions: Vec::new(),
            unreadable: Unreadable::default(),
        });
        self.all.len() - 1
    }

    pub fn set_number(&mut self, index: usize, number: u32) {
        self.all[index].number = Some(number);
        self.by_number.insert(number, index);
    }

    /// Notes that the source has no table of this name, though it may have renamed it.
    pub fn set_vanished(&mut self, index: usize) {
        let table = &mut self.all[index];
        table.number = table.held.first().and_then(|held| held.shape.number());
        (self.vanished).extend(table.number.map(|number| (number, index)));
    }

    /// The table that is kept up under another name than a change to this number gives.
    #[inline]
    pub fn renamed_from(&self, index: usize, number: u32) -> Option<usize> {
        let is_it = |&other: &usize| {
            other != index && self.all[other].number == Some(number) && self.all[other].is_current()
        };
        let vanished = self.vanished.get(&number).copied().filter(is_it);
        if vanished.is_some() || self.all[index].number == Some(number) {
            return vanished;
        }
        self.by_number.get(&number).copied().filter(is_it)
    }

    /// The form in which the target holds a table's rows.
    pub fn wishes(&self, index: usize) -> Wishes {
        match self.all[index].held.first() {
            Some(held) => wishes_of(&held.shape, self.abilities),
            None => self.abilities.into(),
        }
    }

    /// Another source table that fills one of these target tables, and that table's name.
    pub fn rival<'a>(&self, index: usize, schemas: &'a [Schema]) -> Option<(usize, &'a str)> {
        schemas.iter().find_map(|schema| {
            let owner = *self.owners.get(&self.abilities.fold(&schema.name))?;
            (owner != index).then_some((owner, schema.name.as_str()))
        })
    }

    /// Keeps the names of these target tables for a source table.
    pub fn reserve(&mut self, index: usize, schemas: &[Schema]) {
        let names = schemas
            .iter()
            .map(|schema| self.abilities.fold(&schema.name));
        self.owners.extend(names.map(|name| (name, index)));
    }

    /// Notes that a source table now fills a target table, under this schema.
    pub fn hold(&mut self, index: usize, schema: &Schema) {
        let held = HeldTable {
            name: schema.name.clone(),
            source_table: self.all[index].name.clone(),
            shape: schema.shape(),
            current: true,
        };
        self.hold_as(index, held);
    }

    pub fn hold_as(&mut self, index: usize, held: HeldTable) {
        let name = self.abilities.fold(&held.name);
        let table = &mut self.all[index];
        (table.held).retain(|old| self.abilities.fold(&old.name) != name);
        table.held.push(held);
        self.owners.insert(name, index);
    }

    /// Frees the names of a source table's target tables, and gives those tables.
    pub fn release(&mut self, index: usize) -> Vec<HeldTable> {
        let table = &mut self.all[index];
        table.versions.clear();
        table.unreadable = Unreadable::default();
        table.is_abandoned |= !table.held.is_empty();
        for held in &table.held {
            self.owners.remove(&self.abilities.fold(&held.name));
        }
        std::mem::take(&mut table.held)
    }

    /// Frees the names that were reserved for a table which is gone.
    pub fn unreserve(&mut self, index: usize) {
        self.owners.retain(|_, owner| *owner != index);
    }
}

impl Followed {
    /// Whether the target has rows of it that stand at the consumer's position.
    pub fn is_current(&self) -> bool {
        self.held.iter().any(|held| held.current)
    }
}

pub(crate) fn collision(first: &str, second: &str, target_table: &str) -> Error {
    let message =
        format!("{first:?} and {second:?} would both fill the target's table {target_table:?}");
    Error::new(ErrorKind::Mismatch, message).with_next_step("choose one of them with --tables")
}
