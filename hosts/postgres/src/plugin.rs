//! The output plugin: the server's decoding callbacks, passed on to [`Capture`].

use std::ffi::{CStr, c_char, c_int};
use std::mem::offset_of;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, LogicalDecodingContext, Oid, Relation, ReorderBufferChange};
use pgrx::pg_sys::{ReorderBufferChangeType as Action, ReorderBufferTXN};
use pgrx::{PgSqlErrorCode, pg_guard};

use crate::capture::Capture;
use crate::catalog::{self, Author, Basis};
use crate::ddl::Invalidated;
use crate::output::Commit;
use crate::row::Tuple;
use crate::server::{self, Lsn};
use crate::{station, tables, worker};

/// From 1970 to 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// What a callback allocates is freed when it returns.
static mut SCRATCH: pg_sys::MemoryContext = null_mut();

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn _PG_output_plugin_init(table: *mut pg_sys::OutputPluginCallbacks) {
    // SAFETY: the server's table, for this function to fill.
    let table = unsafe { &mut *table };
    table.startup_cb = Some(start);
    table.begin_cb = Some(begin);
    table.change_cb = Some(change);
    table.truncate_cb = Some(truncate);
    table.message_cb = Some(message);
    table.commit_cb = Some(commit);
}

#[pg_guard]
unsafe extern "C-unwind" fn start(
    _context: *mut LogicalDecodingContext,
    options: *mut pg_sys::OutputPluginOptions,
    is_creation: bool,
) {
    if !is_creation && station::manned().is_none() {
        server::fail(
            PgSqlErrorCode::ERRCODE_OBJECT_IN_USE,
            "only tapline's worker may read this slot".into(),
            "Read its changes with `tapline journal show`.",
        );
    }
    // SAFETY: the options are the server's, and the callbacks are static.
    unsafe {
        (*options).output_type = pg_sys::OutputPluginOutputType::OUTPUT_PLUGIN_BINARY_OUTPUT;
        (*options).receive_rewrites = true;
        if is_creation {
            return;
        }
        let (parent, name) = (pg_sys::TopMemoryContext, c"tapline".as_ptr());
        SCRATCH = pg_sys::AllocSetContextCreateInternal(parent, name, 0, 64 << 10, 8 << 20);
        pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), 0.into());
        use pg_sys::SysCacheIdentifier::{ENUMOID, NAMESPACEOID, TYPEOID};
        for cache in [ENUMOID, NAMESPACEOID, TYPEOID] {
            pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(cache_changed), 0.into());
        }
    }
}

unsafe extern "C-unwind" fn relation_changed(_: pg_sys::Datum, relation: Oid) {
    tables::invalidate(match relation.to_u32() {
        0 => Basis::Everything,
        relation => Basis::Relation(relation),
    });
}

/// A hash of zero means all entries.
unsafe extern "C-unwind" fn cache_changed(_: pg_sys::Datum, cache: c_int, hash: u32) {
    tables::invalidate(match cache as _ {
        pg_sys::SysCacheIdentifier::TYPEOID if hash != 0 => Basis::Type(hash),
        pg_sys::SysCacheIdentifier::ENUMOID => Basis::Labels,
        _ => Basis::Everything,
    });
}

/// Passes over a transaction that is in the journal already.
#[inline]
fn if_new(action: impl FnOnce(&mut Capture)) {
    station::attend();
    worker::with_capture(|capture| {
        if capture.is_new() {
            // SAFETY: `start` has made the context, and nothing in it outlives the action.
            unsafe {
                let outer = pg_sys::MemoryContextSwitchTo(SCRATCH);
                action(capture);
                pg_sys::MemoryContextSwitchTo(outer);
                if !(*SCRATCH).isReset {
                    pg_sys::MemoryContextReset(SCRATCH);
                }
            }
        }
    });
}

#[pg_guard]
unsafe extern "C-unwind" fn begin(
    _context: *mut LogicalDecodingContext,
    txn: *mut ReorderBufferTXN,
) {
    // SAFETY: the transaction is the server's.
    let (end, xid) = unsafe { ((*txn).end_lsn, (*txn).xid) };
    worker::with_capture(|capture| capture.begin(end, xid));
}

