//! Named points at which tests kill, stop or panic a process. Release builds have none.

/// In a debug build, acts on the Nth pass if `TAPLINE_CRASH_AT`, `TAPLINE_STOP_AT` or
/// `TAPLINE_PANIC_AT` is `name:N`.
#[doc(hidden)]
#[inline(always)]
pub fn crash_point(name: &str) {
    if cfg!(debug_assertions) {
        armed::pass(name);
    }
}

mod armed {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

    struct Point {
        name: String,
        passes_left: AtomicI64,
        signal: Option<i32>,
    }

    static POINTS: LazyLock<Vec<Point>> = LazyLock::new(|| {
        let actions = [
            ("TAPLINE_CRASH_AT", Some(libc::SIGKILL)),
            ("TAPLINE_STOP_AT", Some(libc::SIGSTOP)),
            ("TAPLINE_PANIC_AT", None),
        ];
        let parse = |(variable, signal)| {
            let setting = std::env::var(variable).ok()?;
            let (name, passes) = setting.split_once(':')?;
            Some(Point {
                name: name.to_owned(),
                passes_left: AtomicI64::new(passes.parse().ok()?),
                signal,
            })
        };
        actions.into_iter().filter_map(parse).collect()
    });

    pub fn pass(name: &str) {
        for point in POINTS.iter().filter(|point| point.name == name) {
            if point.passes_left.fetch_sub(1, Relaxed) == 1 {
                match point.signal {
                    Some(signal) => crate::sys::os::raise(signal),
                    None => panic!("told to panic at {name}"),
                }
            }
        }
    }
}
