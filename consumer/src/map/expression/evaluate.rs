//! Runs a checked expression on one row. Operands are read from left to right, and only as far as
//! they decide the result.

use std::cmp::Ordering;

use super::datum::{Datum, Fault, Outcome};
use super::function::{Function, MAX_ARGUMENTS};
use super::number::{self, Operator};
use super::{Input, Node, calendar, cast, text};
use crate::{Changes, Row};

pub struct Evaluation<'a> {
    pub inputs: &'a [Input],
    pub changes: &'a Changes,
    pub row: Row,
}

/// True, false or NULL.
type Truth = Option<bool>;

impl<'a> Evaluation<'a> {
    #[inline]
    pub(super) fn value(&self, node: &'a Node) -> Outcome<Datum<'a>> {
        match node {
            Node::Input(index) => self.inputs[*index].read(self.changes, self.row),
            Node::Constant(datum) => Ok(datum.borrowed()),
            _ => self.compound(node),
        }
    }

    fn compound(&self, node: &'a Node) -> Outcome<Datum<'a>> {
        let (function, arguments) = match node {
            Node::Chain(first, rest) => {
                let mut result = self.value(first)?;
                for (operator, operand) in rest {
                    result = apply(*operator, result, &self.value(operand)?)?;
                }
                return Ok(result);
            }
            Node::Padded(index) => return self.inputs[*index].read_padded(self.changes, self.row),
            Node::Cast(operand, form) => return cast::cast(self.value(operand)?, *form),
            Node::Call(function, arguments) => (*function, &arguments[..]),
            _ => return Ok(boolean(self.truth(node)?)),
        };
        match (function, arguments) {
            (Function::Strict(function), _) => {
                let (mut values, mut has_null) = ([const { Datum::Null }; MAX_ARGUMENTS], false);
                for (value, argument) in values.iter_mut().zip(arguments) {
                    *value = self.value(argument)?;
                    has_null |= value.is_null();
                }
                match has_null {
                    true => Ok(Datum::Null),
                    false => function.apply(values),
                }
            }
            (Function::Case, [branches @ .., otherwise]) => {
                for [condition, result] in branches.as_chunks().0 {
                    if self.truth(condition)? == Some(true) {
                        return self.value(result);
                    }
                }
                self.value(otherwise)
            }
            (Function::CaseOf, [operand, branches @ .., otherwise]) => {
                let operand = self.value(operand)?;
                for [wanted, result] in branches.as_chunks().0 {
                    if self.order(&operand, wanted)? == Some(Ordering::Equal) {
                        return self.value(result);
                    }
                }
                self.value(otherwise)
            }
            (Function::Coalesce, _) => {
                let mut values = arguments.iter().map(|argument| self.value(argument));
                let found = values.find(|value| !matches!(value, Ok(Datum::Null)));
                found.unwrap_or(Ok(Datum::Null))
            }
            (Function::NullIf, [value, unwanted]) => {
                let value = self.value(value)?;
                let is_unwanted = self.order(&value, unwanted)? == Some(Ordering::Equal);
                Ok(if is_unwanted { Datum::Null } else { value })
            }
            (Function::Extreme(direction), _) => {
                let mut best = Datum::Null;
                for argument in arguments {
                    let value = self.value(argument)?;
                    if best.is_null() || !value.is_null() && value.compare(&best)? == direction {
                        best = value;
                    }
                }
                Ok(best)
            }
            (Function::Concat, _) => {
                let mut joined = Vec::new();
                for argument in arguments {
                    text::append(&self.value(argument)?, &mut joined)?;
                }
                Ok(Datum::Text(joined.into()))
            }
            _ => Ok(boolean(self.truth(node)?)),
        }
    }

    pub(super) fn truth(&self, node: &'a Node) -> Outcome<Truth> {
        let (function, arguments) = match node {
            Node::Call(function, arguments) => (*function, &arguments[..]),
            Node::Among(operand, constants, has_null) => {
                return among(&self.value(operand)?, constants, *has_null);
            }
            _ => return truth_of(&self.value(node)?),
        };
        Ok(match (function, arguments) {
            (Function::Compare(comparison), [a, b]) => {
                let order = self.order(&self.value(a)?, b)?;
                order.map(|order| comparison.holds(order))
            }
            (Function::And, _) => decide(false, arguments.iter().map(|it| self.truth(it)))?,
            (Function::Or, _) => decide(true, arguments.iter().map(|it| self.truth(it)))?,
            (Function::Not, [operand]) => self.truth(operand)?.map(|truth| !truth),
            (Function::IsNull, [operand]) => Some(self.value(operand)?.is_null()),
            (Function::Is(wanted), [operand]) => Some(self.truth(operand)? == wanted),
            (Function::IsDistinct, [a, b]) => Some(match (self.value(a)?, self.value(b)?) {
                (Datum::Null, other) | (other, Datum::Null) => !other.is_null(),
                (a, b) => a.compare(&b)?.is_ne(),
            }),
            (Function::Between, [operand, low, high]) => {
                let operand = self.value(operand)?;
                let bounds = [(low, Ordering::Less), (high, Ordering::Greater)].into_iter();
                let is_within = bounds.map(|(bound, outside)| {
                    Ok(self.order(&operand, bound)?.map(|order| order != outside))
                });
                decide(false, is_within)?
            }
            (Function::In, [operand, list @ ..]) => {
                let operand = self.value(operand)?;
                let is_equal = |item| Ok(self.order(&operand, item)?.map(Ordering::is_eq));
                decide(true, list.iter().map(is_equal))?
            }
            _ => truth_of(&self.compound(node)?)?,
        })
    }

    #[inline]
    fn order(&self, value: &Datum<'_>, other: &'a Node) -> Outcome<Option<Ordering>> {
        let order = |other: &Datum<'_>| match value.is_null() || other.is_null() {
            true => Ok(None),
            false => value.compare(other).map(Some),
        };
        match other {
            Node::Constant(other) => order(other),
            _ => order(&self.value(other)?),
        }
    }
}

/// AND, which `false` decides, or OR, which `true` does.
#[inline]
fn decide(decisive: bool, operands: impl Iterator<Item = Outcome<Truth>>) -> Outcome<Truth> {
    let mut result = Ok(Some(!decisive));
    for operand in operands {
        match operand {
            Ok(Some(truth)) if truth == decisive => return Ok(Some(decisive)),
            Ok(Some(_)) => {}
            Ok(None) => result = result.and(Ok(None)),
            // A later operand may yet decide.
            Err(Fault::Unknown) => result = Err(Fault::Unknown),
            Err(fault) => return result.and(Err(fault)),
        }
    }
    result
}

fn among(value: &Datum<'_>, constants: &[Datum<'_>], has_null: bool) -> Outcome<Truth> {
    if value.is_null() {
        return Ok(None);
    }
    let mut fault = Ok(());
    let found = constants.binary_search_by(|constant| {
        constant.compare(value).unwrap_or_else(|cause| {
            fault = Err(cause);
            Ordering::Equal
        })
    });
    fault.map(|()| (found.is_ok() || !has_null).then_some(found.is_ok()))
}

