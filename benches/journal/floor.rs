//! The least that the job can cost on one thread, with no locks, no recovery and no readers.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use memmap2::{Advice, MmapMut};
use tapline_benches::timed;

use crate::workload::Workload;

const SEGMENT_BYTES: usize = 64 << 20;
const PAGE_BYTES: usize = 4096;
/// A length and a checksum.
const HEADER_BYTES: usize = 8;

/// Gathers, checksums and copies into mapped segments, which it creates and prefaults on the way.
pub fn mapped(dir: &Path, workload: Workload) -> Duration {
    mapped_frames(dir, workload.transactions, |transaction, frame| {
        workload.gather(transaction, frame)
    })
}

/// The same for transactions whose changes `gather` appends to a frame.
pub fn mapped_frames(
    dir: &Path,
    transactions: u64,
    gather: impl Fn(u64, &mut Vec<u8>),
) -> Duration {
    let mut frame = Vec::new();
    timed(|| {
        let mut full = Vec::new();
        let (mut segment, mut used) = (new_segment(dir, 0), 0);
        for transaction in 0..transactions {
            build_frame(&mut frame, |frame| gather(transaction, frame));
            if used + frame.len() > SEGMENT_BYTES {
                let next = new_segment(dir, full.len() + 1);
                full.push(std::mem::replace(&mut segment, next));
                used = 0;
            }
            segment[used..][..frame.len()].copy_from_slice(&frame);
            used += frame.len();
        }
        (full, segment)
    })
}

/// One `pwrite` and one `fdatasync` for each transaction, into a file that is already zero-filled.
pub fn synced(dir: &Path, workload: Workload) -> Duration {
    let mut frame = Vec::new();
    build_frame(&mut frame, |frame| workload.gather(0, frame));
    let frame_bytes = frame.len() as u64;
    let mut file = File::create_new(dir.join("log")).unwrap();
    // Page by page: larger writes would make larger folios, which are slower to sync.
    for _ in 0..(workload.transactions * frame_bytes).div_ceil(PAGE_BYTES as u64) {
        file.write_all(&[0; PAGE_BYTES]).unwrap();
    }
    file.sync_all().unwrap();
    timed(|| {
        for transaction in 0..workload.transactions {
            build_frame(&mut frame, |frame| workload.gather(transaction, frame));
            file.write_all_at(&frame, transaction * frame_bytes)
                .unwrap();
            file.sync_data().unwrap();
        }
    })
}

fn build_frame(frame: &mut Vec<u8>, gather: impl FnOnce(&mut Vec<u8>)) {
    frame.clear();
    frame.extend_from_slice(&[0; HEADER_BYTES]);
    gather(frame);
    let (header, body) = frame.split_at_mut(HEADER_BYTES);
    header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
    header[4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
}

fn new_segment(dir: &Path, number: usize) -> MmapMut {
    let file = File::create_new(dir.join(number.to_string())).unwrap();
    // SAFETY: The descriptor is open.
    let status = unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, SEGMENT_BYTES as libc::off_t) };
    assert_eq!(status, 0, "fallocate: {}", std::io::Error::last_os_error());
    // SAFETY: Nothing else knows of this file.
    let segment = unsafe { MmapMut::map_mut(&file) }.unwrap();
    segment.advise(Advice::PopulateWrite).unwrap();
    segment
}
