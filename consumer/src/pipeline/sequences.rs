//! Which of a source's sequences the requests need, and what they are on the target.

use std::collections::HashMap;

use tapline::{Layout, Table};

use crate::decode::Wishes;
use crate::selection::Selection;
use crate::sequence::{NumberedColumn, Sequence};
use crate::source::Source;
use crate::{Mapper, Result};

/// Those that the requests' tables draw from. One that no table draws from is selected by its name.
pub(super) fn needed(
    source: &mut dyn Source,
    requests: &[Mapper],
    wishes: Wishes,
) -> Result<Vec<Sequence>> {
    let all = source.sequences()?;
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let (tables, mut found) = (source.tables()?, Vec::new());
    for mapper in requests {
        let included = tables.iter().filter(|table| mapper.includes(table));
        let included: HashMap<_, _> = included.map(|table| (table.number, table)).collect();
        let selection = Selection::new(&mapper.request().tables);
        for sequence in &all {
            let mut columns = Vec::new();
            for (table, column, is_plain) in &sequence.drawn_by {
                if let Some(table) = included.get(table) {
                    columns.extend(counterparts(table, column, *is_plain, mapper, wishes)?);
                }
            }
            let (namespace, name) = (sequence.namespace.as_ref(), &sequence.name);
            let path = namespace.map_or(name.clone(), |it| format!("{it}.{name}"));
            let is_named = wishes.postgres_values && selection.includes(&path);
            if !columns.is_empty() || sequence.drawn_by.is_empty() && is_named {
                found.push((mapper.request(), sequence, columns));
            }
        }
    }
    let states = source.sequence_states(&Vec::from_iter(found.iter().map(|it| it.1.number)))?;
    let sequences = found
        .into_iter()
        .filter_map(|(request, sequence, columns)| {
            let &(last_value, is_called) = states.get(&sequence.number)?;
            Some(Sequence {
                namespace: request.schema.clone().or(sequence.namespace.clone()),
                name: request.prefix.clone().unwrap_or_default() + &sequence.name,
                options: sequence.options.clone(),
                increment: sequence.increment,
                last_value,
                is_called,
                columns,
            })
        });
    Ok(sequences.collect())
}

/// What a column has become in the request's mirrors.
fn counterparts(
    table: &Table,
    column: &str,
    is_plain: bool,
    mapper: &Mapper,
    wishes: Wishes,
) -> Result<Vec<NumberedColumn>> {
    let Layout::Typed(columns) = &table.layout else {
        return Ok(Vec::new());
    };
    let Some(source) = columns.iter().find(|it| it.name == column) else {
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
            is_plain,
        })
    });
    Ok(found.collect())
}
