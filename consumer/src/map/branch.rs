//! Decodes a source table's records for one of its mappings.

use std::ops::Range;

use tapline::Partition;

use super::output::{Manner, Membership, Output};
use crate::changes::{Entry, Mark};
use crate::decode::{Decoder, Wishes};
use crate::{Action, Changes, Result, Schema};

const PASSES: Membership = (Some(true), Some(true));

pub(super) struct Branch {
    inner: Box<dyn Decoder>,
    schemas: Vec<Schema>,
    /// One for each of `schemas`. The first is that of the record's own row.
    outputs: Vec<Output>,
    /// For each of the inner decoder's tables, its outputs.
    spans: Vec<Range<usize>>,
    /// The only partition whose records it takes.
    partition: Option<u32>,
    /// Only names differ.
    is_plain: bool,
    manner: Manner,
    /// What the inner decoder made of the change in hand.
    rows: Vec<Entry>,
}

impl Branch {
    pub fn new(
        inner: Box<dyn Decoder>,
        (schemas, outputs, spans): (Vec<Schema>, Vec<Output>, Vec<Range<usize>>),
        partition: Option<u32>,
        wishes: Wishes,
    ) -> Self {
        Self {
            is_plain: spans.iter().all(|span| span.len() == 1)
                && outputs.iter().all(Output::is_plain),
            inner,
            schemas,
            outputs,
            spans,
            partition,
            manner: Manner {
                is_new: false,
                whole: wishes.whole,
                takes_nan: wishes.postgres_values,
            },
            rows: Vec::new(),
        }
    }

    /// `None` if the change needs no more work.
    #[inline]
    fn decode(
        &mut self,
        isn: u64,
        out: &mut Changes,
        decode: impl FnOnce(&mut dyn Decoder, &mut Changes) -> Result<()>,
    ) -> Result<Option<(Mark, Membership)>> {
        let is_other = |only| Partition::split(isn).is_some_and(|(number, _)| number != only);
        if self.partition.is_some_and(is_other) {
            return Ok(None);
        }
        let mark = out.mark();
        decode(&mut *self.inner, out)?;
        if self.is_plain {
            return Ok(None);
        }
        out.take_since(mark, &mut self.rows);
        // A record's child rows are where its own row is. That is written first, and deleted last.
        let own = match self.rows[..] {
            _ if self.spans.len() == 1 => None,
            [first, ..] if first.table == 0 => Some(first),
            [.., last] => Some(last),
            [] => None,
        };
        let membership = own.map_or(Ok(PASSES), |own| self.outputs[0].membership(&own, out))?;
        Ok(Some((mark, membership)))
    }

    /// Emits the rows in hand. `own` is what [`Self::decode`] found of a record with child tables.
    #[inline]
    fn emit(
        &mut self,
        (mark, own): (Mark, Membership),
        is_new: bool,
        out: &mut Changes,
    ) -> Result<()> {
        let manner = Manner {
            is_new,
            ..self.manner
        };
        let is_out = own.1 == Some(false) && (is_new || own.0 == Some(false));
        for entry in self.rows.iter().filter(|_| !is_out) {
            for table in self.spans[entry.table as usize].clone() {
                let output = &mut self.outputs[table];
                let membership = match table == 0 && self.spans.len() > 1 {
                    true => own,
                    false => output.membership(entry, out)?,
                };
                output.emit(table, entry, membership, manner, out)?;
            }
        }
        out.tidy_since(mark);
        Ok(())
    }
}

impl Decoder for Branch {
    fn schemas(&self) -> &[Schema] {
        &self.schemas
    }

    fn insert(&mut self, isn: u64, after: &[u8], out: &mut Changes) -> Result<()> {
        let decoded = self.decode(isn, out, |inner, out| inner.insert(isn, after, out))?;
        decoded.map_or(Ok(()), |decoded| self.emit(decoded, true, out))
    }

    fn update(
        &mut self,
        isn: u64,
        before: Option<&[u8]>,
        after: &[u8],
        out: &mut Changes,
    ) -> Result<()> {
        let update =
            |inner: &mut dyn Decoder, out: &mut Changes| inner.update(isn, before, after, out);
        let Some((mark, own)) = self.decode(isn, out, update)? else {
            return Ok(());
        };
        // The rows in hand are only those that differ, and a record comes and goes with them all.
        let is_difference = || self.rows.first().is_some_and(|own| own.old != own.row);
        match own {
            (Some(false), Some(true)) => self.insert(isn, after, out),
            (Some(true), Some(false)) => self.delete(isn, before, out),
            (None, Some(false)) => self.delete(isn, None, out),
            (None, _) if is_difference() => self.update(isn, None, after, out),
            _ => self.emit((mark, own), false, out),
        }
    }

    fn delete(&mut self, isn: u64, before: Option<&[u8]>, out: &mut Changes) -> Result<()> {
        let decoded = self.decode(isn, out, |inner, out| inner.delete(isn, before, out))?;
        if let Some((_, (None, _))) = decoded {
            let deletes = self
                .rows
                .iter_mut()
                .filter(|it| it.action == Action::Delete);
            deletes.for_each(|entry| entry.action = Action::DeleteIfPresent);
        }
        decoded.map_or(Ok(()), |decoded| self.emit(decoded, false, out))
    }
}