#[inline]
fn apply<'a>(operator: Operator, a: Datum<'a>, b: &Datum<'_>) -> Outcome<Datum<'a>> {
    match (&a, b) {
        (Datum::Null, _) | (_, Datum::Null) => Ok(Datum::Null),
        _ if operator == Operator::Concatenate => {
            let are_bytes = matches!((&a, b), (Datum::Bytes(_), Datum::Bytes(_)));
            let mut joined = text::bytes(a)?.into_owned();
            text::append(b, &mut joined)?;
            Ok(match are_bytes {
                true => Datum::Bytes(joined.into()),
                false => Datum::Text(joined.into()),
            })
        }
        (Datum::Date(_) | Datum::Timestamp(..), _) | (_, Datum::Date(_) | Datum::Timestamp(..)) => {
            calendar::apply(operator, &a, b)
        }
        (Datum::Text(_), _) | (_, Datum::Text(_))
            if calendar::infinity(&a).or(calendar::infinity(b)).is_some() =>
        {
            calendar::apply(operator, &a, b)
        }
        _ => number::apply(operator, &a, b),
    }
}

fn boolean(truth: Truth) -> Datum<'static> {
    truth.map_or(Datum::Null, Datum::Boolean)
}

fn truth_of(datum: &Datum<'_>) -> Outcome<Truth> {
    match *datum {
        Datum::Null => Ok(None),
        Datum::Boolean(truth) => Ok(Some(truth)),
        Datum::Integer(number) => Ok(Some(number != 0)),
        _ => Err(Fault::Invalid("a value is not a boolean")),
    }
}
