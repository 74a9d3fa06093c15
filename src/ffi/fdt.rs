//! Defining a table of raw records.

use std::ffi::{CStr, c_char, c_int};

use super::argument::{self, borrow, null, optional_text, text};
use super::guard::guard;
use super::journal::tapline_journal;
use crate::error::fail;
use crate::fdt::{ByteOrder, EmptyGroups, Encoding, NullIndicator, RecordOptions, WideEncoding};
use crate::{Error, ErrorKind, Layout, Result, Table};

/// `byte_order`: that of the host's machine.
pub const TAPLINE_NATIVE_ENDIAN: u32 = 0;
pub const TAPLINE_LITTLE_ENDIAN: u32 = 1;
pub const TAPLINE_BIG_ENDIAN: u32 = 2;

/// `null_indicator`: before the value, and before its length if it has one.
pub const TAPLINE_INDICATOR_BEFORE: u32 = 0;
pub const TAPLINE_INDICATOR_AFTER: u32 = 1;
/// Records hold no indicators, so an NC field is never NULL.
pub const TAPLINE_INDICATOR_ABSENT: u32 = 2;

/// `empty_groups`: it gets no row if Adabas cannot have stored it, because its fields are all NU
/// or NULL.
pub const TAPLINE_EMPTY_DROP_NU: u32 = 0;
/// It never gets a row. For a host that has no count of 0.
pub const TAPLINE_EMPTY_DROP: u32 = 1;
/// It always gets a row.
pub const TAPLINE_EMPTY_KEEP: u32 = 2;

/// W fields are UTF-16, in `byte_order`. Default: UTF-8.
pub const TAPLINE_FDT_WIDE_UTF16: u32 = 1;
/// All B fields have their high-order byte first. Default: only those with HF; the others are in
/// `byte_order`, whatever their length.
pub const TAPLINE_FDT_BINARY_HIGH_FIRST: u32 = 2;
/// G fields are IBM hexadecimal floats. Default: IEEE.
pub const TAPLINE_FDT_IBM_FLOATS: u32 = 4;
/// MU(n) and PE(n) have a count like any other. Default: n occurrences and no count.
pub const TAPLINE_FDT_ALWAYS_COUNTED: u32 = 8;
/// Dates and times stay numbers. Default: they are converted, and an invalid one stops consumers.
pub const TAPLINE_FDT_DATES_AS_NUMBERS: u32 = 16;
/// The file is a queue: an insert enqueues and a delete dequeues, and a target assigns keys of its
/// own. Consumers replicate it only with `allow_queue_file`.
pub const TAPLINE_FDT_QUEUE: u32 = 32;
/// The partition lies in another database, so the host passes no changes to it and is asked for no
/// scan of it. Consumers report that it is not covered.
pub const TAPLINE_FDT_REMOTE: u32 = 64;

/// What an FDT does not say about its records.
#[repr(C)]
pub struct tapline_fdt_options {
    pub size: usize,
    /// The text of the file's DDM (.NSD or SYSTRANS), for long names, decimal places and Natural's
    /// dates. Default: none, and columns have the FDT's short names.
    pub ddm: *const c_char,
    /// That of A fields: "utf-8" (the default), "us-ascii", "iso-8859-1" or "latin1",
    /// "windows-1252", "koi8-r" and their kin. Not EBCDIC. The error for another name lists them.
    pub encoding: *const c_char,
    /// That of B, F and G values, counts and lengths. Default: TAPLINE_NATIVE_ENDIAN.
    pub byte_order: u32,
    /// The width of an MU or PE count: 1 (the default), 2 or 4.
    pub count_bytes: u32,
    /// Where an NC field has its two-byte indicator, which is 0, or -1 for NULL. The value's bytes
    /// are there in both cases. Default: TAPLINE_INDICATOR_BEFORE.
    pub null_indicator: u32,
    /// What becomes of a lone occurrence that is all blanks and zeros, which is how a mainframe
    /// writes an empty MU or PE. Default: TAPLINE_EMPTY_DROP_NU.
    pub empty_groups: u32,
    /// Bytes to skip before a record's first field, such as an unload file's length and ISN.
    /// Default: 0.
    pub header_bytes: u32,
    /// Any of the TAPLINE_FDT_ flags.
    pub flags: u32,
    /// Makes the file a partition of the table with this number. Consumers see one table, under the
    /// primary's name, whose key is `file_number` and `isn`. Define the primary first, with its own
    /// number here, and then the others with the same FDT, DDM and options. A table has at most 256,
    /// their numbers are at most 65,534, and ISNs below 2^48. Truncating one partition reloads the
    /// table. Default: 0, none.
    pub primary: u32,
}

