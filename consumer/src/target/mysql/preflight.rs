//! What would fail later, found before anything is written.

use std::collections::HashSet;

use mysql_async::prelude::Queryable;

use super::{MySql, quoted};
use crate::connect::mysql::{code, explain};
use crate::target::server::dialect::Existing;
use crate::{Error, ErrorKind, Result, Schema, cited};

const NO_SUCH_TABLE: [u16; 2] = [1051, 1146];
const NO_RIGHT: [u16; 3] = [1044, 1142, 1143];
/// What the name of a table's file may take, before its ending.
const MAX_FILE_NAME_BYTES: usize = 251;

impl MySql {
    pub(super) fn check_table(&mut self, table: &str, existing: Option<&Existing>) -> Result<()> {
        if existing.is_none()
            && table.chars().map(bytes_in_file_name).sum::<usize>() > MAX_FILE_NAME_BYTES
        {
            let message = format!(
                "the name {} is too long for the server to make a file of",
                cited(table)
            );
            return Err(Error::new(ErrorKind::Mismatch, message)
                .with_next_step("rename it at the source, or leave it out with --tables"));
        }
        if self.may_make_tables {
            return Ok(());
        }
        // Stages have names of their own, so rights on single tables will not do. The server checks
        // a right before it finds that there is no such table.
        let absent = "_tapline_absent";
        let harmless = [
            format!("SELECT 1 FROM {absent}"),
            format!("INSERT INTO {absent} VALUES ()"),
            format!("UPDATE {absent} SET a = 1"),
            format!("DELETE FROM {absent}"),
            format!("ALTER TABLE {absent} COMMENT = ''"),
            format!("DROP TABLE {absent}"),
        ];
        let reply = self.session.attempt(async |line, _| {
            for sql in harmless {
                match line.query_drop(sql).await {
                    Err(failure) if !NO_SUCH_TABLE.contains(&code(&failure)) => {
                        return Err(failure);
                    }
                    _ => {}
                }
            }
            let create = line
                .prep(format!("CREATE TABLE {absent} (a INT PRIMARY KEY)"))
                .await?;
            line.close(create).await
        })?;
        match reply {
            Err(failure) if NO_RIGHT.contains(&code(&failure)) => {
                let [database] = self.session.row("SELECT DATABASE()")?;
                Err(explain(failure).with_next_step(format!(
                    "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, CREATE TEMPORARY \
                     TABLES, SHOW VIEW, TRIGGER ON {}.* to that user",
                    quoted(&database)
                )))
            }
            reply => {
                self.may_make_tables = reply.is_ok();
                reply.map_err(explain)
            }
        }
    }

    /// No session can keep a trigger from firing, but a trigger can look at `@tapline`.
    pub(super) fn judge_triggers(&mut self, all: &[Schema]) -> Result<()> {
        let fed: HashSet<_> = all
            .iter()
            .map(|schema| schema.name.to_lowercase())
            .collect();
        let remedy = "put its body within IF @tapline IS NULL THEN ... END IF, or drop it";
        for trigger in self.triggers()? {
            let (name, table, body) = (trigger.name, trigger.table, trigger.body.to_lowercase());
            if !fed.contains(&table.to_lowercase()) || body.contains("@tapline") {
                continue;
            }
            if let Some(other) = fed.iter().find(|other| writes_to(&body, other)) {
                let message = format!(
                    "the target's trigger {} on {} cannot be kept from firing, and \
                     writes to {}, which is replicated too",
                    cited(&name),
                    cited(&table),
                    cited(other)
                );
                return Err(Error::new(ErrorKind::Mismatch, message).with_next_step(remedy));
            }
            log::warn!(
                "the target's trigger {} on {} fires for replicated changes too; \
                 if it should not, {remedy}",
                cited(&name),
                cited(&table)
            );
        }
        Ok(())
    }
}

/// Whether a trigger's body, in lower case, has a statement that names this table as its object.
fn writes_to(body: &str, table: &str) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '$');
    body.match_indices(table).any(|(at, _)| {
        let (before, after) = (&body[..at], &body[at + table.len()..]);
        let is_whole = !before.ends_with(is_in_name) && !after.starts_with(is_in_name);
        // Its database may stand before it.
        let before = before.trim_end_matches(|c| is_in_name(c) || matches!(c, '`' | '"' | '.'));
        let mut words = before
            .rsplit(|c: char| c.is_whitespace() || c == ';')
            .filter(|w| !w.is_empty());
        is_whole
            && matches!(
                (words.next(), words.next()),
                (Some("into" | "insert" | "replace" | "update" | "ignore"), _)
                    | (Some("from"), Some("delete"))
            )
    })
}

/// The server spells other letters of European alphabets with three signs, and the rest with five.
fn bytes_in_file_name(character: char) -> usize {
    match character {
        '_' | '0'..='9' | 'a'..='z' | 'A'..='Z' => 1,
        '\u{c0}'..='\u{55f}' if character.is_alphabetic() => 3,
        _ => 5,
    }
}
