//! A request to stop, shared between threads.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

thread_local! {
    static RUNTIME: Runtime = (Builder::new_current_thread().enable_time().build())
        .expect("a runtime without I/O asks nothing of the system");
}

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

    /// Blocks a plain thread until `future` is ready. `None` means that a stop came first.
    pub(crate) fn wait_for<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        RUNTIME.with(|runtime| {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    output = future => Some(output),
                    () = self.requested() => None,
                }
            })
        })
    }

    /// Sleeps, unless a stop comes first.
    pub(crate) fn sleep(&self, duration: Duration) {
        self.wait_for(async { tokio::time::sleep(duration).await });
    }

    /// Asks for the stop when the guard is dropped.
    pub fn on_drop(&self) -> impl Drop + Send + use<> {
        StopOnDrop(self.clone())
    }
}

struct StopOnDrop(Stop);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.request();
    }
}
