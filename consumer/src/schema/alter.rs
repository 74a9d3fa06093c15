//! Works out how a target's table can follow a new definition and keep its rows.

use std::collections::{HashMap, HashSet};

use crate::schema::shape::{ColumnPart, Parts};
use crate::{Schema, Shape, Value};

/// So much of a name is kept in its alias, which every target must take.
const KEPT_NAME_BYTES: usize = 48;

/// A change to one column.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Alteration {
    /// Adds this column of the schema. Old rows get its default.
    Add(usize),
    /// Renames a column.
    Rename {
        /// The name that it has.
        from: String,
        /// The name that it gets.
        to: String,
    },
    /// Drops a column.
    Drop(String),
}

/// What makes two columns the same one: the source's id, or the name where it gives none.
#[derive(Eq, Hash, PartialEq)]
enum Identity<'a> {
    Id(u32),
    Name(&'a str),
}

fn identity(column: &ColumnPart) -> Identity<'_> {
    column.id.map_or(Identity::Name(&column.name), Identity::Id)
}

/// The steps from `held` to `new`: drops, then renames, then additions. No step gives a column the
/// name of another, whatever its letter case. `None` means that the table must be reloaded.
pub(crate) fn alterations(held: &Shape, new: &Schema) -> Option<Vec<Alteration>> {
    steps_between(&held.parts()?, &Parts::of(new), new)
}

/// The same for rows that need not be exact. They may be of another mapping, or of an earlier table
/// of the source's, whose columns are then known by name. No column is dropped: `new` is told of
/// those that stay behind, which make way for any that takes their name.
pub(crate) fn loose_alterations(
    held: &Shape,
    new: &mut Schema,
    is_same_table: bool,
) -> Option<Vec<Alteration>> {
    let (mut old, mut parts) = (held.parts()?, Parts::of(new));
    // Those of an earlier table have no ids.
    for former in old.former.iter_mut().filter(|former| former.id.is_none()) {
        let is_it = |column: &&ColumnPart| column.name == former.name && column.kind == former.kind;
        let is_free = |id: &u32| old.columns.iter().all(|column| column.id != Some(*id));
        former.id = (parts.columns.iter().find(is_it)).and_then(|column| column.id.filter(is_free));
    }
    old.columns.append(&mut old.former);
    if old.origin() != parts.origin() || !is_same_table {
        let has_other_rowids = parts.rowid.is_some() && held.number() != new.hints.number;
        if old.storage() != parts.storage() || has_other_rowids {
            return None;
        }
        (old.columns.iter_mut().chain(&mut parts.columns)).for_each(|column| column.id = None);
    }
    old.table.clone_from(&parts.table);
    let steps = steps_between(&old, &parts, new)?;
    let names = |parts: &Parts| {
        HashSet::<_>::from_iter(parts.columns.iter().map(|it| it.name.to_lowercase()))
    };
    let (wanted, mut kept) = (names(&parts), Vec::new());
    let mut taken = &wanted | &names(&old);
    for step in steps {
        let is_dropped = |column: &&ColumnPart| step == Alteration::Drop(column.name.clone());
        let Some(mut former) = old.columns.iter().find(is_dropped).cloned() else {
            kept.push(step);
            continue;
        };
        if wanted.contains(&former.name.to_lowercase()) {
            let to = free_alias(&former, &mut taken);
            let from = std::mem::replace(&mut former.name, to.clone());
            kept.push(Alteration::Rename { from, to });
        }
        new.hints.former.push(former);
    }
    Some(kept)
}

/// Gives the columns of `new` the names that they have in `held`, and a new one whose name is taken
/// there another. It tells whether any has changed.
pub(crate) fn keep_names(held: &Shape, new: &mut Schema) -> bool {
    let parts = Parts::of(new);
    let Some(old) = held.parts().filter(|old| old.origin() == parts.origin()) else {
        return false;
    };
    let known = old.columns.iter().chain(&old.former);
    let names: HashMap<_, _> = known.filter_map(|it| Some((it.id?, &it.name))).collect();
    let mut taken: HashSet<_> = names.values().map(|name| name.to_lowercase()).collect();
    let mut differs = false;
    for (column, part) in new.columns.iter_mut().zip(&parts.columns) {
        column.name = match part.id.map(|id| names.get(&id)) {
            Some(Some(&name)) => name.clone(),
            Some(None) if taken.contains(&part.name.to_lowercase()) => free_alias(part, &mut taken),
            _ => continue,
        };
        differs |= column.name != part.name;
    }
    differs
}

