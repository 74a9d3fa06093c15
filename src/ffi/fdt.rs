//! Defining a table of raw records.

use std::ffi::{c_char, c_int};

use super::argument::{self, borrow, text};
use super::guard::guard;
use super::journal::tapline_journal;
use crate::{Layout, Table};

#[repr(C)]
pub struct tapline_fdt_options {
    pub size: usize,
}

/// Defines a table of raw records, which `fdt` describes, for all writers and at once. Defining it
/// again in the same way does nothing, so do it at every start. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_define_fdt(
    journal: *mut tapline_journal,
    table: u32,
    name: *const c_char,
    fdt: *const c_char,
    options: *const tapline_fdt_options,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid.
    guard(|| unsafe {
        let journal = &borrow(journal, "journal")?.0;
        argument::options(options)?;
        journal.define(&Table {
            number: table,
            name: text(name, "name")?.into(),
            layout: Layout::Fdt {
                fdt: text(fdt, "fdt")?.into(),
                ddm: None,
            },
            attributes: Vec::new(),
        })
    })
}
