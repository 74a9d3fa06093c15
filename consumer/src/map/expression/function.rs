//! The functions and operators, and those of them that give NULL for any NULL.

use std::cmp::Ordering;

use bigdecimal::RoundingMode;

use super::calendar::{self, Field};
use super::datum::{Datum, Fault, Outcome};
use super::{number, text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    And,
    Or,
    Not,
    IsNull,
    /// `IS TRUE`, `IS FALSE` or `IS UNKNOWN`.
    Is(Option<bool>),
    Compare(Comparison),
    IsDistinct,
    Between,
    In,
    /// Conditions and their results in turn, and then the result if none holds.
    Case,
    /// An operand, values and their results in turn, and then the result if none equals it.
    CaseOf,
    Coalesce,
    NullIf,
    /// `greatest` or `least`.
    Extreme(Ordering),
    Concat,
    Strict(Strict),
}

/// Whether it holds for less, equal and greater.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison(pub [bool; 3]);

impl Comparison {
    #[inline]
    pub fn holds(self, order: Ordering) -> bool {
        self.0[(order as i8 + 1) as usize]
    }

    pub fn needs_order(self) -> bool {
        self.0[0] != self.0[2]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strict {
    Plus,
    Negate,
    Absolute,
    Sign,
    Round(RoundingMode),
    Like {
        ignores_case: bool,
    },
    Recase {
        upper: bool,
    },
    /// What SQLite's NOCASE compares.
    LowerAscii,
    /// A moment as text, with its offset.
    InUtc,
    Length,
    OctetLength,
    Trim {
        start: bool,
        end: bool,
    },
    Substring,
    Left,
    Right,
    Pad {
        at_start: bool,
    },
    Replace,
    Position,
    StartsWith,
    SplitPart,
    Extract(Field),
    Truncate(Field),
}

/// The most arguments that a strict function has.
pub const MAX_ARGUMENTS: usize = 3;

const fn trim(start: bool, end: bool) -> Function {
    Function::Strict(Strict::Trim { start, end })
}

/// Those that are called by name. `mod` and `date_trunc` are the parser's.
pub const NAMED: [(&str, Function); 31] = {
    use Function::Strict as S;
    [
        ("abs", S(Strict::Absolute)),
        ("btrim", trim(true, true)),
        ("ceil", S(Strict::Round(RoundingMode::Ceiling))),
        ("ceiling", S(Strict::Round(RoundingMode::Ceiling))),
        ("char_length", S(Strict::Length)),
        ("coalesce", Function::Coalesce),
        ("concat", Function::Concat),
        ("floor", S(Strict::Round(RoundingMode::Floor))),
        ("greatest", Function::Extreme(Ordering::Greater)),
        ("ifnull", Function::Coalesce),
        ("least", Function::Extreme(Ordering::Less)),
        ("left", S(Strict::Left)),
        ("length", S(Strict::Length)),
        ("lower", S(Strict::Recase { upper: false })),
        ("lpad", S(Strict::Pad { at_start: true })),
        ("ltrim", trim(true, false)),
        ("nullif", Function::NullIf),
        ("octet_length", S(Strict::OctetLength)),
        ("replace", S(Strict::Replace)),
        ("right", S(Strict::Right)),
        ("round", S(Strict::Round(RoundingMode::HalfUp))),
        ("rpad", S(Strict::Pad { at_start: false })),
        ("rtrim", trim(false, true)),
        ("sign", S(Strict::Sign)),
        ("split_part", S(Strict::SplitPart)),
        ("starts_with", S(Strict::StartsWith)),
        ("strpos", S(Strict::Position)),
        ("substring", S(Strict::Substring)),
        ("trim", trim(true, true)),
        ("trunc", S(Strict::Round(RoundingMode::Down))),
        ("upper", S(Strict::Recase { upper: true })),
    ]
};

impl Function {
    /// For messages.
    pub fn name(self) -> &'static str {
        let named = NAMED.iter().rfind(|(_, function)| *function == self);
        named.map(|(name, _)| *name).unwrap_or(match self {
            Self::And => "AND",
            Self::Or => "OR",
            Self::Not => "NOT",
            Self::Is(_) | Self::IsNull => "IS",
            Self::Case | Self::CaseOf => "CASE",
            Self::Strict(Strict::Like { .. }) => "LIKE",
            Self::Strict(Strict::Extract(_)) => "extract",
            Self::Strict(Strict::Truncate(_)) => "date_trunc",
            Self::Strict(Strict::Plus | Strict::Negate) => "a sign",
            _ => "a comparison",
        })
    }
}

impl Strict {
    /// Arguments that were left out are NULL, and no others are.
    pub fn apply<'a>(self, [a, b, c]: [Datum<'a>; MAX_ARGUMENTS]) -> Outcome<Datum<'a>> {
        use number::integer;
        use text::{between, length, part, string};
        let string_or = |datum: Datum<'a>, default: &'static str| match datum {
            Datum::Null => Ok(default.into()),
            datum => string(datum),
        };
        let optional = |datum: &Datum<'_>| (!datum.is_null()).then(|| integer(datum)).transpose();
        Ok(match self {
            Self::Plus => a,
            Self::Negate => number::negate(&a)?,
            Self::Absolute => number::absolute(&a)?,
            Self::Sign => number::sign(&a)?,
            Self::Round(mode) => number::round(&a, optional(&b)?, mode)?,
            Self::Like { ignores_case } => {
                let (mut text, mut pattern, escape) = (string(a)?, string(b)?, string_or(c, "\\")?);
                if length(&escape) > 1 {
                    return Err(Fault::Invalid("an escape is longer than one character"));
                }
                if ignores_case {
                    text = text::recase(&text, false).into();
                    pattern = text::recase(&pattern, false).into();
                }
                Datum::Boolean(text::like(&text, &pattern, escape.chars().next())?)
            }
            Self::Recase { upper } => text::owned(text::recase(&string(a)?, upper)),
            Self::LowerAscii => match a {
                Datum::Text(text) => Datum::Text(text.to_ascii_lowercase().into()),
                other => other,
            },
            Self::InUtc if calendar::infinity(&a).is_some() => a,
            Self::InUtc => {
                let text = string(a)?;
                let (moment, era) = text.split_at(text.strip_suffix(" BC").unwrap_or(&text).len());
                text::owned([moment, "+00", era].concat())
            }
            Self::Length if !matches!(a, Datum::Bytes(_)) => Datum::Integer(length(&string(a)?)),
            Self::Length | Self::OctetLength => Datum::Integer(text::bytes(a)?.len() as i64),
            Self::Trim { start, end } => {
                let characters = string_or(b, " ")?;
                part(string(a)?, |text| {
                    let text = text.trim_start_matches(|c| start && characters.contains(c));
                    text.trim_end_matches(|c| end && characters.contains(c))
                })
            }
            Self::Substring => {
                let start = integer(&b)?.saturating_sub(1);
                let end = match optional(&c)? {
                    None => i64::MAX,
                    Some(count @ 0..) => start.saturating_add(count),
                    Some(_) => return Err(Fault::Invalid("a substring has a negative length")),
                };
                part(string(a)?, |text| between(text, start, end))
            }
            Self::Left | Self::Right => {
                let count = integer(&b)?;
                part(string(a)?, |text| match (self, count) {
                    (Self::Left, 0..) => between(text, 0, count),
                    (Self::Left, _) => between(text, 0, length(text) + count),
                    (_, 0..) => between(text, length(text) - count, i64::MAX),
                    _ => between(text, count.saturating_neg(), i64::MAX),
                })
            }
            Self::Pad { at_start } => {
                text::pad(&string(a)?, integer(&b)?, &string_or(c, " ")?, at_start)?
            }
            Self::Replace => text::replace(&string(a)?, &string(b)?, &string(c)?)?,
            Self::Position => {
                let text = string(a)?;
                let found = text.find(&*string(b)?);
                Datum::Integer(found.map_or(0, |offset| length(&text[..offset]) + 1))
            }
            Self::StartsWith => Datum::Boolean(text::bytes(a)?.starts_with(&text::bytes(b)?)),
            Self::SplitPart => match (string(b)?, integer(&c)?) {
                (_, 0) => return Err(Fault::Invalid("split_part counts from 1, not from 0")),
                (separator, place) => part(string(a)?, |text| text::field(text, &separator, place)),
            },
            Self::Extract(field) => calendar::extract(field, &a)?,
            Self::Truncate(field) => calendar::truncate(field, &a)?,
        })
    }
}
