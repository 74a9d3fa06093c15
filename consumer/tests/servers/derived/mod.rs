//! Change tables and queues.

mod change_tables;
mod model;
mod queues;

use tapline_consumer::{Request, Strategy, TableMapping};

use crate::rig::{Rig, Source};

fn mapping(table: &str, strategy: Strategy) -> TableMapping {
    TableMapping {
        table: table.into(),
        strategy: Some(strategy),
        ..TableMapping::default()
    }
}

fn queue(table: &str) -> TableMapping {
    TableMapping {
        queue: true,
        ..mapping(table, Strategy::Mirror)
    }
}

impl<S: Source> Rig<S> {
    /// Its one request, which is called `r`.
    pub fn request(&mut self) -> &mut Request {
        if self.options.requests.is_empty() {
            self.options.requests.push(Request {
                name: "r".into(),
                ..Request::default()
            });
        }
        &mut self.options.requests[0]
    }

    /// Each row of a change table from a number on, as its operation and these columns.
    fn history(&self, table: &str, columns: &str, from: usize) -> Vec<String> {
        self.target.lines(&format!(
            r#"SELECT _operation, {columns} FROM "{table}" WHERE _change >= {from} ORDER BY _change"#
        ))
    }

    /// What the manual's query makes of a change table whose source has the key `id`.
    fn rebuilt(&self, table: &str, columns: &str) -> Vec<String> {
        self.target.lines(&format!(
            "SELECT {columns} FROM (
                 SELECT c.*, row_number() OVER (PARTITION BY id ORDER BY _change DESC) AS age
                 FROM {table} c
                 WHERE _operation IN ('load', 'insert', 'before', 'update', 'delete')
                     AND _change > (SELECT coalesce(max(_change), 0) FROM {table}
                                    WHERE _operation IN ('reload', 'truncate', 'drop'))
             ) latest WHERE age = 1 AND _operation IN ('load', 'insert', 'update') ORDER BY id"
        ))
    }
}
