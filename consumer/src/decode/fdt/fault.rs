//! Why and where a record does not fit its FDT. A fault never holds a value.

use std::fmt;

/// Boxed, so that a result is passed in registers.
pub(super) type Result<T> = std::result::Result<T, Box<Fault>>;

pub(super) struct Fault {
    pub image: Image,
    /// As in `field AQ (PAY-DATE)`.
    pub place: String,
    pub offset: usize,
    pub record_bytes: usize,
    pub cause: Cause,
}

#[derive(Clone, Copy)]
pub(super) enum Image {
    Before,
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Short,
    Long,
    Length,
    Count,
    Indicator,
    Null,
    Packed,
    Unpacked,
    Overflow,
    Inexact,
    Encoding,
    Date,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            place,
            offset,
            record_bytes,
            ..
        } = self;
        let image = match self.image {
            Image::Before => "before image",
            Image::After => "record",
        };
        let cause = match self.cause {
            Cause::Short => "it ends too early for its FDT",
            Cause::Long => "it goes on after this last field of its FDT",
            Cause::Length => "the length prefix, which counts itself, is impossible for this field",
            Cause::Count => "the count is above 65,534",
            Cause::Indicator => "the null indicator is neither 0 nor -1",
            Cause::Null => "the field is NULL, which its option NN forbids",
            Cause::Packed => "the bytes are not a packed decimal",
            Cause::Unpacked => "the bytes are not an unpacked decimal",
            Cause::Overflow => "the binary value is too large for a number",
            Cause::Inexact => {
                "the IBM float has more precision than a double; as format B it would keep its bits"
            }
            Cause::Encoding => {
                "the bytes are not text in the file's encoding (tapline_fdt_options names it; binary data needs NV)"
            }
            Cause::Date => {
                "the number is not a valid date or time (TAPLINE_FDT_DATES_AS_NUMBERS would keep it)"
            }
        };
        write!(
            f,
            "{place}, offset {offset} of the {record_bytes}-byte {image}: {cause}"
        )
    }
}
