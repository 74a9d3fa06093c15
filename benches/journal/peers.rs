//! Other logs, each set up for its best speed. Each gets a transaction as one entry, which is
//! atomic, and cheaper than one entry for each change.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use commitlog::message::MessageBuf;
use commitlog::{CommitLog, LogOptions};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Config, Engine, LogBatch, MessageExt, ReadableSize};
use tapline::Durability;
use tapline_benches::timed;

use crate::workload::Workload;

/// Without syncs. Its segment and index are sized so that neither fills.
pub fn commitlog(dir: &Path, workload: Workload) -> Duration {
    let mut options = LogOptions::new(dir);
    options.segment_max_bytes(2 << 30);
    options.index_max_items(workload.transactions as usize + 1);
    let mut log = CommitLog::new(options).unwrap();
    let (mut payload, mut messages) = (Vec::new(), MessageBuf::default());
    let time = timed(|| {
        for transaction in 0..workload.transactions {
            payload.clear();
            workload.gather(transaction, &mut payload);
            messages.clear();
            messages.push(&payload).unwrap();
            log.append(&mut messages).unwrap();
        }
    });
    assert_eq!(log.next_offset(), workload.transactions);
    time
}

/// An entry is its index and then the transaction.
struct Indexed;

impl MessageExt for Indexed {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        u64::from_le_bytes(*entry.value.first_chunk().unwrap())
    }
}

/// Without compression, and with one Raft group for each thread.
pub fn raft_engine(dir: &Path, workload: Workload, durability: Durability) -> Duration {
    let sync = matches!(durability, Durability::Durable);
    let mut config = Config {
        dir: dir.to_str().unwrap().to_owned(),
        batch_compression_threshold: ReadableSize(0),
        ..Config::default()
    };
    if sync {
        // Syncs into zero-filled files need not touch the file system's own journal.
        config.prefill_for_recycle = true;
        config.prefill_limit = Some(ReadableSize::mb(256));
    } else {
        // It syncs a file when it leaves it, so let it never leave the first.
        config.target_file_size = ReadableSize::gb(2);
    }
    let engine = &Engine::open(config).unwrap();
    let time = workload.run(|group| {
        let (mut entries, mut batch) = ([BytesValue::new()], LogBatch::default());
        move |transaction| {
            let payload = &mut entries[0].value;
            payload.clear();
            payload.extend_from_slice(&(transaction + 1).to_le_bytes());
            workload.gather(transaction, payload);
            batch.add_entries::<Indexed>(group, &entries).unwrap();
            engine.write(&mut batch, sync).unwrap();
        }
    });
    let last = engine.last_index(workload.threads - 1);
    assert_eq!(last, Some(workload.transactions));
    // Closing would spend seconds on syncing what is about to be deleted.
    for file in dir.read_dir().unwrap() {
        File::create(file.unwrap().path()).unwrap();
    }
    time
}

/// Always durable. Its defaults, which recycle small files, are faster than one large file.
pub fn okaywal(dir: &Path, workload: Workload) -> Duration {
    let log = okaywal::WriteAheadLog::recover(dir, okaywal::LogVoid).unwrap();
    let time = workload.run(|_| {
        let (log, mut payload) = (&log, Vec::new());
        move |transaction| {
            payload.clear();
            workload.gather(transaction, &mut payload);
            let mut entry = log.begin_entry().unwrap();
            entry.write_chunk(&payload).unwrap();
            entry.commit().unwrap();
        }
    });
    log.shutdown().unwrap();
    time
}
