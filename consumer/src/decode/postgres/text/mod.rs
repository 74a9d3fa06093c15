//! A send form as the text that PostgreSQL prints for it, in the ISO date style and in UTC.
//!
//! Money is printed as its number, since only the source can tell its currency. `None` always means
//! that the form is malformed.

/// Appends to a `Vec<u8>`, which cannot fail.
macro_rules! put {
    ($out:expr, $($format:tt)*) => {{
        let _ = std::io::Write::write_fmt($out, format_args!($($format)*));
    }};
}

pub(super) mod calendar;
mod container;
pub(super) mod number;

use std::net::{Ipv4Addr, Ipv6Addr};

use super::form::Form;
use super::{PostgresType, TypeKind, oid};
use number::{float4, float8};

/// The types of extensions that come with PostgreSQL, and whose send forms are understood.
const KNOWN_EXTENSION_TYPES: [&str; 5] = ["citext", "hstore", "ltree", "lquery", "ltxtquery"];

/// A position in a `tsvector` has its weight above this many bits.
const POSITION_BITS: u32 = 14;

/// Whether [`print`] has only the bytes of a base type to show.
pub(super) fn is_opaque(kind: &PostgresType) -> bool {
    !kind.is_built_in() && !KNOWN_EXTENSION_TYPES.contains(&kind.name.as_str())
}

/// Appends the text of a value.
pub(super) fn print(kind: &PostgresType, form: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let form = &mut Form(form);
    match &kind.kind {
        TypeKind::Base { .. } if kind.is_built_in() => built_in(kind.oid, form, out)?,
        TypeKind::Base { .. } => extension(&kind.name, form, out)?,
        TypeKind::Enum(_) => out.extend_from_slice(form.rest()),
        TypeKind::Domain(of) => print(of, form.rest(), out)?,
        TypeKind::Array(of) => container::array(of, form, out)?,
        TypeKind::Range { of, .. } => container::range(of, form, out)?,
        TypeKind::Multirange(of) => container::multirange(of, form, out)?,
        TypeKind::Composite(fields) => container::composite(fields, form, out)?,
    }
    form.end()
}

fn built_in(kind: u32, form: &mut Form<'_>, out: &mut Vec<u8>) -> Option<()> {
    match kind {
        oid::BOOL => out.push(if form.u8()? == 0 { b'f' } else { b't' }),
        oid::INT2 => put!(out, "{}", form.i16()?),
        oid::INT4 => put!(out, "{}", form.i32()?),
        oid::INT8 | oid::MONEY => put!(out, "{}", form.i64()?),
        oid::XID8 => put!(out, "{}", form.u64()?),
        oid::FLOAT4 => float4(form.f32()?, out),
        oid::FLOAT8 => float8(form.f64()?, out),
        oid::NUMERIC => number::Numeric::read(form)?.print(out),
        oid::CHAR => match form.u8()? {
            0 => {}
            high @ 128.. => put!(out, "\\{high:o}"),
            ascii => out.push(ascii),
        },
        oid::JSONB | oid::JSONPATH => versioned_text(form, out)?,
        oid::DATE => calendar::date(form.i32()?, out),
        oid::TIME => calendar::clock(form.u64()?, out),
        oid::TIMETZ => calendar::time_with_zone(form.u64()?, form.i32()?, out),
        oid::TIMESTAMP => calendar::timestamp(form.i64()?, "", out),
        oid::TIMESTAMPTZ => calendar::timestamp(form.i64()?, "+00", out),
        oid::INTERVAL => calendar::interval(form.i64()?, form.i32()?, form.i32()?, out),
        oid::UUID => hex_groups(form, &[4, 2, 2, 2, 6], b'-', out)?,
        oid::MACADDR => hex_groups(form, &[1; 6], b':', out)?,
        oid::MACADDR8 => hex_groups(form, &[1; 8], b':', out)?,
        oid::INET | oid::CIDR => address(form, out)?,
        oid::BIT | oid::VARBIT => bits(form, out)?,
        oid::TID => put!(out, "({},{})", form.u32()?, form.u16()?),
        oid::LSN => put!(out, "{:X}/{:X}", form.u32()?, form.u32()?),
        oid::SNAPSHOT | oid::TXID_SNAPSHOT => {
            let running = form.u32()?;
            put!(out, "{}:{}:", form.u64()?, form.u64()?);
            list(running, b",", out, |out| {
                form.u64().map(|xid| put!(out, "{xid}"))
            })?;
        }
        oid::TSVECTOR => lexemes(form, out)?,
        oid::POINT..=oid::POLYGON | oid::LINE | oid::CIRCLE => figure(kind, form, out)?,
        _ if oid::is_identifier(kind) => put!(out, "{}", form.u32()?),
        _ if oid::is_text(kind) => out.extend_from_slice(form.rest()),
        _ => bytes(form, out),
    }
    Some(())
}

