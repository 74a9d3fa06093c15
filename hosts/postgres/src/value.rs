//! A datum in its type's binary send form, or else as text.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fmt::Write;

use pgrx::pg_sys::{self, Datum, FmgrInfo, Oid};
use pgrx::varlena::{self, varlena_to_byte_slice};
use tapline::{Value, Values};

use crate::catalog::{self, Attribute, Type};
use crate::server::{self, Local};

/// By function and type. Each keeps a cache, so they are made once and never freed.
static FUNCTIONS: Local<BTreeMap<(u32, u32), *mut FmgrInfo>> = Local::new(BTreeMap::new());
static NUMERIC: Local<Vec<u8>> = Local::new(Vec::new());

#[derive(Clone, Copy)]
pub struct Form {
    method: Method,
    is_varlena: bool,
}

/// The first four give what the send function would, without its call and its allocations.
#[derive(Clone, Copy)]
enum Method {
    /// The datum's low bytes, most significant first.
    Word(usize),
    Uuid,
    Contents,
    Numeric,
    Send(*mut FmgrInfo),
    Output(*mut FmgrInfo),
}

impl Form {
    pub fn new(of: &Type, is_binary: bool) -> Self {
        use pg_sys::*;
        let method = match of.send.to_u32() {
            _ if !is_binary => Method::Output(function(of.output, of.oid)),
            F_BOOLSEND | F_CHARSEND | F_INT2SEND | F_INT4SEND | F_INT8SEND | F_OIDSEND
            | F_FLOAT4SEND | F_FLOAT8SEND | F_CASH_SEND | F_DATE_SEND | F_TIME_SEND
            | F_TIMESTAMP_SEND | F_TIMESTAMPTZ_SEND
                if of.is_by_value =>
            {
                Method::Word(of.length as usize)
            }
            F_UUID_SEND => Method::Uuid,
            F_NUMERIC_SEND => Method::Numeric,
            F_BYTEASEND => Method::Contents,
            F_TEXTSEND | F_VARCHARSEND | F_BPCHARSEND | F_JSON_SEND
                if server::text_needs_no_conversion() =>
            {
                Method::Contents
            }
            _ => Method::Send(function(of.send, of.oid)),
        };
        let is_varlena = of.length == -1;
        Self { method, is_varlena }
    }

    /// The bytes of the value that older rows have in a column whose type has this form.
    pub fn missing_value(self, relation: Oid, column: &Attribute) -> Option<Vec<u8>> {
        catalog::missing_value(relation, column, |datum| {
            let mut row = Vec::new();
            // SAFETY: the datum is of the column's type, and in memory.
            unsafe { self.encode(datum, &mut row)? };
            match Values::new(&row).next()? {
                Ok(Value::Blob(bytes) | Value::Text(bytes)) => Some(bytes.to_vec()),
                _ => None,
            }
        })
    }

    pub fn is_text(&self) -> bool {
        matches!(self.method, Method::Output(_))
    }

    /// Whether it is a TOAST value that the WAL does not hold.
    ///
    /// # Safety
    /// The datum is of this form's type.
    #[inline]
    pub unsafe fn is_left_on_disk(&self, datum: Datum) -> bool {
        let on_disk = pg_sys::vartag_external::VARTAG_ONDISK as u8;
        // SAFETY: such a datum points to a header.
        self.is_varlena
            && unsafe {
                varlena::varatt_is_1b_e(datum.cast_mut_ptr())
                    && varlena::vartag_1b_e(datum.cast_mut_ptr()) == on_disk
            }
    }

    /// Appends it to a row. `None` if it has no such form, or there is no memory for it.
    ///
    /// # Safety
    /// The datum is of this form's type, and not left on disk.
    #[inline]
    pub unsafe fn encode(&self, datum: Datum, row: &mut Vec<u8>) -> Option<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let bytes = match self.method {
                Method::Word(length) => {
                    let word = (datum.value() as u64).to_be_bytes();
                    match length {
                        8 => Value::Blob(&word).encode(row),
                        4 => Value::Blob(&word[4..]).encode(row),
                        _ => Value::Blob(&word[8 - length..]).encode(row),
                    }
                    return Some(());
                }
                Method::Uuid => std::slice::from_raw_parts(datum.cast_mut_ptr(), 16),
                Method::Contents => contents(datum),
                Method::Numeric => return encode_numeric(contents(datum), row),
                Method::Send(function) => {
                    let send = || pg_sys::SendFunctionCall(function, datum);
                    varlena_to_byte_slice(server::unless_data_is_unfit(send)?)
                }
                Method::Output(function) => {
                    let text = server::unless_data_is_unfit(|| {
                        let text = pg_sys::OutputFunctionCall(function, datum);
                        pg_sys::pg_server_to_client(text, CStr::from_ptr(text).count_bytes() as _)
                    })?;
                    let text = Value::Text(CStr::from_ptr(text).to_bytes());
                    return text.try_encode(row).ok();
                }
            };
            Value::Blob(bytes).try_encode(row).ok()
        }
    }
}

/// # Safety
/// The datum is a varlena that is in memory, and outlives the result.
#[inline]
unsafe fn contents<'a>(datum: Datum) -> &'a [u8] {
    let mut value = datum.cast_mut_ptr();
    // SAFETY: the caller's promise.
    unsafe {
        if varlena::varatt_is_1b_e(value) || varlena::varatt_is_4b_c(value) {
            value = pg_sys::pg_detoast_datum_packed(value);
        }
        varlena_to_byte_slice(value)
    }
}

/// From the stored form, which pg_upgrade keeps fixed: a header of one or two words, and digits.
fn encode_numeric(stored: &[u8], row: &mut Vec<u8>) -> Option<()> {
    let mut words = (stored.as_chunks().0.iter()).map(|word| u16::from_ne_bytes(*word));
    let header = words.next()?;
    let short_weight = ((header << 9) as i16 >> 9) as u16;
    let short_scale = (header >> 7) & 0x3f;
    let (weight, sign, scale) = match header >> 14 {
        // NaN and the infinities.
        0b11 => (short_weight, header & 0xf000, short_scale),
        0b10 => (short_weight, (header & 0x2000) << 1, short_scale),
        _ => (words.next()?, header & 0xc000, header & 0x3fff),
    };
    let head = [words.len() as u16, weight, sign, scale];
    NUMERIC.with(|sent| {
        sent.clear();
        sent.extend(head.into_iter().chain(words).flat_map(u16::to_be_bytes));
        Value::Blob(sent).try_encode(row).ok()
    })
}

fn function(function: Oid, of: Oid) -> *mut FmgrInfo {
    let key = (function.to_u32(), of.to_u32());
    FUNCTIONS.with(|known| {
        *known.entry(key).or_insert_with(|| {
            let info = Box::into_raw(Box::default());
            // SAFETY: the info is never freed, nor is that context.
            unsafe { pg_sys::fmgr_info_cxt(function, info, pg_sys::TopMemoryContext) };
            info
        })
    })
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").expect("a string takes it");
        text
    })
}
