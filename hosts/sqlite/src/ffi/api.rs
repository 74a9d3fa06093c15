//! The host's SQLite, reached only through the table that it hands to extensions. A second copy
//! of SQLite in the process would cancel the first one's file locks.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{MaybeUninit, transmute_copy};
use std::sync::OnceLock;

use crate::{Error, Result};

/// A pointer to one of SQLite's opaque types.
pub type Handle = *mut c_void;
pub type Destructor = Option<unsafe extern "C" fn(*mut c_void)>;
pub type Function = unsafe extern "C" fn(Handle, c_int, *mut Handle);
pub type Hook =
    unsafe extern "C" fn(*mut c_void, Handle, c_int, *const c_char, *const c_char, i64, i64);

/// The first with `PRAGMA table_list`.
const OLDEST_VERSION: c_int = 3_037_000;

/// Declares the entries that tapline uses, each with its place in `sqlite3_api_routines`.
/// SQLite only ever appends to that table.
macro_rules! routines {
    ($($slot:literal $name:ident: fn $arguments:tt $(-> $result:ty)?;)*) => {
        pub struct Api {
            table: usize,
            pub preupdate: Preupdate,
            /// What the hook gives for a field that a stored row lacks.
            pub absent_value: usize,
            $(pub $name: unsafe extern "C" fn $arguments $(-> $result)?,)*
        }

        impl Api {
            /// # Safety
            /// `table` is the routine table of a SQLite no older than `OLDEST_VERSION`.
            unsafe fn read(table: *const c_void, preupdate: Preupdate) -> Result<Self> {
                Ok(Self {
                    table: table.expose_provenance(),
                    preupdate,
                    absent_value: 0,
                    // SAFETY: Each slot has the type that `sqlite3ext.h` gives it.
                    $($name: unsafe { routine(table, $slot) }.ok_or_else(|| {
                        Error::refused(concat!("this SQLite lacks sqlite3_", stringify!($name)))
                    })?,)*
                })
            }
        }
    };
}

routines! {
    12 bind_value: fn(Handle, c_int, Handle) -> c_int;
    16 close: fn(Handle) -> c_int;
    39 column_value: fn(Handle, c_int) -> Handle;
    40 commit_hook: fn(Handle, extern "C" fn(Handle) -> c_int, *mut c_void) -> *mut c_void;
    50 declare_vtab: fn(Handle, *const c_char) -> c_int;
    53 errmsg: fn(Handle) -> *const c_char;
    57 finalize: fn(Handle) -> c_int;
    58 free: fn(*mut c_void);
    60 get_autocommit: fn(Handle) -> c_int;
    67 libversion_number: fn() -> c_int;
    80 result_error: fn(Handle, *const c_char, c_int);
    94 step: fn(Handle) -> c_int;
    95 table_column_metadata: fn(Handle, *const c_char, *const c_char, *const c_char, Handle,
        *mut *const c_char, Handle, Handle, Handle) -> c_int;
    101 user_data: fn(Handle) -> *mut c_void;
    102 value_blob: fn(Handle) -> *const u8;
    103 value_bytes: fn(Handle) -> c_int;
    105 value_double: fn(Handle) -> f64;
    107 value_int64: fn(Handle) -> i64;
    109 value_text: fn(Handle) -> *const u8;
    113 value_type: fn(Handle) -> c_int;
    116 prepare_v2: fn(Handle, *const c_char, c_int, *mut Handle, *mut *const c_char) -> c_int;
    119 create_module_v2: fn(Handle, *const c_char, *const c_void, *mut c_void, Destructor) -> c_int;
    122 blob_close: fn(Handle) -> c_int;
    123 blob_open: fn(Handle, *const c_char, *const c_char, *const c_char, i64, c_int, *mut Handle)
        -> c_int;
    124 blob_read: fn(Handle, *mut u8, c_int, c_int) -> c_int;
    125 blob_write: fn(Handle, *const u8, c_int, c_int) -> c_int;
    127 file_control: fn(Handle, *const c_char, c_int, *mut c_void) -> c_int;
    135 open_v2: fn(*const c_char, *mut Handle, c_int, *const c_char) -> c_int;
    146 result_error_code: fn(Handle, c_int);
    152 next_stmt: fn(Handle, Handle) -> Handle;
    153 sql: fn(Handle) -> *const c_char;
    162 create_function_v2: fn(Handle, *const c_char, c_int, c_int, *mut c_void, Function,
        *const c_void, *const c_void, Destructor) -> c_int;
    163 db_config: fn(Handle, c_int, ...) -> c_int;
    167 log: fn(c_int, *const c_char, ...);
    177 vtab_config: fn(Handle, c_int, ...) -> c_int;
    180 db_filename: fn(Handle, *const c_char) -> *const c_char;
    184 stmt_busy: fn(Handle) -> c_int;
    202 result_text64: fn(Handle, *const u8, u64, isize, u8);
    204 value_dup: fn(Handle) -> Handle;
    205 value_free: fn(Handle);
    252 txn_state: fn(Handle, *const c_char) -> c_int;
}

// Read on their own, since they are needed to refuse a SQLite that cannot be linked.
const VERSION_SLOT: usize = 67;
const MALLOC_SLOT: usize = 68;

/// The `sqlite3_preupdate_*` functions, which the routine table does not have.
#[derive(Clone, Copy)]
pub struct Preupdate {
    pub hook: unsafe extern "C" fn(Handle, Option<Hook>, *mut c_void) -> *mut c_void,
    pub blobwrite: unsafe extern "C" fn(Handle) -> c_int,
    pub count: unsafe extern "C" fn(Handle) -> c_int,
    pub depth: unsafe extern "C" fn(Handle) -> c_int,
    pub old: unsafe extern "C" fn(Handle, c_int, *mut Handle) -> c_int,
    pub new: unsafe extern "C" fn(Handle, c_int, *mut Handle) -> c_int,
}