/// Defines a table of raw records, for all writers and at once. Defining it again in the same way
/// does nothing, so do it at every start. `options` may be NULL.
///
/// `fdt` is ADAFDU text ("1,AA,8,A,DE", a definition to a line) or mainframe FNDEF statements. Its
/// comments, and the DDM's, may be in any encoding that extends ASCII. A fault in either is
/// TAPLINE_DEFINITION, with the line and the cause; a wrong option is TAPLINE_INVALID.
///
/// A record is decompressed: every field in the FDT's order, at its standard length. A count comes
/// before each MU field and periodic group, and before an MU field in each occurrence. A field of
/// length 0 starts with its length, which counts itself: 1 byte, or 2 for LA, or 4 for LB. The library
/// does not look into records. One that does not fit its FDT stops the consumer, until the
/// record is updated or deleted.
///
/// To add fields to a file in use, define it again with the longer FDT, and pass records in the new
/// layout from then on. Targets gain the columns and child tables. If the host offers scans, other
/// options reload the file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tapline_define_fdt(
    journal: *mut tapline_journal,
    table: u32,
    name: *const c_char,
    fdt: *const c_char,
    options: *const tapline_fdt_options,
) -> c_int {
    // SAFETY: Each pointer is NULL or valid, as are those in the options.
    guard(|| unsafe {
        let journal = &borrow(journal, "journal")?.0;
        let options = argument::options(options)?;
        let encoding = optional_text(options.encoding, "encoding")?;
        let mut attributes = record_options(&options, encoding)?.to_attributes();
        if options.flags & TAPLINE_FDT_QUEUE != 0 {
            attributes.push(("queue".into(), "1".into()));
        }
        let table = Table {
            number: table,
            name: text(name, "name")?.into(),
            layout: Layout::Fdt {
                fdt: commented_text(fdt).ok_or_else(|| null("fdt"))?,
                ddm: commented_text(options.ddm),
            },
            attributes,
        };
        let primary = Some(options.primary).filter(|&number| number != 0);
        journal.define_file(&table, primary, options.flags & TAPLINE_FDT_REMOTE != 0)
    })
}

/// Bytes that are not UTF-8 are replaced, which the parsers tolerate only in comments.
unsafe fn commented_text(pointer: *const c_char) -> Option<String> {
    // SAFETY: The pointer is valid, and the text ends in a zero byte.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    Some(text.to_string_lossy().into_owned())
}

