//! The one call into libc: the standard library can end a process, but not what that has started.
#![allow(unsafe_code)]

use tokio::process::Child;

/// A child that leads a process group. Unless it has been waited for, all of them end on drop.
pub struct Leader(pub Child);

impl Drop for Leader {
    fn drop(&mut self) {
        if let Some(id) = self.0.id() {
            // SAFETY: It takes no pointer. The child is not yet reaped, so the id is still its own.
            unsafe { libc::killpg(id.cast_signed(), libc::SIGKILL) };
        }
    }
}
