//! tapline's own tables in the target.

use rusqlite::{Connection, OptionalExtension, params};

use crate::schema::quoted;
pub(super) use crate::target::identity::Identity;
use crate::target::refusal::{other_format, overtaken, unreadable_position};
use crate::target::{Checkpoint, Claim, HeldTable, Holdings, Stand, Standing};
use crate::{Error, ErrorKind, Result, Shape, Storage};

/// The layout of these tables. A consumer refuses any other.
const FORMAT: &str = "1";

/// `_tapline_rowids` is stored as the tables that are keyed by their rowid are. Its one row has
/// rowid 2, so whatever renumbers their rows, such as a dump and its restore, makes that 1.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS _tapline_sources (
        id INTEGER PRIMARY KEY, format TEXT NOT NULL, url TEXT NOT NULL, journal TEXT,
        position TEXT, token INTEGER, commit_time INTEGER, syncs INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE IF NOT EXISTS _tapline_tables (
        name TEXT PRIMARY KEY COLLATE NOCASE, source INTEGER NOT NULL, source_table TEXT NOT NULL,
        is_current INTEGER NOT NULL, created INTEGER NOT NULL, by_rowid INTEGER NOT NULL,
        shape TEXT NOT NULL, request TEXT NOT NULL, standing TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS _tapline_rowids (unused);
    CREATE INDEX IF NOT EXISTS _tapline_rowids_kept ON _tapline_rowids (unused) WHERE 0;
    UPDATE _tapline_tables SET is_current = 0, standing = NULL
        WHERE by_rowid AND NOT EXISTS (SELECT 1 FROM _tapline_rowids WHERE rowid = 2);
    DELETE FROM _tapline_rowids WHERE rowid <> 2;
    INSERT OR IGNORE INTO _tapline_rowids (rowid) VALUES (2);";

/// The tables that still carry their mark: a trigger that never fires. It goes with a table that
/// is dropped or renamed, so another table of that name is not taken for tapline's.
const MARKED: &str = "SELECT lower(tbl_name) FROM sqlite_schema
    WHERE type = 'trigger' AND name = '_tapline_feeds_' || tbl_name COLLATE NOCASE";

/// Who feeds a table.
pub(super) struct Owner {
    pub source_id: i64,
    pub url: String,
    /// Whether tapline made the table, rather than the user.
    pub created: bool,
    pub shape: Shape,
}

pub(super) fn create(connection: &Connection) -> Result<()> {
    Ok(connection.execute_batch(TABLES)?)
}

pub(super) fn exists(connection: &Connection) -> Result<bool> {
    Ok(connection.table_exists(None, "_tapline_sources")?)
}

/// Triggers are off while the consumer writes, so it would go behind the back of capture.
pub(super) fn refuse_captured(connection: &Connection, name: &str) -> Result<()> {
    let triggers = "SELECT 1 FROM sqlite_schema
        WHERE type = 'trigger' AND name GLOB '_tapline*' AND name NOT GLOB '_tapline_feeds_*'";
    if connection.prepare(triggers)?.exists([])? {
        let message = format!("the target {name} is captured itself, or is a copy of a source");
        return Err(
            Error::new(ErrorKind::Target, message).with_next_step(format!(
                "if it is a copy: tapline capture remove {}",
                crate::shell_word(name)
            )),
        );
    }
    Ok(())
}

/// The source's row, and the checkpoint in it once it has committed.
pub(super) fn find(
    connection: &Connection,
    source: &Identity,
) -> Result<Option<(i64, Option<Checkpoint>)>> {
    let other = "SELECT format FROM _tapline_sources WHERE format <> ?1";
    let other = connection.query_row(other, [FORMAT], |row| row.get::<_, String>(0));
    if let Some(other) = other.optional()? {
        return Err(other_format(&other, FORMAT));
    }
    let mut statement = connection.prepare_cached(
        "SELECT id, journal, position, token, url, commit_time FROM _tapline_sources
         WHERE journal = ?1 OR url = ?2 ORDER BY journal = ?1 DESC, url = ?2 DESC, id DESC",
    )?;
    let mut rows = statement.query([&source.journal, &source.url])?;
    let row = loop {
        match rows.next()? {
            None => return Ok(None),
            Some(row) if source.is_copy_of(&row.get::<_, String>(4)?) => {}
            Some(row) => break row,
        }
    };
    if row.get_ref(2)? == rusqlite::types::ValueRef::Null {
        return Ok(Some((row.get(0)?, None)));
    }
    let checkpoint = || {
        Some(Checkpoint {
            journal: row.get_ref(1).ok()?.as_str().ok()?.parse().ok()?,
            position: row.get_ref(2).ok()?.as_str().ok()?.parse().ok()?,
            token: row.get::<_, i64>(3).ok()?.cast_unsigned(),
            commit_time: row.get::<_, i64>(5).ok()?.cast_unsigned(),
        })
    };
    let checkpoint = checkpoint().ok_or_else(unreadable_position)?;
    Ok(Some((row.get(0)?, Some(checkpoint))))
}

pub(super) fn holdings(
    connection: &Connection,
    source: &Identity,
) -> Result<(Option<i64>, Holdings)> {
    let mut holdings = Holdings::default();
    let mut tables = connection.prepare("SELECT lower(name) FROM sqlite_schema")?;
    holdings.constrained = (tables.query_map([], |row| row.get(0))?).collect::<Result<_, _>>()?;
    let found = match exists(connection)? {
        true => find(connection, source)?,
        false => None,
    };
    let Some((source_id, checkpoint)) = found else {
        return Ok((None, holdings));
    };
    holdings.checkpoint = checkpoint;
    let mut held = connection.prepare(&format!(
        "SELECT name, source_table, shape,
             lower(name) IN ({MARKED})
                 AND (NOT by_rowid OR EXISTS (SELECT 1 FROM _tapline_rowids WHERE rowid = 2)
                 AND EXISTS (SELECT 1 FROM pragma_index_list(held.name) AS own
                     WHERE own.name = '_tapline_key_' || held.name COLLATE NOCASE)),
             created AND NOT EXISTS (
                 SELECT 1 FROM pragma_index_list(held.name) WHERE \"unique\" AND origin <> 'pk'),
             by_rowid + (SELECT count(*) FROM pragma_table_xinfo(held.name)),
             request, standing, is_current
         FROM _tapline_tables AS held WHERE source = ?1"
    ))?;
    let mut rows = held.query([source_id])?;
    while let Some(row) = rows.next()? {
        let name: String = row.get(0)?;
        let folded = name.to_ascii_lowercase();
        let exists = holdings.constrained.contains(&folded);
        // Any table of the user's is taken to be constrained.
        if row.get(4)? {
            holdings.constrained.remove(&folded);
        }
        (holdings.widths).insert(folded, row.get::<_, u32>(5)? as usize);
        let standing: Option<String> = row.get(7)?;
        let mut held = HeldTable {
            name,
            request: row.get(6)?,
            source_table: row.get(1)?,
            shape: Shape(row.get(2)?),
            current: standing.is_none() && row.get(8)?,
            standing: standing.and_then(|text| Standing::parse(&text)),
            lost_at: None,
        };
        if !(exists && row.get(3)?) {
            held.lose(checkpoint);
        }
        holdings.tables.push(held);
    }
    Ok((Some(source_id), holdings))
}

/// Gives the source a row, unless it has one.
pub(super) fn enter(connection: &Connection, source: &Identity) -> Result<()> {
    if find(connection, source)?.is_none() {
        // An id is not used again while tables still name it.
        let insert = "INSERT INTO _tapline_sources (id, url, format) VALUES (1 + max(
            (SELECT ifnull(max(id), 0) FROM _tapline_sources),
            (SELECT ifnull(max(source), 0) FROM _tapline_tables)), ?1, ?2)";
        connection.execute(insert, [source.url.as_str(), FORMAT])?;
    }
    Ok(())
}

