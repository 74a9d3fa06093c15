//! What the server's catalog says of tables.

use std::collections::{HashMap, HashSet};

use super::types::{form_of, is_loose};
use super::{MySql, quoted};
use crate::Result;
use crate::target::refusal::tables_changed;
use crate::target::server::dialect::{Existing, ExistingColumn, Listed, Place, Server, padded};

/// Ends the comment of a table that tapline feeds, followed by its mark.
pub(super) const MARK_PREFIX: &str = "tapline:";

const HERE: &str = "table_schema = DATABASE()";
const IS_ORDINARY: &str = "table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') AND engine = 'InnoDB'";

pub(super) struct FoundColumn {
    pub column: ExistingColumn,
    /// AUTO_INCREMENT.
    pub counts: bool,
}

pub(super) struct FoundIndex {
    pub name: String,
    pub columns: Vec<String>,
    pub unique: bool,
    /// It is a tree over columns, and no hash, full-text index or index of an expression.
    pub plain: bool,
    /// It holds all of each value, and not just its beginning.
    pub whole: bool,
}

pub(super) struct Trigger {
    pub name: String,
    pub table: String,
    /// Empty without the right to see it.
    pub body: String,
}

impl MySql {
    pub(super) fn list_tables(&mut self) -> Result<Vec<Listed>> {
        // One query for each of the catalog's tables, since MariaDB has no index to join them by.
        let unique = self.session.rows(
            &format!(
                "SELECT table_name, index_name, column_name, sub_part
                 FROM information_schema.STATISTICS WHERE {HERE} AND non_unique = 0"
            ),
            &[],
        )?;
        let collated = self.session.rows(
            &format!(
                "SELECT table_name, column_name, collation_name
                 FROM information_schema.COLUMNS WHERE {HERE} AND collation_name IS NOT NULL"
            ),
            &[],
        )?;
        let triggers = self.triggers()?;
        let loose: HashSet<_> = (collated.iter())
            .filter(|[_, _, collation]| is_loose(&collate(collation)))
            .map(|[table, column, _]| (table, column))
            .collect();
        let mut constrained: HashSet<_> = triggers.iter().map(|trigger| &trigger.table).collect();
        let mut first_index = HashMap::new();
        for [table, index, column, prefix] in &unique {
            let is_second = *first_index.entry(table).or_insert(index) != index;
            if is_second || !prefix.is_empty() || loose.contains(&(table, column)) {
                constrained.insert(table);
            }
        }

        let tables = self.session.rows(
            &format!(
                "SELECT table_name, table_comment
                 FROM information_schema.TABLES WHERE {HERE} AND {IS_ORDINARY}"
            ),
            &[],
        )?;
        let listed = tables.into_iter().map(|[name, comment]| Listed {
            constrained: constrained.contains(&name),
            has_triggers: triggers.iter().any(|trigger| trigger.table == name),
            mark: mark_in(&comment).to_owned(),
            place: Place {
                namespace: None,
                name,
            },
        });
        Ok(listed.collect())
    }

    pub(super) fn find(&mut self, tables: &[&str]) -> Result<Vec<Option<Existing>>> {
        let comments = self.comments_of(tables)?;
        if comments.iter().all(Option::is_none) {
            return Ok(vec![None; tables.len()]);
        }
        let found = tables.iter().zip(&comments).filter_map(|(table, found)| {
            let (ordinary, comment) = found.as_ref()?;
            (*ordinary && !table.starts_with("_tapline")).then(|| (*table, mark_in(comment)))
        });
        let (fed, marks): (Vec<_>, Vec<_>) = found.unzip();
        // They are taken before the rest, so that a change in between shows at the next commit.
        for (portrait, mark) in self.portray(&fed)?.into_iter().zip(marks) {
            if !portrait.definition.contains(mark) {
                return Err(tables_changed());
            }
            self.portraits.insert(portrait.table.to_string(), portrait);
        }
        let parts = self
            .indexes_of(tables)?
            .into_iter()
            .zip(self.columns_of(tables)?);
        let all = comments
            .into_iter()
            .zip(parts)
            .map(|(found, (mut indexes, columns))| {
                let (ordinary, comment) = found?;
                indexes.retain(|index| index.unique && index.plain && index.whole);
                Some(Existing {
                    ordinary,
                    mark: mark_in(&comment).to_owned(),
                    columns: columns.into_iter().map(|found| found.column).collect(),
                    unique: indexes.into_iter().map(|index| index.columns).collect(),
                })
            });
        Ok(all.collect())
    }

    /// For each table, its rows in one of the catalog's. Their first column is its name.
    fn catalog_rows<const N: usize>(
        &mut self,
        tables: &[&str],
        columns: &str,
        from: &str,
        order: &str,
    ) -> Result<Vec<Vec<[String; N]>>> {
        let (list, names) = padded(tables);
        let sql = format!(
            "SELECT table_name, {columns} FROM information_schema.{from}
             WHERE {HERE} AND table_name IN ({list}) {order}"
        );
        let mut by_table = HashMap::<_, Vec<_>>::new();
        for row in self.session.rows::<N>(&sql, &names)? {
            by_table
                .entry(self.fold_table(&row[0]))
                .or_default()
                .push(row);
        }
        let rows = |table: &&str| by_table.remove(&self.fold_table(table)).unwrap_or_default();
        Ok(tables.iter().map(rows).collect())
    }

    /// Whether a table is an ordinary one, and its comment.
    pub(super) fn comment(&mut self, table: &str) -> Result<Option<(bool, String)>> {
        Ok(self.comments_of(&[table])?.remove(0))
    }

