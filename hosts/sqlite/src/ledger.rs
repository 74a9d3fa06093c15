//! The ledger: the ids of the armed tables' columns, as of one schema cookie.
//!
//! It is the text of the seal. The first captured change after a change of schema works out the
//! next ledger (see `succession`), and its transaction commits that.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use tapline::Table;

use crate::alignment::{Mark, checksum};
use crate::shape::Shape;

/// Tells the ids of added columns from those that a table begins with, which are their places.
const ADDED: u32 = 1 << 31;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ledger {
    pub cookie: i64,
    /// No table has had a higher number.
    pub last_number: u32,
    /// The place in `sqlite_schema` at which its seal was made.
    pub seal_place: i64,
    /// Objects at later places in `sqlite_schema` were created since. It is not stored.
    pub horizon: i64,
    pub tables: BTreeMap<u32, Entry>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub outline: Outline,
    pub lineage: Lineage,
}

/// What `sqlite_schema` says of a table.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Outline {
    /// Checksums.
    pub name: u32,
    pub sql: u32,
    /// How many indexes and triggers the application has on it.
    pub attached: u32,
}

/// Which column is which.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Lineage {
    /// Ids of different generations are unrelated, so a new one has the table reloaded.
    generation: u32,
    /// How many columns were added in this generation.
    added: u32,
    /// One of each for every stored column.
    ids: Vec<u32>,
    pub marks: Vec<Mark>,
}

impl Lineage {
    pub fn begin(generation: u32, marks: Vec<Mark>) -> Self {
        Self {
            generation,
            added: 0,
            ids: (1..=marks.len() as u32).collect(),
            marks,
        }
    }

    /// The first columns are those that were at `places`, and the rest are new.
    pub fn follow(&self, places: &[usize], marks: Vec<Mark>) -> Self {
        let mut ids = Vec::from_iter(places.iter().map(|place| self.ids[*place]));
        let mut added = self.added;
        while let Some(mark) = marks.get(ids.len()) {
            // A consumer may have seen a column that came and went before any commit. If another
            // gets its id, it has its type and default too, and so its values.
            let id = added_id(added, mark.kind);
            added += 1;
            if !self.ids.contains(&id) && !ids.contains(&id) {
                ids.push(id);
            }
        }
        Self {
            generation: self.generation,
            added,
            ids,
            marks,
        }
    }
}

/// Not a CRC: `kind` is one, and within another, one digit of a default can cancel out the count.
fn added_id(count: u32, kind: u32) -> u32 {
    let both = u64::from(count) << 32 | u64::from(kind);
    (both.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 | ADDED
}

impl Ledger {
    pub fn definition(&self, number: u32, shape: &Shape) -> Table {
        let marks = shape.marks();
        let known = self.tables.get(&number).map(|entry| &entry.lineage);
        if let Some(lineage) = known.filter(|lineage| lineage.marks == marks) {
            return shape.definition(number, lineage.generation.into(), &lineage.ids);
        }
        // It has lost its seal, or its SQL was edited. No cookie gives a generation below zero.
        let words = marks.iter().flat_map(|mark| [mark.name, mark.kind]);
        let bytes = Vec::from_iter(words.flat_map(u32::to_le_bytes));
        let generation = -1 - i64::from(checksum(&bytes));
        shape.definition(number, generation, &Lineage::begin(0, marks).ids)
    }

    /// Reads what `Display` wrote. Every connection that writes does, so it has to be quick.
    pub fn parse(text: &[u8], horizon: i64) -> Option<Self> {
        let digit = |byte: &u8| u32::from((byte & 0xf) + 9 * (byte >> 6));
        let word = |digits: &[u8; 8]| digits.iter().fold(0, |word, byte| word << 4 | digit(byte));
        let words = Vec::from_iter(text.as_chunks().0.iter().map(word));
        let (&[cookie, last_number, seal_place], mut rest) = words.split_first_chunk()?;
        let mut tables = BTreeMap::new();
        while let Some((&head, after)) = rest.split_first_chunk() {
            let [number, name, sql, attached, generation, added, width] = head;
            let columns;
            (columns, rest) = after.split_at_checked(3 * width as usize)?;
            let column = |&[id, name, kind]: &[u32; 3]| (id, Mark { name, kind });
            let (ids, marks) = columns.as_chunks().0.iter().map(column).unzip();
            let outline = Outline {
                name,
                sql,
                attached,
            };
            let lineage = Lineage {
                generation,
                added,
                ids,
                marks,
            };
            tables.insert(number, Entry { outline, lineage });
        }
        Some(Self {
            cookie: cookie.cast_signed().into(),
            last_number,
            seal_place: seal_place.into(),
            horizon,
            tables,
        })
    }
}

/// Words of eight hexadecimal digits.
impl Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut words = vec![self.cookie as u32, self.last_number, self.seal_place as u32];
        for (number, Entry { outline, lineage }) in &self.tables {
            words.extend([*number, outline.name, outline.sql, outline.attached]);
            words.extend([lineage.generation, lineage.added, lineage.ids.len() as u32]);
            let columns = lineage.ids.iter().zip(&lineage.marks);
            words.extend(columns.flat_map(|(id, mark)| [*id, mark.name, mark.kind]));
        }
        words.iter().try_for_each(|word| write!(f, "{word:08x}"))
    }
}
