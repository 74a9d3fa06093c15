//! The columns that a derived table has beside the source's.

use crate::schema::{Derivation, Role};
use crate::{
    Column, ColumnType, Create, Error, ErrorKind, Hints, Index, Request, Result, Schema, Storage,
    cited,
};

/// These come before the source's columns in a change table. The first is its key.
pub(super) const CHANGE_COLUMNS: [(&str, ColumnType); 8] = [
    ("_change", ColumnType::Integer),
    ("_position", ColumnType::Text),
    ("_transaction", ColumnType::Integer),
    ("_sequence", ColumnType::Integer),
    ("_operation", ColumnType::Text),
    ("_commit_time", ColumnType::Instant),
    ("_user", ColumnType::Text),
    ("_unknown", ColumnType::Text),
];

/// This follows the source's columns in a queue.
pub(super) const QUEUE_KEY: &str = "_queue_key";

/// Refuses a column that has the name of one of tapline's.
pub(super) fn check_names(schema: &Schema, of: Derivation) -> Result<()> {
    let is_own = |name: &str| match of {
        Derivation::Queue => name.eq_ignore_ascii_case(QUEUE_KEY),
        _ => (CHANGE_COLUMNS.iter()).any(|(own, _)| name.eq_ignore_ascii_case(own)),
    };
    let Some(column) = schema.columns.iter().find(|column| is_own(&column.name)) else {
        return Ok(());
    };
    let message = format!(
        "{} needs the name {} for a column of its own",
        cited(&schema.name),
        cited(&column.name)
    );
    Err(Error::new(ErrorKind::Invalid, message)
        .with_next_step("give the source's column another name with `rename`"))
}

/// The derived table that a state table stands for. `None`: it is no state table.
pub(crate) fn derived_schema(state: &Schema, request: &Request) -> Option<Schema> {
    let Role::State {
        of,
        name,
        namespace,
    } = &state.hints.role
    else {
        return None;
    };
    let mut columns = state.columns.clone();
    let mut schema = match of {
        Derivation::Queue => {
            columns.push(Column::new(QUEUE_KEY, ColumnType::Integer));
            let mut queue = Schema::new(name, columns, state.key.clone());
            let columns = vec![state.columns.len()];
            queue.indexes.push(Index { columns });
            queue.hints.sqlite = state.hints.sqlite;
            queue
        }
        Derivation::Changes | Derivation::Transactions => {
            let mut changes = marks_schema(name, None);
            changes.columns.append(&mut columns);
            changes.hints.sqlite = state.hints.sqlite.map(|_| Storage::RowidAlias);
            changes
        }
    };
    schema.namespace.clone_from(namespace);
    schema.hints = Hints {
        sqlite: schema.hints.sqlite,
        number: state.hints.number,
        generation: state.hints.generation.clone(),
        strict: state.hints.strict,
        role: role(*of, namespace.clone()),
        create: match request.create {
            Create::Never => Create::Never,
            Create::IfMissing | Create::Replace => Create::IfMissing,
        },
        ..Hints::default()
    };
    Some(schema)
}

/// A change table without the source's columns, which is all that a mark needs.
pub(crate) fn marks_schema(name: &str, namespace: Option<String>) -> Schema {
    let columns = CHANGE_COLUMNS.map(|(name, kind)| Column::new(name, kind));
    let mut schema = Schema::new(name, columns.into(), vec![0]);
    schema.hints.role = role(Derivation::Changes, namespace.clone());
    schema.namespace = namespace;
    schema
}

fn role(kind: Derivation, namespace: Option<String>) -> Role {
    let retired = Vec::new();
    Role::Derived {
        kind,
        namespace,
        retired,
    }
}

/// The column that holds the key which tapline gives each row of a derived table.
pub(crate) fn own_key(schema: &Schema) -> Option<usize> {
    match &schema.hints.role {
        Role::Derived {
            kind: Derivation::Queue,
            ..
        } => Some(schema.columns.len() - 1),
        Role::Derived { .. } => Some(0),
        _ => None,
    }
}
