//! What every contender writes, and the folder that it writes to.

use std::hint::black_box;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use memmap2::{Advice, MmapMut};
use tapline::{Event, Journal, Options, Reader};
use tapline_benches::{Bench, scratch, timed};

pub const CHANGE_BYTES: usize = 150;
pub const RECORD: [u8; CHANGE_BYTES] = [b'r'; CHANGE_BYTES];
pub const TABLE: u32 = 1;

/// A little over 1 GB of records, and divisible by every transaction size and thread count.
const GIGABYTE_OF_CHANGES: u64 = 6_720_000;

#[derive(Clone, Copy)]
pub struct Workload {
    pub transactions: u64,
    pub changes_each: u64,
    pub threads: u64,
}

impl Workload {
    pub fn gigabyte(bench: &Bench, changes_each: u64) -> Self {
        Self {
            transactions: bench.scaled(GIGABYTE_OF_CHANGES) / changes_each,
            changes_each,
            threads: 1,
        }
    }

    pub fn changes(self) -> u64 {
        self.transactions * self.changes_each
    }

    pub fn isns(self, transaction: u64) -> Range<u64> {
        let first = transaction * self.changes_each + 1;
        first..first + self.changes_each
    }

    /// The least that a host would do to hand a transaction to a log that takes only bytes.
    pub fn gather(self, transaction: u64, buffer: &mut Vec<u8>) {
        for isn in self.isns(transaction) {
            gather_record(TABLE, isn, &RECORD, buffer);
        }
    }

    /// Times the threads from the first start to the last end. Each gets its `commit` from
    /// `prepare`, given its own number, before the clock runs.
    pub fn run<C: FnMut(u64)>(self, prepare: impl Fn(u64) -> C + Sync) -> Duration {
        assert_eq!(self.transactions % self.threads, 0);
        let share = self.transactions / self.threads;
        let barrier = Barrier::new(self.threads as usize);
        let work = |number: u64| {
            let mut commit = prepare(number);
            barrier.wait();
            let start = Instant::now();
            (number * share..(number + 1) * share).for_each(&mut commit);
            (start, Instant::now())
        };
        let (starts, ends): (Vec<_>, Vec<_>) = thread::scope(|scope| {
            let spawn = |number| scope.spawn(move || work(number));
            let threads: Vec<_> = (0..self.threads).map(spawn).collect();
            threads.into_iter().map(|t| t.join().unwrap()).unzip()
        });
        *ends.iter().max().unwrap() - *starts.iter().min().unwrap()
    }

    /// Reads the journal, checksums included, and checks that it holds this workload.
    pub fn read_back(self, dir: &Path) -> Duration {
        let journal = Journal::open(dir, &Options::default()).unwrap();
        let mut reader = journal.read_from_start().unwrap();
        let mut tally = Tally::default();
        let time = timed(|| while tally.take(&mut reader) {});
        tally.check(self);
        time
    }
}

#[inline]
pub fn gather_record(table: u32, isn: u64, record: &[u8], buffer: &mut Vec<u8>) {
    let record = black_box(record);
    buffer.extend_from_slice(&isn.to_le_bytes());
    buffer.extend_from_slice(&table.to_le_bytes());
    buffer.extend_from_slice(&(record.len() as u32).to_le_bytes());
    buffer.extend_from_slice(record);
}

/// What a reader has seen.
#[derive(Default)]
pub struct Tally {
    pub records: u64,
    isn_sum: u64,
}

impl Tally {
    /// Counts the next event. False if there is none now.
    pub fn take(&mut self, reader: &mut Reader) -> bool {
        match reader.next().unwrap() {
            Some(Event::Change(change)) if change.after.is_some() => {
                assert_eq!(change.after.map(<[u8]>::len), Some(CHANGE_BYTES));
                self.records += 1;
                self.isn_sum += change.isn;
                true
            }
            Some(Event::Gap(gap)) => panic!("a gap: {}", gap.cause),
            event => event.is_some(),
        }
    }

    pub fn check(&self, workload: Workload) {
        let count = workload.changes();
        assert_eq!(self.records, count);
        assert_eq!(self.isn_sum, count * (count + 1) / 2);
    }
}

/// As [`in_scratch`], with as much memory as the workload needs just touched and freed.
///
/// A virtual machine hands memory that has been free for a while back to its host, and then the
/// first touch costs several times the append. That would fall on whoever follows a slow contender.
pub fn in_warm_scratch<T>(workload: Workload, run: impl FnOnce(&Path) -> T) -> T {
    const BYTES_PER_CHANGE_AT_MOST: usize = 256;
    warm_memory(workload.changes() as usize * BYTES_PER_CHANGE_AT_MOST);
    in_scratch(run)
}

pub fn warm_memory(bytes: usize) {
    let memory = MmapMut::map_anon(bytes).unwrap();
    // Only for speed; a kernel may have no huge pages.
    let _ = memory.advise(Advice::HugePage);
    memory.advise(Advice::PopulateWrite).unwrap();
}

/// Gives `run` an empty folder, and leaves the next contender no files and no pending writes.
pub fn in_scratch<T>(run: impl FnOnce(&Path) -> T) -> T {
    let dir = scratch();
    let result = run(dir.path());
    let parent = std::fs::File::open(dir.path().join("..")).unwrap();
    dir.close().unwrap();
    // SAFETY: The descriptor is open.
    unsafe { libc::syncfs(parent.as_raw_fd()) };
    result
}

/// Makes a journal in `scratch` whose size limit no run reaches, whatever the size of the disk.
pub fn new_journal(scratch: &Path) -> PathBuf {
    let dir = scratch.join("journal");
    let options = Options {
        create: true,
        ..Options::default()
    };
    let journal = Journal::open(&dir, &options).unwrap();
    journal.configure(Some(64 << 30), None).unwrap();
    dir
}
