//! Table definitions. The order of fields and variants here is part of the journal's format.

use std::collections::HashSet;

use bincode::{Decode, Encode};

use crate::error::fail;
use crate::fdt::{Fdt, RecordOptions};
use crate::limits::{MAX_COLUMNS, MAX_DEFINITION, MAX_NAME};
use crate::{Result, cited};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Table {
    /// The host's own number for the table (Adabas: the file number).
    pub number: u32,
    pub name: String,
    pub layout: Layout,
    pub attributes: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Layout {
    /// Rows of [`Value`](crate::Value)s, one per column.
    Typed(Vec<Column>),
    /// Raw records, found by ISN.
    Fdt { fdt: String, ddm: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Column {
    /// Stays the same when the column is renamed or moved.
    pub id: u32,
    pub name: String,
    pub declared_type: String,
    /// The column's place in the key, from 0.
    pub key: Option<u16>,
    pub attributes: Vec<(String, String)>,
}

/// A definition that is stored in a journal. Every change names the one that it was made under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Definition {
    pub(crate) id: u32,
    pub(crate) number: u32,
    /// Zero for a table of raw records.
    pub(crate) columns: u32,
}

fn find<'a>(attributes: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let (_, value) = attributes.iter().find(|(key, _)| key == name)?;
    Some(value)
}

impl Column {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        find(&self.attributes, name)
    }
}

impl Table {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        find(&self.attributes, name)
    }

    pub(crate) fn definition(&self, id: u32) -> Definition {
        Definition {
            id,
            number: self.number,
            columns: self.columns().len() as u32,
        }
    }

    /// A table of raw records has none.
    pub fn columns(&self) -> &[Column] {
        match &self.layout {
            Layout::Typed(columns) => columns,
            Layout::Fdt { .. } => &[],
        }
    }

    /// The stored form: bincode, then its CRC-32.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.validate()?;
        let mut bytes = bincode::encode_to_vec(self, bincode::config::standard())
            .expect("a vector takes any definition");
        if bytes.len() > MAX_DEFINITION {
            let name = &self.name;
            fail!(
                Limit,
                "the definition of table {} exceeds {MAX_DEFINITION} bytes",
                cited(name)
            );
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        Ok(bytes)
    }

    /// `None` if these are not the bytes that [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (encoded, checksum) = bytes.split_last_chunk()?;
        if crc32fast::hash(encoded) != u32::from_le_bytes(*checksum) {
            return None;
        }
        // The limit counts memory, and an empty string takes 24 bytes of it for one stored.
        let config = bincode::config::standard().with_limit::<{ 32 * MAX_DEFINITION }>();
        Some(bincode::decode_from_slice(encoded, config).ok()?.0)
    }

    fn validate(&self) -> Result<()> {
        let (number, columns) = (self.number, self.columns());
        let mut names = columns
            .iter()
            .map(|column| &column.name)
            .chain([&self.name]);
        if names.any(|name| name.len() > MAX_NAME) {
            fail!(
                Limit,
                "a name in table {number} is longer than {MAX_NAME} bytes"
            );
        }
        let name = &self.name;
        if columns.len() > MAX_COLUMNS {
            fail!(
                Limit,
                "table {} has more than {MAX_COLUMNS} columns",
                cited(name)
            );
        }
        if let Layout::Fdt { fdt, ddm } = &self.layout {
            let parsed =
                Fdt::parse_with_ddm(fdt, ddm.as_deref()).map_err(|cause| cause.to_string());
            if let Err(cause) = parsed.and(RecordOptions::from_attributes(&self.attributes)) {
                fail!(Definition, "table {}: {cause}", cited(name));
            }
        } else if columns.is_empty() {
            fail!(Definition, "table {} has no columns", cited(name));
        }
        let (mut ids, mut names) = (HashSet::new(), HashSet::new());
        for Column {
            id, name: column, ..
        } in columns
        {
            if !ids.insert(id) {
                fail!(
                    Definition,
                    "table {} has two columns with the id {id}",
                    cited(name)
                );
            }
            if !names.insert(column) {
                fail!(
                    Definition,
                    "table {} has two columns named {}",
                    cited(name),
                    cited(column)
                );
            }
        }
        let mut places: Vec<u16> = columns.iter().filter_map(|column| column.key).collect();
        places.sort_unstable();
        if !places.iter().copied().eq(0..places.len() as u16) {
            fail!(
                Definition,
                "the key of table {} skips or repeats a place",
                cited(name)
            );
        }
        Ok(())
    }
}
