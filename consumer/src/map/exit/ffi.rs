//! Every call into an exit, and every call back.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use tapline::Position;
use tapline::exit::*;

use super::call::Call;
use crate::{Schema, Value};

type Message = *mut *const c_char;

/// The functions of `tapline_exit.h`, as a library defines them.
#[derive(Debug)]
pub(super) struct Functions {
    open: Option<unsafe extern "C" fn(*const c_char, *mut *mut c_void, Message) -> c_int>,
    on_begin: Option<
        unsafe extern "C" fn(*mut c_void, *const tapline_exit_transaction, Message) -> c_int,
    >,
    on_change: unsafe extern "C" fn(*mut c_void, *mut tapline_exit_change, Message) -> c_int,
    on_end: Option<unsafe extern "C" fn(*mut c_void, Message) -> c_int>,
    close: Option<unsafe extern "C" fn(*mut c_void)>,
    _library: Library,
}

impl Functions {
    pub fn load(path: &Path) -> Result<Self, String> {
        /// `F` is the type that the header gives the function.
        unsafe fn find<F: Copy>(library: &Library, name: &str) -> Option<F> {
            // SAFETY: The caller names the function's type.
            unsafe { library.get::<F>(name) }.ok().map(|symbol| *symbol)
        }
        // SAFETY: The operator has named the library as one to run. Each type is the header's, and
        // none but the first is used before the library has stated that version of the ABI.
        unsafe {
            // A missing symbol is found now, and not in the middle of a transaction.
            let library = Library::open(Some(path), RTLD_NOW | RTLD_LOCAL).map_err(|error| {
                std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
            })?;
            let lacks = |name| format!("it has no function {name}");
            let abi: Option<unsafe extern "C" fn() -> u32> = find(&library, "tapline_exit_abi");
            let abi = abi.ok_or_else(|| lacks("tapline_exit_abi"))?();
            if abi != TAPLINE_EXIT_ABI {
                return Err(format!(
                    "it is of ABI version {abi}, and tapline of {TAPLINE_EXIT_ABI}"
                ));
            }
            let on_change = find(&library, "tapline_exit_on_change");
            Ok(Self {
                open: find(&library, "tapline_exit_open"),
                on_begin: find(&library, "tapline_exit_on_begin"),
                on_change: on_change.ok_or_else(|| lacks("tapline_exit_on_change"))?,
                on_end: find(&library, "tapline_exit_on_end"),
                close: find(&library, "tapline_exit_close"),
                _library: library,
            })
        }
    }

    pub fn wants_transactions(&self) -> bool {
        self.on_begin.is_some() || self.on_end.is_some()
    }
}

/// What a function of the exit returned.
pub(super) struct Answer {
    pub result: c_int,
    message: Option<Box<str>>,
}

impl Answer {
    #[inline]
    fn of(call: impl FnOnce(Message) -> c_int) -> Self {
        let mut message = null();
        let result = call(&raw mut message);
        let is_read = result != TAPLINE_EXIT_KEEP && !message.is_null();
        // SAFETY: The exit has pointed to text that ends in a zero byte.
        let read = || unsafe { CStr::from_ptr(message) }.to_string_lossy().into();
        let message = is_read.then(read);
        Self { result, message }
    }

    pub fn reason(&self) -> String {
        match &self.message {
            Some(message) => message.replace(char::is_control, " "),
            None => format!("it returned {}, and gave no reason", self.result),
        }
    }
}

/// An exit's state, from its opening to its close.
pub(super) struct Opened {
    functions: Arc<Functions>,
    state: *mut c_void,
}

// SAFETY: The header promises only that one state is never in two calls at once.
unsafe impl Send for Opened {}

impl Opened {
    pub fn new(functions: &Arc<Functions>, argument: &CStr) -> Result<Self, Answer> {
        let mut state = null_mut();
        let answer = Answer::of(|message| match functions.open {
            // SAFETY: All three pointers are to live values.
            Some(open) => unsafe { open(argument.as_ptr(), &raw mut state, message) },
            None => TAPLINE_EXIT_KEEP,
        });
        match answer.result {
            TAPLINE_EXIT_KEEP => Ok(Self {
                functions: Arc::clone(functions),
                state,
            }),
            _ => Err(answer),
        }
    }

    pub fn on_begin(&mut self, position: Position, commit_time: u64, user: &str) -> Answer {
        let Some(on_begin) = self.functions.on_begin else {
            return Answer::of(|_| TAPLINE_EXIT_KEEP);
        };
        let (position, user) = (c_string(&position.to_string()), c_string(user));
        let transaction = tapline_exit_transaction {
            position: position.as_ptr(),
            commit_time,
            user: user.as_ptr(),
        };
        // SAFETY: The state is the exit's own, and the transaction's texts outlive the call.
        Answer::of(|message| unsafe { on_begin(self.state, &raw const transaction, message) })
    }

    #[inline(always)]
    pub fn on_change(&mut self, table: &Described, call: &mut Call<'_>) -> Answer {
        let change = tapline_exit_change {
            table: &raw const table.table,
            operation: call.operation(),
            get,
            set,
            emit,
        };
        let mut shown = Shown { change, call };
        let (on_change, change) = (self.functions.on_change, (&raw mut shown).cast());
        // SAFETY: The state is the exit's own, and `shown` starts with the change and outlives the call.
        Answer::of(|message| unsafe { on_change(self.state, change, message) })
    }

