//! Compares the rows of one record at a time, and counts and names those that differ.

use std::collections::BTreeMap;

use tapline::Position;

use super::mapping::{Mapped, Mapping, SourceRow};
use super::repair::Repairs;
use super::report::{Difference, TableReport};
use crate::encoding::decode;
use crate::{Result, Value};

pub(super) struct Tally<'a> {
    mapping: &'a Mapping,
    max_keys: usize,
    tables: Vec<Counts>,
    repairs: Option<Repairs>,
    /// The rows of the present record, by their table and key.
    rows: BTreeMap<(usize, Vec<u8>), Pair>,
    /// Set if the source's values for it are not known, to its key if it surely existed.
    unknown: Option<Option<Vec<u8>>>,
}

struct Counts {
    report: TableReport,
    /// The lowest keys, whatever the order in which they are met.
    named: BTreeMap<Vec<u8>, Difference>,
}

/// What the two sides have under one key. Only a table without a key should have twins.
#[derive(Default)]
struct Pair {
    held: Vec<u8>,
    held_count: u64,
    stored: Vec<u8>,
    given: Vec<u8>,
    misfits: bool,
    wanted_count: u64,
}

impl<'a> Tally<'a> {
    pub fn new(mapping: &'a Mapping, max_keys: usize, repairs: Option<Repairs>) -> Self {
        let counts = |table: &Mapped| Counts {
            report: TableReport::new(&table.schema.name),
            named: BTreeMap::new(),
        };
        Self {
            mapping,
            max_keys,
            tables: mapping.tables.iter().map(counts).collect(),
            repairs,
            rows: BTreeMap::new(),
            unknown: None,
        }
    }

    pub fn add_held(&mut self, table: usize, key: &[u8], row: &[u8]) {
        let pair = self.rows.entry((table, key.to_vec())).or_default();
        row.clone_into(&mut pair.held);
        pair.held_count += 1;
    }

    pub fn add_wanted(&mut self, row: &SourceRow<'_>, count: u64) {
        let key = (row.table, row.stored.key().to_vec());
        let pair = self.rows.entry(key).or_default();
        pair.wanted_count += count;
        if pair.held != row.stored.bytes() || pair.wanted_count > pair.held_count {
            row.stored.bytes().clone_into(&mut pair.stored);
            pair.given = row.given(&self.mapping.tables[row.table]);
            pair.misfits = !row.stored.fits;
        }
    }

    /// Rows that are then wanted are those that the record's next change makes.
    pub fn add_unknown(&mut self, key_if_it_exists: Option<Vec<u8>>) {
        self.unknown = Some(key_if_it_exists);
    }

    pub fn end_record(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        if let Some(key) = self.unknown.take() {
            return self.end_unknown_record(key, rows);
        }
        (rows.into_iter()).try_for_each(|((table, key), pair)| self.compare(table, key, &pair))
    }

    /// Only its absence can be told, and that is what stops a consumer.
    fn end_unknown_record(
        &mut self,
        key: Option<Vec<u8>>,
        rows: BTreeMap<(usize, Vec<u8>), Pair>,
    ) -> Result<()> {
        let is_held = (rows.iter()).any(|((table, _), pair)| *table == 0 && pair.held_count > 0);
        for counts in &mut self.tables[usize::from(key.is_some() && !is_held)..] {
            counts.report.unproved += 1;
        }
        let Some(key) = key.filter(|_| !is_held) else {
            return Ok(());
        };
        self.tables[0].report.missing += 1;
        let described = describe(&self.mapping.tables[0], &key);
        self.name(0, key, || Difference::Missing { key: described });
        // The next change overwrites the record, so its result does as well as the true values.
        let wanted = || rows.iter().filter(|(_, pair)| pair.wanted_count > 0);
        if let Some(repairs) = &mut self.repairs
            && wanted().next().is_some()
            && wanted().all(|(_, pair)| !pair.misfits)
        {
            for ((table, _), pair) in wanted().filter(|(_, pair)| !pair.given.is_empty()) {
                repairs.write(*table, &pair.given, 1)?;
            }
            self.tables[0].report.repaired += 1;
        }
        Ok(())
    }

    fn compare(&mut self, index: usize, key: Vec<u8>, pair: &Pair) -> Result<()> {
        let missing = pair.wanted_count.saturating_sub(pair.held_count);
        let extra = pair.held_count.saturating_sub(pair.wanted_count);
        // Where the two were found equal, nothing was stored.
        let differs = pair.held_count > 0 && !pair.stored.is_empty() && pair.stored != pair.held;
        let rows = missing + extra + u64::from(differs);
        if rows == 0 {
            return Ok(());
        }
        let table = &self.mapping.tables[index];
        let report = &mut self.tables[index].report;
        report.missing += missing;
        report.extra += extra;
        report.different += u64::from(differs);
        let has_twins = pair.held_count.max(pair.wanted_count) > 1;
        if pair.misfits {
            report.reason = Some("the target's columns cannot hold some of the values".into());
        } else if has_twins && !table.schema.key.is_empty() {
            report.reason = Some("a key occurs more than once".into());
        } else if let Some(repairs) = &mut self.repairs {
            repairs.delete(index, &pair.held, extra)?;
            repairs.write(index, &pair.given, missing + u64::from(differs))?;
            report.repaired += rows;
        }
        self.name(index, key, || difference(table, pair, missing, extra));
        Ok(())
    }

    fn name(&mut self, table: usize, key: Vec<u8>, difference: impl FnOnce() -> Difference) {
        let named = &mut self.tables[table].named;
        let is_lower = |(highest, _): (&Vec<u8>, _)| key < *highest;
        if named.len() < self.max_keys || named.last_key_value().is_some_and(is_lower) {
            named.insert(key, difference());
            if named.len() > self.max_keys {
                named.pop_last();
            }
        }
    }

    /// Takes how many rows each of the target's tables has.
    pub fn finish(
        self,
        held: &[u64],
        position: Option<Position>,
        pending: u64,
    ) -> (Vec<TableReport>, Option<Repairs>) {
        let finish = |(Counts { mut report, named }, held): (Counts, &u64)| {
            report.keys = named.into_values().collect();
            report.conclude(*held, position, pending)
        };
        let reports = self.tables.into_iter().zip(held).map(finish);
        (reports.collect(), self.repairs)
    }
}

fn difference(table: &Mapped, pair: &Pair, missing: u64, extra: u64) -> Difference {
    if extra > 0 {
        let key = describe(table, &pair.held);
        return Difference::Extra { key };
    }
    let key = describe(table, &pair.given);
    if missing > 0 {
        return Difference::Missing { key };
    }
    let cells = decode(&pair.stored).zip(decode(&pair.held));
    let columns = (table.order.iter().zip(cells))
        .filter(|(_, ((stored, _), (held, _)))| stored != held)
        .map(|(&column, _)| table.schema.columns[column].name.clone());
    let columns = columns.collect();
    Difference::Different { key, columns }
}

fn describe(table: &Mapped, row: &[u8]) -> String {
    let mut values = vec![Value::Null; table.order.len()];
    for (&column, (_, value)) in table.order.iter().zip(decode(row)) {
        values[column] = value;
    }
    table.schema.describe_key(|column| values[column])
}
