//! `tapline verify`.

use std::path::PathBuf;
use std::time::Duration;

use tapline_consumer::verify::{
    Difference, NEEDS_REQUEST, Options, Report, TableReport, Verdict as Found, verify,
};
use tapline_consumer::{Request, SourceUrl, Stop, TargetUrl};

use super::{Verdict, table_list};
use crate::config::{self, Config, Document};
use crate::console::{Console, counted, shell_word};
use crate::controller::Saved;
use crate::failure::{Failure, Result};
use crate::signals::interrupted;

/// Prove that the target equals the source, while both are in use
///
/// Each table is compared value for value at one position of the journal, so changes that are on
/// their way are no differences. Exits with 1 unless every table is proved equal, and names the
/// keys that differ.
///
/// With no SOURCE and TARGET, it compares those of a configuration, through their mappings.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline verify sqlite:shop.db sqlite:copy.db
  tapline verify sqlite:shop.db postgres://localhost/reports --tables 'invoice*' --json
  tapline verify sqlite:shop.db sqlite:copy.db --repair
  tapline verify --config tapline.toml --request orders")]
pub struct Arguments {
    /// As for replicate. A C host must be running, and offer scans
    #[arg(requires = "target")]
    source: Option<String>,

    /// As for replicate
    target: Option<String>,

    /// The configuration, as it was last deployed if it ever was [default without SOURCE:
    /// tapline.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Only this request of the configuration
    #[arg(long, value_name = "NAME")]
    request: Option<String>,

    /// Only these tables, separated by commas; * and ? are wildcards
    #[arg(long, value_name = "NAMES")]
    tables: Vec<String>,

    /// Mend the rows that differ, also beside a running consumer, and compare again
    #[arg(long)]
    repair: bool,

    /// Name at most this many keys of each table; all are counted
    #[arg(long, value_name = "N", default_value_t = Options::default().max_keys)]
    max_keys: usize,

    /// Wait this long for a running consumer to catch up, or to load a table
    #[arg(long, value_name = "SECONDS", default_value_t = Options::default().wait.as_secs())]
    wait: u64,
}

/// A source, a target, and the requests between them.
type Pair = (SourceUrl, TargetUrl, Vec<Request>);

pub fn run(arguments: Arguments, console: &Console, stop: &Stop) -> Result<Verdict> {
    let given = match (&arguments.source, &arguments.target) {
        (Some(source), Some(target)) => Some((source.parse()?, target.parse()?, Vec::new())),
        _ => None,
    };
    let (pairs, mut operands) = match given {
        Some(pair) if arguments.config.is_none() && arguments.request.is_none() => {
            let operands = format!("{} {}", shell_word(&pair.0), shell_word(&pair.1));
            (vec![pair], operands)
        }
        given => configured(&arguments, given)?,
    };
    if !arguments.tables.is_empty() {
        operands += &format!(" --tables {}", shell_word(arguments.tables.join(",")));
    }
    let (mut verdict, are_several) = (Verdict::Done, pairs.len() > 1);
    for (source, target, requests) in pairs {
        let options = Options {
            tables: table_list(&arguments.tables),
            requests,
            max_keys: arguments.max_keys,
            repair: arguments.repair,
            wait: Duration::from_secs(arguments.wait),
        };
        let report = compare(&source, &target, &options, console, stop)?;
        let heading = are_several.then(|| format!("{source} -> {target}"));
        let lines = heading
            .into_iter()
            .chain(lines(&report, &options, &operands));
        console.report(&report, Vec::from_iter(lines))?;
        if !report.equal {
            verdict = Verdict::Fault;
        }
    }
    Ok(verdict)
}

/// The configuration's pairs that are asked for, and the operands that ask for them again.
fn configured(arguments: &Arguments, given: Option<Pair>) -> Result<(Vec<Pair>, String)> {
    let path = arguments.config.clone().unwrap_or("tapline.toml".into());
    let deployed = Saved::read(&config::state_folder(&path))?.config;
    let document = deployed.map_or_else(|| Document::read(&path), Ok)?;
    let config = Config::new(document, &config::folder(&path))?;
    let mut operands = format!("--config {}", shell_word(path.display()));
    if let Some(name) = &arguments.request {
        config.request(name)?;
        operands += &format!(" --request {}", shell_word(name));
    }
    let mut pairs = Vec::new();
    for mut job in config.jobs().into_values() {
        (job.requests).retain(|it| {
            arguments
                .request
                .as_ref()
                .is_none_or(|name| it.name == *name)
        });
        let is_wanted = given.as_ref().is_none_or(|(source, target, _)| {
            let file = |path: &PathBuf| config::real_path(path);
            let is_source = match (source, &job.source) {
                (SourceUrl::Sqlite(a), SourceUrl::Sqlite(b))
                | (SourceUrl::Journal(a), SourceUrl::Journal(b)) => file(a) == file(b),
                (a, b) => a.to_string() == b.to_string(),
            };
            is_source
                && match (target, &job.target.url) {
                    (TargetUrl::Sqlite(a), TargetUrl::Sqlite(b)) => file(a) == file(b),
                    (a, b) => a.to_string() == b.to_string(),
                }
        });
        if is_wanted && !job.requests.is_empty() {
            pairs.push((job.source, job.target.url, job.requests));
        }
    }
    // Where there is nothing else, a stream of events is kept, and gets its refusal.
    if pairs.iter().any(|(_, target, _)| !target.takes_events()) {
        pairs.retain(|(_, target, _)| !target.takes_events());
    }
    match pairs.is_empty() {
        true => Err(
            Failure::invalid(format!("{} has no such request", path.display()))
                .with_next_step("leave SOURCE and TARGET out, to compare all that it has"),
        ),
        false => Ok((pairs, operands)),
    }
}

