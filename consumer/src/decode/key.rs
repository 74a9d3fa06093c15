//! Keys as messages show them.

use super::postgres::readable;
use crate::{Changes, ColumnType, Schema, Value};

/// A key is cut to this many bytes per column in messages.
const SHOWN_KEY_BYTES: usize = 100;

impl Schema {
    /// Names a row by its key, for messages: `id = 5`.
    pub fn describe_key<'a>(&self, mut value: impl FnMut(usize) -> Value<'a>) -> String {
        if self.key.is_empty() {
            return "no key".to_owned();
        }
        let parts = self.key.iter().map(|&column| {
            let mut scratch = Changes::default();
            let value = match (&self.columns[column].kind, value(column)) {
                (ColumnType::Postgres(kind), Value::Blob(form)) => {
                    readable(kind, form, &mut scratch)
                }
                (_, value) => value,
            };
            let (value, cut) = match value {
                Value::Text(text) if text.len() > SHOWN_KEY_BYTES => {
                    (Value::Text(&text[..SHOWN_KEY_BYTES]), "...")
                }
                Value::Blob(bytes) if bytes.len() > SHOWN_KEY_BYTES => {
                    (Value::Blob(&bytes[..SHOWN_KEY_BYTES]), "...")
                }
                value => (value, ""),
            };
            format!("{} = {value}{cut}", self.columns[column].name)
        });
        parts.collect::<Vec<_>>().join(", ")
    }
}
