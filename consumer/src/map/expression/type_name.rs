//! The types that `CAST` and a mapping's `types` can name.

use sqlparser::ast::{self, DataType};

use super::datum::Type;
use super::parse::{Parsed, unsupported};
use crate::schema::form::{Form, Limit};

pub(super) fn cast_form(kind: &DataType) -> Parsed<Form> {
    match form(kind)? {
        Form::Time { digits } | Form::Timestamp { digits, .. } | Form::Instant { digits, .. }
            if digits < 6 =>
        {
            Err(format!("a cast to {kind} is not supported: use date_trunc"))
        }
        form => Ok(form),
    }
}

pub(super) fn form(kind: &DataType) -> Parsed<Form> {
    use {DataType::*, ast::ExactNumberInfo as Size, ast::TimezoneInfo as Zone};
    let unknown = || {
        format!(
            "{}: the types are boolean, smallint, integer, bigint, numeric(p,s), real, double \
             precision, text, varchar(n), bytea, uuid, date, time, timestamp and timestamptz",
            match kind {
                Array(_) | Table(_) | NamedTable { .. } => "that type is not supported".into(),
                _ => unsupported(kind),
            }
        )
    };
    let integer = |max: i64| Form::Integer { min: -max - 1, max };
    let digits =
        |digits: &Option<u64>| u8::try_from(digits.unwrap_or(6)).ok().filter(|&it| it <= 6);
    let years = (1, 9999);
    let form = match kind {
        Bool | Boolean => Some(Form::Boolean),
        SmallInt(None) | Int2(None) => Some(integer(i16::MAX.into())),
        Int(None) | Integer(None) | Int4(None) => Some(integer(i32::MAX.into())),
        BigInt(None) | Int8(None) => Some(Type::Integer.form()),
        Real | Float4 => Some(Form::Real {
            single: true,
            special: true,
        }),
        DoublePrecision | Float8 | Double(Size::None) | Float(Size::None) => {
            Some(Type::Real.form())
        }
        Numeric(size) | Decimal(size) | Dec(size) => match *size {
            Size::None => Some(Form::Decimal(None)),
            Size::Precision(precision @ 1..=1000) => {
                Some(Form::Decimal(Some((precision as u16, 0))))
            }
            Size::PrecisionAndScale(precision @ 1..=1000, scale)
                if (0..=precision as i64).contains(&scale) =>
            {
                Some(Form::Decimal(Some((precision as u16, scale as u16))))
            }
            _ => None,
        },
        Text | Varchar(None) | CharacterVarying(None) => Some(Type::Text.form()),
        Varchar(Some(length)) | CharacterVarying(Some(length)) => match *length {
            ast::CharacterLength::IntegerLength {
                length: length @ 1..=10_485_760,
                unit: None,
            } => Some(Form::Text {
                limit: Limit::Characters(length as u32),
                nul: true,
                padded: false,
            }),
            _ => None,
        },
        Bytea | Blob(None) => Some(Type::Bytes.form()),
        Uuid => Some(Form::Uuid),
        Date => Some(Form::Date { years }),
        Time(size, Zone::None | Zone::WithoutTimeZone) => {
            digits(size).map(|digits| Form::Time { digits })
        }
        Timestamp(size, Zone::None | Zone::WithoutTimeZone) | Datetime(size) => {
            digits(size).map(|digits| Form::Timestamp { years, digits })
        }
        Timestamp(size, _) => digits(size).map(|digits| Form::Instant { years, digits }),
        _ => None,
    };
    form.ok_or_else(unknown)
}