pub(super) fn advance(
    connection: &Connection,
    source_id: i64,
    source: &Identity,
    from: Option<Checkpoint>,
    to: Checkpoint,
) -> Result<()> {
    let mut statement = connection.prepare_cached(
        "UPDATE _tapline_sources SET url = ?2, journal = ?3, position = ?4, token = ?5,
             commit_time = ?8
         WHERE id = ?1 AND position IS ?6 AND token IS ?7",
    )?;
    let moved = statement.execute(params![
        source_id,
        source.url,
        source.journal,
        to.position.to_string(),
        to.token.cast_signed(),
        from.map(|from| from.position.to_string()),
        from.map(|from| from.token.cast_signed()),
        to.commit_time.cast_signed(),
    ])?;
    if moved == 1 { Ok(()) } else { Err(overtaken()) }
}

/// Commits a change, since SQLite does not sync a commit that wrote nothing.
pub(super) fn count_sync(connection: &Connection, source_id: Option<i64>) -> Result<()> {
    let count = "UPDATE _tapline_sources SET syncs = syncs + 1 WHERE id = ?1";
    match connection.execute(count, [source_id])? {
        1 => Ok(()),
        _ => Err(overtaken()),
    }
}

pub(super) fn owner(connection: &Connection, table: &str) -> Result<Option<Owner>> {
    if !exists(connection)? {
        return Ok(None);
    }
    let mut statement = connection.prepare_cached(
        "SELECT source, ifnull(url, 'a source that it has forgotten'), created, shape
         FROM _tapline_tables LEFT JOIN _tapline_sources ON id = source WHERE name = ?1",
    )?;
    let owner = statement.query_one([table], |row| {
        Ok(Owner {
            source_id: row.get(0)?,
            url: row.get(1)?,
            created: row.get(2)?,
            shape: Shape(row.get(3)?),
        })
    });
    match owner.optional()? {
        Some(owner) if is_marked(connection, table)? => Ok(Some(owner)),
        _ => Ok(None),
    }
}

