//! A decoded transaction on its way into the journal.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use pgrx::pg_sys::{Oid, TransactionId};
use tapline::Definition;

use crate::catalog::{self, Author};
use crate::commits::{Horizon, Pace};
use crate::ddl::{self, Invalidated};
use crate::describe::{Cause, Identity, Reload};
use crate::output::{Commit, Output};
use crate::row::{Encoder, Image, Tuple};
use crate::server::Lsn;
use crate::tables::{Leaf, Tables};

pub struct Capture {
    pub output: Output,
    pub horizon: Horizon,
    pub pace: Pace,
    tables: Tables,
    encoder: Encoder,
    before: Vec<u8>,
    after: Vec<u8>,
    is_new: bool,
    is_fence: bool,
    /// Relations that the transaction has rewritten.
    rewritten: BTreeSet<u32>,
    /// The tables that it has had reloaded, whose further changes are of no use.
    reloaded: HashSet<(u32, String)>,
    reloads: Vec<Definition>,
}

impl Capture {
    pub fn new(output: Output) -> Self {
        Self {
            output,
            horizon: Horizon::default(),
            pace: Pace::new(),
            tables: Tables::default(),
            encoder: Encoder::default(),
            before: Vec::new(),
            after: Vec::new(),
            reloads: Vec::new(),
            is_new: false,
            is_fence: false,
            rewritten: BTreeSet::new(),
            reloaded: HashSet::new(),
        }
    }

    #[inline]
    pub fn begin(&mut self, end: Lsn, xid: TransactionId) {
        self.is_new = self.output.begin(end);
        if self.is_new && self.output.refresh_filter(end) {
            // What is passed over must show in any snapshot that is taken once capture is back.
            self.horizon.await_visible(xid);
            self.output.refresh_filter(end);
        }
        self.is_fence = false;
        self.reloaded.clear();
        self.reloads.clear();
        self.tables.begin();
    }

    #[inline]
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn fence(&mut self) {
        self.is_fence = true;
    }

    pub fn rewrite(&mut self, relation: Oid) {
        self.rewritten.insert(relation.to_u32());
    }

    /// `None` if changes to the relation are not journalled.
    #[inline]
    fn leaf(&mut self, relation: Oid) -> Option<Rc<Leaf>> {
        let leaf = self.tables.leaf(relation, &mut self.output)?;
        let table = &leaf.root.table;
        let is_reloaded = |reloaded: &HashSet<_>| {
            !reloaded.is_empty() && reloaded.contains(&(table.number, table.name.clone()))
        };
        (!is_reloaded(&self.reloaded) && !self.output.passes_over(table)).then_some(leaf)
    }

    #[inline]
    pub fn insert(&mut self, relation: Oid, new: Option<Tuple>) {
        let Some(leaf) = self.leaf(relation) else {
            return;
        };
        let (after, definition) = (&mut self.after, leaf.root.definition);
        match new.and_then(|new| self.encoder.encode(&leaf, new, Image::Whole, after)) {
            Some(()) => (self.output).record(after.len(), |it| it.insert(definition, 0, after)),
            None => self.reload(Reload::of(&leaf.root.table, Cause::Value)),
        }
    }

    #[inline]
    pub fn update(&mut self, relation: Oid, old: Option<Tuple>, new: Option<Tuple>) {
        let Some(leaf) = self.leaf(relation) else {
            return;
        };
        // Without an old tuple, the key is as it was.
        let has_before = old.is_some() || !matches!(leaf.identity, Identity::Key);
        if has_before && !self.encode_before(&leaf, old) {
            return;
        }
        let (after, definition) = (&mut self.after, leaf.root.definition);
        let before = has_before.then_some(&self.before[..]);
        let bytes = before.map_or(0, <[u8]>::len);
        match new.and_then(|new| self.encoder.encode(&leaf, new, Image::After(old), after)) {
            Some(()) => self.output.record(bytes + after.len(), |writer| {
                writer.update(definition, 0, before, after)
            }),
            None => self.reload(Reload::of(&leaf.root.table, Cause::Value)),
        }
    }

