//! The mapping stage: between a source's rows and the tables that a request makes of them.
//!
//! Each mapping of a table is a `Route`. Its decoder is the source's own, then a `Branch` if rows
//! or names change, and then the user exit if there is one. A `Fan` joins the routes of one table.

mod branch;
mod exit;
mod expression;
mod fan;
mod layout;
mod memory;
mod output;
mod partitions;
mod route;
mod rules;
mod withheld;

use std::collections::HashSet;
use std::sync::Arc;

use tapline::Table;

use crate::decode::{self, Decoder, Wishes};
use crate::selection::Selection;
use crate::target::HeldTable;
use crate::{Error, ErrorKind, Progress, Request, Result, Schema, cited};
pub(crate) use exit::Boundaries;
use exit::Library;
use fan::Fan;
use memory::Memory;
pub(crate) use route::Route;
use rules::Rules;
pub(crate) use withheld::whole_rows_advice;

/// A request, made ready for use. Changes, loads and `verify` all get their decoders from it.
#[derive(Clone, Debug)]
pub struct Mapper(Arc<Prepared>);

#[derive(Debug)]
struct Prepared {
    request: Request,
    selection: Selection,
    rules: Vec<Rules>,
    exit: Option<Arc<Library>>,
    memory: Memory,
}

impl Mapper {
    /// Parses the request's expressions and loads its user exit.
    pub fn new(request: &Request) -> Result<Self> {
        if (request.schema.as_ref()).is_some_and(|it| it.is_empty() || it.contains('.')) {
            let error = Error::new(ErrorKind::Invalid, "a schema's name is empty or has a dot")
                .with_next_step("give a plain name, or leave `schema` out");
            return Err(error.of_setting(request.setting("schema")));
        }
        let rules = (0..request.mappings.len()).map(|place| Rules::new(request, place));
        let rules = rules.collect::<Result<_>>()?;
        let exit = request.exit.as_ref().map(Library::load).transpose();
        Ok(Self(Arc::new(Prepared {
            request: request.clone(),
            selection: Selection::new(&request.tables),
            rules,
            exit: exit.map_err(|error| error.of_setting(request.setting("exit")))?,
            memory: Memory::default(),
        })))
    }

    /// The request that it was made from.
    pub fn request(&self) -> &Request {
        &self.0.request
    }

    /// Whether the request takes a source table, or any partition of it.
    pub fn includes(&self, table: &Table) -> bool {
        let mut files = self.files(table).into_iter();
        files.any(|(name, _)| self.0.selection.includes(&name))
    }

    /// The names by which the request can select a table, each with the partition that it means.
    fn files(&self, table: &Table) -> Vec<(String, Option<u32>)> {
        if self.request().all_partitions || table.primary().is_none() {
            return vec![(table.name.clone(), None)];
        }
        let local = table.partitions().filter(|it| !it.is_remote);
        local.map(|it| (it.name, Some(it.number))).collect()
    }

    /// Refuses patterns and mappings that fit none of the source's tables.
    pub fn check(&self, tables: &[Arc<Table>]) -> Result<()> {
        let Prepared {
            request,
            selection,
            rules,
            ..
        } = &*self.0;
        for table in tables.iter().filter(|_| request.all_partitions) {
            for secondary in table.partitions().filter(|it| it.number != table.number) {
                self.refuse_secondary(
                    &secondary.name,
                    &table.name,
                    ", or set all_partitions = false",
                )?;
            }
        }
        let files = tables.iter().flat_map(|table| self.files(table));
        let names = Vec::from_iter(files.map(|(name, _)| name));
        selection.check(&names).map_err(|(pattern, error)| {
            let entry = Some(pattern.to_owned());
            error.of_setting(crate::Setting {
                entry,
                ..request.setting("tables")
            })
        })?;
        for rules in rules {
            let is_it = |name: &&String| rules.is_for(name) && selection.includes(name);
            let mapped = Vec::from_iter(names.iter().filter(is_it));
            crate::selection::refuse_twins(&rules.given.table, mapped.iter().copied()).map_err(
                |twins| {
                    let next_step = twins.next_step().unwrap_or_default();
                    rules.fault("table", None, &twins).with_next_step(next_step)
                },
            )?;
            if !mapped.is_empty() || self.is_for_a_child(rules, tables)? {
                continue;
            }
            return Err(match names.iter().any(|name| rules.is_for(name)) {
                true => rules
                    .fault("table", None, "the request does not select that table")
                    .with_next_step("add it to `tables`, or remove the mapping"),
                false => rules
                    .fault("table", None, "the source captures no such table")
                    .with_next_step("correct the name, or remove the mapping"),
            });
        }
        Ok(())
    }