    fn comments_of(&mut self, tables: &[&str]) -> Result<Vec<Option<(bool, String)>>> {
        let columns = format!("{IS_ORDINARY}, table_comment");
        let all = self
            .catalog_rows(tables, &columns, "TABLES", "")?
            .into_iter();
        let comment = |[_, ordinary, comment]: [String; 3]| (ordinary == "1", comment);
        Ok(all.map(|mut rows| rows.pop().map(comment)).collect())
    }

    pub(super) fn columns(&mut self, table: &str) -> Result<Vec<FoundColumn>> {
        Ok(self.columns_of(&[table])?.remove(0))
    }

    fn columns_of(&mut self, tables: &[&str]) -> Result<Vec<Vec<FoundColumn>>> {
        let columns = "column_name, column_type, collation_name, is_nullable,
            column_default IS NOT NULL, extra";
        let all = self.catalog_rows(tables, columns, "COLUMNS", "ORDER BY ordinal_position")?;
        let column = |[_, name, column_type, collation, nullable, default, extra]: [String; 7]| {
            let counts = extra.contains("auto_increment");
            let column = ExistingColumn {
                name,
                form: form_of(&column_type),
                type_name: column_type + &collate(&collation),
                // MySQL says DEFAULT_GENERATED of a default that is an expression.
                generated: extra.contains(" GENERATED"),
                nullable: nullable == "YES",
                has_default: default == "1" || counts,
            };
            FoundColumn { column, counts }
        };
        let columns = all
            .into_iter()
            .map(|rows| rows.into_iter().map(column).collect());
        Ok(columns.collect())
    }

    pub(super) fn indexes(&mut self, table: &str) -> Result<Vec<FoundIndex>> {
        Ok(self.indexes_of(&[table])?.remove(0))
    }

    fn indexes_of(&mut self, tables: &[&str]) -> Result<Vec<Vec<FoundIndex>>> {
        let columns = "index_name, column_name, non_unique,
            column_name IS NOT NULL AND index_type = 'BTREE', sub_part IS NULL";
        let order = "ORDER BY index_name, seq_in_index";
        let all = self.catalog_rows(tables, columns, "STATISTICS", order)?;
        let index = |parts: &[[String; 6]]| FoundIndex {
            name: parts[0][1].clone(),
            columns: parts.iter().map(|part| part[2].clone()).collect(),
            unique: parts[0][3] == "0",
            plain: parts.iter().all(|[.., plain, _]| plain == "1"),
            whole: parts.iter().all(|[.., whole]| whole == "1"),
        };
        let indexes = all
            .iter()
            .map(|rows| rows.chunk_by(|a, b| a[1] == b[1]).map(index).collect());
        Ok(indexes.collect())
    }

    pub(super) fn triggers(&mut self) -> Result<Vec<Trigger>> {
        let sql = "SELECT trigger_name, event_object_table, action_statement
            FROM information_schema.TRIGGERS WHERE event_object_schema = DATABASE()";
        let rows = self.session.rows(sql, &[])?.into_iter();
        Ok(rows
            .map(|[name, table, body]| Trigger { name, table, body })
            .collect())
    }

    pub(super) fn has_triggers(&mut self, table: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM information_schema.TRIGGERS
            WHERE event_object_schema = DATABASE() AND event_object_table = ?";
        Ok(!self.session.rows::<1>(sql, &[table])?.is_empty())
    }

    /// Whether one leads to the table, or from it.
    pub(super) fn has_foreign_keys(&mut self, table: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM information_schema.REFERENTIAL_CONSTRAINTS
            WHERE (constraint_schema, table_name) = (DATABASE(), ?)
                OR (unique_constraint_schema, referenced_table_name) = (DATABASE(), ?)";
        Ok(!self.session.rows::<1>(sql, &[table, table])?.is_empty())
    }

    /// A view, in any database, that reads one of these columns, and that column.
    pub(super) fn view_of<'a>(
        &mut self,
        table: &str,
        columns: &[&'a String],
    ) -> Result<Option<(String, &'a String)>> {
        let [database] = self.session.row("SELECT DATABASE()")?;
        // The server keeps a view with every name in full: `db`.`t`.`c`, or `db`.`t` `a` and `a`.`c`.
        let path = format!("{}.{}", quoted(&database), quoted(table));
        let sql = "SELECT table_schema, table_name, view_definition FROM information_schema.VIEWS
            WHERE LOCATE(?, view_definition)";
        for [schema, view, definition] in self.session.rows(sql, &[&path])? {
            let aliased = format!("{path} `");
            let aliases = definition.split(&aliased).skip(1);
            let aliases = aliases.filter_map(|rest| Some(quoted(rest.split_once('`')?.0)));
            let names: Vec<_> = aliases.chain([path.clone()]).collect();
            let definition = definition.to_lowercase();
            let reads = |column: &&&String| {
                let mut uses = names
                    .iter()
                    .map(|name| format!("{name}.{}", quoted(column)));
                uses.any(|used| definition.contains(&used.to_lowercase()))
            };
            if let Some(column) = columns.iter().find(reads) {
                return Ok(Some((format!("{schema}.{view}"), column)));
            }
        }
        Ok(None)
    }
}

pub(super) fn mark_in(comment: &str) -> &str {
    let marked = comment.rsplit_once(MARK_PREFIX);
    marked.map_or("", |(_, rest)| rest.split(' ').next().unwrap_or_default())
}

fn collate(collation: &str) -> String {
    match collation {
        "" => String::new(),
        _ => format!(" COLLATE {collation}"),
    }
}
