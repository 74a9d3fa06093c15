//! What a writer knows of one database's tables, for as long as its schema stays the same.

use std::collections::HashMap;
use std::sync::Arc;

use tapline::{Definition, Journal};

use crate::Result;
use crate::catalog::Catalog;
use crate::ffi::Db;
use crate::row::Encoder;
use crate::schema::Schema;

pub(crate) struct Armed {
    pub encoder: Encoder,
    table: tapline::Table,
    definition: Option<Definition>,
}

impl Armed {
    #[inline]
    pub fn number(&self) -> u32 {
        self.table.number
    }

    #[inline]
    pub fn definition(&mut self, journal: &Journal) -> Result<Definition> {
        match self.definition {
            Some(definition) => Ok(definition),
            None => Ok(*self.definition.insert(journal.store(&self.table)?)),
        }
    }
}

pub(crate) struct Tables {
    pub cookie: i64,
    pub catalog: Arc<Catalog>,
    /// Those written so far. Each is read when first needed, which keeps short connections cheap.
    known: Vec<(Vec<u8>, Option<Armed>)>,
    places: HashMap<Vec<u8>, usize>,
    last: usize,
}

impl Tables {
    pub fn new(catalog: Catalog, cookie: i64) -> Self {
        Self {
            cookie,
            catalog: catalog.into(),
            known: Vec::new(),
            places: HashMap::new(),
            last: 0,
        }
    }

    /// Makes `name` the current table, and says whether it is armed.
    #[inline]
    pub fn select(&mut self, db: &Db, schema: &Schema, name: &[u8]) -> Result<bool> {
        if self
            .known
            .get(self.last)
            .is_none_or(|(last, _)| last != name)
        {
            self.last = match self.places.get(name) {
                Some(place) => *place,
                None => self.learn(db, schema, name)?,
            };
        }
        Ok(self.current().is_some())
    }

    #[inline]
    pub fn current(&mut self) -> Option<&mut Armed> {
        self.known.get_mut(self.last)?.1.as_mut()
    }

    /// A table is recorded even if it has lost its seal, in case the seal comes back.
    #[cold]
    fn learn(&mut self, db: &Db, schema: &Schema, name: &[u8]) -> Result<usize> {
        let mut armed = None;
        if let Some(arming) = self.catalog.arming(name) {
            let shape = self.catalog.shape(db, schema, name)?;
            armed = Some(Armed {
                encoder: Encoder::new(&shape)?,
                table: self.catalog.ledger.definition(arming.number, &shape),
                definition: None,
            });
        }
        self.places.insert(name.into(), self.known.len());
        self.known.push((name.into(), armed));
        Ok(self.known.len() - 1)
    }

    /// For when the journal that stored them is replaced.
    pub fn forget_definitions(&mut self) {
        let armed = self
            .known
            .iter_mut()
            .filter_map(|(_, armed)| armed.as_mut());
        armed.for_each(|armed| armed.definition = None);
    }
}
