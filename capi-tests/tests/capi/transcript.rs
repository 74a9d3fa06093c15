//! A journal as text, to compare with the `.expected` file of the program that wrote it.

use std::path::Path;

use tapline::{
    Change, Column, Event, Journal, Layout, Operation, Options, Transaction, Value, Values,
};

pub fn of(dir: &Path) -> String {
    let journal = Journal::open(dir, &Options::default()).unwrap();
    let mut reader = journal.read_from_start().unwrap();
    let mut text = String::new();
    while let Some(event) = reader.next().unwrap() {
        text += &match event {
            Event::Begin(transaction) => format!("Begin{}\n", labels(&transaction)),
            Event::Change(it) => format!("  {:?} {}\n", it.operation, change(&it)),
            Event::End(_) => continue,
            Event::Gap(gap) => format!("Gap {:?} {}\n", gap.cause, gap.source_token),
        };
    }
    text
}

fn labels(transaction: &Transaction) -> String {
    let token = transaction.token.to_string();
    let labels = [
        ("token", &*token),
        ("origin", transaction.origin),
        ("user", transaction.user),
    ];
    let given = labels
        .iter()
        .filter(|(_, value)| !["", "0"].contains(value));
    given
        .map(|(name, value)| format!(" {name}={value}"))
        .collect()
}

fn change(change: &Change) -> String {
    let (number, name, layout) = (
        change.table.number,
        &change.table.name,
        &change.table.layout,
    );
    let image = |bytes: Option<&[u8]>| match (bytes, layout) {
        (None, _) => "none".to_owned(),
        (Some(record), Layout::Fdt { .. }) => record.escape_ascii().to_string(),
        (Some(row), Layout::Typed(_)) => list(Values::new(row).map(|it| value(it.unwrap()))),
    };
    match (change.operation, layout) {
        (Operation::Define, Layout::Fdt { fdt, .. }) => format!("{number} {name} {fdt:?}"),
        (Operation::Define, Layout::Typed(columns)) => {
            format!("{number} {name} {}", list(columns.iter().map(column)))
        }
        (Operation::Truncate | Operation::Reload, _) => name.clone(),
        _ => format!(
            "{name} {}: {} -> {}",
            change.isn,
            image(change.before),
            image(change.after)
        ),
    }
}

fn column(column: &Column) -> String {
    let key = column
        .key
        .map(|place| format!(" key {place}"))
        .unwrap_or_default();
    format!(
        "{} {} {:?}{key}",
        column.id, column.name, column.declared_type
    )
}

fn value(value: Value) -> String {
    match value {
        Value::Null => "Null".to_owned(),
        Value::Unchanged => "Unchanged".to_owned(),
        Value::Integer(integer) => integer.to_string(),
        Value::Real(real) => format!("{real:?}"),
        Value::Text(text) => format!("'{}'", text.escape_ascii()),
        Value::Blob(blob) => format!("b'{}'", blob.escape_ascii()),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("({})", items.collect::<Vec<_>>().join(", "))
}
