//! Keyed items that may not fit into memory: in the order of their arrival, or of their keys.
//!
//! The temporary files have no name, so they go with the process however it ends.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::{Error, ErrorKind, Result};

/// A key, and the length of the item.
const HEAD_BYTES: usize = 16 + 4;
/// Files are written and read in pieces of this size.
const PIECE_BYTES: usize = 256 << 10;
/// This much is sorted at a time, and shared among the runs when they are merged.
const RUN_BYTES: usize = 8 << 20;
const SMALLEST_PIECE_BYTES: usize = 4 << 10;

/// Items in the order of their arrival.
#[derive(Default)]
pub(crate) struct Spool {
    file: Option<File>,
    written: u64,
    pending: Vec<u8>,
}

impl Spool {
    /// Adds an item that consists of `parts`.
    #[inline]
    pub fn push(&mut self, key: u128, parts: &[&[u8]]) -> Result<()> {
        let length = parts.iter().map(|part| part.len()).sum::<usize>();
        let length = u32::try_from(length).map_err(|_| too_large())?;
        self.pending.extend_from_slice(&key.to_ne_bytes());
        self.pending.extend_from_slice(&length.to_ne_bytes());
        for part in parts {
            self.pending.extend_from_slice(part);
        }
        if self.pending.len() >= PIECE_BYTES {
            self.flush().map_err(failed)?;
        }
        Ok(())
    }

    /// Where the next item will lie.
    pub fn end(&self) -> u64 {
        self.written + self.pending.len() as u64
    }

    pub fn drain(mut self, visit: impl FnMut(u128, &[u8]) -> Result<()>) -> Result<()> {
        self.read(0..self.end(), visit)
    }

    /// Passes on the items between two ends.
    pub fn read<E: From<Error>>(
        &mut self,
        place: Range<u64>,
        mut visit: impl FnMut(u128, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut run = Run::new(0..0, PIECE_BYTES);
        if self.file.is_some() {
            self.flush().map_err(failed)?;
            run.unread = place;
        } else {
            run.buffer = self.pending[place.start as usize..place.end as usize].to_vec();
        }
        while let Some(key) = run.next_key(self)? {
            visit(key, run.take(self)?)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(&self.pending)?;
        self.written += self.pending.len() as u64;
        self.pending.clear();
        Ok(())
    }
}

/// Reads a part of a [`Spool`].
struct Run {
    unread: Range<u64>,
    piece_bytes: usize,
    buffer: Vec<u8>,
    at: usize,
}

impl Run {
    fn new(unread: Range<u64>, piece_bytes: usize) -> Self {
        Self {
            unread,
            piece_bytes,
            buffer: Vec::new(),
            at: 0,
        }
    }

    /// The item itself stays on disk, so that many runs of large items take little memory.
    #[inline]
    fn next_key(&mut self, spool: &Spool) -> Result<Option<u128>> {
        if self.at == self.buffer.len() && self.unread.is_empty() {
            self.buffer = Vec::new();
            return Ok(None);
        }
        let head = self.peek(spool, HEAD_BYTES)?;
        Ok(head.first_chunk().copied().map(u128::from_ne_bytes))
    }

    /// The item whose key was given last.
    #[inline]
    fn take(&mut self, spool: &Spool) -> Result<&[u8]> {
        let length = self.peek(spool, HEAD_BYTES)?.last_chunk().copied();
        let bytes = HEAD_BYTES + length.map_or(0, u32::from_ne_bytes) as usize;
        self.peek(spool, bytes)?;
        self.at += bytes;
        Ok(&self.buffer[self.at - bytes + HEAD_BYTES..self.at])
    }

    #[inline]
    fn peek(&mut self, spool: &Spool, bytes: usize) -> Result<&[u8]> {
        if self.buffer.len() - self.at < bytes {
            self.refill(spool, bytes).map_err(failed)?;
        }
        Ok(&self.buffer[self.at..self.at + bytes])
    }

    #[cold]
    fn refill(&mut self, spool: &Spool, bytes: usize) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let (kept, room) = (self.buffer.len(), bytes.max(self.piece_bytes));
        let more = (self.unread.end - self.unread.start).min((room - kept) as u64);
        self.buffer.shrink_to(room);
        self.buffer.resize(kept + more as usize, 0);
        let file = spool.file.as_ref().expect("a run has whole items");
        file.read_exact_at(&mut self.buffer[kept..], self.unread.start)?;
        self.unread.start += more;
        Ok(())
    }
}

/// Items in the order of their keys. Those with one key keep the order of their arrival.
#[derive(Default)]
pub(crate) struct Sorter {
    bytes: Vec<u8>,
    items: Vec<(u128, usize, usize)>,
    spool: Spool,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub fn push(&mut self, key: u128, parts: &[&[u8]]) -> Result<()> {
        let start = self.bytes.len();
        for part in parts {
            self.bytes.extend_from_slice(part);
        }
        self.items.push((key, start, self.bytes.len()));
        if self.bytes.len() + size_of_val(&*self.items) >= RUN_BYTES {
            self.spill()?;
        }
        Ok(())
    }