#[pg_guard]
unsafe extern "C-unwind" fn change(
    _context: *mut LogicalDecodingContext,
    _txn: *mut ReorderBufferTXN,
    relation: Relation,
    change: *mut ReorderBufferChange,
) {
    // SAFETY: the change is an insert, an update or a delete in this relation, which is open.
    if_new(|capture| unsafe {
        let rewritten = (*(*relation).rd_rel).relrewrite;
        if rewritten != pg_sys::InvalidOid {
            return capture.rewrite(rewritten);
        }
        let (oid, data) = ((*relation).rd_id, &(*change).data.tp);
        let [old, new] = [data.oldtuple, data.newtuple].map(|tuple| {
            #[cfg(any(feature = "pg15", feature = "pg16"))]
            let tuple = tuple.as_mut().map_or(null_mut(), |it| &raw mut it.tuple);
            Tuple::new(tuple, (*relation).rd_att)
        });
        match (*change).action {
            Action::REORDER_BUFFER_CHANGE_UPDATE => capture.update(oid, old, new),
            Action::REORDER_BUFFER_CHANGE_DELETE => capture.delete(oid, old),
            _ => capture.insert(oid, new),
        }
    });
}

#[pg_guard]
unsafe extern "C-unwind" fn truncate(
    _context: *mut LogicalDecodingContext,
    _txn: *mut ReorderBufferTXN,
    count: c_int,
    relations: *mut Relation,
    _change: *mut ReorderBufferChange,
) {
    // SAFETY: so many relations are open.
    let oid = |index| unsafe { (**relations.add(index)).rd_id };
    if_new(|capture| capture.truncate(&(0..count as usize).map(oid).collect::<Vec<_>>()));
}

#[pg_guard]
unsafe extern "C-unwind" fn message(
    _context: *mut LogicalDecodingContext,
    _txn: *mut ReorderBufferTXN,
    _lsn: Lsn,
    is_transactional: bool,
    prefix: *const c_char,
    _length: usize,
    _content: *const c_char,
) {
    // SAFETY: the prefix is a C string.
    if is_transactional && unsafe { CStr::from_ptr(prefix) } == c"tapline" {
        if_new(Capture::fence);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn commit(
    _context: *mut LogicalDecodingContext,
    txn: *mut ReorderBufferTXN,
    _lsn: Lsn,
) {
    // SAFETY: the transaction is the server's, and has committed.
    if_new(|capture| unsafe {
        let txn = &*txn;
        if txn.ninvalidations > 0 {
            capture.follow_ddl(&author(txn), &invalidated(txn));
        }
        capture.commit(&Commit {
            end: txn.end_lsn,
            xid: txn.xid,
            time: (txn.xact_time.commit_time + EPOCH_MICROS) as u64,
            origin: catalog::origin_name(txn.origin_id),
        });
    });
}

fn author(txn: &ReorderBufferTXN) -> Author {
    let mut xids = vec![txn.xid];
    let head = &raw const txn.subtxns.head;
    // SAFETY: the list is a ring of the committed subtransactions, linked by `node`.
    unsafe {
        let mut link = (*head).next;
        while !link.is_null() && link.cast_const() != head {
            let sub = link.byte_sub(offset_of!(ReorderBufferTXN, node));
            xids.push((*sub.cast::<ReorderBufferTXN>()).xid);
            link = (*link).next;
        }
    }
    xids.into_iter().collect()
}

fn invalidated(txn: &ReorderBufferTXN) -> Invalidated {
    use pg_sys::SysCacheIdentifier::{ENUMOID, NAMESPACEOID};
    let mut invalidated = Invalidated::default();
    // SAFETY: there are so many messages, and each one's id says what it is.
    unsafe {
        for message in std::slice::from_raw_parts(txn.invalidations, txn.ninvalidations as usize) {
            let id = i32::from(message.id);
            invalidated.enums |= id == ENUMOID as i32;
            invalidated.schemas |= id == NAMESPACEOID as i32;
            if id == pg_sys::SHAREDINVALRELCACHE_ID {
                invalidated.relations.insert(message.rc.relId.to_u32());
            }
        }
    }
    invalidated
}
