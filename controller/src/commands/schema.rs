//! `tapline schema`: the tables that an Adabas file becomes.

use std::path::{Path, PathBuf};

use serde_json::json;
use tapline::fdt::{Ddm, Fdt, MAX_TEXT_BYTES, ParseError, RecordOptions};
use tapline_consumer::decode::fdt::schemas;
use tapline_consumer::target::sqlite::create_table;
use tapline_consumer::{Column, ColumnType, Schema};

use super::Verdict;
use crate::console::Console;
use crate::failure::{Failure, Result};
use crate::text_file;

/// Print the SQL tables that an Adabas file becomes
///
/// There is one for the file, and one for each multiple-value field and periodic group. The SQL is
/// what a SQLite target runs.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline schema employees.fdt
  tapline schema employees.fdt EMPLOYEES.NSD --name staff")]
pub struct Arguments {
    /// The field definition table: ADAFDU text, or FNDEF statements
    fdt: PathBuf,
    /// The DDM (.NSD or SYSTRANS), for long names, decimal places and dates
    ddm: Option<PathBuf>,
    /// The name that the host gives the file [default: the FDT's, without its extension]
    #[arg(long)]
    name: Option<String>,
}

pub fn run(
    Arguments {
        fdt: path,
        ddm,
        name,
    }: Arguments,
    console: &Console,
) -> Result<Verdict> {
    let text = read(&path)?;
    if Ddm::has_heading(&text) {
        Ddm::parse(&text).map_err(|error| malformed(&path, &error))?;
        let message = format!(
            "{} is a DDM, which does not give a record's layout",
            path.display()
        );
        return Err(Failure::invalid(message)
            .with_next_step("name the file's FDT first, and the DDM after it"));
    }
    let mut fdt = Fdt::parse(&text).map_err(|error| malformed(&path, &error))?;
    if let Some(path) = ddm {
        let described = Ddm::parse(&read(&path)?).and_then(|ddm| ddm.describe(&mut fdt));
        described.map_err(|error| malformed(&path, &error))?;
    }
    let name = name.unwrap_or_else(|| {
        path.file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    });
    let schemas = schemas(&name, &fdt, &RecordOptions::default());
    let statements: Vec<String> = schemas
        .iter()
        .flat_map(create_table)
        .map(|sql| sql + ";")
        .collect();
    let tables: Vec<_> = schemas.iter().map(describe).collect();
    console.report(
        &json!({"tables": tables}),
        statements.iter().flat_map(|sql| sql.lines()),
    )?;
    Ok(Verdict::Done)
}

/// Comments may be in any encoding.
fn read(path: &Path) -> Result<String> {
    let file = text_file::read(path, MAX_TEXT_BYTES).map_err(|error| {
        Failure::io(&format!("read {}", path.display()), &error)
            .with_next_step("check the path, and that it holds one FDT or one DDM")
    })?;
    Ok(file.text)
}

fn malformed(path: &Path, error: &ParseError) -> Failure {
    Failure::invalid(format!("{}: {error}", path.display()))
        .with_next_step(format!("correct line {} of that file", error.line))
}

fn describe(schema: &Schema) -> serde_json::Value {
    let key: Vec<_> = schema
        .key
        .iter()
        .map(|&column| &schema.columns[column].name)
        .collect();
    let column = |column: &Column| json!({"name": column.name, "type": type_name(&column.kind)});
    let columns: Vec<_> = schema.columns.iter().map(column).collect();
    json!({"name": schema.name, "key": key, "columns": columns, "sql": create_table(schema)})
}

fn type_name(kind: &ColumnType) -> String {
    match kind {
        ColumnType::Integer => "integer".into(),
        ColumnType::Real => "real".into(),
        ColumnType::Text => "text".into(),
        ColumnType::Blob => "blob".into(),
        ColumnType::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
        ColumnType::Date => "date".into(),
        ColumnType::Time => "time".into(),
        ColumnType::Timestamp => "timestamp".into(),
        ColumnType::Instant => "timestamp with time zone".into(),
        ColumnType::Chosen(form) => form.to_string(),
        ColumnType::Declared(name) => name.clone(),
        ColumnType::Postgres(kind) => kind.sql.clone(),
    }
}
