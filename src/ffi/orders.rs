//! Orders and scans, and which tables are captured.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::time::Duration;

use super::argument::{borrow, bytes, null, output};
use super::guard::{catch, guard};
use super::journal::tapline_journal;
use super::typed::{check_typed, encode, tapline_value};
use crate::error::fail;
use crate::{Operation, Result, Scan};

/// The kinds of a tapline_order. Ignore a kind that you do not know.
pub const TAPLINE_ORDER_NONE: u32 = 0;
pub const TAPLINE_ORDER_SCAN: u32 = 1;

/// One chunk of a table, being gathered for a consumer. It is for one thread at a time.
pub struct tapline_scan {
    scan: Scan,
    /// Where a typed row is encoded.
    row: Vec<u8>,
}

#[repr(C)]
pub struct tapline_order {
    /// Set by the caller, to the sizeof this struct.
    pub size: usize,
    pub kind: u32,
    pub table: u32,
    /// The chunk starts at the first record whose ISN is this or higher. 0 at the table's start.
    pub first_isn: u64,
    /// The host must pass it to tapline_scan_end or tapline_scan_fail, before tapline_close.
    pub scan: *mut tapline_scan,
}

/// Takes a consumer's order, sleeping until there is one, for `wait_ms` at most; see SCANS. If
/// there is none, or on failure, `order->kind` is TAPLINE_ORDER_NONE. Any number of threads may
/// wait, but each must have returned before tapline_close.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_take_order(
    journal: *mut tapline_journal,
    wait_ms: u32,
    order: *mut tapline_order,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid, and the struct is as long as its first field says.
    guard(|| unsafe {
        let size = *borrow(order.cast::<usize>(), "order")?;
        if size < size_of::<tapline_order>() {
            fail!(
                Invalid,
                "the order's size is {size}: set it to the sizeof the struct"
            );
        }
        let none = tapline_order {
            size,
            kind: TAPLINE_ORDER_NONE,
            table: 0,
            first_isn: 0,
            scan: std::ptr::null_mut(),
        };
        let order = output(order, "order", none)?;
        let wait = Duration::from_millis(wait_ms.into());
        if let Some(scan) = borrow(journal, "journal")?.0.take_order(wait)? {
            (order.table, order.first_isn) = (scan.table(), scan.first_isn());
            let row = Vec::new();
            order.scan = Box::into_raw(Box::new(tapline_scan { scan, row }));
            order.kind = TAPLINE_ORDER_SCAN;
        }
        Ok(())
    })
}

/// # Safety
/// Each pointer is NULL or valid, and no other thread is using the scan.
unsafe fn add(
    scan: *mut tapline_scan,
    wants_more: *mut c_int,
    call: impl FnOnce(&mut tapline_scan) -> Result<bool>,
) -> c_int {
    // SAFETY: As required above.
    guard(|| unsafe {
        let wants_more = output(wants_more, "wants_more", 0);
        let handle = scan.as_mut().ok_or_else(|| null("scan"))?;
        let added = catch(|| {
            let wants_more = wants_more?;
            *wants_more = call(handle)?.into();
            Ok(())
        });
        added.inspect_err(|error| handle.scan.spoil(error))
    })
}

/// Adds a committed record to the chunk, laid out as for tapline_insert. ISNs ascend, from the
/// order's `first_isn`. `*wants_more` is 0 once the chunk is full, and on failure: end it then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_scan_record(
    scan: *mut tapline_scan,
    isn: u64,
    record: *const c_void,
    length: usize,
    wants_more: *mut c_int,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid.
    unsafe {
        add(scan, wants_more, |tapline_scan { scan, .. }| {
            if scan.definition.columns != 0 {
                let table = scan.table();
                fail!(Invalid, "table {table} is typed: use tapline_scan_row");
            }
            scan.record(isn, bytes(record, length, "record")?)
        })
    }
}

/// The same for a row of a typed table. `isn` is the host's own cursor, such as a row id: any
/// number that ascends, and that stays the same while the row is not changed. No target sees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_scan_row(
    scan: *mut tapline_scan,
    isn: u64,
    values: *const tapline_value,
    count: usize,
    wants_more: *mut c_int,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid, and `values` has `count` elements.
    unsafe {
        add(scan, wants_more, |tapline_scan { scan, row }| {
            check_typed(scan.definition, count, "tapline_scan_record")?;
            row.clear();
            encode(values, count, "values", Operation::Insert, row)?;
            scan.record(isn, row)
        })
    }
}

/// # Safety
/// `scan` is NULL or from `tapline_take_order`, and is not used again.
unsafe fn take(scan: *mut tapline_scan) -> Result<Scan> {
    // SAFETY: As required above.
    unsafe {
        borrow(scan, "scan")?.scan.check_process()?;
        Ok(Box::from_raw(scan).scan)
    }
}

/// Hands the chunk over, and frees the scan whatever the status. `is_last` says that the table has
/// no further record. A chunk may end early, even empty: the next starts after its last record.
///
/// If a record has failed, or the chunk cannot be written, the consumer gets that reason instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_scan_end(scan: *mut tapline_scan, is_last: c_int) -> c_int {
    // SAFETY: The pointer is NULL or valid, and is not used again.
    guard(|| unsafe { take(scan) }?.end(is_last != 0))
}

/// Says that the table cannot be read, and frees the scan whatever the status. The consumer stops
/// and shows `reason`, up to 1,024 bytes of it, so put no record contents there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_scan_fail(
    scan: *mut tapline_scan,
    reason: *const c_char,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid, and `scan` is not used again.
    guard(|| unsafe {
        let scan = take(scan)?;
        borrow(reason, "reason")?;
        scan.fail(&CStr::from_ptr(reason).to_string_lossy())
    })
}

/// With `captured` 0, every change to this table, defined or not, returns TAPLINE_OK at once and is
/// not recorded. That holds in all processes, and across restarts, until this is called with 1.
/// Consumers report the table, and its targets keep their rows.
///
/// Turning capture on again records a tapline_reload, as does each transaction that was open then
/// and had a change passed over. A call that changes nothing records nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_capture(
    journal: *mut tapline_journal,
    table: u32,
    captured: c_int,
) -> c_int {
    // SAFETY: The pointer is NULL or valid.
    guard(|| unsafe { borrow(journal, "journal")?.0.capture(table, captured != 0) })
}
