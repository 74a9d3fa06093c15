//! The large buffers that a handle's writers share, and never wait for.

use parking_lot::Mutex;

const MAX_BUFFERS: usize = 16;

/// Only ever tried, so that a writer that is preempted or stopped here holds up no other. That
/// also keeps it clear of parking_lot's table of sleeping threads, which is unsafe after a fork.
#[derive(Default)]
pub struct SpareBuffers(Mutex<Vec<Vec<u8>>>);

impl SpareBuffers {
    /// Empty, and without room if there was none at hand.
    pub fn take(&self) -> Vec<u8> {
        let spare = self.0.try_lock().and_then(|mut buffers| buffers.pop());
        spare.unwrap_or_default()
    }

    pub fn give_back(&self, mut buffer: Vec<u8>) {
        if let Some(mut buffers) = self.0.try_lock().filter(|it| it.len() < MAX_BUFFERS) {
            buffer.clear();
            buffers.push(buffer);
        }
    }
}
