//! The built library, loaded with `dlopen`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::LazyLock;
use std::time::Duration;

use tapline::Durability;

use crate::workload::{CHANGE_BYTES, RECORD, TABLE, Workload};

const TAPLINE_NOSYNC: u32 = 1;

pub const INTEGER: u32 = 2;
pub const TEXT: u32 = 4;

type Handle = *mut c_void;

/// The fixed start of `tapline_options`.
#[repr(C)]
struct Options {
    size: usize,
    flags: u32,
    next_field: u32,
}

/// `tapline_column`
#[repr(C)]
struct Column {
    id: u32,
    name: *const c_char,
    declared_type: *const c_char,
    key: u16,
}

/// `tapline_value`
#[repr(C)]
pub struct Value {
    pub kind: u32,
    pub integer: i64,
    real: f64,
    bytes: *const u8,
    length: usize,
}

impl Value {
    pub fn integer(integer: i64) -> Self {
        Self {
            kind: INTEGER,
            integer,
            ..Self::text(b"")
        }
    }

    pub fn text(text: &'static [u8]) -> Self {
        Self {
            kind: TEXT,
            integer: 0,
            real: 0.0,
            bytes: text.as_ptr(),
            length: text.len(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: They are the parts of a static slice.
        unsafe { std::slice::from_raw_parts(self.bytes, self.length) }
    }
}

struct Api {
    open: unsafe extern "C" fn(*const c_char, *const Options, *mut Handle) -> c_int,
    close: unsafe extern "C" fn(Handle) -> c_int,
    define_fdt: unsafe extern "C" fn(Handle, u32, *const c_char, *const c_char, Handle) -> c_int,
    capture: unsafe extern "C" fn(Handle, u32, c_int) -> c_int,
    writer_open: unsafe extern "C" fn(Handle, *mut Handle) -> c_int,
    writer_close: unsafe extern "C" fn(Handle) -> c_int,
    insert: unsafe extern "C" fn(Handle, u32, u64, *const u8, usize) -> c_int,
    define_table: unsafe extern "C" fn(Handle, u32, *const c_char, *const Column, usize) -> c_int,
    insert_row: unsafe extern "C" fn(Handle, u32, *const Value, usize) -> c_int,
    et: unsafe extern "C" fn(Handle, u64) -> c_int,
}

static API: LazyLock<Api> = LazyLock::new(|| {
    // SAFETY: The types are those of include/tapline.h, and the library is never unloaded.
    unsafe {
        let library = libloading::Library::new(tapline_benches::built("libtapline.so"));
        let library = Box::leak(Box::new(library.unwrap()));
        Api {
            open: *library.get(b"tapline_open").unwrap(),
            close: *library.get(b"tapline_close").unwrap(),
            define_fdt: *library.get(b"tapline_define_fdt").unwrap(),
            capture: *library.get(b"tapline_capture").unwrap(),
            writer_open: *library.get(b"tapline_writer_open").unwrap(),
            writer_close: *library.get(b"tapline_writer_close").unwrap(),
            insert: *library.get(b"tapline_insert").unwrap(),
            define_table: *library.get(b"tapline_define_table").unwrap(),
            insert_row: *library.get(b"tapline_insert_row").unwrap(),
            et: *library.get(b"tapline_et").unwrap(),
        }
    }
});

/// An open journal with the workload's table defined.
pub struct Host(Handle);

// SAFETY: The header lets any thread use a journal handle.
unsafe impl Sync for Host {}

impl Host {
    pub fn open(dir: &Path, durability: Durability) -> Self {
        let dir = CString::new(dir.as_os_str().as_bytes()).unwrap();
        let options = Options {
            size: size_of::<Options>(),
            flags: match durability {
                Durability::Durable => 0,
                Durability::NoSync => TAPLINE_NOSYNC,
            },
            next_field: 0,
        };
        let mut journal = ptr::null_mut();
        // SAFETY: Every pointer is valid for the call.
        ok(unsafe { (API.open)(dir.as_ptr(), &options, &mut journal) });
        let host = Self(journal);
        host.define(TABLE);
        host
    }

    pub fn define(&self, table: u32) {
        let name = CString::new(format!("records_{table}")).unwrap();
        let fdt = CString::new(format!("01,AA,{CHANGE_BYTES},A")).unwrap();
        // SAFETY: The journal is open, and the options are optional.
        ok(unsafe {
            (API.define_fdt)(self.0, table, name.as_ptr(), fdt.as_ptr(), ptr::null_mut())
        });
    }

    /// Defines these tables in one transaction.
    pub fn define_typed(&self, tables: Range<u32>, columns: usize) {
        let names =
            Vec::from_iter((0..columns).map(|id| CString::new(format!("column_{id}")).unwrap()));
        let columns = Vec::from_iter((0..).zip(&names).map(|(id, name)| Column {
            id,
            name: name.as_ptr(),
            declared_type: ptr::null(),
            key: (id == 0).into(),
        }));
        let mut writer = self.writer();
        for table in tables {
            let name = CString::new(format!("rows_{table}")).unwrap();
            // SAFETY: The writer is open, and there are as many columns as stated.
            ok(unsafe {
                (API.define_table)(
                    writer.handle,
                    table,
                    name.as_ptr(),
                    columns.as_ptr(),
                    columns.len(),
                )
            });
        }
        writer.et();
    }

    pub fn leave_uncaptured(&self, table: u32) {
        // SAFETY: The journal is open.
        ok(unsafe { (API.capture)(self.0, table, 0) });
    }

    pub fn writer(&self) -> Writer<'_> {
        let mut handle = ptr::null_mut();
        // SAFETY: The journal is open.
        ok(unsafe { (API.writer_open)(self.0, &mut handle) });
        Writer {
            api: &API,
            handle,
            journal: PhantomData,
        }
    }

    /// Takes the journal away before closing it, since closing would sync all that it holds.
    pub fn discard(self, dir: &Path) {
        std::fs::rename(dir, dir.with_extension("discarded")).unwrap();
        // SAFETY: The journal is open, and its writers are closed. It is freed whatever the status.
        unsafe { (API.close)(ManuallyDrop::new(self).0) };
    }

    pub fn run(&self, workload: Workload) -> Duration {
        workload.run(|_| {
            let mut writer = self.writer();
            move |transaction| writer.commit(workload, transaction)
        })
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // SAFETY: The journal is open, and its writers are closed.
        ok(unsafe { (API.close)(self.0) });
    }
}

pub struct Writer<'a> {
    api: &'static Api,
    handle: Handle,
    journal: PhantomData<&'a Host>,
}

