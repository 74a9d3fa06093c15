//! The types that operators and functions take and give.

use super::calendar::Field;
use super::datum::Type;
use super::function::{Function, Strict};
use super::number::Operator;

/// The error is for the user.
pub type Checked<T> = Result<T, String>;

/// What a strict function takes.
#[derive(Clone, Copy)]
enum Parameter {
    Number,
    Integer,
    Text,
    TextOrBytes,
    Dated,
    Timed,
}

/// What the operands of an operator are taken as, and what it gives.
pub fn operand_types(operator: Operator, left: Type, right: Type) -> Checked<(Type, Type, Type)> {
    use {Operator::*, Type::*};
    let is_text = |kind| matches!(kind, Text | Open | Any);
    Ok(match (operator, left, right, left.common(right)) {
        (Concatenate, _, _, Some(Bytes)) => (Bytes, Bytes, Bytes),
        (Concatenate, ..) if is_text(left) || is_text(right) => (Text, Text, Text),
        (Concatenate, ..) => return Err(format!("|| needs text, not {left} and {right}")),
        (Add | Subtract, Date, Integer, _) | (Add, Integer, Date, _) => (left, right, Date),
        (Subtract, _, _, Some(Date)) => (Date, Date, Integer),
        (_, Open, Open, _) => (Decimal, Decimal, Decimal),
        (_, _, _, Some(common)) if common.is_number() || common == Any => {
            let settled = |kind| if kind == Open { common } else { kind };
            (settled(left), settled(right), common)
        }
        _ => return Err(format!("there is no arithmetic for {left} and {right}")),
    })
}

/// What the arguments of a strict function are taken as, and what it gives.
pub fn strict(function: Strict, arguments: &[Type]) -> Checked<(Vec<Type>, Type)> {
    use {Parameter::*, Strict::*, bigdecimal::RoundingMode};
    let name = Function::Strict(function).name();
    // A result of `None` has the type of the first argument.
    let (parameters, least, result): (&[Parameter], _, _) = match function {
        Round(RoundingMode::HalfUp | RoundingMode::Down) if arguments.len() > 1 => {
            (&[Number, Integer], 1, Some(Type::Decimal))
        }
        Plus | Negate | Absolute | Sign | Round(_) => (&[Number], 1, None),
        Like { .. } => (&[Text, Text, Text], 2, Some(Type::Boolean)),
        Recase { .. } | LowerAscii | InUtc => (&[Text], 1, Some(Type::Text)),
        Length | OctetLength => (&[TextOrBytes], 1, Some(Type::Integer)),
        Trim { .. } => (&[Text, Text], 1, Some(Type::Text)),
        Substring => (&[Text, Integer, Integer], 2, Some(Type::Text)),
        Left | Right => (&[Text, Integer], 2, Some(Type::Text)),
        Pad { .. } => (&[Text, Integer, Text], 2, Some(Type::Text)),
        Replace => (&[Text, Text, Text], 3, Some(Type::Text)),
        Position => (&[Text, Text], 2, Some(Type::Integer)),
        StartsWith => (&[Text, Text], 2, Some(Type::Boolean)),
        SplitPart => (&[Text, Text, Integer], 3, Some(Type::Text)),
        Extract(Field::Second) => (&[Timed], 1, Some(Type::Decimal)),
        Extract(Field::Epoch) => (&[Dated], 1, Some(Type::Decimal)),
        Extract(field) if field.is_of_the_clock() => (&[Timed], 1, Some(Type::Integer)),
        Extract(_) => (&[Dated], 1, Some(Type::Integer)),
        Truncate(_) if arguments[0] == Type::Instant => (&[Dated], 1, None),
        Truncate(_) => (&[Dated], 1, Some(Type::Timestamp)),
    };
    if !(least..=parameters.len()).contains(&arguments.len()) {
        return Err(miscount(name, least, parameters.len()));
    }
    let (mut types, mut result) = (Vec::new(), result);
    for (&kind, parameter) in arguments.iter().zip(parameters) {
        let (fits, usual) = match parameter {
            Number => (kind.is_number(), Type::Decimal),
            Integer => (kind == Type::Integer, Type::Integer),
            Text => (kind == Type::Text, Type::Text),
            TextOrBytes => (matches!(kind, Type::Text | Type::Bytes), Type::Text),
            Dated => (kind.has_date(), Type::Timestamp),
            Timed => (kind.has_date() || kind == Type::Time, Type::Timestamp),
        };
        let taken = match kind {
            _ if fits => kind,
            Type::Open | Type::Any => usual,
            _ => return Err(format!("{name} takes {usual}, not {kind}")),
        };
        result.get_or_insert(taken);
        types.push(taken);
    }
    Ok((types, result.expect("each takes an argument")))
}

pub fn miscount(name: &str, least: usize, most: usize) -> String {
    match (least, most) {
        (1, 1) => format!("{name} takes one argument"),
        _ if least == most => format!("{name} takes {most} arguments"),
        _ => format!("{name} takes {least} or {most} arguments"),
    }
}
