//! Moves the write-ahead log into the database on a thread of its own.
//!
//! Left to itself SQLite does that within a commit, where syncing and copying take as long as
//! applying the rows did.

use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use rusqlite::Connection;

use crate::Result;
use crate::threads::no_thread;

/// The thread is woken when so many pages wait. It is SQLite's own default.
const WAITING_PAGES: i64 = 1000;
/// The log starts over only if all of it has been moved when a transaction begins. Under steady
/// load that never happens by chance, so at this length the consumer waits for it.
const MAX_LOG_PAGES: i64 = 16_000;
/// The log has this before each page.
const FRAME_HEADER_BYTES: i64 = 24;

pub(super) struct LogMover {
    connection: Arc<Mutex<Connection>>,
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
    frame_bytes: i64,
}

impl LogMover {
    /// Takes the work over from `writer`.
    pub fn start(path: &Path, writer: &Connection) -> Result<Self> {
        let connection = Arc::new(Mutex::new(super::file::connect(path)?));
        let (wake, woken) = sync_channel(1);
        let theirs = Arc::clone(&connection);
        let thread = std::thread::Builder::new().name("tapline-wal".to_owned());
        let thread = thread.spawn(move || woken.iter().for_each(|()| move_pages(&theirs)));
        let thread = thread.map_err(no_thread)?;
        writer.execute_batch("PRAGMA wal_autocheckpoint = 0")?;
        let page_bytes: i64 = writer.query_one("PRAGMA page_size", [], |row| row.get(0))?;
        Ok(Self {
            connection,
            thread: Some((wake, thread)),
            frame_bytes: FRAME_HEADER_BYTES + page_bytes,
        })
    }

    /// It cannot fail, since the commit stands whatever happens here.
    pub fn after_commit(&self, writer: &Connection) {
        let lengths = writer.prepare_cached("PRAGMA wal_checkpoint(NOOP)");
        let lengths = lengths.and_then(|mut statement| {
            statement.query_one([], |row| Ok((row.get::<_, i64>(1)?, row.get::<_, i64>(2)?)))
        });
        let (pages, moved) = lengths.unwrap_or((MAX_LOG_PAGES, 0));
        if pages >= MAX_LOG_PAGES {
            self.keep_room(writer, MAX_LOG_PAGES);
            move_pages(&self.connection);
        } else if let Some((wake, _)) = &self.thread
            && pages - moved >= WAITING_PAGES
        {
            self.keep_room(writer, WAITING_PAGES);
            // If the channel is full, it has been woken already.
            let _ = wake.try_send(());
        }
    }

    /// Cuts the file to `pages` when the log starts over, since it would keep its largest size
    /// for good. Under load it stays long: overwriting is faster than growing.
    fn keep_room(&self, writer: &Connection, pages: i64) {
        let bytes = pages * self.frame_bytes;
        if let Err(error) = writer.pragma_update(None, "journal_size_limit", bytes) {
            log::warn!("cannot limit the target's write-ahead log: {error}");
        }
    }
}

impl Drop for LogMover {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.thread.take() {
            drop(wake);
            let _ = thread.join();
        }
    }
}

/// Moves as much as the target's readers allow, without waiting for them.
fn move_pages(connection: &Mutex<Connection>) {
    let connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
    if let Err(error) = connection.query_one("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(())) {
        log::warn!("cannot checkpoint the target's write-ahead log: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_shrinks_again_after_a_large_transaction() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("copy.db");
        let writer = Connection::open(&path).unwrap();
        let set_up = "PRAGMA page_size = 512; PRAGMA journal_mode = WAL; CREATE TABLE t(bytes)";
        writer.execute_batch(set_up).unwrap();
        let mover = LogMover::start(&path, &writer).unwrap();
        let frames_after_writing = |pages: i64| {
            let insert = "INSERT INTO t VALUES (zeroblob(? * 512))";
            writer.execute(insert, [pages]).unwrap();
            mover.after_commit(&writer);
            let log = folder.path().join("copy.db-wal").metadata().unwrap();
            log.len().cast_signed() / mover.frame_bytes
        };
        assert!(frames_after_writing(2 * MAX_LOG_PAGES) >= 2 * MAX_LOG_PAGES);
        assert_eq!(frames_after_writing(WAITING_PAGES), MAX_LOG_PAGES);
        // The thread may not have finished.
        while writer.query_one("PRAGMA wal_checkpoint", [], |row| row.get(0)) != Ok(false) {}
        assert_eq!(frames_after_writing(1), WAITING_PAGES);
    }
}