    #[inline]
    pub fn delete(&mut self, relation: Oid, old: Option<Tuple>) {
        if let Some(leaf) = self.leaf(relation)
            && self.encode_before(&leaf, old)
        {
            let (before, definition) = (&self.before, leaf.root.definition);
            (self.output).record(before.len(), |it| it.delete(definition, 0, Some(before)));
        }
    }

    /// Has the table reloaded, and gives `false`, if the old tuple does not name the row.
    #[inline]
    fn encode_before(&mut self, leaf: &Leaf, old: Option<Tuple>) -> bool {
        let image = match &leaf.identity {
            Identity::Key => Image::Key,
            Identity::Full => Image::Whole,
            Identity::Lacking { advice } => {
                let cause = Cause::Identity(advice.clone());
                self.reload(Reload::of(&leaf.root.table, cause));
                return false;
            }
        };
        let encoded = old.and_then(|old| self.encoder.encode(leaf, old, image, &mut self.before));
        if encoded.is_none() {
            self.reload(Reload::of(&leaf.root.table, Cause::Value));
        }
        encoded.is_some()
    }

    /// A partitioned table comes with all its partitions.
    pub fn truncate(&mut self, relations: &[Oid]) {
        let all: HashSet<_> = relations.iter().collect();
        for class in relations.iter().filter_map(|oid| catalog::class(*oid)) {
            match self.tables.root_of(&class, &mut self.output) {
                Some(root) if self.output.passes_over(&root.table) => {}
                Some(root) if root.table.number == class.oid.to_u32() => {
                    self.tables.note_written(&root);
                    self.output.record(0, |it| it.truncate(root.definition));
                }
                Some(root) if !all.contains(&Oid::from(root.table.number)) => {
                    self.reload(Reload::of(&root.table, Cause::Partitions));
                }
                _ => {}
            }
        }
    }

    #[cold]
    fn reload(&mut self, reload: Reload) {
        if self.reloaded.insert((reload.number, reload.name.clone())) {
            let stub = self.output.store(&reload.stub());
            let stub = stub.unwrap_or_else(|error| pgrx::error!("{error}"));
            self.reloads.push(stub);
        }
    }

    /// At the end of a transaction that has changed the catalog.
    #[cold]
    pub fn follow_ddl(&mut self, author: &Author, invalidated: &Invalidated) {
        let rewritten = std::mem::take(&mut self.rewritten);
        let written = self.tables.written_and_stale().iter();
        let written = written.map(|root| root.table.number).collect();
        let effects = ddl::effects(author, invalidated, &rewritten, &written);
        for reload in effects.reloads {
            self.reload(reload);
        }
        for class in effects.changed {
            match self.tables.root_of(&class, &mut self.output) {
                Some(root) if self.tables.announce(&root) => {
                    self.output.record(0, |it| it.define(root.definition));
                }
                Some(_) => {}
                None => self.reload(Reload::new(&class, Cause::Value)),
            }
        }
    }

    #[inline]
    pub fn commit(&mut self, commit: &Commit) {
        if !self.tables.written_and_stale().is_empty() {
            self.check_written();
        }
        if self.is_fence || self.output.has_changes() || !self.reloads.is_empty() {
            // So all that is in the journal shows in a snapshot that a consumer takes later.
            self.horizon.await_visible(commit.xid);
            if !self.reloads.is_empty() {
                self.output.reload_first(&self.reloads, commit);
            }
            self.output.commit(commit);
            self.pace.count_commit();
        }
        for image in [&mut self.before, &mut self.after] {
            image.clear();
            image.shrink_to(1 << 20);
        }
    }

    /// Rows may have gone under a name that their table no longer has, or with a label that has
    /// been renamed. That need not be this transaction's doing: such DDL does not wait for it.
    #[cold]
    fn check_written(&mut self) {
        for then in self.tables.written_and_stale().to_vec() {
            let class = catalog::class(then.table.number.into());
            match class.and_then(|class| self.tables.root_of(&class, &mut self.output)) {
                Some(now) if now.table.name == then.table.name => {
                    if then.dependencies.differs_in_meaning(&now.dependencies) {
                        self.reload(Reload::of(&now.table, Cause::Type));
                    }
                }
                now => {
                    for root in [then].into_iter().chain(now) {
                        self.reload(Reload::of(&root.table, Cause::Renamed));
                    }
                }
            }
        }
    }
}
