//! Change data capture inside the database.
//!
//! A host opens a [`Journal`] and records each transaction through a [`Writer`]. A consumer takes
//! the committed ones, whole and in order, from a [`Reader`]. C hosts use the same through
//! `include/tapline.h`, which is also the manual for tokens and two-phase commit.
//!
//! ```
//! use tapline::{Event, Journal, Layout, Options, Table};
//!
//! # let scratch = tempfile::tempdir().unwrap();
//! # let folder = scratch.path();
//! let journal = Journal::open(folder, &Options { create: true, ..Options::default() })?;
//! let layout = Layout::Fdt { fdt: "1,AA,5,A".into(), ddm: None };
//! let table = journal.store(&Table { number: 1, name: "words".into(), layout, attributes: vec![] })?;
//!
//! let mut writer = journal.writer()?;
//! writer.insert(table, 7, b"hello")?;
//! writer.et(0)?;
//!
//! let mut reader = journal.read_from_start()?;
//! assert!(matches!(reader.next()?, Some(Event::Begin(_))));
//! assert!(matches!(reader.next()?, Some(Event::Change(change)) if change.isn == 7));
//! # Ok::<(), tapline::Error>(())
//! ```

mod control;
mod crash;
mod error;
mod event;
pub mod fdt;
mod ffi;
mod journal;
pub mod limits;
mod options;
mod partition;
mod position;
mod reader;
mod row;
mod spare;
mod sys;
mod table;
mod writer;

pub use crash::crash_point;
pub use error::{Error, ErrorKind, Result, cited};
pub use event::{Change, Event, Gap, GapCause, Operation, Transaction};
pub use ffi::exit;
pub use journal::Journal;
pub use journal::capture::CaptureFilter;
pub use journal::consumers::Subscription;
pub use journal::doubt::{Doubt, Rewind};
pub use journal::orders::{Answer, Order, Records, Reply, Scan};
pub use journal::summary::{ConsumerSummary, OpenTransaction, Summary};
pub use journal::throttle::Throttle;
pub use options::{Durability, Options, WhenFull};
pub use partition::Partition;
pub use position::{JournalId, Position};
pub use reader::Reader;
pub use reader::check::Checked;
pub use row::{Value, Values};
pub use table::{Column, Definition, Layout, Table};
pub use writer::{Savepoint, Writer};
