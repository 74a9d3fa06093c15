//! Tables and a backlog for them, in SQL that both SQLite and PostgreSQL take.

#[derive(Clone, Copy)]
pub struct Shape {
    pub tables: u64,
    pub columns: u64,
    /// In each table. The backlog has as many changes.
    pub rows: u64,
}

impl Shape {
    pub const SMALLEST: Self = Self {
        tables: 1,
        columns: 5,
        rows: 10,
    };

    pub fn all_rows(self) -> u64 {
        self.tables * self.rows
    }

    /// One transaction for each table. `integer` is the type of a 64-bit key.
    pub fn creation(self, integer: &str) -> Vec<String> {
        let column = |at| format!(", c{at} {}", if is_text(at) { "TEXT" } else { "INTEGER" });
        let columns = String::from_iter((1..self.columns).map(column));
        let create = |table| {
            let rows = self.insertion(table, 1, self.rows);
            format!(
                "BEGIN; CREATE TABLE t{table}(id {integer} PRIMARY KEY{columns}); {rows}; COMMIT;\n"
            )
        };
        (0..self.tables).map(create).collect()
    }

    /// Transactions of up to 100 changes: five tenths inserts, three updates and two deletes. The
    /// tables take turns, and so do the parts of a table. No row changes twice.
    pub fn backlog(self) -> Vec<String> {
        let size = self.rows.min(100);
        let (tenth, turns) = (size / 10, self.rows / size);
        let transaction = |turn: u64, table| {
            let (new, old) = (self.rows + turn * size, turn * 7919 % turns * size);
            let (updated, deleted) = (old + 3 * tenth, old + 5 * tenth);
            format!(
                "BEGIN; {};
                 UPDATE t{table} SET c1 = c1 + 1 WHERE id > {old} AND id <= {updated};
                 DELETE FROM t{table} WHERE id > {updated} AND id <= {deleted}; COMMIT;\n",
                self.insertion(table, new + 1, new + 5 * tenth)
            )
        };
        let of_turn = |turn| (0..self.tables).map(move |table| transaction(turn, table));
        (0..turns).flat_map(of_turn).collect()
    }

    fn insertion(self, table: u64, first: u64, last: u64) -> String {
        let value = |at| match is_text(at) {
            true => ", 'the text of row ' || value".to_owned(),
            false if at % 10 >= 7 => ", NULL".to_owned(),
            false => format!(", value + {at}"),
        };
        let values = String::from_iter((1..self.columns).map(value));
        format!(
            "INSERT INTO t{table} SELECT value{values} FROM generate_series({first}, {last}) AS value"
        )
    }
}

/// A row of 1,000 columns must fit a page of PostgreSQL's and half of one of InnoDB's.
fn is_text(column: u64) -> bool {
    matches!(column % 100, 2 | 4)
}
