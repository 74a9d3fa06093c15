//! Writers, raw changes, savepoints, and the end of a transaction.

use std::ffi::{c_char, c_int, c_void};

use super::argument::{borrow, bytes, null, optional_bytes, optional_text, output};
use super::guard::{catch, guard, guard_hot};
use super::journal::{durability, tapline_journal};
use crate::error::fail;
use crate::{Definition, Error, ErrorKind, Result, Savepoint, Writer};

/// One transaction at a time. An idle writer takes under a kilobyte until it has been used, and
/// 64 KiB at most.
pub struct tapline_writer {
    pub(super) writer: Writer,
    /// Where typed rows are encoded.
    pub(super) rows: Vec<u8>,
    has_panicked: bool,
}

/// # Safety
/// `pointer` is NULL or an open writer that no other thread is using.
#[inline(always)]
unsafe fn with_writer(
    pointer: *mut tapline_writer,
    call: impl FnOnce(&mut tapline_writer) -> Result<()>,
) -> c_int {
    guard_hot(|| {
        // SAFETY: As required above.
        let handle = unsafe { pointer.as_mut() }.ok_or_else(|| null("writer"))?;
        if handle.has_panicked {
            return Err(panicked_before());
        }
        catch(|| call(handle))
            .inspect_err(|error| handle.has_panicked = error.kind() == ErrorKind::Panic)
    })
}

#[cold]
#[inline(never)]
fn panicked_before() -> Error {
    let message = "this writer has met a fault in tapline: close it";
    Error::new(ErrorKind::Panic, message)
}

/// As [`with_writer`], for a call whose failure leaves a hole in the transaction.
#[inline(always)]
pub(super) unsafe fn change(
    pointer: *mut tapline_writer,
    call: impl FnOnce(&mut tapline_writer) -> Result<()>,
) -> c_int {
    // SAFETY: The caller's promise is the same.
    unsafe {
        with_writer(pointer, |handle| {
            call(handle).inspect_err(|_| handle.writer.fail())
        })
    }
}

/// # Safety
/// As for [`with_writer`].
#[inline(always)]
pub(super) unsafe fn passes_over(pointer: *mut tapline_writer, table: u32) -> bool {
    // SAFETY: As required above.
    unsafe { pointer.as_mut() }.is_some_and(|it| it.writer.passes_over(table) && !it.has_panicked)
}

/// The body of an export that records a change. It jumps to a function with the same arguments,
/// so that a change to an uncaptured table returns before any register has been saved.
macro_rules! unless_uncaptured {
    (|$writer:ident, $table:ident, $($name:ident: $type:ty),+| $record:expr) => {{
        #[inline(never)]
        unsafe extern "C" fn if_captured($writer: *mut tapline_writer, $table: u32, $($name: $type),+) -> c_int {
            $record
        }
        // SAFETY: Each pointer is NULL or valid.
        unsafe {
            match $crate::ffi::writer::passes_over($writer, $table) {
                true => $crate::ffi::status::TAPLINE_OK,
                false => if_captured($writer, $table, $($name),+),
            }
        }
    }};
}
pub(super) use unless_uncaptured;

#[inline(always)]
fn raw_table(writer: &mut Writer, table: u32) -> Result<Option<Definition>> {
    let definition = writer.definition(table)?;
    if definition.is_some_and(|definition| definition.columns != 0) {
        fail!(
            Invalid,
            "table {table} is typed: use tapline_insert_row and its kin"
        );
    }
    Ok(definition)
}

/// On failure `*out` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_writer_open(
    journal: *mut tapline_journal,
    out: *mut *mut tapline_writer,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid.
    guard(|| unsafe {
        let out = output(out, "out", std::ptr::null_mut())?;
        let writer = borrow(journal, "journal")?.0.writer()?;
        *out = Box::into_raw(Box::new(tapline_writer {
            writer,
            rows: Vec::new(),
            has_panicked: false,
        }));
        Ok(())
    })
}

/// Frees the writer. An unprepared transaction is backed out, and a prepared one is left in doubt.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_writer_close(writer: *mut tapline_writer) -> c_int {
    // SAFETY: The pointer is NULL or from `tapline_writer_open`, and is not used again.
    guard(|| unsafe {
        borrow(writer, "writer")?
            .writer
            .journal()
            .core
            .check_process()?;
        drop(Box::from_raw(writer));
        Ok(())
    })
}

/// Sets this writer's own durability, 0 or TAPLINE_NOSYNC, from its next prepare or ET on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_writer_set_flags(
    writer: *mut tapline_writer,
    flags: u32,
) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    unsafe {
        with_writer(writer, |handle| {
            durability(flags).map(|chosen| handle.writer.set_durability(chosen))
        })
    }
}

/// Names where this and later transactions come from, if they are themselves replicated. NULL or
/// "" means the host's own users.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_set_origin(
    writer: *mut tapline_writer,
    origin: *const c_char,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid.
    unsafe {
        with_writer(writer, |handle| {
            handle
                .writer
                .set_origin(optional_text(origin, "origin")?.unwrap_or(""))
        })
    }
}

/// Names the user of this and later transactions. NULL or "" means none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_set_user(
    writer: *mut tapline_writer,
    user: *const c_char,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid.
    unsafe {
        with_writer(writer, |handle| {
            handle
                .writer
                .set_user(optional_text(user, "user")?.unwrap_or(""))
        })
    }
}

