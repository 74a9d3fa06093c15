//! What a host does at its start: tokens, and transactions in doubt.

use std::ffi::c_int;

use super::argument::{borrow, null, output};
use super::guard::guard;
use super::journal::tapline_journal;

/// The token of the last committed transaction that had one, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_last_token(journal: *mut tapline_journal, out: *mut u64) -> c_int {
    // SAFETY: Each pointer is NULL or valid.
    guard(|| unsafe {
        let out = output(out, "out", 0)?;
        *out = borrow(journal, "journal")?.0.last_token()?;
        Ok(())
    })
}

/// Lists the tokens of the transactions in doubt, oldest first. `*count` is how many there are,
/// and at most `capacity` of them are stored. `tokens` may be NULL if `capacity` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_in_doubt(
    journal: *mut tapline_journal,
    tokens: *mut u64,
    capacity: usize,
    count: *mut usize,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid, and `tokens` has room for `capacity`.
    guard(|| unsafe {
        let count = output(count, "count", 0)?;
        if tokens.is_null() && capacity > 0 {
            return Err(null("tokens"));
        }
        let doubts = borrow(journal, "journal")?.0.in_doubt()?;
        for (index, doubt) in doubts.iter().take(capacity).enumerate() {
            tokens.add(index).write(doubt.token);
        }
        *count = doubts.len();
        Ok(())
    })
}

/// Says whether the host committed a transaction that is in doubt. The answer is on disk when this
/// returns. TAPLINE_STATE if that token is not in doubt.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_resolve(
    journal: *mut tapline_journal,
    token: u64,
    committed: c_int,
) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    guard(|| unsafe { borrow(journal, "journal")?.0.resolve(token, committed != 0) })
}

/// States the host's last commit, or 0 if it has none; see TOKENS. Call it after the host's own
/// recovery, while no writer of any process is committing.
///
/// It settles a chain that is in doubt, and records a gap if the journal's last commit is another.
/// On TAPLINE_IN_DOUBT nothing was done: resolve the transactions without a chain first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_resume(journal: *mut tapline_journal, last_token: u64) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    guard(|| unsafe { borrow(journal, "journal") }?.0.resume(last_token))
}
