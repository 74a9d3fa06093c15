//! Where to find the value that a column has in rows that are older than it.
//!
//! Only leaves hold such values, and when a column is added all get the same. But each loses it
//! when it is rewritten, so it takes a search of all partitions to know that there is none.

use std::collections::HashMap;

use pgrx::pg_sys::Oid;

use crate::catalog::{self, Attribute, Class};

/// The outcome of those searches, since every new partition has its root described anew.
#[derive(Default)]
pub struct Holders(HashMap<Column, Option<Oid>>);

/// A root, its row type in case the oid is used again, and a column's number.
type Column = (Oid, Oid, i16);

impl Holders {
    /// By the names of the root's `columns`: a leaf that holds a value, and its column there.
    pub fn find(
        &mut self,
        root: &Class,
        columns: &[Attribute],
    ) -> HashMap<String, (Oid, Attribute)> {
        let key = |column: &Attribute| (root.oid, root.row_type, column.number);
        let known = columns.iter().map(|it| self.0.get(&key(it)).copied());
        if let Some(known) = known.collect::<Option<Vec<_>>>() {
            let found = search(known.iter().flatten().copied());
            let mut pairs = columns.iter().zip(&known);
            if pairs.all(|(column, leaf)| leaf.is_none() || found.contains_key(&column.name)) {
                return found;
            }
        }
        let leaves = super::leaves(root);
        let found = search(leaves.iter().map(|leaf| leaf.oid));
        if leaves.len() > 1 {
            let holder = |it: &Attribute| (key(it), found.get(&it.name).map(|(leaf, _)| *leaf));
            self.0.extend(columns.iter().map(holder));
        }
        found
    }
}

fn search(leaves: impl Iterator<Item = Oid>) -> HashMap<String, (Oid, Attribute)> {
    let mut found = HashMap::new();
    for leaf in leaves {
        for attribute in catalog::attributes(leaf) {
            if attribute.has_missing {
                (found.entry(attribute.name.clone())).or_insert((leaf, attribute));
            }
        }
    }
    found
}
