//! The types of columns: those that tapline makes, and those that it finds.

use crate::schema::form::{Form, Kind, Limit};

/// InnoDB's limit on all parts of an index together.
pub(super) const MAX_KEY_BYTES: u32 = 3072;
/// The server reckons with this many for each character of utf8mb4.
pub(super) const CHARACTER_BYTES: u32 = 4;
const MAX_PRECISION: u16 = 65;
/// MySQL's. MariaDB's is 38.
const MAX_SCALE: u16 = 30;
/// The servers take year 0 for a common year, where the calendar has a leap year.
const YEARS: (i16, i16) = (1, 9999);
/// The server refuses whatever lies outside its own range, which is within this.
const YEARS_OF_TIMESTAMP: (i16, i16) = (1970, 2106);
const MICROSECONDS: u8 = 6;

pub(super) fn forms(kind: Kind, key_columns: usize) -> Vec<Form> {
    let key_bytes = MAX_KEY_BYTES.checked_div(key_columns as u32);
    let widest_decimal = Form::Decimal(Some((MAX_PRECISION, MAX_SCALE)));
    vec![match kind {
        Kind::Boolean => integer(8, false),
        Kind::Integer => integer(64, false),
        Kind::Real => real(false),
        Kind::Decimal(Some((precision, scale)))
            if precision <= MAX_PRECISION && scale <= precision.min(MAX_SCALE) =>
        {
            return vec![Form::Decimal(Some((precision, scale))), widest_decimal];
        }
        Kind::Decimal(_) => widest_decimal,
        Kind::Text => {
            let characters = key_bytes.map(|bytes| Limit::Characters(bytes / CHARACTER_BYTES));
            text(characters.unwrap_or(Limit::None), false)
        }
        Kind::Bytes => Form::Bytes {
            limit: key_bytes.map_or(Limit::None, Limit::Bytes),
        },
        Kind::Date => Form::Date { years: YEARS },
        Kind::Time => Form::Time {
            digits: MICROSECONDS,
        },
        Kind::Timestamp | Kind::Instant => Form::Timestamp {
            years: YEARS,
            digits: MICROSECONDS,
        },
    }]
}

pub(super) fn type_name(form: Form, collation: &str) -> String {
    match form {
        Form::Integer { max, .. } if max == i64::from(i8::MAX) => "BOOLEAN".to_owned(),
        Form::Integer { max, .. } if max == i64::from(i16::MAX) => "SMALLINT".to_owned(),
        Form::Integer { max, .. } if max == i64::from(i32::MAX) => "INT".to_owned(),
        Form::Integer { .. } => "BIGINT".to_owned(),
        Form::Real { .. } => "DOUBLE".to_owned(),
        Form::Decimal(Some((precision, scale))) => format!("DECIMAL({precision}, {scale})"),
        Form::Text {
            limit: Limit::Characters(length),
            ..
        } => format!("VARCHAR({length}) COLLATE {collation}"),
        Form::Text { .. } => format!("LONGTEXT COLLATE {collation}"),
        Form::Bytes {
            limit: Limit::Bytes(length),
        } => format!("VARBINARY({length})"),
        Form::Date { .. } => "DATE".to_owned(),
        Form::Time { digits } => format!("TIME({digits})"),
        Form::Timestamp { digits, .. } => format!("DATETIME({digits})"),
        _ => "LONGBLOB".to_owned(),
    }
}

/// The form of a type as the catalog spells it, such as `int(10) unsigned`.
pub(super) fn form_of(column_type: &str) -> Option<Form> {
    let name = column_type.split(['(', ' ']).next()?;
    let size = |index: usize| -> Option<u32> {
        let (_, sizes) = column_type.split_once('(')?;
        sizes.split([',', ')']).nth(index)?.parse().ok()
    };
    let whole = |bits| integer(bits, column_type.contains("unsigned"));
    let bytes = |limit| Form::Bytes { limit };
    let digits = size(0).unwrap_or(0) as u8;
    let long = |size: &str| match size {
        "tiny" => Limit::Bytes((1 << 8) - 1),
        "" => Limit::Bytes((1 << 16) - 1),
        "medium" => Limit::Bytes((1 << 24) - 1),
        _ => Limit::None,
    };
    Some(match name {
        "tinyint" => whole(8),
        "smallint" => whole(16),
        "mediumint" => whole(24),
        "int" => whole(32),
        "bigint" => whole(64),
        // With a number of digits these round.
        "float" | "double" if size(1).is_none() => real(name == "float"),
        "decimal" => Form::Decimal(Some((size(0)? as u16, size(1)? as u16))),
        "char" | "varchar" => text(Limit::Characters(size(0)?), name == "char"),
        "enum" => text(Limit::None, true),
        "binary" | "varbinary" => bytes(Limit::Bytes(size(0)?)),
        "uuid" => Form::Uuid,
        "date" => Form::Date { years: YEARS },
        "time" => Form::Time { digits },
        "datetime" => Form::Timestamp {
            years: YEARS,
            digits,
        },
        "timestamp" => Form::Instant {
            years: YEARS_OF_TIMESTAMP,
            digits,
        },
        _ => match name.strip_suffix("text") {
            Some(size) => text(long(size), false),
            None => bytes(long(name.strip_suffix("blob")?)),
        },
    })
}

/// Whether two texts that differ may be equal in a column of this type.
pub(super) fn is_loose(type_name: &str) -> bool {
    let is_exact =
        |collation: &str| collation.ends_with("_nopad_bin") || collation.ends_with("_0900_bin");
    (type_name.rsplit_once(" COLLATE ")).is_some_and(|(_, collation)| !is_exact(collation))
}

fn integer(bits: u32, unsigned: bool) -> Form {
    let max = match unsigned {
        true => i64::MAX >> 63u32.saturating_sub(bits),
        false => i64::MAX >> (64 - bits),
    };
    let min = if unsigned { 0 } else { -max - 1 };
    Form::Integer { min, max }
}

/// NaN and the infinities are refused, and -0 would lose its sign.
fn real(single: bool) -> Form {
    let special = false;
    Form::Real { single, special }
}

fn text(limit: Limit, padded: bool) -> Form {
    let nul = true;
    Form::Text { limit, nul, padded }
}
