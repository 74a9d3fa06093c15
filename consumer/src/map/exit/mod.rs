//! User exits: shows each mapped change to a library of the user's. `tapline_exit.h` is the manual.

mod call;
mod ffi;
mod instance;
mod library;
mod values;

use std::sync::Arc;

use crate::changes::Entry;
use crate::decode::{Decoder, Wishes};
use crate::{Action, Changes, Result, Schema};
use call::{Call, Record, Scratch};
use ffi::Described;
pub(crate) use instance::Boundaries;
use instance::Instance;
pub(super) use library::Library;

/// A decoder whose rows pass through an exit.
pub(super) struct Exited {
    library: Arc<Library>,
    /// That of the thread that decodes, once it does.
    instance: Option<Arc<Instance>>,
    inner: Box<dyn Decoder>,
    tables: Vec<Described>,
    is_whole: bool,
    rows: Vec<Entry>,
    scratch: Scratch,
}

impl Exited {
    /// `whole` is `inner` under [`Wishes::whole`]. It is asked only for what the exit looks at.
    pub fn new(
        library: Arc<Library>,
        source_table: &str,
        inner: Box<dyn Decoder>,
        whole: Box<dyn Decoder>,
        wishes: Wishes,
    ) -> Self {
        let tables = inner
            .schemas()
            .iter()
            .map(|it| Described::new(it, source_table));
        Self {
            library,
            instance: None,
            tables: tables.collect(),
            inner,
            is_whole: wishes.whole,
            rows: Vec::new(),
            scratch: Scratch::new(whole),
        }
    }

    #[inline(always)]
    fn pass(&mut self, record: &Record<'_>, out: &mut Changes) -> Result<()> {
        let mark = out.mark();
        record.decode(&mut *self.inner, out)?;
        out.take_since(mark, &mut self.rows);
        self.scratch.next_record();
        let instance = self
            .instance
            .get_or_insert_with(|| Instance::of(&self.library));
        let schemas = self.inner.schemas();
        for entry in &self.rows {
            let table = entry.table as usize;
            let schema = &schemas[table];
            if entry.action == Action::Truncate || !out.wanted.includes(schema) {
                out.push(table, entry.action, entry.old, entry.row);
                continue;
            }
            let mut call = Call::new(record, entry, schema, self.is_whole, &mut self.scratch, out);
            if instance.with_state(|state| state.on_change(&self.tables[table], &mut call))? {
                call.keep();
            }
        }
        Ok(())
    }
}

impl Decoder for Exited {
    fn schemas(&self) -> &[Schema] {
        self.inner.schemas()
    }

    fn insert(&mut self, isn: u64, after: &[u8], out: &mut Changes) -> Result<()> {
        self.pass(&Record::Insert(isn, after), out)
    }

    fn update(
        &mut self,
        isn: u64,
        before: Option<&[u8]>,
        after: &[u8],
        out: &mut Changes,
    ) -> Result<()> {
        self.pass(&Record::Update(isn, before, after), out)
    }

    fn delete(&mut self, isn: u64, before: Option<&[u8]>, out: &mut Changes) -> Result<()> {
        self.pass(&Record::Delete(isn, before), out)
    }
}
