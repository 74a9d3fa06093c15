//! What the worker knows of the relations that it has met, until the server says it is stale.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use pgrx::pg_sys::Oid;
use tapline::{Definition, Table};

use crate::catalog::{self, Basis, Class};
use crate::describe::{self, Dependencies, Holders, Identity};
use crate::output::Output;
use crate::server::Local;
use crate::value::Form;

/// Beyond this many stale entries it is as cheap to forget all.
const MAX_STALE: usize = 10_000;

/// The server invalidates at any catalog access, so also while [`Tables`] is in use.
static STALE: Local<BTreeSet<Basis>> = Local::new(BTreeSet::new());

pub fn invalidate(basis: Basis) {
    STALE.with(|stale| match stale.len() < MAX_STALE {
        true => stale.insert(basis),
        false => stale.insert(Basis::Everything),
    });
}

/// A table as the journal has it: a plain one, or the root of a partitioned one.
pub struct Root {
    pub table: Table,
    pub definition: Definition,
    forms: Vec<Form>,
    pub dependencies: Dependencies,
    /// The last transaction that wrote to it, by [`Tables::transaction`].
    written_in: Cell<u64>,
}

/// A relation that holds rows: a plain table, or a partition.
pub struct Leaf {
    pub root: Rc<Root>,
    pub identity: Identity,
    /// In the root's order.
    pub columns: Vec<LeafColumn>,
    /// Itself, and the partitioned tables above it.
    lineage: Vec<Basis>,
}

pub struct LeafColumn {
    /// Its place in the leaf's tuples.
    pub index: usize,
    pub form: Form,
    pub in_key: bool,
}

#[derive(Default)]
pub struct Tables {
    roots: BTreeMap<u32, Rc<Root>>,
    leaves: BTreeMap<u32, Rc<Leaf>>,
    uncaptured: BTreeSet<u32>,
    /// All that roots and leaves rest on. Most invalidations are of other things.
    bases: BTreeSet<Basis>,
    announced: BTreeMap<u32, Definition>,
    holders: Holders,
    transaction: u64,
    written_and_stale: Vec<Rc<Root>>,
}

impl Tables {
    #[inline]
    pub fn begin(&mut self) {
        self.transaction += 1;
        self.written_and_stale.clear();
    }

    #[inline]
    fn refresh(&mut self) {
        if !STALE.with(|stale| stale.is_empty()) {
            self.forget(&STALE.with(std::mem::take));
        }
    }

    #[cold]
    fn forget(&mut self, stale: &BTreeSet<Basis>) {
        self.uncaptured.clear();
        let everything = stale.contains(&Basis::Everything);
        if !everything && !stale.iter().any(|basis| self.bases.contains(basis)) {
            return;
        }
        self.bases
            .retain(|basis| !everything && !stale.contains(basis));
        let is_stale = |bases: &[Basis]| everything || bases.iter().any(|it| stale.contains(it));
        let written = &mut self.written_and_stale;
        self.roots.retain(|_, root| {
            let is_stale = is_stale(&root.dependencies.bases);
            if is_stale
                && root.written_in.get() == self.transaction
                && !written.iter().any(|it| it.definition == root.definition)
            {
                written.push(Rc::clone(root));
            }
            !is_stale
        });
        self.leaves.retain(|_, leaf| {
            self.roots.contains_key(&leaf.root.table.number) && !is_stale(&leaf.lineage)
        });
    }

    /// The tables that this transaction has written to, as they were then, if their catalog
    /// entries may have changed since.
    #[inline]
    pub fn written_and_stale(&mut self) -> &[Rc<Root>] {
        self.refresh();
        &self.written_and_stale
    }

    #[inline]
    pub fn note_written(&self, root: &Root) {
        root.written_in.set(self.transaction);
    }

    /// Tells whether the definition differs from the last that was announced.
    pub fn announce(&mut self, root: &Root) -> bool {
        self.announced.insert(root.table.number, root.definition) != Some(root.definition)
    }

    /// For a relation that is being written to.
    #[inline]
    pub fn leaf(&mut self, relation: Oid, output: &mut Output) -> Option<Rc<Leaf>> {
        self.refresh();
        let leaf = match self.leaves.get(&relation.to_u32()) {
            Some(known) => Rc::clone(known),
            None if self.uncaptured.contains(&relation.to_u32()) => return None,
            None => self.learn_leaf(relation, output)?,
        };
        self.note_written(&leaf.root);
        Some(leaf)
    }

    #[cold]
    fn learn_leaf(&mut self, relation: Oid, output: &mut Output) -> Option<Rc<Leaf>> {
        let class = catalog::class(relation)?;
        let Some(root) = self.root_of(&class, output) else {
            self.uncaptured.insert(relation.to_u32());
            return None;
        };
        // A partition has its root's columns, but maybe in another order.
        let own = catalog::attributes(relation);
        let own: BTreeMap<_, _> = own.iter().map(|it| (&it.name, it.number)).collect();
        let column = |(column, form): (&tapline::Column, &Form)| LeafColumn {
            index: own[&column.name] as usize - 1,
            form: *form,
            in_key: column.key.is_some(),
        };
        let columns = root.table.columns().iter().zip(&root.forms);
        let lineage = describe::lineage(&class).map(|it| Basis::Relation(it.oid.to_u32()));
        let leaf = Rc::new(Leaf {
            identity: describe::identity(&class, &root.table),
            columns: columns.map(column).collect(),
            lineage: lineage.collect(),
            root,
        });
        self.bases.extend(&leaf.lineage);
        self.leaves.insert(relation.to_u32(), Rc::clone(&leaf));
        Some(leaf)
    }

    /// The table under which the relation's rows are journalled.
    pub fn root_of(&mut self, class: &Class, output: &mut Output) -> Option<Rc<Root>> {
        self.refresh();
        let class = describe::covering_root(class)?;
        if let Some(known) = self.roots.get(&class.oid.to_u32()) {
            return Some(Rc::clone(known));
        }
        let description = describe::table(&class, &mut self.holders).ok()?;
        let root = Rc::new(Root {
            definition: output.store(&description.table).ok()?,
            table: description.table,
            forms: description.forms,
            dependencies: description.dependencies,
            written_in: Cell::new(0),
        });
        self.bases.extend(&root.dependencies.bases);
        self.roots.insert(root.table.number, Rc::clone(&root));
        Some(root)
    }
}
