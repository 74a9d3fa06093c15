//! What tells one record of the source from another, and images that leave values out.

use tapline::{Layout, Table, Value, Values};

use crate::encoding::Hashes;
use crate::{Error, ErrorKind, Result, cited};

/// Names records as the source does, which need not be as the target does.
pub(super) struct Identities {
    hashes: Hashes,
    /// Whether each column, up to the last of the key, is in the key. `None` for an ISN.
    in_key: Option<Vec<bool>>,
    key: Vec<u8>,
}

impl Identities {
    pub fn new(table: &Table, hashes: &Hashes) -> Self {
        let in_key = match &table.layout {
            Layout::Typed(columns) => {
                let last = columns.iter().rposition(|column| column.key.is_some());
                let columns = &columns[..last.map_or(0, |last| last + 1)];
                Some(columns.iter().map(|column| column.key.is_some()).collect())
            }
            Layout::Fdt { .. } => None,
        };
        Self {
            hashes: hashes.clone(),
            in_key,
            key: Vec::new(),
        }
    }

    /// Whether a record is known only by all its values, and may have twins.
    pub fn is_keyless(&self) -> bool {
        self.in_key.as_ref().is_some_and(Vec::is_empty)
    }

    /// The hash of a record's name. Its lowest bit is zero, and free for other use.
    #[inline]
    pub fn of(&mut self, isn: u64, image: &[u8]) -> Result<u128> {
        self.key.clear();
        match &self.in_key {
            None => self.key.extend_from_slice(&isn.to_ne_bytes()),
            Some(in_key) if in_key.is_empty() => return Ok(self.hashes.strong(image) & !1),
            Some(in_key) => {
                for (&is_in_key, value) in in_key.iter().zip(Values::new(image)) {
                    if is_in_key {
                        value?.encode(&mut self.key);
                    }
                }
            }
        }
        Ok(self.hashes.strong(&self.key) & !1)
    }

    /// Whether an image has all values.
    pub fn is_whole(&self, image: &[u8]) -> bool {
        self.in_key.is_none() || !Values::new(image).any(|v| matches!(v, Ok(Value::Unchanged)))
    }

    /// An image with the key of `other`, where it leaves that out.
    pub fn with_key_of(&self, image: &[u8], other: &[u8]) -> Result<Vec<u8>> {
        let in_key = self.in_key.as_deref().unwrap_or_default();
        fill_where(image, other, |column| in_key.get(column) == Some(&true))
    }
}

/// A typed image in which the values that it leaves out are those of `earlier`.
pub(super) fn filled(image: &[u8], earlier: &[u8]) -> Result<Vec<u8>> {
    fill_where(image, earlier, |_| true)
}

fn fill_where(image: &[u8], other: &[u8], is_wanted: impl Fn(usize) -> bool) -> Result<Vec<u8>> {
    let (mut merged, mut others) = (Vec::with_capacity(image.len()), Values::new(other));
    for (column, value) in Values::new(image).enumerate() {
        match (value?, others.next().transpose()?) {
            (Value::Unchanged, Some(other)) if is_wanted(column) => other.encode(&mut merged),
            (value, _) => value.encode(&mut merged),
        }
    }
    Ok(merged)
}

pub(super) fn lacks_image(table: &Table) -> Error {
    let message = format!(
        "a change to {} lacks an image that it needs",
        cited(&table.name)
    );
    Error::new(ErrorKind::Record, message)
}
