//! Handing the library's log to the host.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{PoisonError, RwLock};

use log::{LevelFilter, Log, Metadata, Record};

use super::guard::{c_text, guard};

/// The levels of the log.
pub const TAPLINE_LOG_ERROR: c_int = 1;
pub const TAPLINE_LOG_WARNING: c_int = 2;

/// Called on any thread, tapline's own included. It must not call tapline, and `message` is valid
/// only during the call.
pub type tapline_log_fn =
    Option<unsafe extern "C" fn(context: *mut c_void, level: c_int, message: *const c_char)>;

/// The callback, and the address of its context.
struct HostLog(RwLock<(tapline_log_fn, usize)>);

static HOST_LOG: HostLog = HostLog(RwLock::new((None, 0)));

impl Log for HostLog {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        // Held during the call, so that a replaced callback is no longer running.
        let installed = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if let (Some(callback), context) = *installed {
            let level = if record.level() == log::Level::Error {
                TAPLINE_LOG_ERROR
            } else {
                TAPLINE_LOG_WARNING
            };
            // SAFETY: The host gave both, and the text outlives the call.
            unsafe {
                callback(
                    context as *mut c_void,
                    level,
                    c_text(record.args()).as_ptr(),
                )
            };
        }
    }

    fn flush(&self) {}
}

/// Sets the process's callback for what no status can tell, such as a gap found at opening.
/// NULL ends it. `context` is only passed on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_set_log(callback: tapline_log_fn, context: *mut c_void) -> c_int {
    guard(|| {
        *HOST_LOG.0.write().unwrap_or_else(PoisonError::into_inner) = (callback, context as usize);
        // It fails only because it has been done before.
        let _ = log::set_logger(&HOST_LOG);
        log::set_max_level(LevelFilter::Warn);
        Ok(())
    })
}
