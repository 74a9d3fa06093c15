//! What the consumer asks over SQL: `SELECT set_config('tapline.request', REQUEST, true)`.
//!
//! That returns the setting as it is shown, which is the answer, in JSON. So a database needs no
//! extension, and tables are described by the code that describes them for the journal.

use std::ffi::{c_char, c_int};
use std::fmt::Write;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::SeqCst;

use pgrx::pg_sys::{self, AsPgCStr, GucContext, Oid};
use pgrx::{PgSqlErrorCode, pg_guard};
use serde_json::{Value, json};
use tapline::cited;

use crate::describe::{self, Coverage, Holders, Identity};
use crate::slot::{self, Slot};
use crate::{catalog, post, server, settings, value};

/// Changes when the consumer must.
const PROTOCOL: u32 = 1;

static mut REQUEST: *mut c_char = null_mut();

pub fn define() {
    let hidden = pg_sys::GUC_NO_SHOW_ALL | pg_sys::GUC_DISALLOW_IN_FILE;
    // SAFETY: all that the server keeps a pointer to is static.
    unsafe {
        pg_sys::DefineCustomStringVariable(
            c"tapline.request".as_ptr(),
            c"Takes a request of the tapline command, and shows the answer.".as_ptr(),
            null(),
            &raw mut REQUEST,
            c"".as_ptr(),
            GucContext::PGC_USERSET,
            hidden as c_int,
            None,
            None,
            Some(show),
        );
    }
}

#[pg_guard]
extern "C-unwind" fn show() -> *const c_char {
    // SAFETY: the server keeps a C string there.
    let request = unsafe { server::string(REQUEST) };
    let answer = match request.split_once(' ') {
        Some(("describe", oid)) => describe(oid.parse().unwrap_or(0).into()),
        Some(("status", slot)) => status(slot),
        Some(("release", slot)) => release(slot),
        None if request.is_empty() => json!({ "protocol": PROTOCOL }),
        _ => server::fail(
            PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE,
            format!("tapline does not know the request {}", cited(&request)),
            "Use a tapline command of the same version as the server's library.",
        ),
    };
    to_ascii(&answer).as_pg_cstr()
}

/// ASCII is right in every database's encoding.
fn to_ascii(answer: &Value) -> String {
    let mut text = String::new();
    for unit in answer.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => text.push(byte.into()),
            _ => write!(text, "\\u{unit:04x}").expect("a string takes it"),
        }
    }
    text
}

fn describe(oid: Oid) -> Value {
    let Some(class) = catalog::class(oid) else {
        return json!({});
    };
    let name = describe::name(&class);
    let description = match describe::coverage(&class) {
        Coverage::Uncovered(reason) => Err(reason),
        Coverage::Covered if describe::root(&class).oid == oid => {
            describe::table(&class, &mut Holders::default())
        }
        Coverage::Covered | Coverage::Ignored => return json!({}),
    };
    let description = match description {
        Ok(description) => description,
        Err(reason) => return json!({ "name": name, "uncovered": reason }),
    };
    let definition = match description.table.to_bytes() {
        Ok(bytes) => value::hex(&bytes),
        Err(error) => return json!({ "name": name, "uncovered": error.to_string() }),
    };
    let leaf = |leaf: &catalog::Class| {
        let identity = describe::identity(leaf, &description.table);
        let names_rows = !matches!(identity, Identity::Lacking { .. });
        json!({ "oid": leaf.oid.to_u32(), "sql": catalog::qualified_name(leaf), "identity": names_rows })
    };
    let leaves: Vec<_> = describe::leaves(&class).iter().map(leaf).collect();
    json!({ "name": name, "definition": definition, "leaves": leaves })
}

fn status(name: &str) -> Value {
    // SAFETY: a transaction is open.
    let reads_settings = unsafe {
        let role = Oid::from_u32(pg_sys::ROLE_PG_READ_ALL_SETTINGS);
        pg_sys::has_privs_of_role(pg_sys::GetUserId(), role)
    };
    if !reads_settings {
        require_replication();
    }
    // SAFETY: it has no preconditions.
    let is_standby = unsafe { pg_sys::RecoveryInProgress() };
    let slot = find(name).filter(|_| !is_standby);
    let post = slot.as_ref().map(|slot| &post::all()[slot.index]);
    let decoded = post.map_or(0, |post| post.decoded.load(SeqCst));
    let error = post.and_then(|post| post.error(name));
    let state = match slot.as_ref().zip(post) {
        None if is_standby => "standby",
        None => "absent",
        Some((slot, _)) if slot.is_lost => "lost",
        Some((_, post)) if settings::is_paused() && !post.is_manned() => "paused",
        Some(_) if error.is_some() => "failed",
        Some(_) if decoded == 0 => "starting",
        Some((_, post)) if post.is_full.load(SeqCst) => "full",
        Some((_, post)) if post.awaits_standby.load(SeqCst) => "synchronous",
        Some(_) => "capturing",
    };
    if state == "starting" {
        post::wake_launcher();
    }
    let retained = slot.filter(|slot| !slot.is_lost).map_or(0, |slot| {
        server::flushed().0.saturating_sub(slot.keeps_wal_from)
    });
    json!({
        "journal": settings::journal_of(name).to_string_lossy(),
        "state": state,
        "error": error.filter(|_| state == "failed"),
        "decoded": decoded,
        "committed": post.map_or(0, |post| post.committed.load(SeqCst)),
        "retained_bytes": retained,
    })
}

fn release(name: &str) -> Value {
    require_replication();
    if let Some(slot) = find(name) {
        post::hold(&slot);
    }
    json!({})
}

fn find(name: &str) -> Option<Slot> {
    slot::all().into_iter().find(|slot| slot.name == name)
}

fn require_replication() {
    // SAFETY: a transaction is open, and the role's name is a C string.
    unsafe {
        let user = pg_sys::GetUserId();
        if !pg_sys::superuser() && !pg_sys::has_rolreplication(user) {
            let role = pg_sys::quote_identifier(pg_sys::GetUserNameFromId(user, false));
            server::fail(
                PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE,
                "this request needs the REPLICATION attribute".into(),
                &format!("Run: ALTER ROLE {} REPLICATION", server::string(role)),
            );
        }
    }
}
