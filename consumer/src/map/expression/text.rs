//! Functions of text. They count characters, and compare byte by byte.

use std::borrow::Cow;
use std::io::Write;

use super::datum::{Datum, Fault, Outcome};
use crate::decode::postgres::print_float;

/// No image in a journal is longer.
const MAX_BYTES: usize = 1 << 30;
const TOO_LONG: Fault = Fault::Invalid("a text is longer than 1 GiB");

/// Appends a value as PostgreSQL casts it to text.
pub fn append(datum: &Datum<'_>, out: &mut Vec<u8>) -> Outcome<()> {
    match datum {
        Datum::Text(text) | Datum::Bytes(text) if out.len() + text.len() > MAX_BYTES => {
            return Err(TOO_LONG);
        }
        Datum::Text(text) | Datum::Bytes(text) => out.extend_from_slice(text),
        Datum::Null => {}
        Datum::Boolean(truth) => out.extend_from_slice(if *truth { b"true" } else { b"false" }),
        Datum::Integer(number) => out.extend(itoa::Buffer::new().format(*number).bytes()),
        Datum::Real(number) => print_float(*number, out),
        Datum::Big(number) => out.extend(number.to_plain_string().bytes()),
        _ => {
            let _ = write!(out, "{}", datum.to_value(&mut Vec::new()));
            if matches!(datum, Datum::Time(time) | Datum::Timestamp(_, time) if time.microsecond > 0)
            {
                while out.pop_if(|digit| *digit == b'0').is_some() {}
            }
        }
    }
    Ok(())
}

pub fn bytes(datum: Datum<'_>) -> Outcome<Cow<'_, [u8]>> {
    if let Datum::Text(text) | Datum::Bytes(text) = datum {
        return Ok(text);
    }
    let mut text = Vec::new();
    append(&datum, &mut text).map(|()| text.into())
}

pub fn string(datum: Datum<'_>) -> Outcome<Cow<'_, str>> {
    let text = match bytes(datum)? {
        Cow::Borrowed(text) => str::from_utf8(text).ok().map(Cow::Borrowed),
        Cow::Owned(text) => String::from_utf8(text).ok().map(Cow::Owned),
    };
    text.ok_or(Fault::Invalid("a text is not UTF-8"))
}

pub fn owned(text: impl Into<String>) -> Datum<'static> {
    Datum::Text(text.into().into_bytes().into())
}

/// A part of a text, which is not copied if the whole was not.
pub fn part<'a>(text: Cow<'a, str>, take: impl FnOnce(&str) -> &str) -> Datum<'a> {
    match text {
        Cow::Borrowed(text) => Datum::Text(take(text).as_bytes().into()),
        Cow::Owned(text) => owned(take(&text)),
    }
}

/// The characters from `start` up to `end`, counted from 0.
pub fn between(text: &str, start: i64, end: i64) -> &str {
    let offset = |text: &str, characters: i64| {
        let found = text.char_indices().nth(characters.max(0) as usize);
        found.map_or(text.len(), |(offset, _)| offset)
    };
    let text = &text[..offset(text, end)];
    &text[offset(text, start)..]
}

pub fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// Changes each letter whose other case is one letter too.
pub fn recase(text: &str, upper: bool) -> String {
    fn single(mut letters: impl ExactSizeIterator<Item = char>) -> Option<char> {
        letters.next().filter(|_| letters.len() == 0)
    }
    match (text.is_ascii(), upper) {
        (true, true) => text.to_ascii_uppercase(),
        (true, false) => text.to_ascii_lowercase(),
        (false, true) => (text.chars().map(|c| single(c.to_uppercase()).unwrap_or(c))).collect(),
        (false, false) => (text.chars().map(|c| single(c.to_lowercase()).unwrap_or(c))).collect(),
    }
}

pub fn replace(text: &str, from: &str, to: &str) -> Outcome<Datum<'static>> {
    if from.is_empty() {
        return Ok(owned(text));
    }
    let growth = to.len().saturating_sub(from.len());
    match text.len() + growth.saturating_mul(text.matches(from).count()) {
        ..=MAX_BYTES => Ok(owned(text.replace(from, to))),
        _ => Err(TOO_LONG),
    }
}

/// Fills a text up to `width` characters, or cuts it there.
pub fn pad(text: &str, width: i64, fill: &str, at_start: bool) -> Outcome<Datum<'static>> {
    if width > (MAX_BYTES / 4) as i64 {
        return Err(TOO_LONG);
    }
    let (text, lack) = (between(text, 0, width), width.saturating_sub(length(text)));
    let filling: String = fill.chars().cycle().take(lack.max(0) as usize).collect();
    Ok(owned(match at_start {
        true => filling + text,
        false => [text, &filling].concat(),
    }))
}

/// A negative `place` counts from the end.
pub fn field<'a>(text: &'a str, separator: &str, place: i64) -> &'a str {
    if separator.is_empty() {
        return if place.unsigned_abs() == 1 { text } else { "" };
    }
    let index = match place {
        1.. => place - 1,
        _ => text.split(separator).count() as i64 + place,
    };
    let found = usize::try_from(index).ok();
    (found.and_then(|index| text.split(separator).nth(index))).unwrap_or_default()
}

/// Only the last `%` is ever tried again, so this takes no longer than text times pattern.
pub fn like(text: &str, pattern: &str, escape: Option<char>) -> Outcome<bool> {
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    let mut retry = None;
    loop {
        let matches = match pattern.next() {
            Some(wanted) if Some(wanted) == escape => {
                let dangling = Fault::Invalid("a pattern ends in its escape character");
                Some(pattern.next().ok_or(dangling)?) == text.next()
            }
            Some('%') if pattern.as_str().is_empty() => return Ok(true),
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some(wanted) => text
                .next()
                .is_some_and(|found| wanted == '_' || wanted == found),
            None if text.as_str().is_empty() => return Ok(true),
            None => false,
        };
        if !matches {
            let Some((later, rest)) = &mut retry else {
                return Ok(false);
            };
            if later.next().is_none() {
                return Ok(false);
            }
            (text, pattern) = (later.clone(), rest.clone());
        }
    }
}
