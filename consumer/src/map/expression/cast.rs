//! From one type to another: as `CAST` does, which may round, or exactly.

use bigdecimal::RoundingMode;

use super::calendar::{self, NO_DATE};
use super::datum::{Datum, Fault, Outcome, Type};
use super::number::{self, NO_NUMBER, OUT_OF_RANGE};
use super::text;
use crate::Value;
use crate::schema::form::Form;
use crate::schema::form::Limit;

pub fn can_cast(from: Type, to: Type) -> bool {
    use Type::{Boolean, Instant, Integer, Text, Time, Timestamp};
    from.common(to).is_some()
        || from == Text
        || to == Text
        || matches!(
            (from, to),
            (Boolean, Integer) | (Integer, Boolean) | (Timestamp | Instant, Time)
        )
}

pub fn cast(datum: Datum<'_>, form: Form) -> Outcome<Datum<'_>> {
    let kind = Type::of(form);
    let datum = match datum {
        Datum::Null => return Ok(datum),
        Datum::Text(text) if !matches!(kind, Type::Text | Type::Bytes | Type::Any) => {
            read(&text, kind)?
        }
        datum => datum,
    };
    Ok(match form {
        Form::Any | Form::Postgres => datum,
        _ if kind.has_date() && calendar::infinity(&datum).is_some() => datum,
        Form::Boolean => Datum::Boolean(number::compare(&datum, &Datum::Integer(0))?.is_ne()),
        Form::Integer { min, max } => {
            let number = Some(number::integer(&datum)?).filter(|it| (min..=max).contains(it));
            Datum::Integer(number.ok_or(OUT_OF_RANGE)?)
        }
        Form::Real { single: false, .. } => Datum::Real(number::real(&datum)?),
        Form::Real { single: true, .. } => match number::real(&datum)? {
            real if real.is_finite() && (real as f32).is_infinite() => return Err(OUT_OF_RANGE),
            real => Datum::Real((real as f32).into()),
        },
        Form::Decimal(None) => number::exact(datum)?,
        Form::Decimal(Some((_, scale))) => {
            let rounded = number::round(&datum, Some(scale.into()), RoundingMode::HalfUp)?;
            stored(&rounded, form).ok_or(OUT_OF_RANGE)?;
            rounded
        }
        Form::Text {
            limit: Limit::Characters(most),
            ..
        } => text::part(text::string(datum)?, |it| text::between(it, 0, most.into())),
        Form::Text { .. } => Datum::Text(text::bytes(datum)?),
        Form::Bytes { .. } => Datum::Bytes(text::bytes(datum)?),
        Form::Uuid => stored(&datum, form).ok_or(Fault::Invalid("a value is not a UUID"))?,
        Form::Date { .. } => Datum::Date(calendar::parts(&datum)?.0),
        Form::Time { .. } => match datum {
            Datum::Time(time) | Datum::Timestamp(_, time) => Datum::Time(time),
            _ => return Err(NO_DATE),
        },
        Form::Timestamp { .. } | Form::Instant { .. } => {
            let (date, time) = calendar::parts(&datum)?;
            Datum::Timestamp(date, time)
        }
    })
}

fn stored(datum: &Datum<'_>, form: Form) -> Option<Datum<'static>> {
    let (mut buffer, mut scratch) = (Vec::new(), String::new());
    let value = form.store(datum.to_value(&mut buffer), &mut scratch)?;
    Datum::of(value).ok().map(Datum::into_owned)
}

fn read(text: &[u8], kind: Type) -> Outcome<Datum<'static>> {
    let word = || str::from_utf8(text.trim_ascii()).unwrap_or_default();
    match kind {
        Type::Boolean => match &*word().to_ascii_lowercase() {
            "t" | "true" | "y" | "yes" | "on" | "1" => Ok(Datum::Boolean(true)),
            "f" | "false" | "n" | "no" | "off" | "0" => Ok(Datum::Boolean(false)),
            _ => Err(Fault::Invalid("a value is not a boolean")),
        },
        Type::Integer => (word().parse().map(Datum::Integer))
            .map_err(|_| Fault::Invalid("a value is not an integer of 64 bits")),
        Type::Real => word().parse().map(Datum::Real).map_err(|_| NO_NUMBER),
        Type::Decimal => number::read(text),
        _ => calendar::read(text).ok_or(NO_DATE),
    }
}

/// The value that a column of this form holds for a datum, if nothing of that is lost.
pub fn store_exactly<'b>(
    datum: Datum<'_>,
    form: Form,
    (buffer, scratch): (&'b mut Vec<u8>, &'b mut String),
) -> Option<Value<'b>> {
    let kind = Type::of(form);
    let datum = match datum {
        Datum::Text(text) if kind.is_number() => number::read(&text).ok()?,
        Datum::Text(text) if !matches!(kind, Type::Text | Type::Bytes) => read(&text, kind).ok()?,
        datum => datum,
    };
    let datum = match (&datum, kind) {
        // A target that has no such date takes it as text, as it does a source's.
        (Datum::Text(_), _) if kind.has_date() => return Some(datum.to_value(buffer)),
        (Datum::Boolean(_), Type::Text) => cast(datum, Type::Text.form()).ok()?,
        (Datum::Decimal(_) | Datum::Big(_), Type::Integer | Type::Boolean | Type::Real)
        | (Datum::Timestamp(..), Type::Date) => {
            let converted = cast(datum.borrowed(), form).ok()?.into_owned();
            let back = match converted {
                Datum::Real(_) => number::exact(converted.clone()).ok()?,
                _ => converted.clone(),
            };
            back.compare(&datum).ok()?.is_eq().then_some(converted)?
        }
        _ => datum,
    };
    form.store(datum.to_value(buffer), scratch)
}