fn record_options(given: &tapline_fdt_options, encoding: Option<&str>) -> Result<RecordOptions> {
    let invalid = |cause: String| Error::new(ErrorKind::Invalid, cause);
    let mut other_flags = given.flags & !(TAPLINE_FDT_QUEUE | TAPLINE_FDT_REMOTE);
    let mut has = |flag: u32| {
        other_flags &= !flag;
        given.flags & flag != 0
    };
    let options = RecordOptions {
        encoding: encoding
            .map_or(Ok(Encoding::UTF_8), Encoding::named)
            .map_err(invalid)?,
        wide_encoding: if has(TAPLINE_FDT_WIDE_UTF16) {
            WideEncoding::Utf16
        } else {
            WideEncoding::Utf8
        },
        byte_order: match given.byte_order {
            TAPLINE_NATIVE_ENDIAN => ByteOrder::NATIVE,
            TAPLINE_LITTLE_ENDIAN => ByteOrder::Little,
            TAPLINE_BIG_ENDIAN => ByteOrder::Big,
            other => fail!(Invalid, "the byte_order {other} is unknown"),
        },
        count_bytes: given.count_bytes.max(1) as usize,
        null_indicator: match given.null_indicator {
            TAPLINE_INDICATOR_BEFORE => NullIndicator::Before,
            TAPLINE_INDICATOR_AFTER => NullIndicator::After,
            TAPLINE_INDICATOR_ABSENT => NullIndicator::Absent,
            other => fail!(Invalid, "the null_indicator {other} is unknown"),
        },
        empty_groups: match given.empty_groups {
            TAPLINE_EMPTY_DROP_NU => EmptyGroups::Suppressed,
            TAPLINE_EMPTY_DROP => EmptyGroups::Always,
            TAPLINE_EMPTY_KEEP => EmptyGroups::Never,
            other => fail!(Invalid, "the empty_groups {other} is unknown"),
        },
        header_bytes: given.header_bytes as usize,
        binary_high_first: has(TAPLINE_FDT_BINARY_HIGH_FIRST),
        ibm_floats: has(TAPLINE_FDT_IBM_FLOATS),
        always_counted: has(TAPLINE_FDT_ALWAYS_COUNTED),
        dates_as_numbers: has(TAPLINE_FDT_DATES_AS_NUMBERS),
    };
    if other_flags != 0 {
        fail!(Invalid, "the flags {other_flags:#x} are unknown");
    }
    options.check().map_err(invalid)?;
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::super::guard::last_error;
    use super::super::status::{TAPLINE_DEFINITION, TAPLINE_INVALID, TAPLINE_OK};
    use super::*;
    use crate::{Journal, Options};

    type Change = fn(&mut tapline_fdt_options);

    /// Gives the journal's only table, or the status and the message.
    fn define(fdt: &CStr, change: Change) -> std::result::Result<Table, (c_int, String)> {
        let folder = tempfile::tempdir().unwrap();
        let options = Options {
            create: true,
            ..Options::default()
        };
        let mut journal = tapline_journal(Journal::open(folder.path(), &options).unwrap());
        // SAFETY: Zeros are the defaults, and every pointer is to a live value.
        let (status, message) = unsafe {
            let mut options: tapline_fdt_options = std::mem::zeroed();
            options.size = size_of_val(&options);
            change(&mut options);
            let status = tapline_define_fdt(&mut journal, 1, c"t".as_ptr(), fdt.as_ptr(), &options);
            (
                status,
                CStr::from_ptr(last_error()).to_string_lossy().into_owned(),
            )
        };
        let tables = journal.0.tables().unwrap();
        assert_eq!(tables.len(), usize::from(status == TAPLINE_OK));
        tables
            .first()
            .map(|table| Table::clone(table))
            .ok_or((status, message))
    }

    #[test]
    fn each_option_reaches_the_definition() {
        let cases: [(Change, &str); 15] = [
            (|_| {}, ""),
            (|o| o.flags = TAPLINE_FDT_QUEUE, "queue=1"),
            (
                |o| o.encoding = c"Latin-1".as_ptr(),
                "fdt.encoding=iso-8859-1",
            ),
            (|o| o.byte_order = TAPLINE_BIG_ENDIAN, "fdt.byte_order=big"),
            (|o| o.count_bytes = 2, "fdt.count_bytes=2"),
            (
                |o| o.null_indicator = TAPLINE_INDICATOR_AFTER,
                "fdt.null_indicator=after",
            ),
            (
                |o| o.null_indicator = TAPLINE_INDICATOR_ABSENT,
                "fdt.null_indicator=absent",
            ),
            (
                |o| o.empty_groups = TAPLINE_EMPTY_DROP,
                "fdt.empty_groups=always",
            ),
            (
                |o| o.empty_groups = TAPLINE_EMPTY_KEEP,
                "fdt.empty_groups=never",
            ),
            (|o| o.header_bytes = 8, "fdt.header_bytes=8"),
            (
                |o| o.flags = TAPLINE_FDT_WIDE_UTF16,
                "fdt.wide_encoding=utf-16",
            ),
            (
                |o| o.flags = TAPLINE_FDT_BINARY_HIGH_FIRST,
                "fdt.binary_high_first=yes",
            ),
            (|o| o.flags = TAPLINE_FDT_IBM_FLOATS, "fdt.ibm_floats=yes"),
            (
                |o| o.flags = TAPLINE_FDT_ALWAYS_COUNTED,
                "fdt.always_counted=yes",
            ),
            (
                |o| o.flags = TAPLINE_FDT_DATES_AS_NUMBERS,
                "fdt.dates_as_numbers=yes",
            ),
        ];
        for (change, expected) in cases {
            let attributes = define(c"1,AA,8,A", change).unwrap().attributes;
            let shown = attributes
                .iter()
                .map(|(name, value)| format!("{name}={value}"));
            let found: String = shown
                .filter(|text| text == expected || !text.contains("byte_order"))
                .collect();
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn comments_may_be_latin_1() {
        let table = define(c"1,AA,8,A ; Geb\xfchr", |o| {
            o.ddm = c"* Geb\xfchr\n1 AA FEE A 8".as_ptr()
        })
        .unwrap();
        assert!(
            matches!(table.layout, Layout::Fdt { ddm: Some(ddm), .. } if ddm.ends_with("FEE A 8"))
        );
    }

    #[test]
    fn a_wrong_option_defines_nothing() {
        let cases: [(Change, c_int, &str); 8] = [
            (
                |o| o.encoding = c"cp037".as_ptr(),
                TAPLINE_INVALID,
                "\"cp037\" is not known",
            ),
            (|o| o.byte_order = 3, TAPLINE_INVALID, "byte_order"),
            (|o| o.count_bytes = 3, TAPLINE_INVALID, "count_bytes"),
            (|o| o.null_indicator = 3, TAPLINE_INVALID, "null_indicator"),
            (|o| o.empty_groups = 3, TAPLINE_INVALID, "empty_groups"),
            (|o| o.flags = 129, TAPLINE_INVALID, "flags 0x80"),
            (
                |o| o.ddm = c"\n1 AB FEE A 8".as_ptr(),
                TAPLINE_DEFINITION,
                "DDM line 2",
            ),
            (
                |o| o.ddm = c"1 AA GEB\xdcHR A 8".as_ptr(),
                TAPLINE_DEFINITION,
                "not UTF-8",
            ),
        ];
        for (change, expected, cause) in cases {
            let (status, message) = define(c"1,AA,8,A", change).unwrap_err();
            assert!(
                status == expected && message.contains(cause),
                "{status}: {message}"
            );
        }
    }
}