fn extension(name: &str, form: &mut Form<'_>, out: &mut Vec<u8>) -> Option<()> {
    match name {
        "citext" => out.extend_from_slice(form.rest()),
        "ltree" | "lquery" | "ltxtquery" => versioned_text(form, out)?,
        "hstore" => list(form.u32()?, b", ", out, |out| {
            container::quote(form.value()??, b'"', Some(b'\\'), out);
            out.extend_from_slice(b"=>");
            match form.value()? {
                Some(value) => container::quote(value, b'"', Some(b'\\'), out),
                None => out.extend_from_slice(b"NULL"),
            }
            Some(())
        })?,
        _ => bytes(form, out),
    }
    Some(())
}

/// Prints `count` items with a separator between them.
fn list(
    count: u32,
    separator: &[u8],
    out: &mut Vec<u8>,
    mut item: impl FnMut(&mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    for index in 0..count {
        if index > 0 {
            out.extend_from_slice(separator);
        }
        item(out)?;
    }
    Some(())
}

fn versioned_text(form: &mut Form<'_>, out: &mut Vec<u8>) -> Option<()> {
    (form.u8()? == 1).then(|| out.extend_from_slice(form.rest()))
}

fn bytes(form: &mut Form<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(b"\\x");
    hex(form.rest(), out);
}

fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |half: u8| b"0123456789abcdef"[usize::from(half)];
    out.extend(bytes.iter().flat_map(|b| [digit(b >> 4), digit(b & 15)]));
}

fn hex_groups(
    form: &mut Form<'_>,
    lengths: &[usize],
    between: u8,
    out: &mut Vec<u8>,
) -> Option<()> {
    for &length in lengths {
        hex(form.take(length)?, out);
        out.push(between);
    }
    out.pop().map(drop)
}

fn bits(form: &mut Form<'_>, out: &mut Vec<u8>) -> Option<()> {
    let count = form.u32()? as usize;
    let bytes = form.take(count.div_ceil(8))?;
    out.extend((0..count).map(|bit| b'0' + (bytes[bit / 8] >> (7 - bit % 8) & 1)));
    Some(())
}

fn lexemes(form: &mut Form<'_>, out: &mut Vec<u8>) -> Option<()> {
    list(form.u32()?, b" ", out, |out| {
        container::quote(form.c_string()?, b'\'', None, out);
        let positions = form.u16()?;
        out.extend((positions > 0).then_some(b':'));
        list(positions.into(), b",", out, |out| {
            let position = form.u16()?;
            let weight = ["", "C", "B", "A"][usize::from(position >> POSITION_BITS)];
            put!(out, "{}{weight}", position % (1 << POSITION_BITS));
            Some(())
        })
    })
}

fn address(form: &mut Form<'_>, out: &mut Vec<u8>) -> Option<()> {
    let (_family, mask, is_network, length) = (form.u8()?, form.u8()?, form.u8()?, form.u8()?);
    let bytes = form.take(length.into())?;
    match <[u8; 4]>::try_from(bytes) {
        Ok(short) => put!(out, "{}", Ipv4Addr::from(short)),
        Err(_) => {
            let long = Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?);
            match long.segments() {
                [0, 0, 0, 0, 0, 0, 1..=u16::MAX, _] => put!(out, "::{}", long.to_ipv4()?),
                _ => put!(out, "{long}"),
            }
        }
    }
    if is_network != 0 || mask != length * 8 {
        put!(out, "/{mask}");
    }
    Some(())
}

fn figure(kind: u32, form: &mut Form<'_>, out: &mut Vec<u8>) -> Option<()> {
    let (opening, points, closing) = match kind {
        oid::POINT => ("", 1, ""),
        oid::BOX => ("", 2, ""),
        oid::LSEG => ("[", 2, "]"),
        oid::CIRCLE => ("<", 1, ">"),
        oid::LINE => ("{", 0, "}"),
        oid::PATH if form.u8()? == 0 => ("[", form.u32()?, "]"),
        _ => ("(", form.u32()?, ")"),
    };
    let numbers = |count, form: &mut Form<'_>, out: &mut Vec<u8>| {
        list(count, b",", out, |out| form.f64().map(|n| float8(n, out)))
    };
    out.extend_from_slice(opening.as_bytes());
    list(points, b",", out, |out| {
        out.push(b'(');
        numbers(2, form, out).map(|()| out.push(b')'))
    })?;
    match kind {
        oid::LINE => numbers(3, form, out)?,
        oid::CIRCLE => {
            out.push(b',');
            numbers(1, form, out)?;
        }
        _ => {}
    }
    out.extend_from_slice(closing.as_bytes());
    Some(())
}
