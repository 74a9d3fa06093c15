//! What stands between an export and its caller: no panic passes, and an error becomes a status.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use super::status::{TAPLINE_OK, status_of};
use crate::sys::os::Uncancellable;
use crate::{Error, ErrorKind, Result};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub fn guard(call: impl FnOnce() -> Result<()>) -> c_int {
    let _uncancellable = Uncancellable::new();
    guard_hot(call)
}

/// For a writer's calls, which defer cancellation themselves where they need to.
#[inline(always)]
pub fn guard_hot(call: impl FnOnce() -> Result<()>) -> c_int {
    match catch(call) {
        Ok(()) => TAPLINE_OK,
        Err(error) => report(&error),
    }
}

#[inline(always)]
pub fn catch(call: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(describe(panic)))
}

#[cold]
fn describe(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or_default();
    Error::new(ErrorKind::Panic, format!("a fault in tapline: {text}"))
}

#[cold]
fn report(error: &Error) -> c_int {
    // While the thread is ending there is nowhere to keep the text.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_text(error)));
    status_of(error.kind())
}

pub fn c_text(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}

pub fn last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

/// The default hook would print to the host's stderr.
pub fn send_panics_to_the_log() {
    static SET: Once = Once::new();
    SET.call_once(|| std::panic::set_hook(Box::new(|panic| log::error!("{panic}"))));
}