fn lines(report: &Report, options: &Options, operands: &str) -> Vec<String> {
    let mut lines: Vec<_> = report.tables.iter().flat_map(table_lines).collect();
    lines.extend(
        (report.uncovered.iter())
            .map(|it| format!("{}: not captured, so not compared: {}", it.table, it.reason)),
    );
    lines.extend(
        (report.skipped.iter()).map(|it| format!("{}: not compared: {}", it.table, it.reason)),
    );
    lines.push(conclusion(report));
    for table in &report.tables {
        let step = next_step(table, report, options, operands).map(|step| format!("  {step}"));
        lines.extend(step.filter(|step| !lines.contains(step)));
    }
    lines
}

pub fn compare(
    source: &SourceUrl,
    target: &TargetUrl,
    options: &Options,
    console: &Console,
    stop: &Stop,
) -> Result<Report> {
    let report = verify(source, target, options, stop, &mut |table, rows, all| {
        let rows_read = counted(rows, "row");
        console.progress(format_args!("comparing {table}: {rows_read}"), rows, all);
    });
    console.clear_progress();
    match report {
        Err(_) if stop.is_requested() => Err(interrupted()),
        report => Ok(report?),
    }
}

pub fn conclusion(report: &Report) -> String {
    let sum = |count: fn(&TableReport) -> u64| report.tables.iter().map(count).sum::<u64>();
    let tables = counted(sum(|_| 1), "table");
    let after = match sum(|table| table.repaired) {
        0 => String::new(),
        rows => format!(", after {} repaired", counted(rows, "row")),
    };
    let with = |verdict| report.tables.iter().filter(move |t| t.verdict == verdict);
    let [different, behind, unproved] =
        [Found::Different, Found::Behind, Found::Unproved].map(|verdict| with(verdict).count());
    let others = [(behind, "behind"), (unproved, "unproved")];
    let others = others.iter().filter(|(count, _)| *count > 0);
    let others = Vec::from_iter(others.map(|(count, state)| format!("{count} {state}"))).join(", ");
    match (different, others.as_str()) {
        (0, "") => {
            let rows = counted(sum(|table| table.rows), "row");
            match report.uncovered.len() {
                0 => format!("equal: {rows} in {tables}{after}"),
                others => format!("equal: {rows} in {tables}{after}; {others} more not captured"),
            }
        }
        (0, _) => format!("NOT proved equal: no difference in {tables}{after}, but {others}"),
        (_, "") => format!("NOT equal: differences in {different} of {tables}{after}"),
        _ => format!("NOT equal: differences in {different} of {tables}{after}; {others}"),
    }
}

fn next_step(
    table: &TableReport,
    report: &Report,
    options: &Options,
    operands: &str,
) -> Option<String> {
    let replicate = format!("tapline replicate {operands} --once");
    let is_configured = !options.requests.is_empty();
    Some(match table.verdict {
        Found::Equal => return None,
        _ if table.reason.as_deref() == Some(NEEDS_REQUEST) => {
            "to compare it through its mapping: tapline verify --config FILE".into()
        }
        Found::Different if table.position.is_some() && !options.repair => {
            format!("to mend those rows: tapline verify {operands} --repair")
        }
        Found::Different if is_configured => "to load it again: tapline reload".into(),
        Found::Different => format!("to load the target again: {replicate} --replace"),
        _ if report.consumer_running => {
            "a consumer is running: try again when it has caught up, or with a longer --wait".into()
        }
        _ if is_configured => "no consumer is running; tapline run brings it up to date".into(),
        _ => format!("no consumer is running; to bring the target up to date: {replicate}"),
    })
}

fn table_lines(table: &TableReport) -> Vec<String> {
    let TableReport {
        name,
        missing,
        extra,
        different,
        ..
    } = table;
    let mut lines = Vec::new();
    if table.differences() > 0 {
        let mut line = format!("{name}: {missing} missing, {extra} extra, {different} different");
        if table.repaired > 0 {
            line += &format!("; {} repaired", table.repaired);
        }
        lines.push(line);
        lines.extend(table.keys.iter().map(|difference| match difference {
            Difference::Missing { key } => format!("  missing    {key}"),
            Difference::Extra { key } => format!("  extra      {key}"),
            Difference::Different { key, columns } => {
                format!("  different  {key}: {}", columns.join(", "))
            }
        }));
        let unnamed = table.differences() - table.keys.len() as u64;
        if unnamed > 0 {
            lines.push(format!("  and {unnamed} more; --max-keys names more"));
        }
    }
    match &table.reason {
        Some(reason) if table.verdict == Found::Unproved => {
            lines.push(format!("{name}: not compared: {reason}"));
        }
        Some(reason) => lines.push(format!("{name}: {reason}")),
        None => {}
    }
    if table.pending > 0 {
        let changes = counted(table.pending, "change");
        lines.push(format!(
            "{name}: compared as of the target's position; it has yet to apply {changes}"
        ));
    }
    if table.unproved > 0 {
        let records = counted(table.unproved, "changed record");
        lines.push(format!(
            "{name}: {records} not compared, as the journal lacks their earlier values"
        ));
    }
    lines
}
