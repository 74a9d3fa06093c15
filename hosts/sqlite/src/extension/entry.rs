//! The extension's entry point and its SQL functions.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;
use std::rc::Rc;
use std::sync::Once;

use super::hook::install_hook;
use super::module;
use super::registry::{self, Registered};
use crate::capture::Capture;
use crate::catalog::TRIGGER_FUNCTION;
use crate::error::{Failure, guard};
use crate::ffi::{Cell, Db, Function, Handle, OwnedDb, allocate_text, api, c_string, link};
use crate::schema::Schema;
use crate::{Error, Result, code, enabling};

const UTF8: u8 = 1;
/// A schema from elsewhere cannot call the function from a trigger or a view.
const DIRECT_ONLY: c_int = 0x8_0000;
/// Triggers may call the function under `trusted_schema=OFF`.
const INNOCUOUS: c_int = 0x20_0000;
const TRANSIENT: isize = -1;

/// The entry point that SQLite derives from the name `libtapline_sqlite`.
///
/// # Safety
/// Only SQLite calls it.
#[unsafe(no_mangle)]
unsafe extern "C" fn sqlite3_taplinesqlite_init(
    db: Handle,
    message: *mut *mut c_char,
    table: *const c_void,
) -> c_int {
    // The hook is that of this library's own copy of the runtime. A guest prints nothing.
    static SILENCE_PANICS: Once = Once::new();
    SILENCE_PANICS.call_once(|| std::panic::set_hook(Box::new(|_| ())));

    // SAFETY: SQLite passes its routine table and an open connection.
    let Err(error) = guard(|| unsafe { link(table, None).and_then(|()| load(db)) }) else {
        return code::OK;
    };
    if !message.is_null() {
        // SAFETY: SQLite passes the place for a message, which it frees.
        unsafe { message.write(allocate_text(table, &Failure::from(error).message)) };
    }
    code::ERROR
}

/// Does for a connection what loading the extension does.
///
/// # Safety
/// `handle` is an open `sqlite3*` of the SQLite given to [`link`], and no other thread is using it.
pub unsafe fn load(handle: *mut c_void) -> Result<()> {
    // SAFETY: As required above.
    if let Some(capture) = unsafe { registry::find(handle) } {
        capture.loaded_again();
        return install_hook(capture.db());
    }
    // SAFETY: The capture is dropped as the connection closes, and is used only in calls on it.
    let capture = Registered::new(unsafe { Db::borrow(handle) });
    install_hook(capture.db())?;
    module::register(&capture)?;
    define(&capture, TRIGGER_FUNCTION, 0, INNOCUOUS, trigger_fired)?;
    for arguments in [0, 1] {
        define(&capture, "tapline_enable", arguments, DIRECT_ONLY, enable)?;
        define(&capture, "tapline_disable", arguments, DIRECT_ONLY, disable)?;
    }
    Ok(())
}

/// The capture of one of tapline's own connections, loaded at the first call.
pub(crate) fn load_into(db: &OwnedDb) -> Result<&Capture> {
    // SAFETY: The connection is open for as long as it is borrowed, and is not `Sync`.
    let capture = unsafe { load(db.handle()).map(|()| registry::find(db.handle())) }?;
    capture.ok_or_else(|| Error::refused("the extension did not load"))
}

fn define(
    capture: &Rc<Registered>,
    name: &str,
    arguments: c_int,
    flags: c_int,
    function: Function,
) -> Result<()> {
    let (db, name) = (capture.db(), c_string(name.as_bytes())?);
    // SAFETY: The connection is open, and SQLite releases its reference even if this fails.
    db.check(unsafe {
        (api().create_function_v2)(
            db.handle(),
            name.as_ptr(),
            arguments,
            c_int::from(UTF8) | flags,
            capture.share(),
            function,
            null(),
            null(),
            Some(registry::release),
        )
    })
}

/// The condition of every trigger. It is NULL, or it fails the statement.
unsafe extern "C" fn trigger_fired(context: Handle, _: c_int, _: *mut Handle) {
    // SAFETY: SQLite passes the context of a function that `define` made.
    unsafe {
        if let Some(failure) = capture_of(context).trigger_fired() {
            fail(context, &failure);
        }
    }
}

unsafe extern "C" fn enable(context: Handle, count: c_int, arguments: *mut Handle) {
    // SAFETY: These are SQLite's own arguments.
    unsafe { command(context, count, arguments, enabling::enable) }
}

unsafe extern "C" fn disable(context: Handle, count: c_int, arguments: *mut Handle) {
    let disable = |capture: &Capture, schema: &Schema| {
        let removed = enabling::disable(capture, schema)?;
        let report = if removed {
            "was removed"
        } else {
            "was not enabled"
        };
        Ok(format!("capture {report}"))
    };
    // SAFETY: These are SQLite's own arguments.
    unsafe { command(context, count, arguments, disable) }
}

/// Runs a function whose optional argument names a database, and whose result is a report.
///
/// # Safety
/// The first three arguments are those that SQLite passed to a function that `define` made.
unsafe fn command(
    context: Handle,
    count: c_int,
    arguments: *mut Handle,
    run: impl FnOnce(&Capture, &Schema) -> Result<String>,
) {
    // SAFETY: As required above. SQLite copies the report.
    unsafe {
        let argument = (count > 0).then(|| Cell::new(api(), *arguments));
        let capture = capture_of(context);
        let report = guard(|| {
            let name = argument.map_or(Ok(&b"main"[..]), Cell::bytes)?;
            run(capture, &Schema::find(capture.db(), name)?)
        });
        match report {
            Ok(text) => {
                (api().result_text64)(context, text.as_ptr(), text.len() as u64, TRANSIENT, UTF8)
            }
            Err(error) => fail(context, &error.into()),
        }
    }
}

/// # Safety
/// `context` is that of a running function that `define` made.
unsafe fn capture_of<'a>(context: Handle) -> &'a Capture {
    // SAFETY: The function holds a reference to its capture.
    unsafe { &*(api().user_data)(context).cast::<Registered>() }
}

/// # Safety
/// `context` is that of a running function.
unsafe fn fail(context: Handle, Failure { code, message }: &Failure) {
    // SAFETY: As required above. SQLite copies the message.
    unsafe {
        (api().result_error)(context, message.as_ptr().cast(), message.len() as c_int);
        (api().result_error_code)(context, *code);
    }
}
