//! Small statements that go to the server as one request, with their values written out.
//!
//! To prepare each and wait for its answer would take longer than its rows do.

use std::fmt::Write;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value as Parameter};

use super::batch::Expectation;
use super::values::text_literal;
use crate::Value;
use crate::connect::mysql::Reply;

#[derive(Default)]
pub(super) struct Script {
    text: String,
    /// One for each statement that gives no rows. Those come first.
    expectations: Vec<Expectation>,
}

#[derive(Default)]
pub(super) struct Answers {
    /// The place of the first statement that did not find its rows.
    pub unmet: Option<usize>,
    pub rows: Vec<Row>,
}

impl Script {
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Adds a statement that has no text but its quoted names, and gives its place.
    pub fn push<'a>(
        &mut self,
        sql: &str,
        values: impl IntoIterator<Item = &'a Parameter>,
        expectation: Expectation,
    ) -> usize {
        let (mut values, mut is_in_name) = (values.into_iter(), false);
        for piece in sql.split_inclusive(['`', '?']) {
            is_in_name ^= piece.ends_with('`');
            match piece.strip_suffix('?').filter(|_| !is_in_name) {
                Some(before) => {
                    self.text.push_str(before);
                    write_out(
                        values.next().expect("each parameter has its value"),
                        &mut self.text,
                    );
                }
                None => self.text.push_str(piece),
            }
        }
        self.text.push(';');
        self.expectations.push(expectation);
        self.expectations.len() - 1
    }

    /// Adds a query. No statement may be pushed after it.
    pub fn ask(&mut self, sql: &str) {
        self.text.extend([sql, ";"]);
    }

    /// The server stops at a statement that fails, but not at one that misses a row.
    pub async fn run(self, line: &mut Conn) -> Reply<Answers> {
        let mut answers = Answers::default();
        if self.text.is_empty() {
            return Ok(answers);
        }
        let mut results = line.query_iter(self.text).await?;
        for (place, expectation) in self.expectations.into_iter().enumerate() {
            if !expectation.is_met(results.affected_rows(), &results.info()) {
                answers.unmet.get_or_insert(place);
            }
            // This moves on to the next answer, or gives the failure of this one.
            results.next().await?;
        }
        while !results.is_empty() {
            answers.rows.extend(results.collect::<Row>().await?);
        }
        results.drop_result().await.map(|()| answers)
    }
}

/// Each has the type that it would have as a parameter.
fn write_out(value: &Parameter, out: &mut String) {
    let _ = match *value {
        Parameter::Int(number) => out.write_str(itoa::Buffer::new().format(number)),
        // Without an exponent it would be a decimal.
        Parameter::Double(number) => write!(out, "{number:e}"),
        Parameter::Bytes(ref bytes) => match str::from_utf8(bytes) {
            Ok(text) => out.write_str(&text_literal(text)),
            Err(_) => write!(out, "{}", Value::Blob(bytes)),
        },
        Parameter::Date(year, month, day, hour, minute, second, fraction) => write!(
            out,
            "TIMESTAMP'{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{fraction:06}'"
        ),
        Parameter::Time(false, 0, hour, minute, second, fraction) => {
            write!(out, "TIME'{hour:02}:{minute:02}:{second:02}.{fraction:06}'")
        }
        _ => out.write_str(&value.as_sql(false)),
    };
}
