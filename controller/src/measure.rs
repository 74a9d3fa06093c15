//! The operator's own measure: a query over a table of the backlog, in a database of its own.

use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode};

const TIME_LIMIT: Duration = Duration::from_secs(1);
/// The clock is looked at after so many of SQLite's steps.
const STEPS_PER_LOOK: i32 = 100;
/// A function cannot be interrupted, and some take the square of their arguments' length.
const MAX_VALUE_BYTES: i32 = 16 << 10;

/// What waits in one table of one source.
pub struct Row<'a> {
    pub source: &'a str,
    pub table: &'a str,
    pub rows: u64,
    pub bytes: u64,
    /// In seconds.
    pub age: u64,
}

/// Runs a query on a made-up backlog.
pub fn try_out(sql: &str) -> Result<(), String> {
    let row = |table| Row {
        source: "",
        table,
        rows: 1,
        bytes: 100,
        age: 1,
    };
    run(sql, ["a", "b"].map(row)).map(drop)
}

/// NULL, no row and a negative number all count as 0. An error says why there is no answer.
pub fn run<'a>(sql: &str, backlog: impl IntoIterator<Item = Row<'a>>) -> Result<u64, String> {
    let answer = database(backlog).and_then(|database| ask(&database, sql));
    answer.unwrap_or_else(|error| {
        Err(match (error.sqlite_error_code(), error) {
            (Some(ErrorCode::OperationInterrupted), _) => "it takes longer than a second".into(),
            (Some(ErrorCode::AuthorizationForStatementDenied), _) => "it may only read".into(),
            (_, rusqlite::Error::MultipleStatement) => "it is more than one statement".into(),
            (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
            (_, error) => error.to_string(),
        })
    })
}

fn database<'a>(backlog: impl IntoIterator<Item = Row<'a>>) -> rusqlite::Result<Connection> {
    let mut database = Connection::open_in_memory()?;
    database.execute_batch(
        r#"CREATE TABLE backlog (source TEXT, "table" TEXT, rows INTEGER, bytes INTEGER, age INTEGER);
        BEGIN"#,
    )?;
    let mut insert = database.prepare("INSERT INTO backlog VALUES (?, ?, ?, ?, ?)")?;
    for it in backlog {
        insert.execute((
            it.source,
            it.table,
            it.rows as i64,
            it.bytes as i64,
            it.age as i64,
        ))?;
    }
    drop(insert);
    database.execute_batch("COMMIT")?;

    // Else a misspelt name in quotes would be taken for text.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    database.authorizer(Some(|context: AuthContext<'_>| match context.action {
        AuthAction::Select
        | AuthAction::Read { .. }
        | AuthAction::Function { .. }
        | AuthAction::Recursive => Authorization::Allow,
        _ => Authorization::Deny,
    }))?;
    let began = Instant::now();
    database.progress_handler(STEPS_PER_LOOK, Some(move || began.elapsed() > TIME_LIMIT))?;
    Ok(database)
}

fn ask(database: &Connection, sql: &str) -> rusqlite::Result<Result<u64, String>> {
    let mut statement = database.prepare(sql)?;
    if statement.column_count() != 1 || !statement.readonly() {
        return Ok(Err("it must be a SELECT of one column".into()));
    }
    let mut rows = statement.query([])?;
    let answer = match rows.next()?.map(|row| row.get_ref(0)).transpose()? {
        None | Some(ValueRef::Null) => 0,
        Some(ValueRef::Integer(number)) => number.try_into().unwrap_or(0),
        Some(_) => return Ok(Err("its answer is not an integer".into())),
    };
    Ok(match rows.next()? {
        Some(_) => Err("it gives more than one row".into()),
        None => Ok(answer),
    })
}
