//! The second pass: the rows of the suspect buckets, value for value.
//!
//! The source is read first, and the target once it has passed that scan. So the changes in
//! between are all ones that the target has applied, and no before image is needed.

use std::sync::Arc;

use bytes::Buf;

use super::mapping::{Encoded, Mapping, Rows, SourceRow};
use super::records::{Reading, Record, Scanned};
use super::repair::Repairs;
use super::report::TableReport;
use super::survey::{Survey, Suspects};
use super::tally::Tally;
use super::window::{Window, check_alike};
use super::{Attempt, Halt, ROWS_BETWEEN_LOOKS, Run, check_stop};
use crate::spool::Sorter;
use crate::{ErrorKind, Result};

/// A row of the target.
const HELD: u8 = 0;
/// A record of the source.
const IMAGE: u8 = 1;
/// A record whose values are not known. With `EXISTS` there is one, and with `NEXT` the image is
/// what its next change makes of it.
const UNKNOWN: u8 = 2;
const EXISTS: u8 = 3;
const NEXT: u8 = 4;

/// Names the rows that differ and, with `repair`, mends them.
pub(super) fn compare(
    run: &mut Run<'_>,
    survey: &Survey,
    suspects: &Suspects,
    repair: bool,
) -> Attempt<Vec<TableReport>> {
    let (table, mapping) = (&survey.table, &survey.mapping);
    let mut rows = Rows::new(mapping, table, Encoded::default())?;
    run.view.release();
    let scanned = scan(run, survey, suspects, &mut rows)?;

    run.view.reach(scanned.span.end)?;
    let repair = repair && survey.position.is_some();
    if repair {
        run.view.hold()?;
    }
    let position = run.view.position_of(mapping.schemas());
    let now = run.view.map_as(table, &mapping.route, mapping.wishes)?;
    if position.is_some() != survey.position.is_some()
        || !now.is_ok_and(|now| now.tables == mapping.tables)
    {
        let reason = "the target's table was reloaded or altered while it was being compared";
        return Err(Halt::Again(reason.into()));
    }
    let mut sorter = Sorter::default();
    let counts = read_target(run, mapping, suspects, &mut sorter).map_err(Halt::of_target)?;

    // To an older snapshot, a table that PostgreSQL has emptied or rewritten since looks empty.
    let watch_until = Some(run.journal.settled_position()?);
    let window = Window::read(run, table, scanned.span, position, watch_until)?;
    // The other buckets are proved only as far as the target had come then.
    let (pending, mut places) = (survey.pending, Vec::new());
    scanned.resolve(run, window, |record, count| {
        let (tag, isn, image) = match record {
            Record::Image { isn, image } => (IMAGE, isn, image),
            // That it exists does not tell whether it has a row.
            Record::Unknown { isn, key, .. } if rows.is_selective => (UNKNOWN, isn, key),
            Record::Unknown {
                isn,
                next: Some(next),
                ..
            } => (NEXT, isn, next),
            Record::Unknown {
                isn, key, exists, ..
            } => (if exists { EXISTS } else { UNKNOWN }, isn, key),
            Record::Digest { .. } => unreachable!("this pass keeps images"),
        };
        places.clear();
        let note = |row: SourceRow<'_>| {
            places.extend(
                suspects
                    .has(row.stored)
                    .then(|| run.hashes.strong(row.stored.record())),
            );
        };
        match tag {
            IMAGE => rows.places(isn, image, note)?,
            _ => rows.keys(isn, image, note)?,
        }
        places.sort_unstable();
        places.dedup();
        let item: [&[u8]; 4] = [&[tag], &count.to_ne_bytes(), &isn.to_ne_bytes(), image];
        places
            .iter()
            .try_for_each(|&place| sorter.push(place, &item))
    })?;

    let mut tally = Tally::new(mapping, run.options.max_keys, repair.then(Repairs::default));
    join(run, sorter, mapping, &mut rows, &mut tally)?;
    let (mut reports, repairs) = tally.finish(&counts, position, pending);
    if let Some(repairs) = repairs {
        mend(run, mapping, repairs, &mut reports)?;
    }
    if position.is_none() {
        let reason = "it stands at no position in the source's journal, so it was compared with \
            the source as that is now, and cannot be repaired";
        for report in reports.iter_mut().filter(|report| report.differences() > 0) {
            report.reason = Some(reason.into());
        }
    }
    run.view.release();
    Ok(reports)
}