    pub fn on_end(&mut self) -> Answer {
        Answer::of(|message| match self.functions.on_end {
            // SAFETY: The state is the exit's own.
            Some(on_end) => unsafe { on_end(self.state, message) },
            None => TAPLINE_EXIT_KEEP,
        })
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Some(close) = self.functions.close {
            // SAFETY: The state is the exit's own, and is not used again.
            unsafe { close(self.state) };
        }
    }
}

/// A table as exits are shown it.
pub(super) struct Described {
    table: tapline_exit_table,
    _columns: Vec<tapline_exit_column>,
    _names: Vec<CString>,
}

// SAFETY: Its pointers are to what it owns, which never changes.
unsafe impl Send for Described {}

impl Described {
    pub fn new(schema: &Schema, source_table: &str) -> Self {
        let tables = [schema.hints.role.shown_name(&schema.name), source_table];
        let names = tables
            .into_iter()
            .chain(schema.columns.iter().map(|it| it.name.as_str()));
        let names = Vec::from_iter(names.map(c_string));
        let columns =
            Vec::from_iter(
                (0..)
                    .zip(&names[2..])
                    .map(|(place, name)| tapline_exit_column {
                        name: name.as_ptr(),
                        in_key: schema.key.contains(&place).into(),
                    }),
            );
        Self {
            table: tapline_exit_table {
                name: names[0].as_ptr(),
                source_table: names[1].as_ptr(),
                columns: columns.as_ptr(),
                column_count: columns.len(),
            },
            _columns: columns,
            _names: names,
        }
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).expect("it has no zero byte")
}

#[repr(C)]
struct Shown<'s, 'a> {
    change: tapline_exit_change,
    call: &'s mut Call<'a>,
}

/// Runs a callback, and notes its mistake.
unsafe fn within(
    change: *mut tapline_exit_change,
    callback: impl FnOnce(&mut Call<'_>) -> Result<(), String>,
) -> c_int {
    // SAFETY: The exit passes back the pointer that it was given, during that call.
    let Some(Shown { call, .. }) = (unsafe { change.cast::<Shown<'_, '_>>().as_mut() }) else {
        return -1;
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| callback(call)));
    match outcome.unwrap_or_else(|_| Err("met a fault in tapline".into())) {
        Ok(()) => 0,
        Err(mistake) => {
            call.mistake.get_or_insert(mistake);
            -1
        }
    }
}

const NO_VALUE: &str = "passed NULL for a value";

unsafe extern "C" fn get(
    change: *mut tapline_exit_change,
    side: u32,
    column: usize,
    value: *mut tapline_exit_value,
) -> c_int {
    let read = |call: &mut Call<'_>| {
        let (kind, integer, real, bytes): (_, _, _, &[u8]) = match call.get(side, column)? {
            Value::Unchanged => (TAPLINE_EXIT_UNKNOWN, 0, 0.0, b""),
            Value::Integer(number) => (TAPLINE_EXIT_INTEGER, number, 0.0, b""),
            Value::Real(number) => (TAPLINE_EXIT_REAL, 0, number, b""),
            Value::Text(text) => (TAPLINE_EXIT_TEXT, 0, 0.0, text),
            Value::Blob(bytes) => (TAPLINE_EXIT_BLOB, 0, 0.0, bytes),
            _ => (TAPLINE_EXIT_NULL, 0, 0.0, b""),
        };
        let length = bytes.len();
        let bytes = if length == 0 {
            c"".as_ptr()
        } else {
            bytes.as_ptr().cast()
        };
        let value = std::ptr::NonNull::new(value).ok_or(NO_VALUE)?;
        // SAFETY: The exit has room for a value there.
        unsafe {
            value.write(tapline_exit_value {
                kind,
                integer,
                real,
                bytes,
                length,
            })
        };
        Ok(())
    };
    // SAFETY: The change is the one that the exit was given.
    unsafe { within(change, read) }
}

unsafe extern "C" fn set(
    change: *mut tapline_exit_change,
    side: u32,
    column: usize,
    value: *const tapline_exit_value,
) -> c_int {
    let write = |call: &mut Call<'_>| {
        // SAFETY: The exit points to a value, whose bytes are as many as it says.
        let value = unsafe {
            let given = value.as_ref().ok_or(NO_VALUE)?;
            let bytes = || match given.length {
                0 => Ok(&[][..]),
                1..=tapline::limits::MAX_IMAGE if !given.bytes.is_null() => {
                    Ok(std::slice::from_raw_parts(given.bytes.cast(), given.length))
                }
                _ => Err("passed no bytes, or more than 1 GiB"),
            };
            match given.kind {
                TAPLINE_EXIT_NULL => Value::Null,
                TAPLINE_EXIT_UNKNOWN => Value::Unchanged,
                TAPLINE_EXIT_INTEGER => Value::Integer(given.integer),
                TAPLINE_EXIT_REAL => Value::Real(given.real),
                TAPLINE_EXIT_TEXT => Value::Text(bytes()?),
                TAPLINE_EXIT_BLOB => Value::Blob(bytes()?),
                kind => return Err(format!("passed a value of the unknown kind {kind}")),
            }
        };
        call.set(side, column, value)
    };
    // SAFETY: The change is the one that the exit was given.
    unsafe { within(change, write) }
}

unsafe extern "C" fn emit(change: *mut tapline_exit_change) -> c_int {
    let copy = |call: &mut Call<'_>| {
        call.emit();
        Ok(())
    };
    // SAFETY: The change is the one that the exit was given.
    unsafe { within(change, copy) }
}
