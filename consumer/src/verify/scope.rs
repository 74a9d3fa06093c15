//! Which of the target's tables are compared, and with what.

use std::sync::Arc;

use tapline::Table;

use super::{Options, Run, TableReport, Uncovered, check_stop};
use crate::map::Route;
use crate::selection::Selection;
use crate::source::{Chunk, Source};
use crate::{Kind, Mapper, Request, Result};

pub(super) struct Scope {
    selection: Selection,
    mappers: Vec<Mapper>,
}

/// What is compared, and what is not meant to equal the source.
type Routes = (Vec<(Arc<Table>, Route)>, Vec<Uncovered>);

impl Scope {
    pub fn new(options: &Options) -> Result<Self> {
        let mirror = [Request::default()];
        let requests = match options.requests.is_empty() {
            true => &mirror[..],
            false => &options.requests,
        };
        Ok(Self {
            selection: Selection::new(&options.tables),
            mappers: requests.iter().map(Mapper::new).collect::<Result<_>>()?,
        })
    }

    pub fn includes(&self, table: &str) -> bool {
        let takes_it = |mapper: &Mapper| Selection::new(&mapper.request().tables).includes(table);
        self.selection.includes(table) && self.mappers.iter().any(takes_it)
    }

    /// The tables that are wanted and not captured, and such partitions of wanted ones.
    pub fn uncovered(&self, source: &mut dyn Source) -> Result<Vec<(String, String)>> {
        let (mut uncovered, partitions) = (source.uncovered()?, source.partitions()?);
        let has_primary = |name: &String| {
            (partitions.iter())
                .any(|(secondary, primary)| secondary == name && self.includes(primary))
        };
        uncovered.retain(|(name, _)| self.includes(name) || has_primary(name));
        Ok(uncovered)
    }

    pub fn routes(&self, captured: &[Arc<Table>]) -> Result<Routes> {
        let names = Vec::from_iter(captured.iter().map(|table| table.name.clone()));
        self.selection.check(&names).map_err(|(_, error)| error)?;
        let (mut routes, mut skipped) = (Vec::new(), Vec::new());
        for mapper in &self.mappers {
            mapper.check(captured)?;
            let is_wanted =
                |it: &&Arc<Table>| self.selection.includes(&it.name) && mapper.includes(it);
            for table in captured.iter().filter(is_wanted) {
                for route in mapper.routes(table) {
                    let reason = match mapper.request().kind {
                        _ if !route.is_mirror(table) => "it is a change table or a queue",
                        Kind::Copy => "it is a copy, which is not kept up",
                        Kind::Changes => "it has only the changes, and no initial state",
                        Kind::Synchronize => {
                            routes.push((Arc::clone(table), route));
                            continue;
                        }
                    };
                    let decoder = route.decoder(table, Default::default());
                    let own = decoder.as_ref().map(|it| &it.schemas()[0]);
                    let name = own.map_or(&*table.name, |it| it.hints.role.shown_name(&it.name));
                    let (table, reason) = (name.to_owned(), reason.to_owned());
                    skipped.push(Uncovered { table, reason });
                }
            }
        }
        Ok((routes, skipped))
    }
}

impl Run<'_> {
    /// The reports for a table that the target rightly lacks, since it waits for its first row.
    pub(super) fn deferred(
        &mut self,
        table: &Table,
        route: &Route,
    ) -> Result<Option<Vec<TableReport>>> {
        if !route.request().defer_empty || self.view.held(table, route)?.is_some() {
            return Ok(None);
        }
        let decoder = route.decoder(table, self.view.target.abilities().into())?;
        let is_missing = |schema| matches!(self.view.target.forms(schema), Ok(None));
        let is_missing = decoder.schemas().iter().all(is_missing);
        let Some(mut scan) = self.source.scan(&table.name)?.filter(|_| is_missing) else {
            return Ok(None);
        };
        let (mut is_empty, mut chunk) = (true, Chunk::More);
        while is_empty && chunk == Chunk::More {
            check_stop(&self.stop)?;
            chunk = scan.next_chunk(&mut |_, _| {
                is_empty = false;
                Ok(())
            })?;
        }
        let report = |schema: &crate::Schema| {
            TableReport::new(&schema.name).conclude(0, self.view.position(), 0)
        };
        let is_proved = is_empty && chunk != Chunk::Redefined;
        Ok(is_proved.then(|| decoder.schemas().iter().map(report).collect()))
    }
}