fn scan(
    run: &mut Run<'_>,
    survey: &Survey,
    suspects: &Suspects,
    rows: &mut Rows<'_>,
) -> Attempt<Scanned> {
    let scan = run.source.scan(&survey.table.name)?;
    let mut scan = scan.ok_or_else(Halt::dropped)?;
    let table = Arc::clone(scan.table());
    check_alike(&survey.table, &table).map_err(|_| Halt::altered())?;
    let reading = Reading::new(&table, &run.hashes, &run.stop, run.on_progress);
    reading.read(&mut *scan, |isn, image| {
        let mut is_suspect = false;
        rows.places(isn, image, |row| is_suspect |= suspects.has(row.stored))?;
        Ok(is_suspect.then_some(Record::Image { isn, image }))
    })
}

/// Tells how many rows each table has.
fn read_target(
    run: &mut Run<'_>,
    mapping: &Mapping,
    suspects: &Suspects,
    sorter: &mut Sorter,
) -> Result<Vec<u64>> {
    let (mut counts, mut row) = (Vec::new(), Encoded::default());
    for (index, table) in (0u32..).zip(&mapping.tables) {
        let mut count = 0;
        run.view.target.read(&table.schema, &mut |values| {
            count += 1;
            if count % ROWS_BETWEEN_LOOKS == 0 {
                check_stop(&run.stop)?;
            }
            row.set_held(table, values);
            if !suspects.has(&row) {
                return Ok(());
            }
            let key_bytes = row.key().len().to_ne_bytes();
            let item: [&[u8]; 4] = [&[HELD], &index.to_ne_bytes(), &key_bytes, row.bytes()];
            sorter.push(run.hashes.strong(row.record()), &item)
        })?;
        counts.push(count);
    }
    Ok(counts)
}

/// Brings the rows of each record together, from both sides.
fn join(
    run: &Run<'_>,
    sorter: Sorter,
    mapping: &Mapping,
    rows: &mut Rows<'_>,
    tally: &mut Tally<'_>,
) -> Result<()> {
    let mut current = 0;
    sorter.drain(|record, mut item| {
        if std::mem::replace(&mut current, record) != record {
            check_stop(&run.stop)?;
            tally.end_record()?;
        }
        let tag = item.get_u8();
        if tag == HELD {
            let table = item.get_u32_ne() as usize;
            let key_bytes = item.get_uint_ne(size_of::<usize>()) as usize;
            tally.add_held(table, &item[..key_bytes], item);
            return Ok(());
        }
        let (count, isn) = (item.get_u64_ne(), item.get_u64_ne());
        if tag != IMAGE {
            rows.keys(isn, item, |key| {
                tally.add_unknown((tag != UNKNOWN).then(|| key.given(&mapping.tables[0])));
            })?;
        }
        let may_scatter = rows.is_selective;
        let add = |row: SourceRow<'_>| {
            if !may_scatter || run.hashes.strong(row.stored.record()) == record {
                tally.add_wanted(&row, count);
            }
        };
        match tag {
            IMAGE | NEXT => rows.each(isn, item, add),
            _ => Ok(()),
        }
    })?;
    tally.end_record()
}

/// A row that the target refuses leaves the whole table as it was, and the report says why.
fn mend(
    run: &mut Run<'_>,
    mapping: &Mapping,
    repairs: Repairs,
    reports: &mut [TableReport],
) -> Attempt<()> {
    use ErrorKind::{Narrow, RowMissing, RowRejected};
    match repairs.apply(run, mapping) {
        Err(error) if matches!(error.kind(), Narrow | RowMissing | RowRejected) => {
            run.view.reset();
            for report in reports.iter_mut().filter(|report| report.repaired > 0) {
                report.repaired = 0;
                report.reason = Some(format!("the target refused the repair: {error}"));
            }
            Ok(())
        }
        applied => applied.map_err(Halt::of_target),
    }
}
