//! One source table that goes to the target in several ways.

use crate::decode::Decoder;
use crate::{Changes, Result, Schema};

pub(super) struct Fan {
    branches: Vec<Box<dyn Decoder>>,
    schemas: Vec<Schema>,
}

impl Fan {
    pub fn of(mut branches: Vec<Box<dyn Decoder>>) -> Box<dyn Decoder> {
        if branches.len() == 1 {
            return branches.remove(0);
        }
        let schemas = branches
            .iter()
            .flat_map(|it| it.schemas())
            .cloned()
            .collect();
        Box::new(Self { branches, schemas })
    }

    fn each(
        &mut self,
        out: &mut Changes,
        decode: impl Fn(&mut dyn Decoder, &mut Changes) -> Result<()>,
    ) -> Result<()> {
        let (first, certainty) = (out.first_table(), out.certainty());
        let decoded = self.branches.iter_mut().try_for_each(|branch| {
            // So no fault of a mirror's mapping costs history, and no exit sees a row in vain.
            if branch.schemas().iter().any(|it| out.wanted.includes(it)) {
                decode(&mut **branch, out)?;
            }
            out.route(out.first_table() + branch.schemas().len() as u32, certainty);
            Ok(())
        });
        out.route(first, certainty);
        decoded
    }
}

impl Decoder for Fan {
    fn schemas(&self) -> &[Schema] {
        &self.schemas
    }

    fn insert(&mut self, isn: u64, after: &[u8], out: &mut Changes) -> Result<()> {
        self.each(out, |branch, out| branch.insert(isn, after, out))
    }

    fn update(
        &mut self,
        isn: u64,
        before: Option<&[u8]>,
        after: &[u8],
        out: &mut Changes,
    ) -> Result<()> {
        self.each(out, |branch, out| branch.update(isn, before, after, out))
    }

    fn delete(&mut self, isn: u64, before: Option<&[u8]>, out: &mut Changes) -> Result<()> {
        self.each(out, |branch, out| branch.delete(isn, before, out))
    }
}
