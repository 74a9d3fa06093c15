//! A request to stop, shared between threads.

use tokio::sync::watch;

/// Ends [`replicate`](crate::replicate) cleanly. Clones share the request.
#[derive(Clone, Debug, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    /// Asks for the stop. Whatever the target has not committed is rolled back.
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    /// Whether a stop has been asked for.
    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until a stop has been asked for.
    pub async fn requested(&self) {
        // This cannot fail: the sender lives in `self`.
        let _ = self.0.subscribe().wait_for(|&requested| requested).await;
    }
}
