//! Has the server's WAL writer flush a large transaction's WAL while it is being made.
//!
//! Only a commit wakes that process early. Without one, the session that applies stops to write and
//! sync each segment itself. So a second session commits empty transactions meanwhile.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use crate::connect::postgres::{Connection, PostgresUrl};
use crate::{ErrorKind, Result, Stop};

/// Fewer rows leave too little WAL to be worth a connection.
const ROWS: usize = 2048;
const INTERVAL: Duration = Duration::from_millis(4);
/// The connection is closed after this long without work, and one that failed is tried again.
const PATIENCE: Duration = Duration::from_secs(10);

/// All connections of a consumer share it. Its thread ends with the last.
pub(super) struct Flusher {
    url: PostgresUrl,
    bell: OnceLock<SyncSender<()>>,
    writers: Arc<Writing>,
}

/// Flushing goes on while one of these is held, beside the flusher's own.
pub(super) struct Writing;

impl Flusher {
    pub fn new(url: &PostgresUrl) -> Self {
        Self {
            url: url.clone(),
            bell: OnceLock::new(),
            writers: Arc::new(Writing),
        }
    }

    /// To be held while so many rows are sent.
    pub fn during(&self, rows: usize) -> Option<Arc<Writing>> {
        let writing = (rows >= ROWS).then(|| Arc::clone(&self.writers))?;
        let _ = self.bell.get_or_init(|| self.start()).try_send(());
        Some(writing)
    }

    fn start(&self) -> SyncSender<()> {
        let (bell, rings) = mpsc::sync_channel(1);
        let (url, writers) = (self.url.clone(), Arc::downgrade(&self.writers));
        let run = move || {
            while rings.recv().is_ok() {
                if let Err(error) = flush(&url, &rings, &writers) {
                    log::debug!("the session that applies must flush its own WAL: {error}");
                    std::thread::sleep(PATIENCE);
                }
            }
        };
        // Without it, applying is only slower.
        let _ = (std::thread::Builder::new().name("tapline-flush".into())).spawn(run);
        bell
    }
}

fn flush(url: &PostgresUrl, rings: &Receiver<()>, writers: &Weak<Writing>) -> Result<()> {
    let connection = Connection::open(url, &Stop::default(), ErrorKind::Target)?;
    let run = |sql| connection.run(connection.client().batch_execute(sql));
    run("SET synchronous_commit = off; SET default_transaction_isolation = 'read committed'")?;
    loop {
        run("SELECT pg_current_xact_id()")?;
        std::thread::sleep(INTERVAL);
        if writers.strong_count() <= 1 && rings.recv_timeout(PATIENCE).is_err() {
            return Ok(());
        }
    }
}
