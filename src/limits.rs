//! What is refused at once with [`ErrorKind::Limit`](crate::ErrorKind::Limit).
//! A transaction has no limit of its own but the journal's size.

use crate::Result;
use crate::error::fail;

/// Bytes in one record or row, and so in one value.
pub const MAX_IMAGE: usize = 1 << 30;
/// Columns in a typed table.
pub const MAX_COLUMNS: usize = 32_767;
/// Table definitions in a journal, earlier versions of a table included.
pub const MAX_TABLES: u64 = 1 << 20;
/// Files of one partitioned table. Each lists all, so each new one defines all anew.
/// An expanded file of Adabas has 128 at most.
pub const MAX_PARTITIONS: usize = 256;
/// Bytes in one stored definition, with its FDT and DDM.
pub const MAX_DEFINITION: usize = 16 << 20;
/// Bytes in the name of a table or column, in an origin and in a user.
pub const MAX_NAME: usize = 1024;
/// Writers open on one handle.
pub const MAX_WRITERS: usize = 1 << 20;
/// Savepoints open in one transaction.
pub const MAX_SAVEPOINTS: usize = 1 << 20;
/// Transactions that are prepared and undecided at one time.
pub const MAX_PREPARED: usize = 4096;
/// Named consumers of one journal.
pub const MAX_CONSUMERS: usize = 128;
/// Bytes in a consumer's name.
pub const MAX_CONSUMER_NAME: usize = 448;
/// The lowest size limit that a journal accepts.
pub const MIN_SIZE_LIMIT: u64 = 8 << 20;

#[inline]
pub(crate) fn check_image(bytes: usize) -> Result<()> {
    if bytes > MAX_IMAGE {
        fail!(
            Limit,
            "a record of {bytes} bytes exceeds the limit of {MAX_IMAGE}"
        );
    }
    Ok(())
}
