//! Reads the sequences that a target needs in order to take over.

use std::collections::HashMap;

use tapline::Table;
use tokio_postgres::Row;

use super::scan::columns;
use super::server::Server;
use crate::Result;
use crate::decode::Wishes;
use crate::decode::postgres::namespace_on_target;
use crate::map::Mapper;
use crate::selection::Selection;
use crate::sequence::{DRAWN_BY, NumberedColumn, Sequence};

/// All that are no extension's.
const SEQUENCES: &str = "
    SELECT seqrelid, nspname::text, relname::text, seqrelid::regclass::text, seqincrement,
        format('AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s %s', seqtypid::regtype,
            seqincrement, seqmin, seqmax, seqstart, CASE WHEN seqcycle THEN 'CYCLE' END)
    FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relpersistence <> 't' AND NOT EXISTS (SELECT FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = seqrelid AND deptype = 'e')";

impl Server {
    /// Those that a request's tables draw from. One that no table draws from is selected by its name.
    pub(super) fn sequences(&self, requests: &[Mapper], wishes: Wishes) -> Result<Vec<Sequence>> {
        let all = self.query(SEQUENCES, &[])?;
        if all.is_empty() {
            return Ok(Vec::new());
        }
        let (tables, links) = (self.coverage()?.captured, self.query(DRAWN_BY, &[])?);
        let mut sequences = Vec::new();
        for mapper in requests {
            let included = tables.iter().filter(|table| mapper.includes(table));
            let included: HashMap<_, _> = included.map(|table| (table.number, table)).collect();
            let mut drawn: HashMap<u32, Vec<NumberedColumn>> = HashMap::new();
            for link in &links {
                let columns = drawn.entry(link.get(0)).or_default();
                if let Some(table) = included.get(&link.get(1)) {
                    columns.extend(counterparts(table, link, mapper, wishes)?);
                }
            }
            let request = mapper.request();
            let selection = Selection::new(&request.tables);
            for row in &all {
                let (namespace, name) = (namespace_on_target(row.get(1)), row.get::<_, &str>(2));
                let path = (namespace.as_ref()).map_or(name.into(), |it| format!("{it}.{name}"));
                let columns = match drawn.remove(&row.get(0)) {
                    Some(columns) if !columns.is_empty() => columns,
                    None if wishes.postgres_values && selection.includes(&path) => Vec::new(),
                    _ => continue,
                };
                let state = self.state_of(row.get(3))?;
                sequences.push(Sequence {
                    namespace: request.schema.clone().or(namespace),
                    name: request.prefix.clone().unwrap_or_default() + name,
                    options: row.get(5),
                    increment: row.get(4),
                    last_value: state.get(0),
                    is_called: state.get(1),
                    columns,
                });
            }
        }
        Ok(sequences)
    }

    fn state_of(&self, sequence: &str) -> Result<Row> {
        let read = format!("SELECT last_value, is_called FROM {sequence}");
        self.row(&read, &[]).map_err(|error| {
            let grant = format!("as a superuser: GRANT pg_read_all_data TO {}", self.role);
            error.with_next_step(grant)
        })
    }
}

/// What the column in a row of [`DRAWN_BY`] has become in the request's mirrors.
fn counterparts(
    table: &Table,
    link: &Row,
    mapper: &Mapper,
    wishes: Wishes,
) -> Result<Vec<NumberedColumn>> {
    let Some(source) = columns(table)
        .iter()
        .find(|it| it.name == link.get::<_, &str>(2))
    else {
        return Ok(Vec::new());
    };
    let decoder = mapper.decoder(table, wishes)?;
    let mirrors = decoder
        .schemas()
        .iter()
        .filter(|it| it.hints.role.is_mirror());
    let found = mirrors.filter_map(|schema| {
        let column = schema.columns.iter().find(|it| it.id == Some(source.id))?;
        Some(NumberedColumn {
            namespace: schema.namespace.clone(),
            table: schema.local_name().to_owned(),
            name: column.name.clone(),
            is_plain: link.get(3),
        })
    });
    Ok(found.collect())
}