/// Records a new record, whole and laid out as the table's FDT says. The first change begins a
/// transaction. tapline does not look inside the record; the consumer does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_insert(
    writer: *mut tapline_writer,
    table: u32,
    isn: u64,
    after: *const c_void,
    after_len: usize,
) -> c_int {
    unless_uncaptured!(
        |writer, table, isn: u64, after: *const c_void, after_len: usize| {
            // SAFETY: Each pointer is NULL or valid.
            unsafe {
                change(writer, |tapline_writer { writer, .. }| {
                    let Some(table) = raw_table(writer, table)? else {
                        return Ok(());
                    };
                    writer.insert(table, isn, bytes(after, after_len, "after")?)
                })
            }
        }
    )
}

/// Records a record's new content, whole. `before` may be NULL, with a length of 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_update(
    writer: *mut tapline_writer,
    table: u32,
    isn: u64,
    before: *const c_void,
    before_len: usize,
    after: *const c_void,
    after_len: usize,
) -> c_int {
    unless_uncaptured!(|writer,
                        table,
                        isn: u64,
                        before: *const c_void,
                        before_len: usize,
                        after: *const c_void,
                        after_len: usize| {
        // SAFETY: Each pointer is NULL or valid.
        unsafe {
            change(writer, |tapline_writer { writer, .. }| {
                let Some(table) = raw_table(writer, table)? else {
                    return Ok(());
                };
                let before = optional_bytes(before, before_len, "before")?;
                writer.update(table, isn, before, bytes(after, after_len, "after")?)
            })
        }
    })
}

/// Records a deletion. `before` may be NULL, with a length of 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_delete(
    writer: *mut tapline_writer,
    table: u32,
    isn: u64,
    before: *const c_void,
    before_len: usize,
) -> c_int {
    unless_uncaptured!(
        |writer, table, isn: u64, before: *const c_void, before_len: usize| {
            // SAFETY: Each pointer is NULL or valid.
            unsafe {
                change(writer, |tapline_writer { writer, .. }| {
                    let Some(table) = raw_table(writer, table)? else {
                        return Ok(());
                    };
                    writer.delete(table, isn, optional_bytes(before, before_len, "before")?)
                })
            }
        }
    )
}

/// Records that a table, raw or typed, has been emptied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_truncate(writer: *mut tapline_writer, table: u32) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    unsafe {
        change(writer, |tapline_writer { writer, .. }| {
            let table = writer.definition(table)?;
            table.map_or(Ok(()), |table| writer.truncate(table))
        })
    }
}

/// Records that a table has been changed without tapline being told how, by a utility for
/// example. Its targets must be reloaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_reload(writer: *mut tapline_writer, table: u32) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    unsafe {
        change(writer, |tapline_writer { writer, .. }| {
            let table = writer.definition(table)?;
            table.map_or(Ok(()), |table| writer.reload(table))
        })
    }
}

/// Marks the present point of the transaction. Savepoints nest, and end with their transaction.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_savepoint(writer: *mut tapline_writer, out: *mut u64) -> c_int {
    // SAFETY: Each pointer is NULL or valid.
    unsafe {
        with_writer(writer, |handle| {
            let out = output(out, "out", 0)?;
            *out = handle.writer.savepoint()?.0;
            Ok(())
        })
    }
}

/// Backs out the changes and savepoints after `savepoint`, which stays. That also gets past a
/// failed change. If this call fails, it counts as a failed change.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_rollback_to(writer: *mut tapline_writer, savepoint: u64) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    unsafe {
        with_writer(writer, |handle| {
            handle.writer.rollback_to(Savepoint(savepoint))
        })
    }
}

/// Forgets `savepoint` and later ones. Their changes stay in the transaction.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_release(writer: *mut tapline_writer, savepoint: u64) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    unsafe { with_writer(writer, |handle| handle.writer.release(Savepoint(savepoint))) }
}

/// Fixes the transaction's place in the journal and reserves all that ET needs; see TOKENS. Unless
/// TAPLINE_NOSYNC is set, the transaction is on disk when this returns. On failure the host must
/// not commit.
///
/// It may be repeated, and must be after a further change or tapline_rollback_to. The last one
/// counts. A transaction with no changes can be prepared even in a full journal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_prepare(
    writer: *mut tapline_writer,
    token: u64,
    previous_token: u64,
) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    unsafe {
        with_writer(writer, |handle| {
            handle.writer.prepare(token, previous_token)
        })
    }
}

/// Commits the transaction, and releases it to readers. `token` is 0 for none; after a prepare it
/// is 0 or the prepared one. Without a prepare, and unless TAPLINE_NOSYNC is set, the transaction
/// is on disk when this returns; all who commit at that time share one sync.
///
/// After a failure, repeat the call or call tapline_bt: no change is taken until then. Nothing was
/// committed, with two exceptions. On TAPLINE_IN_DOUBT only the sync is missing, and BT comes too
/// late. On TAPLINE_FAILED the disk may hold the transaction after all; tapline_resume finds out.
/// If the host has committed a prepared transaction, never back it out: repeat the ET, or close
/// the writer and resolve it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_et(writer: *mut tapline_writer, token: u64) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    unsafe { with_writer(writer, |handle| handle.writer.et(token)) }
}

/// Backs the transaction out, prepared or not, and gives its space back. With no transaction it
/// does nothing. The writer is ready for the next one even if this fails; a prepared transaction
/// is then in doubt.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_bt(writer: *mut tapline_writer) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    unsafe { with_writer(writer, |handle| handle.writer.bt()) }
}