    pub fn drain(mut self, mut visit: impl FnMut(u128, &[u8]) -> Result<()>) -> Result<()> {
        if self.runs.is_empty() {
            self.items.sort_unstable();
            let mut items = self.items.iter();
            return items.try_for_each(|&(key, start, end)| visit(key, &self.bytes[start..end]));
        }
        self.spill()?;
        (self.bytes, self.items) = Default::default();
        let piece_bytes = (RUN_BYTES / self.runs.len()).clamp(SMALLEST_PIECE_BYTES, PIECE_BYTES);
        let runs = self.runs.into_iter().map(|run| Run::new(run, piece_bytes));
        let (mut runs, mut heads): (Vec<_>, _) = (runs.collect(), BinaryHeap::new());
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next_key(&self.spool)?.map(|key| Reverse((key, index))));
        }
        while let Some(Reverse((key, index))) = heads.pop() {
            let run = &mut runs[index];
            visit(key, run.take(&self.spool)?)?;
            heads.extend(run.next_key(&self.spool)?.map(|key| Reverse((key, index))));
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let first = self.spool.written;
        self.items.sort_unstable();
        for (key, start, end) in self.items.drain(..) {
            self.spool.push(key, &[&self.bytes[start..end]])?;
        }
        self.bytes.clear();
        self.spool.flush().map_err(failed)?;
        self.runs.push(first..self.spool.written);
        Ok(())
    }
}

fn failed(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    let message = format!(
        "cannot use a temporary file in {}: {error}",
        folder.display()
    );
    Error::new(ErrorKind::Io, message).with_next_step("set TMPDIR to a folder with free space")
}

fn too_large() -> Error {
    Error::new(ErrorKind::Record, "a row of over 4 GiB cannot be compared")
        .with_next_step("leave its table out with --tables")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some items are empty, and some larger than a piece.
    fn items(seed: u64, bytes: usize) -> Vec<(u128, Vec<u8>)> {
        let (mut random, mut items, mut total) = (fastrand::Rng::with_seed(seed), Vec::new(), 0);
        while total < bytes {
            let longest = if random.u8(..) == 0 { 600_000 } else { 200 };
            let item = vec![random.u8(..); random.usize(..longest)];
            total += item.len();
            items.push((random.u128(..500), item));
        }
        items
    }

    #[test]
    fn items_come_back_whole_and_in_order_from_memory_and_from_disk() {
        for bytes in [0, 1000, 3 * RUN_BYTES] {
            let seed = fastrand::u64(..);
            let mut expected = items(seed, bytes);
            let (mut spool, mut sorter) = (Spool::default(), Sorter::default());
            for (key, item) in &expected {
                let (head, tail) = item.split_at(item.len() / 2);
                spool.push(*key, &[head, tail]).unwrap();
                sorter.push(*key, &[head, tail]).unwrap();
            }
            assert_eq!(sorter.runs.is_empty(), bytes < RUN_BYTES);
            let (mut spooled, mut sorted) = (Vec::new(), Vec::new());
            let keep = |items: &mut Vec<_>, key, item: &[u8]| {
                items.push((key, item.to_vec()));
                Ok(())
            };
            (spool.drain(|key, item| keep(&mut spooled, key, item))).unwrap();
            (sorter.drain(|key, item| keep(&mut sorted, key, item))).unwrap();
            assert!(spooled == expected, "SEED={seed}");
            expected.sort_by_key(|(key, _)| *key);
            assert!(sorted == expected, "SEED={seed}");
        }
    }
}
