//! Ctrl-C and SIGTERM.

use tapline_consumer::Stop;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Failure, Kind, Result};

/// The first signal asks for a stop. A second ends the process at once, which loses nothing either.
pub fn stop_on_signal() -> Stop {
    let listen = |kind| signal(kind).expect("SIGINT and SIGTERM can be handled");
    let mut interrupt = listen(SignalKind::interrupt());
    let mut terminate = listen(SignalKind::terminate());
    let stop = Stop::default();
    let requester = stop.clone();
    tokio::spawn(async move {
        for _ in 0..2 {
            tokio::select! {
                _ = interrupt.recv() => requester.request(),
                _ = terminate.recv() => requester.request(),
            }
        }
        std::process::exit(2);
    });
    stop
}

/// Runs blocking work that only reads, or whose one change is atomic, so a stop need not wait for it.
pub async fn abandon_on<T: Send + 'static>(
    stop: &Stop,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::select! {
        done = blocking(work) => done,
        () = stop.requested() => Err(interrupted()),
    }
}

/// Waits for a command that the controller carries out, and will finish with no one waiting.
pub async fn until<T>(stop: &Stop, outcome: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        outcome = outcome => outcome,
        () = stop.requested() => Err(interrupted()
            .with_next_step("tapline status; the controller finishes what it has begun")),
    }
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

pub fn interrupted() -> Failure {
    Failure::new(Kind::Interrupted, "stopped before the end")
        .with_next_step("run the command again")
}
