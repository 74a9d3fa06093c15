//! What the consumer knows of each source table, and of the target tables that it fills.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tapline::{Position, Table};

use crate::changes::Certainty;
use crate::decode::Decoder;
use crate::selection::Selection;
use crate::source::Span;
use crate::target::{HeldTable, Holdings};
use crate::{Error, ErrorKind, Schema};

pub(super) struct Followed {
    pub name: String,
    pub state: State,
    /// The source's number for it, as last seen.
    pub number: Option<u32>,
    /// Its tables on the target.
    pub held: Vec<HeldTable>,
    /// Whether the target has rows of it that are no longer kept up.
    pub is_abandoned: bool,
    /// The definitions met since it was loaded, the one in use last.
    pub versions: Vec<Version>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum State {
    /// It is not selected.
    Ignored,
    /// It waits for its scan, which will show the changes that pass meanwhile.
    Pending,
    /// It was scanned in this session, or found to be gone.
    Scanned(Span),
    /// It stands at the consumer's position.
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
    last: usize,
    /// The source table that fills each target table, by its name in lower case.
    owners: HashMap<String, usize>,
    constrained: HashSet<String>,
    selection: Selection,
}

impl Tables {
    pub fn new(holdings: Holdings, selection: Selection) -> Self {
        let mut tables = Self {
            all: Vec::new(),
            by_name: HashMap::new(),
            by_number: HashMap::new(),
            last: 0,
            owners: HashMap::new(),
            constrained: holdings.constrained,
            selection,
        };
        for held in holdings.tables {
            let index = tables.index(&held.source_table);
            tables.owners.insert(held.name.to_ascii_lowercase(), index);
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
            number: None,
            held: Vec::new(),
            is_abandoned: false,
            versions: Vec::new(),
        });
        self.all.len() - 1
    }

    pub fn set_number(&mut self, index: usize, number: u32) {
        self.all[index].number = Some(number);
        self.by_number.insert(number, index);
    }

    /// The table that is kept up under another name than a change to this number gives.
    #[inline]
    pub fn renamed_from(&self, index: usize, number: u32) -> Option<usize> {
        if self.all[index].number == Some(number) {
            return None;
        }
        let other = *self.by_number.get(&number)?;
        (self.all[other].number == Some(number) && self.all[other].is_current()).then_some(other)
    }

    pub fn is_constrained(&self, table: &str) -> bool {
        self.constrained.contains(&table.to_ascii_lowercase())
    }

    /// Another source table that fills one of these target tables, and that table's name.
    pub fn rival<'a>(&self, index: usize, schemas: &'a [Schema]) -> Option<(usize, &'a str)> {
        schemas.iter().find_map(|schema| {
            let owner = *self.owners.get(&schema.name.to_ascii_lowercase())?;
            (owner != index).then_some((owner, schema.name.as_str()))
        })
    }

    /// Notes that a source table now fills a target table.
    pub fn hold(&mut self, index: usize, schema: &Schema) {
        self.owners.insert(schema.name.to_ascii_lowercase(), index);
        let table = &mut self.all[index];
        let held = HeldTable {
            name: schema.name.clone(),
            source_table: table.name.clone(),
            shape: schema.shape(),
            current: true,
        };
        (table.held).retain(|old| !old.name.eq_ignore_ascii_case(&held.name));
        table.held.push(held);
    }

    /// Frees the names of a source table's target tables, and gives those tables.
    pub fn release(&mut self, index: usize) -> Vec<HeldTable> {
        let table = &mut self.all[index];
        table.versions.clear();
        table.is_abandoned |= !table.held.is_empty();
        for held in &table.held {
            self.owners.remove(&held.name.to_ascii_lowercase());
        }
        std::mem::take(&mut table.held)
    }
}

impl Followed {
    /// How a change at `position` relates to the target's rows. `None`: it is passed over.
    #[inline]
    pub fn certainty(&self, position: Position, otherwise: Certainty) -> Option<Certainty> {
        match self.state {
            State::Ignored | State::Pending => None,
            State::Scanned(span) if position <= span.start => None,
            State::Scanned(span) if position <= span.end => Some(Certainty::MayHave),
            State::Scanned(_) | State::Replicating => Some(otherwise),
        }
    }

    /// Whether the target has rows of it that stand at the consumer's position.
    pub fn is_current(&self) -> bool {
        self.held.iter().any(|held| held.current)
    }

    /// Whether the target has exactly these tables for it, and they are current.
    pub fn holds(&self, schemas: &[Schema]) -> bool {
        let current = || self.held.iter().filter(|held| held.current);
        let is_held = |schema: &Schema| {
            let shape = schema.shape();
            current().any(|held| held.name == schema.name && held.shape == shape)
        };
        current().count() == schemas.len() && schemas.iter().all(is_held)
    }
}

pub(crate) fn collision(first: &str, second: &str, target_table: &str) -> Error {
    let message =
        format!("{first:?} and {second:?} would both fill the target's table {target_table:?}");
    Error::new(ErrorKind::Mismatch, message).with_next_step("choose one of them with --tables")
}
