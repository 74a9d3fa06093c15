//! Records that an FDT describes.

use super::Decoder;
use crate::{Error, ErrorKind, Result};

/// The decoder for a file's records.
pub fn decoder(table: &tapline::Table) -> Result<Box<dyn Decoder>> {
    let message = format!("cannot decode {:?}: no FDT decoder yet", table.name);
    Err(Error::new(ErrorKind::Record, message))
}