static API: OnceLock<Api> = OnceLock::new();

#[inline]
pub fn api() -> &'static Api {
    API.get().expect("tapline_sqlite::link is called first")
}

pub fn version() -> c_int {
    // SAFETY: It has no arguments and no preconditions.
    unsafe { (api().libversion_number)() }
}

/// Names the SQLite of this process. A program that links SQLite statically passes `preupdate`;
/// otherwise those functions are looked up in the library that `table` belongs to.
///
/// # Safety
/// `table` is the `sqlite3_api_routines` that SQLite passes to an extension, and `preupdate`
/// belongs to the same SQLite, which stays loaded.
pub unsafe fn link(table: *const c_void, preupdate: Option<Preupdate>) -> Result<()> {
    if API.get().is_none() {
        // SAFETY: The caller vouches for both.
        let api = unsafe { read_api(table, preupdate) }?;
        API.get_or_init(|| api);
    }
    if api().table != table.addr() {
        return Err(Error::refused(
            "this process has two copies of SQLite, and the extension already serves the other",
        ));
    }
    Ok(())
}

/// # Safety
/// As for [`link`].
unsafe fn read_api(table: *const c_void, preupdate: Option<Preupdate>) -> Result<Api> {
    // SAFETY: Every SQLite has this slot, with this type.
    let version = unsafe { routine::<extern "C" fn() -> c_int>(table, VERSION_SLOT) };
    let version = version.map_or(0, |version| version());
    let name = format!(
        "SQLite {}.{}.{}",
        version / 1_000_000,
        version / 1_000 % 1_000,
        version % 1_000
    );
    if version < OLDEST_VERSION {
        return Err(Error::refused(format!(
            "{name} is too old; capture needs 3.37.0 or later"
        )));
    }
    let preupdate = preupdate.or_else(|| find_preupdate(table)).ok_or_else(|| {
        Error::refused(format!(
            "this {name} does not export the pre-update hook (sqlite3_preupdate_hook); use a \
             SQLite library built with SQLITE_ENABLE_PREUPDATE_HOOK, such as Debian's"
        ))
    })?;
    // SAFETY: The version was checked above.
    let mut api = unsafe { Api::read(table, preupdate) }?;
    // SAFETY: For a null statement SQLite returns its one shared NULL value.
    api.absent_value = unsafe { (api.column_value)(std::ptr::null_mut(), 0) }.addr();
    Ok(api)
}

/// # Safety
/// `table` has this slot, and `F` is the type of function that it holds.
unsafe fn routine<F>(table: *const c_void, slot: usize) -> Option<F> {
    // SAFETY: As required above. A routine that was compiled out is null, which reads as `None`.
    unsafe { table.cast::<Option<F>>().add(slot).read() }
}

/// Looks in the file that holds `table`. Python loads SQLite privately, so a global search would
/// find nothing there, or find another copy.
fn find_preupdate(table: *const c_void) -> Option<Preupdate> {
    let home = file_of(table)?;
    // SAFETY: `dladdr` gave the name, and RTLD_NOLOAD loads nothing. The handle is never closed,
    // which keeps SQLite loaded. For the main program it is null, which is RTLD_DEFAULT.
    let library = unsafe { libc::dlopen(home.dli_fname, libc::RTLD_NOW | libc::RTLD_NOLOAD) };
    let find = |name: &CStr| {
        // SAFETY: Both arguments are valid, as above.
        let symbol = unsafe { libc::dlsym(library, name.as_ptr()) };
        (file_of(symbol)?.dli_fbase == home.dli_fbase).then_some(symbol)
    };
    // SAFETY: The fields have the types that `sqlite3.h` gives these functions.
    unsafe {
        Some(Preupdate {
            hook: transmute_copy(&find(c"sqlite3_preupdate_hook")?),
            blobwrite: transmute_copy(&find(c"sqlite3_preupdate_blobwrite")?),
            count: transmute_copy(&find(c"sqlite3_preupdate_count")?),
            depth: transmute_copy(&find(c"sqlite3_preupdate_depth")?),
            old: transmute_copy(&find(c"sqlite3_preupdate_old")?),
            new: transmute_copy(&find(c"sqlite3_preupdate_new")?),
        })
    }
}

fn file_of(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and has filled `info` if it returns other than 0.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

/// Copies `text` into a C string that SQLite will free. Null if there is no memory.
///
/// # Safety
/// `table` is a routine table.
pub unsafe fn allocate_text(table: *const c_void, text: &str) -> *mut c_char {
    // SAFETY: Every SQLite has this slot, with this type.
    let malloc = unsafe { routine::<extern "C" fn(c_int) -> *mut u8>(table, MALLOC_SLOT) };
    let (Some(malloc), Ok(size)) = (malloc, c_int::try_from(text.len() + 1)) else {
        return std::ptr::null_mut();
    };
    let copy = malloc(size);
    if !copy.is_null() {
        // SAFETY: `copy` has room for the text and its terminator.
        unsafe {
            copy.copy_from_nonoverlapping(text.as_ptr(), text.len());
            copy.add(text.len()).write(0);
        }
    }
    copy.cast()
}

impl Api {
    /// See [`allocate_text`].
    pub fn allocate_text(&self, text: &str) -> *mut c_char {
        // SAFETY: `link` was given this table.
        unsafe { allocate_text(self.table as *const c_void, text) }
    }
}