fn steps_between(old: &Parts, parts: &Parts, new: &Schema) -> Option<Vec<Alteration>> {
    let has_same_key = old
        .key_columns()
        .map(identity)
        .eq(parts.key_columns().map(identity));
    if old.table != parts.table || !has_same_key {
        return None;
    }
    let unmatched = old.columns.iter().map(|column| (identity(column), column));
    let mut unmatched: HashMap<_, _> = unmatched.collect();
    let (mut renames, mut additions, mut kept) = (Vec::new(), Vec::new(), 0);
    for (place, column) in parts.columns.iter().enumerate() {
        match unmatched.remove(&identity(column)) {
            None if new.columns[place].default == Value::Unchanged => return None,
            None => additions.push(Alteration::Add(place)),
            Some(earlier) if earlier.kind != column.kind => return None,
            // A hidden rowid is no column that SQLite could rename.
            Some(earlier) if parts.rowid == Some(place) && earlier.name != column.name => {
                return None;
            }
            Some(earlier) => {
                kept += usize::from(parts.rowid != Some(place));
                if earlier.name != column.name {
                    renames.push((earlier.name.clone(), column.name.clone()));
                }
            }
        }
    }
    // A table cannot be without columns, even for a moment.
    if kept == 0 {
        return None;
    }
    let is_dropped = |column: &&ColumnPart| unmatched.contains_key(&identity(column));
    let drops = old.columns.iter().filter(is_dropped);
    let drops = drops.map(|column| Alteration::Drop(column.name.clone()));
    Some(drops.chain(in_order(renames)).chain(additions).collect())
}

/// Frees each name before it is taken. Columns that trade names go by way of one of tapline's.
pub(crate) fn in_order(mut renames: Vec<(String, String)>) -> Vec<Alteration> {
    let mut steps = Vec::new();
    while !renames.is_empty() {
        let taken: HashSet<_> = renames
            .iter()
            .map(|(from, _)| from.to_lowercase())
            .collect();
        let is_free = |(from, to): &(String, String)| {
            let to = to.to_lowercase();
            !taken.contains(&to) || to == from.to_lowercase()
        };
        let (from, to) = match renames.iter().position(is_free) {
            Some(free) => renames.remove(free),
            None => {
                let aside = format!("_tapline_renamed_{}", steps.len());
                let (from, to) = renames.remove(0);
                renames.push((aside.clone(), to));
                (from, aside)
            }
        };
        steps.push(Alteration::Rename { from, to });
    }
    steps
}

pub(crate) fn free_alias(column: &ColumnPart, taken: &mut HashSet<String>) -> String {
    let mut aliases = (0..).map(|attempt| alias(column, attempt));
    let free = aliases.find(|alias| taken.insert(alias.to_lowercase()));
    free.expect("a table has few columns")
}

/// Another name for a column, which is the same whenever it is worked out.
pub(crate) fn alias(column: &ColumnPart, attempt: u32) -> String {
    let fits = |(at, c): &(usize, char)| at + c.len_utf8() <= KEPT_NAME_BYTES;
    let kept: String = column
        .name
        .char_indices()
        .take_while(fits)
        .map(|(_, c)| c)
        .collect();
    let checksum = crc32fast::hash(format!("{} {} {attempt}", column.name, column.kind).as_bytes());
    format!("{kept}_{checksum:08x}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Column, ColumnType};

    /// Columns by id and name, after a key that has no id.
    fn schema(columns: &[(u32, &str)]) -> Schema {
        let column = |&(id, name): &(u32, &str)| Column {
            id: Some(id),
            ..Column::new(name, ColumnType::Text)
        };
        let key = Column::new("isn", ColumnType::Integer);
        let columns = [key].into_iter().chain(columns.iter().map(column));
        Schema::new("t", columns.collect(), vec![0])
    }

    #[test]
    fn the_steps_lead_to_the_new_columns_and_no_name_is_ever_taken_twice() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut any = || {
            let (mut ids, mut names) = ([1, 2, 3, 4, 5], ["a", "b", "c", "d", "e"]);
            random.shuffle(&mut ids);
            random.shuffle(&mut names);
            let names = names.map(|n| {
                if random.bool() {
                    n.to_uppercase()
                } else {
                    n.into()
                }
            });
            let columns = ids.into_iter().zip(names.iter().map(String::as_str));
            schema(&Vec::from_iter(columns.take(random.usize(..=5))))
        };
        for _ in 0..2_000 {
            let (old, new) = (any(), any());
            let mut columns = old.columns.clone();
            for step in alterations(&old.shape(), &new).unwrap() {
                let place = |name: &str| columns.iter().position(|c| c.name == name).unwrap();
                match step {
                    Alteration::Add(added) => columns.push(new.columns[added].clone()),
                    Alteration::Drop(name) => drop(columns.remove(place(&name))),
                    Alteration::Rename { from, to } => {
                        let place = place(&from);
                        columns[place].name = to;
                    }
                }
                let names: HashSet<_> = columns.iter().map(|c| c.name.to_lowercase()).collect();
                assert_eq!(names.len(), columns.len());
            }
            assert_eq!(columns.len(), new.columns.len());
            assert!(new.columns.iter().all(|column| columns.contains(column)));
        }
    }

    #[test]
    fn what_changes_old_rows_needs_a_reload() {
        let held = schema(&[(1, "a")]).shape();
        let changes: [fn(&mut Schema); 6] = [
            |new| new.columns[1].kind = ColumnType::Blob,
            |new| new.columns[1].collation = Some("NOCASE".into()),
            |new| new.columns[2].default = Value::Unchanged,
            |new| new.key = vec![0, 1],
            |new| new.hints.number = Some(2),
            |new| new.hints.generation = Some("7".into()),
        ];
        for change in changes {
            let mut new = schema(&[(1, "a"), (2, "b")]);
            assert!(alterations(&held, &new).is_some());
            change(&mut new);
            assert!(alterations(&held, &new).is_none(), "{new:?}");
        }
        assert!(alterations(&Shape("key".into()), &schema(&[])).is_none());
    }
}
