//! `tapline verify`.

use tapline_consumer::verify::{Difference, Report, TableReport, verify};
use tapline_consumer::{SourceUrl, TargetUrl};

use super::Verdict;
use crate::console::{Console, counted, shell_word};
use crate::failure::Result;

/// Compare the target with the source, value for value and type for type
///
/// Exits with 1 if they differ, and names the keys. It changes neither side. Changes that are still
/// on their way count as differences, so compare while the source is quiet.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline verify sqlite:shop.db sqlite:copy.db
  tapline verify sqlite:shop.db sqlite:copy.db --tables 'invoice*' --json")]
pub struct Arguments {
    /// sqlite:PATH, or journal:DIR for a running C host that offers scans
    source: String,

    /// sqlite:PATH
    target: String,

    /// Only these tables, separated by commas; * and ? are wildcards
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tables: Vec<String>,

    /// Name at most this many keys of each table; all are counted
    #[arg(long, value_name = "N", default_value_t = 20)]
    max_keys: usize,
}

pub fn run(arguments: Arguments, console: &Console) -> Result<Verdict> {
    let Arguments {
        source,
        target,
        tables,
        max_keys,
    } = arguments;
    let (source, target) = (source.parse()?, target.parse()?);
    let report = compare(&source, &target, &tables, max_keys, console)?;
    let mut lines: Vec<_> = report.tables.iter().flat_map(table_lines).collect();
    lines.extend(
        report
            .uncovered
            .iter()
            .map(|it| format!("{}: not captured, so not compared: {}", it.table, it.reason)),
    );
    lines.push(conclusion(&report));
    if !report.equal {
        let mut command = format!(
            "tapline replicate {} {} --once",
            shell_word(&source),
            shell_word(&target)
        );
        if !tables.is_empty() {
            command += &format!(" --tables {}", shell_word(tables.join(",")));
        }
        lines.push(if report.target_behind {
            format!("  the target has yet to apply some of the source's changes; try: {command}")
        } else {
            format!("  to load the target again: {command} --replace")
        });
    }
    console.report(&report, lines)?;
    Ok(if report.equal {
        Verdict::Done
    } else {
        Verdict::Fault
    })
}

pub fn compare(
    source: &SourceUrl,
    target: &TargetUrl,
    tables: &[String],
    max_keys: usize,
    console: &Console,
) -> Result<Report> {
    let report = verify(
        source,
        target,
        tables,
        max_keys,
        &mut |table, rows, estimated_rows| {
            console.progress(
                format_args!("comparing {table}: {}", counted(rows, "row")),
                rows,
                estimated_rows,
            );
        },
    );
    console.clear_progress();
    Ok(report?)
}

pub fn conclusion(report: &Report) -> String {
    let tables = counted(report.tables.len() as u64, "table");
    if report.equal {
        let rows = counted(report.tables.iter().map(|table| table.rows).sum(), "row");
        format!("equal: {rows} in {tables}")
    } else {
        let differing = report
            .tables
            .iter()
            .filter(|table| !table.is_equal())
            .count();
        format!("NOT equal: differences in {differing} of {tables}")
    }
}

fn table_lines(table: &TableReport) -> Vec<String> {
    let TableReport {
        name,
        missing,
        extra,
        different,
        ..
    } = table;
    if table.is_equal() {
        return Vec::new();
    }
    if let Some(fault) = &table.fault {
        return vec![format!("{name}: {fault}")];
    }
    let mut lines = vec![format!(
        "{name}: {missing} missing, {extra} extra, {different} different"
    )];
    lines.extend(table.keys.iter().map(|difference| match difference {
        Difference::Missing { key } => format!("  missing    {key}"),
        Difference::Extra { key } => format!("  extra      {key}"),
        Difference::Different { key, columns } => {
            format!("  different  {key}: {}", columns.join(", "))
        }
    }));
    let unnamed = missing + extra + different - table.keys.len() as u64;
    if unnamed > 0 {
        lines.push(format!("  and {unnamed} more; --max-keys names more"));
    }
    lines
}