/// Whether it is among the [`MARKED`]. The schema has no index, so this search is kept short.
fn is_marked(connection: &Connection, table: &str) -> Result<bool> {
    let mut statement = connection.prepare_cached(
        "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?1 COLLATE NOCASE
             AND name = '_tapline_feeds_' || ?1 COLLATE NOCASE",
    )?;
    Ok(statement.exists([table])?)
}

/// Whether another source has filled a table of this name.
pub(super) fn has_rival(connection: &Connection, source_id: i64, table: &str) -> Result<bool> {
    let rival = "SELECT 1 FROM _tapline_tables WHERE name = ?1 AND source <> ?2";
    Ok(connection
        .prepare_cached(rival)?
        .exists(params![table, source_id])?)
}

pub(super) fn record(
    connection: &Connection,
    source_id: i64,
    claim: &Claim,
    created: bool,
) -> Result<()> {
    let schema = &claim.schema;
    let mut statement = connection.prepare_cached(
        "REPLACE INTO _tapline_tables
             (name, source, source_table, is_current, created, by_rowid, shape, request)
         VALUES (?1, ?2, ?3, 1, ?4, ?5, ?6, ?7)",
    )?;
    statement.execute(params![
        schema.name,
        source_id,
        claim.source_table,
        created,
        schema.hints.sqlite == Some(Storage::HiddenRowid),
        schema.shape().0,
        claim.request,
    ])?;
    let (mark, table) = (
        quoted(&format!("_tapline_feeds_{}", schema.name)),
        quoted(&schema.name),
    );
    if !is_marked(connection, &schema.name)? {
        connection.execute_batch(&format!(
            "DROP TRIGGER IF EXISTS {mark};
             CREATE TRIGGER {mark} AFTER INSERT ON {table} WHEN 0 BEGIN SELECT 1; END"
        ))?;
    }
    Ok(())
}

pub(super) fn stand(connection: &Connection, source_id: i64, stand: &Stand) -> Result<()> {
    let mut statement = connection.prepare_cached(
        "UPDATE _tapline_tables SET is_current = ?3 IS NULL, standing = ?3
         WHERE name = ?1 AND source = ?4 AND (is_current OR standing NOT NULL)
             AND (?2 IS NULL OR standing = ?2)",
    )?;
    let [from, to] = [&stand.from, &stand.to].map(|it| it.as_ref().map(Standing::to_string));
    for table in stand.tables.iter() {
        if statement.execute(params![table, from, to, source_id])? == 0 && from.is_some() {
            return Err(overtaken());
        }
    }
    Ok(())
}

pub(super) fn relabel(connection: &Connection, held: &HeldTable) -> Result<()> {
    let update = "UPDATE _tapline_tables SET request = ?2, shape = ?3 WHERE name = ?1";
    let mut update = connection.prepare_cached(update)?;
    update.execute([&held.name, &held.request, &held.shape.0])?;
    Ok(())
}

pub(super) fn set_current(connection: &Connection, table: &str, current: bool) -> Result<()> {
    let update = "UPDATE _tapline_tables SET is_current = ?2, standing = NULL WHERE name = ?1";
    connection.execute(update, params![table, current])?;
    Ok(())
}
