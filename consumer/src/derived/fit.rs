//! Makes a derived table take the rows of a new definition, and lose nothing that it holds.
//!
//! No column is dropped or given another type. One that is no longer fed is *retired*, and gets
//! another name only if its own is needed.

use std::collections::HashSet;

use crate::schema::alter::{Alteration, alias, free_alias, in_order};
use crate::schema::shape::{ColumnPart, Parts};
use crate::schema::{Derivation, Role};
use crate::{Error, ErrorKind, Result, Schema, Shape, Value, cited};

/// Gives the schema the names that its columns will have in the held table, and the steps to there.
///
/// Without `may_rename` all columns keep the names under which this transaction has written them.
pub(crate) fn fit(held: &Shape, schema: &mut Schema, may_rename: bool) -> Result<Vec<Alteration>> {
    let new = Parts::of(schema);
    let (old, mut known) = known_columns(held, schema)?;
    if old.table != new.table {
        // The ids are those of another table of this name.
        known.iter_mut().for_each(|column| column.id = None);
    }
    let mut taken: HashSet<_> = known.iter().map(|c| c.name.to_lowercase()).collect();
    let ids: HashSet<_> = known.iter().filter_map(|column| column.id).collect();
    let mut take = |column: &ColumnPart| {
        let place = known.iter().position(|other| is_same(other, column));
        place.map(|place| known.remove(place).name)
    };
    let found: Vec<Option<String>> = new.columns.iter().map(&mut take).collect();
    let old_key = old.key_columns().map(|column| Some(&column.name));
    if !old_key.eq(new.key.iter().map(|&column| found[column].as_ref())) {
        return Err(unfit(
            schema,
            "is keyed by other columns than the source's table now is",
        ));
    }

    let wanted: HashSet<_> = new.columns.iter().map(|c| c.name.to_lowercase()).collect();
    let (mut renames, mut additions) = (Vec::new(), Vec::new());
    for column in known.iter_mut().filter(|_| may_rename) {
        if wanted.contains(&column.name.to_lowercase()) {
            let alias = free_alias(column, &mut taken);
            renames.push((std::mem::replace(&mut column.name, alias.clone()), alias));
        }
    }
    for (place, (column, found)) in schema.columns.iter_mut().zip(found).enumerate() {
        match found {
            Some(name) if !may_rename => column.name = name,
            Some(name) if name != column.name => renames.push((name, column.name.clone())),
            Some(_) => {}
            None => {
                if !may_rename && !taken.insert(column.name.to_lowercase()) {
                    column.name = free_alias(&new.columns[place], &mut taken);
                }
                // Only a column that the source has just added has its default in the older rows.
                let is_added =
                    old.table == new.table && column.id.is_some_and(|id| !ids.contains(&id));
                if !is_added || column.default == Value::Unchanged {
                    column.default = Value::Null;
                }
                additions.push(Alteration::Add(place));
            }
        }
    }
    if let Role::Derived { retired, .. } = &mut schema.hints.role {
        *retired = known;
    }
    Ok(in_order(renames).into_iter().chain(additions).collect())
}

/// The held shape, and all columns that the table has of tapline's.
fn known_columns(held: &Shape, schema: &Schema) -> Result<(Parts, Vec<ColumnPart>)> {
    let is_queue = |kind: &Derivation| *kind == Derivation::Queue;
    if let Some(parts) = held.parts()
        && let (Role::Derived { kind, retired, .. }, Role::Derived { kind: wanted, .. }) =
            (&parts.role, &schema.hints.role)
        && is_queue(kind) == is_queue(wanted)
    {
        let known = [&parts.columns[..], retired].concat();
        return Ok((parts, known));
    }
    Err(unfit(schema, "was made for another strategy"))
}

fn is_same(known: &ColumnPart, new: &ColumnPart) -> bool {
    known.kind == new.kind
        && match (known.id, new.id) {
            (Some(known), Some(new)) => known == new,
            _ => known.name == new.name || known.name == alias(new, 0),
        }
}

fn unfit(schema: &Schema, fault: &str) -> Error {
    let message = format!("the target's table {} {fault}", cited(&schema.name));
    Error::new(ErrorKind::Mismatch, message)
        .with_next_step("rename or drop that table, or give the mapping another `target`")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::derived::layout::marks_schema;
    use crate::{Column, ColumnType};

    /// The table is a list of names, each with the definition's column whose values it holds.
    #[test]
    fn no_definition_drops_a_column_or_writes_into_that_of_another() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..200 {
            let mut held = marks_schema("t", None).shape();
            let mut table: Vec<(String, (Option<u32>, ColumnType))> = Vec::new();
            for _ in 0..8 {
                let (mut ids, mut names) = ([1, 2, 3, 4], ["a", "b", "c", "d"]);
                random.shuffle(&mut ids);
                random.shuffle(&mut names);
                let mut wanted = marks_schema("t", None);
                let own = wanted.columns.len();
                for (id, name) in ids.into_iter().zip(names).take(random.usize(..=4)) {
                    let kind = if random.u8(..4) == 0 {
                        ColumnType::Blob
                    } else {
                        ColumnType::Text
                    };
                    let id = Some(id);
                    wanted.columns.push(Column {
                        id,
                        ..Column::new(name, kind)
                    });
                }
                let (mut schema, may_rename) = (wanted.clone(), random.bool());
                for step in fit(&held, &mut schema, may_rename).unwrap() {
                    match step {
                        Alteration::Add(at) => {
                            let Column { name, id, kind, .. } = schema.columns[at].clone();
                            table.push((name, (id, kind)));
                        }
                        Alteration::Rename { from, to } if may_rename => {
                            table.iter_mut().find(|(name, _)| *name == from).unwrap().0 = to;
                        }
                        step => panic!("{step:?}"),
                    }
                    let names: HashSet<_> = table.iter().map(|(name, _)| name).collect();
                    assert_eq!(names.len(), table.len());
                }
                for (column, wanted) in schema.columns.iter().zip(&wanted.columns).skip(own) {
                    assert!(
                        table.contains(&(column.name.clone(), (wanted.id, wanted.kind.clone())))
                    );
                    assert!(!may_rename || column.name == wanted.name);
                }
                held = schema.shape();
                // A transaction that is read again must find all done.
                assert_eq!(fit(&held, &mut wanted, may_rename).unwrap(), []);
            }
        }
    }
}
