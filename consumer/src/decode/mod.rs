//! Turns the images in the journal into rows of target tables.

mod default;
pub mod fdt;
mod key;
pub mod postgres;
mod typed;

use tapline::{Change, Layout, Operation, Table};

use crate::changes::Certainty;
use crate::{Action, Changes, Error, ErrorKind, Result, Schema, cited};

/// Decodes the records of one source table, which may become rows of several target tables.
pub trait Decoder: Send {
    /// The target tables, the parent first. Rows are emitted with an index into this.
    fn schemas(&self) -> &[Schema];

    /// Emits the rows of a new record.
    fn insert(&mut self, isn: u64, after: &[u8], out: &mut Changes) -> Result<()>;

    /// Emits what turns the rows of `before`, or of any record with this ISN, into those of `after`.
    fn update(
        &mut self,
        isn: u64,
        before: Option<&[u8]>,
        after: &[u8],
        out: &mut Changes,
    ) -> Result<()>;

    /// Emits what removes the rows of `before`, or of any record with this ISN.
    fn delete(&mut self, isn: u64, before: Option<&[u8]>, out: &mut Changes) -> Result<()>;
}

/// The form in which a target wants a table's rows.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Wishes {
    /// PostgreSQL's values stay as that sends them.
    pub postgres_values: bool,
    /// Tables keep their PostgreSQL schemas, as they also do with `postgres_values`.
    pub namespaces: bool,
    /// A SQLite table keeps its hidden rowid, as its key.
    pub rowid: bool,
    /// An update that has a before image gives its old row too, even if the key stays, and a delete
    /// all of its row. What the source has not sent is [`Unchanged`](crate::Value::Unchanged).
    pub whole: bool,
}

impl Wishes {
    pub(crate) fn has_namespaces(self) -> bool {
        self.postgres_values || self.namespaces
    }
}

impl Default for Wishes {
    fn default() -> Self {
        Self {
            postgres_values: false,
            namespaces: false,
            rowid: true,
            whole: false,
        }
    }
}

/// The decoder for a definition.
pub fn decoder(table: &Table, wishes: Wishes) -> Result<Box<dyn Decoder>> {
    match &table.layout {
        _ if postgres::is_its_table(table) => Ok(Box::new(postgres::Rows::new(table, wishes)?)),
        Layout::Typed(columns) => Ok(Box::new(typed::Typed::new(table, columns, wishes))),
        Layout::Fdt { .. } => fdt::decoder_for(table, wishes),
    }
}

/// Emits the rows of a change, as `out` has been routed.
#[inline]
pub(crate) fn decode(
    decoder: &mut dyn Decoder,
    change: &Change<'_>,
    out: &mut Changes,
) -> Result<()> {
    let (isn, certainty) = (change.isn, out.certainty());
    // A record's before image says which child rows the target has only if the target is exact.
    let by_isn = certainty != Certainty::Exact && matches!(change.table.layout, Layout::Fdt { .. });
    let before = change.before.filter(|_| !by_isn);
    let after = || {
        let message = || {
            format!(
                "a change to {} has no after image",
                cited(&change.table.name)
            )
        };
        (change.after).ok_or_else(|| Error::new(ErrorKind::Record, message()))
    };
    let first_row = out.entries.len();
    match change.operation {
        Operation::Insert if by_isn && certainty == Certainty::MayHave => {
            decoder.update(isn, None, after()?, out)?;
        }
        Operation::Insert => decoder.insert(isn, after()?, out)?,
        Operation::Update => decoder.update(isn, before, after()?, out)?,
        Operation::Delete => decoder.delete(isn, before, out)?,
        Operation::Truncate => {
            let nothing = out.row(0);
            (0..decoder.schemas().len()).for_each(|t| out.emit(t, Action::Truncate, nothing));
        }
        Operation::Reload | Operation::Define => {}
    }
    // Without a key, nothing tells whether a scanned row already shows this change.
    if certainty == Certainty::MayHave && out.entries.len() > first_row {
        out.spoils_scan |= decoder.schemas().iter().any(|schema| schema.key.is_empty());
    }
    Ok(())
}
