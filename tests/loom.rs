//! The append protocol's own source, checked by loom in every interleaving and memory order.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

mod atomic {
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering};

    pub fn sequentially_consistent() {
        loom::sync::atomic::fence(Ordering::SeqCst);
    }
}

#[path = "../src/control/protocol.rs"]
#[allow(dead_code)]
mod protocol;

use protocol::{Held, ORPHANED, Protocol};

/// Loom reports any access to a frame that the protocol does not order.
#[derive(Default)]
struct Journal {
    protocol: Protocol,
    frames: [UnsafeCell<u64>; 2],
}

#[allow(unsafe_code)]
impl Journal {
    fn lock(&self, handle: u64) -> Held {
        loop {
            match self
                .protocol
                .try_lock(handle)
                .or_else(|_| self.protocol.take_from(ORPHANED, handle))
            {
                Ok(held) => return held,
                Err(_) => thread::yield_now(),
            }
        }
    }

    fn write(&self, value: u64) -> u64 {
        let tail = self.protocol.tail();
        // SAFETY: That nobody else is using the frame is what loom checks.
        self.frames[tail as usize].with_mut(|frame| unsafe { *frame = value });
        tail
    }

    fn append(&self, handle: u64) {
        let mut held = self.lock(handle);
        self.protocol.publish(&held, self.write(handle) + 1);
        if self.protocol.unlock(&mut held) {
            self.protocol.ring();
        }
    }

    fn read(&self) -> Vec<u64> {
        let frames = &self.frames[..self.protocol.tail() as usize];
        // SAFETY: That nobody is writing the frame is what loom checks.
        frames
            .iter()
            .map(|frame| frame.with(|frame| unsafe { *frame }))
            .collect()
    }
}

fn spawn(journal: &Arc<Journal>, work: impl FnOnce(&Journal) + 'static) -> thread::JoinHandle<()> {
    let journal = Arc::clone(journal);
    thread::spawn(move || work(&journal))
}

fn check(model: fn(Arc<Journal>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || model(Arc::default()));
}

#[test]
fn writers_take_turns_and_a_reader_sees_only_whole_frames() {
    check(|journal| {
        let writers = [1, 2].map(|handle| spawn(&journal, move |journal| journal.append(handle)));
        let early = journal.read();
        writers
            .into_iter()
            .for_each(|writer| writer.join().unwrap());
        let all = journal.read();
        assert!(all.starts_with(&early) && (all == [1, 2] || all == [2, 1]));
    });
}

#[test]
fn an_unfinished_frame_is_never_seen_and_its_lock_is_taken_over() {
    check(|journal| {
        let failing = spawn(&journal, |journal| {
            let mut held = journal.lock(1);
            journal.write(99);
            journal.protocol.orphan(&mut held);
        });
        let writer = spawn(&journal, |journal| journal.append(2));
        assert!(!journal.read().contains(&99));
        failing.join().and(writer.join()).unwrap();
        assert_eq!(journal.read(), [2]);
    });
}

#[test]
fn a_reader_that_goes_to_sleep_is_woken() {
    check(|journal| {
        let writer = spawn(&journal, |journal| journal.append(1));
        let nap = journal.protocol.ask_to_be_woken();
        let sleeps_until_woken = nap.will_be_woken && journal.read().is_empty();
        writer.join().unwrap();
        let bell = journal.protocol.bell.load(atomic::Ordering::SeqCst);
        assert!(!sleeps_until_woken || bell != nap.bell);
    });
}