    fn is_for_a_child(&self, rules: &Rules, tables: &[Arc<Table>]) -> Result<bool> {
        let wanted = rules.given.table.to_lowercase();
        for table in tables {
            for (name, _) in self.files(table) {
                if self.0.selection.includes(&name) && wanted.starts_with(&name.to_lowercase()) {
                    let file = decode::decoder(
                        &Table {
                            name,
                            ..Table::clone(table)
                        },
                        Wishes::default(),
                    )?;
                    if file.schemas()[1..].iter().any(|it| rules.is_for(&it.name)) {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    /// The ways in which a table goes to the target.
    pub(crate) fn routes(&self, table: &Table) -> Vec<Route> {
        let (mut routes, mut files) = (Vec::new(), self.files(table));
        files.retain(|(name, partition)| partition.is_none() || self.0.selection.includes(name));
        for (name, partition) in files {
            let rules = self.0.rules.iter().enumerate();
            let mappings = rules
                .filter(|(_, it)| it.is_for(&name))
                .map(|(index, _)| Some(index));
            let mut mappings = Vec::from_iter(mappings);
            if mappings.is_empty() {
                mappings.push(None);
            }
            routes.extend(mappings.into_iter().map(|mapping| Route {
                mapper: self.clone(),
                name: name.clone(),
                partition,
                mapping,
            }));
        }
        routes
    }

    /// The decoder that turns a table's records into rows of the request's target tables.
    pub fn decoder(&self, table: &Table, wishes: Wishes) -> Result<Box<dyn Decoder>> {
        self.decoder_as_held(table, wishes, &[])
    }

    /// The decoder that gives change tables, queues and events their whole rows.
    ///
    /// Those have a SQLite table's hidden rowid only where nothing else identifies a row.
    pub(crate) fn whole_decoder(
        &self,
        table: &Table,
        mut wishes: Wishes,
    ) -> Result<Box<dyn Decoder>> {
        (wishes.whole, wishes.rowid) = (true, true);
        let with_rowid = self.decoder(table, wishes)?;
        let has_other_key = |it: &Schema| it.without_rowid().is_some_and(|it| !it.key.is_empty());
        wishes.rowid = !with_rowid.schemas().iter().all(has_other_key);
        match wishes.rowid {
            true => Ok(with_rowid),
            false => self.decoder(table, wishes),
        }
    }

    /// Whether it makes a derived table of a source table. An error shows when that is decoded.
    pub(crate) fn derives_from(&self, table: &Table) -> bool {
        let decoder = self.decoder(table, Wishes::default());
        decoder.is_ok_and(|it| !it.schemas().iter().all(|it| it.hints.role.is_mirror()))
    }

    /// [`Self::decoder`] for tables that a target holds. It decides for each whether a hidden rowid stays.
    pub(crate) fn decoder_as_held(
        &self,
        table: &Table,
        wishes: Wishes,
        held: &[HeldTable],
    ) -> Result<Box<dyn Decoder>> {
        let (routes, rules) = (self.routes(table), &self.0.rules);
        let mapping = routes.iter().find_map(|route| route.mapping);
        self.0.memory.check_table(rules, table, mapping)?;
        let (mut branches, mut names) = (Vec::new(), HashSet::new());
        for route in &routes {
            let mut branch = route.decoder(table, wishes)?;
            let own = held.iter().find(|it| it.name == branch.schemas()[0].name);
            if let Some(rowid) = own.map(|it| it.shape.has_rowid())
                && rowid != wishes.rowid
            {
                branch = route.decoder(table, Wishes { rowid, ..wishes })?;
            }
            let mut shown = branch
                .schemas()
                .iter()
                .map(|it| it.hints.role.shown_name(&it.name));
            if let Some(twin) = shown.find(|name| !names.insert(name.to_lowercase())) {
                let cause = format!("two mappings would fill the target's table {}", cited(twin));
                let error = match route.mapping {
                    Some(index) => rules[index].fault("target", None, cause),
                    None => Error::new(ErrorKind::Invalid, cause),
                };
                return Err(error.with_next_step("give each a `target` of its own"));
            }
            branches.push(branch);
        }
        Ok(Fan::of(branches))
    }

    /// Learns from a target which columns have been left out, so that no rename lets them out.
    pub(crate) fn recall(&self, held: &[HeldTable]) {
        let shapes = held.iter().filter(|_| !self.0.rules.is_empty());
        for left_out in shapes.filter_map(|held| held.shape.parts()?.left_out) {
            self.0.memory.note(&left_out);
        }
    }

    /// Has the calls of the request's exit, and their time, counted in `progress`.
    pub fn count_exit_in(&self, progress: &Progress) {
        if let Some(library) = &self.0.exit {
            library.count_in(progress.meter.exits());
        }
    }

    /// What tells the request's exit of transactions, for the decoders that this thread uses.
    pub(crate) fn boundaries(&self, progress: &Progress) -> Option<Boundaries> {
        self.count_exit_in(progress);
        Boundaries::of(self.0.exit.as_ref()?)
    }
}

/// Makes requests ready for use.
pub(crate) fn mappers(requests: &[Request]) -> Result<Vec<Mapper>> {
    let mut names = HashSet::new();
    if let Some(twin) = requests.iter().find(|it| !names.insert(&it.name)) {
        let message = format!("two requests have the name {}", cited(&twin.name));
        return Err(Error::new(ErrorKind::Invalid, message).with_next_step("rename one of them"));
    }
    match requests {
        [] => Ok(vec![Mapper::new(&Request::default())?]),
        requests => requests.iter().map(Mapper::new).collect(),
    }
}
