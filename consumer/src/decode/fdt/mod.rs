//! Adabas records as rows: one in the file's table, and one in a child table for each occurrence
//! of an MU field or a periodic group.

mod calendar;
mod fault;
mod images;
mod number;
mod plan;
mod record;
mod rows;
mod text;
mod value;

use tapline::fdt::{Fdt, RecordOptions};
use tapline::{Layout, Partition, Table};

use super::{Decoder, Wishes};
use crate::{Changes, Error, ErrorKind, Result, Schema};
use fault::{Fault, Image};
use plan::Plan;
use record::Record;
use rows::Rows;

pub fn decoder(table: &Table) -> Result<Box<dyn Decoder>> {
    decoder_for(table, Wishes::default())
}

pub(super) fn decoder_for(table: &Table, wishes: Wishes) -> Result<Box<dyn Decoder>> {
    let file = format!("file {} ({})", table.number, table.name);
    let invalid = |cause: String| Error::new(ErrorKind::Record, format!("{file}: {cause}"));
    let Layout::Fdt { fdt, ddm } = &table.layout else {
        return Err(invalid("it has no FDT".into()));
    };
    let fdt =
        Fdt::parse_with_ddm(fdt, ddm.as_deref()).map_err(|error| invalid(error.to_string()))?;
    let options = RecordOptions::from_attributes(&table.attributes).map_err(invalid)?;
    let is_partitioned = table.primary().is_some();
    let records = FdtDecoder {
        plan: Plan::new(&table.name, &fdt, &options, is_partitioned),
        file,
        is_partitioned,
    };
    Ok(match wishes.whole {
        true => Box::new(images::Images::new(records)),
        false => Box::new(records),
    })
}

/// The tables that a file of this name becomes: its own, and then its child tables.
pub fn schemas(name: &str, fdt: &Fdt, options: &RecordOptions) -> Vec<Schema> {
    Plan::new(name, fdt, options, false).schemas
}

struct FdtDecoder {
    file: String,
    is_partitioned: bool,
    plan: Plan,
}

impl FdtDecoder {
    fn record<'a>(&'a self, image: Image, bytes: &'a [u8]) -> fault::Result<Record<'a>> {
        Record::new(&self.plan.options, image, bytes)
    }

    fn write(
        &self,
        isn: u64,
        out: &mut Changes,
        write: impl FnOnce(Rows<'_>) -> fault::Result<()>,
    ) -> Result<()> {
        let key = match self.is_partitioned {
            true => Partition::split(isn).map(|(number, isn)| [number.into(), isn as i64]),
            false => i64::try_from(isn).ok().map(|isn| [isn, 0]),
        };
        let key = key.ok_or_else(|| self.too_high(isn))?;
        write(Rows::new(&self.plan, key, out)).map_err(|fault| self.explain(isn, &fault))
    }

    #[cold]
    fn too_high(&self, isn: u64) -> Error {
        let (file, most) = (&self.file, Partition::MAX_ISN);
        let message = match self.is_partitioned {
            true => format!("{file}: the highest ISN that a partition can hold is {most}"),
            false => format!(
                "{file}, ISN {isn}: the highest ISN that a table can hold is {}",
                i64::MAX
            ),
        };
        Error::new(ErrorKind::Record, message)
    }

    #[cold]
    fn explain(&self, isn: u64, fault: &Fault) -> Error {
        let record = match Partition::split(isn).filter(|_| self.is_partitioned) {
            Some((number, isn)) => format!("partition {number}, ISN {isn}"),
            None => format!("ISN {isn}"),
        };
        Error::new(
            ErrorKind::Record,
            format!("{}, {record}, {fault}", self.file),
        )
        .with_next_step(
            "update or delete that record at the source, and run this again. If the definition is \
             what is wrong, have the host define the file anew and reload it",
        )
    }
}

impl Decoder for FdtDecoder {
    fn schemas(&self) -> &[Schema] {
        &self.plan.schemas
    }

    fn insert(&mut self, isn: u64, after: &[u8], out: &mut Changes) -> Result<()> {
        self.write(isn, out, |rows| {
            rows.insert(self.record(Image::After, after)?)
        })
    }

    fn update(
        &mut self,
        isn: u64,
        before: Option<&[u8]>,
        after: &[u8],
        out: &mut Changes,
    ) -> Result<()> {
        self.write(isn, out, |rows| {
            let before = before
                .map(|before| self.record(Image::Before, before))
                .transpose()?;
            rows.update(before, self.record(Image::After, after)?)
        })
    }

    fn delete(&mut self, isn: u64, _before: Option<&[u8]>, out: &mut Changes) -> Result<()> {
        self.write(isn, out, |rows| {
            rows.delete();
            Ok(())
        })
    }
}