impl Writer<'_> {
    pub fn commit(&mut self, workload: Workload, transaction: u64) {
        self.insert(workload, transaction);
        self.et();
    }

    pub fn insert(&mut self, workload: Workload, transaction: u64) {
        for isn in workload.isns(transaction) {
            self.insert_into(TABLE, isn);
        }
    }

    #[inline]
    pub fn insert_into(&mut self, table: u32, isn: u64) {
        self.insert_record(table, isn, &RECORD);
    }

    #[inline]
    pub fn insert_row(&mut self, table: u32, row: &[Value]) {
        // SAFETY: The writer is open, and the row is as long as stated.
        ok(unsafe { (self.api.insert_row)(self.handle, table, row.as_ptr(), row.len()) });
    }

    #[inline]
    pub fn insert_record(&mut self, table: u32, isn: u64, record: &[u8]) {
        // SAFETY: The writer is open, and the record is as long as stated.
        ok(unsafe { (self.api.insert)(self.handle, table, isn, record.as_ptr(), record.len()) });
    }

    pub fn et(&mut self) {
        // SAFETY: The writer is open.
        ok(unsafe { (self.api.et)(self.handle, 0) });
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        // SAFETY: The writer is open.
        ok(unsafe { (self.api.writer_close)(self.handle) });
    }
}

#[track_caller]
fn ok(status: c_int) {
    assert_eq!(status, 0, "libtapline returned an error");
}
