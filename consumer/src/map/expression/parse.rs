//! From text to a tree, by way of sqlparser's.

use sqlparser::ast::{self, BinaryOperator as Binary, Expr, UnaryOperator as Unary};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::calendar::Field;
use super::datum::Datum;
use super::function::{Comparison, Function, NAMED, Strict};
use super::number::{self, Operator};
use super::type_name::{cast_form, form};
use super::{Node, Syntax};
use crate::schema::form::Form;

const MAX_BYTES: usize = 100_000;
/// A chain of AND, of OR or of arithmetic counts as one level, however long it is.
const MAX_NESTING: usize = 64;
/// sqlparser's tree for a chain is as deep as the chain is long, and is dropped by recursion.
const STACK_BYTES: usize = 128 << 20;
/// An error shows so many characters of what it is about.
const SHOWN: usize = 60;
/// What they give is not decided by the row.
const UNSTABLE: [&str; 8] = [
    "now",
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "random",
    "gen_random_uuid",
];

pub(super) type Parsed<T> = Result<T, String>;

impl Syntax {
    pub fn parse(text: &str) -> Parsed<Self> {
        let (root, spelling) = whole(text, |parser| Ok(lower(&parser.parse_expr()?, 0)))?;
        Ok(Self { root, spelling })
    }
}

/// The form of a type as SQL names it.
pub fn sql_type(text: &str) -> Parsed<Form> {
    let read = whole(text, |parser| Ok(form(&parser.parse_data_type()?)));
    read.map(|(form, _)| form)
}

/// The same for a name that a server gave, which needs no guard.
pub fn known_type(text: &str) -> Option<Form> {
    let parser = Parser::new(&PostgreSqlDialect {}).try_with_sql(text);
    form(&parser.ok()?.parse_data_type().ok()?).ok()
}

/// Reads all of a text, and gives its spelling too.
fn whole<T: Send>(
    text: &str,
    read: fn(&mut Parser<'_>) -> Result<Parsed<T>, ParserError>,
) -> Parsed<(T, String)> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes"));
    }
    let parse = || {
        let tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location()?;
        let words = tokens
            .iter()
            .filter(|it| !matches!(it.token, Token::Whitespace(_)));
        let spelling = Vec::from_iter(words.map(|it| it.token.to_string())).join(" ");
        let parser = Parser::new(&PostgreSqlDialect {}).with_tokens_with_locations(tokens);
        // It counts some levels twice, so ours is the limit that is met.
        let mut parser = parser.with_recursion_limit(4 * MAX_NESTING);
        let result = read(&mut parser)?;
        match parser.peek_token() {
            end if end.token == Token::EOF => Ok(result.map(|result| (result, spelling))),
            more => parser.expected("its end", more),
        }
    };
    let parsed = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, parse).map(crate::threads::join)
    });
    match parsed.map_err(|error| format!("cannot start a thread to read it: {error}"))? {
        Ok(result) => result,
        Err(ParserError::RecursionLimitExceeded) => Err(too_deep()),
        Err(ParserError::ParserError(cause) | ParserError::TokenizerError(cause)) => Err(format!(
            "it is not valid SQL: {}",
            cause.replace("Expected:", "expected")
        )),
    }
}

fn too_deep() -> String {
    format!("it is nested more than {MAX_NESTING} levels deep")
}

pub(super) fn unsupported(what: impl ToString) -> String {
    let what = what.to_string();
    let shown = super::text::between(&what, 0, SHOWN as i64);
    let more = if shown.len() < what.len() { "..." } else { "" };
    format!("`{shown}{more}` is not supported")
}

fn not_if(negated: bool, node: Node) -> Node {
    match negated {
        true => Node::Call(Function::Not, vec![node]),
        false => node,
    }
}

fn call<'a>(
    function: Function,
    arguments: impl IntoIterator<Item = &'a Expr>,
    depth: usize,
) -> Parsed<Node> {
    let arguments = arguments.into_iter().map(|it| lower(it, depth + 1));
    Ok(Node::Call(function, arguments.collect::<Parsed<_>>()?))
}

fn lower(expr: &Expr, depth: usize) -> Parsed<Node> {
    use {Function::Strict as S, bigdecimal::RoundingMode};
    if depth > MAX_NESTING {
        return Err(too_deep());
    }
    let of = |function, arguments: &[&Expr]| call(function, arguments.iter().copied(), depth);
    let not = |node| not_if(true, node);
    let whole = ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime);
    match expr {
        Expr::Identifier(name) => Ok(Node::Name(name.value.clone(), name.quote_style.is_some())),
        Expr::CompoundIdentifier(_) => Err(format!("name the column alone, not as `{expr}`")),
        Expr::Value(value) => literal(&value.value),
        Expr::Nested(inner) => lower(inner, depth + 1),
        Expr::IsNull(it) => of(Function::IsNull, &[it]),
        Expr::IsNotNull(it) => of(Function::IsNull, &[it]).map(not),
        Expr::IsTrue(it) => of(Function::Is(Some(true)), &[it]),
        Expr::IsNotTrue(it) => of(Function::Is(Some(true)), &[it]).map(not),
        Expr::IsFalse(it) => of(Function::Is(Some(false)), &[it]),
        Expr::IsNotFalse(it) => of(Function::Is(Some(false)), &[it]).map(not),
        Expr::IsUnknown(it) => of(Function::Is(None), &[it]),
        Expr::IsNotUnknown(it) => of(Function::Is(None), &[it]).map(not),
        Expr::IsDistinctFrom(a, b) => of(Function::IsDistinct, &[a, b]),
        Expr::IsNotDistinctFrom(a, b) => of(Function::IsDistinct, &[a, b]).map(not),
        Expr::In {
            expr,
            target: ast::InTarget::List(list),
            negated,
            global: false,
        } if !list.is_empty() => {
            let operands = [&**expr].into_iter().chain(list);
            Ok(not_if(*negated, call(Function::In, operands, depth)?))
        }
        Expr::Between {
            expr,
            negated,
            low,
            high,
        } => Ok(not_if(*negated, of(Function::Between, &[expr, low, high])?)),
        Expr::Like {
            negated,
            any: false,
            expr: text,
            pattern,
            escape_char,
        }
        | Expr::ILike {
            negated,
            any: false,
            expr: text,
            pattern,
            escape_char,
        } => {
            let ignores_case = matches!(expr, Expr::ILike { .. });
            let operands = [text, pattern]
                .into_iter()
                .chain(escape_char)
                .map(|it| &**it);
            Ok(not_if(
                *negated,
                call(S(Strict::Like { ignores_case }), operands, depth)?,
            ))
        }
        Expr::BinaryOp { left, op, right } => match comparison(op) {
            Some(comparison) => of(Function::Compare(comparison), &[left, right]),
            None => chain(expr, op, depth),
        },
        Expr::UnaryOp {
            op: Unary::Not,
            expr,
        } => of(Function::Not, &[expr]),
        Expr::UnaryOp {
            op: Unary::Minus,
            expr,
        } => of(S(Strict::Negate), &[expr]),
        Expr::UnaryOp {
            op: Unary::Plus,
            expr,
        } => of(S(Strict::Plus), &[expr]),
        Expr::Cast {
            kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
            expr,
            data_type,
            format: None,
        } => Ok(Node::Cast(
            Box::new(lower(expr, depth + 1)?),
            cast_form(data_type)?,
        )),
        Expr::TypedString(it) => Ok(Node::Cast(
            Box::new(literal(&it.value.value)?),
            cast_form(&it.data_type)?,
        )),
        Expr::Extract {
            field: name, expr, ..
        } => of(
            S(Strict::Extract(field(&name.to_string(), Field::Epoch)?)),
            &[expr],
        ),
        Expr::Ceil { expr, field } if *field == whole => {
            of(S(Strict::Round(RoundingMode::Ceiling)), &[expr])
        }
        Expr::Floor { expr, field } if *field == whole => {
            of(S(Strict::Round(RoundingMode::Floor)), &[expr])
        }
        Expr::Position { expr, r#in } => of(S(Strict::Position), &[r#in, expr]),
        Expr::Substring {
            expr,
            substring_from: Some(from),
            substring_for: count,
            ..
        } => call(
            S(Strict::Substring),
            [expr, from].into_iter().chain(count).map(|it| &**it),
            depth,
        ),
        Expr::Trim {
            trim_where,
            trim_what,
            expr,
            trim_characters,
        } => {
            let start = *trim_where != Some(ast::TrimWhereField::Trailing);
            let end = *trim_where != Some(ast::TrimWhereField::Leading);
            let characters = trim_what
                .as_deref()
                .into_iter()
                .chain(trim_characters.iter().flatten());
            call(
                S(Strict::Trim { start, end }),
                [&**expr].into_iter().chain(characters),
                depth,
            )
        }
        Expr::Case {
            operand,
            conditions,
            else_result,
            ..
        } => {
            let null = Expr::value(ast::Value::Null);
            let branches = conditions.iter().flat_map(|it| [&it.condition, &it.result]);
            let parts = operand.as_deref().into_iter().chain(branches);
            let function = operand
                .as_ref()
                .map_or(Function::Case, |_| Function::CaseOf);
            call(
                function,
                parts.chain([else_result.as_deref().unwrap_or(&null)]),
                depth,
            )
        }
        Expr::Function(function) => named(function, depth),
        // Printing a tree is as deep a recursion as the tree, so these are named and not shown.
        Expr::Subquery(_) | Expr::Exists { .. } | Expr::In { .. } => Err(unsupported("SELECT")),
        Expr::Interval(_) => Err(unsupported("INTERVAL")),
        Expr::AtTimeZone { .. } => Err(unsupported("AT TIME ZONE")),
        Expr::SimilarTo { .. } => Err(unsupported("SIMILAR TO")),
        Expr::Collate { .. } => Err(unsupported("COLLATE")),
        Expr::AnyOp { .. } | Expr::AllOp { .. } | Expr::Array(_) => Err(unsupported("ARRAY")),
        Expr::UnaryOp { op, .. } => Err(unsupported(op)),
        _ => Err("a part of it is not supported".into()),
    }
}

fn comparison(operator: &Binary) -> Option<Comparison> {
    Some(Comparison(match operator {
        Binary::Lt => [true, false, false],
        Binary::LtEq => [true, true, false],
        Binary::Eq => [false, true, false],
        Binary::NotEq => [true, false, true],
        Binary::GtEq => [false, true, true],
        Binary::Gt => [false, false, true],
        _ => return None,
    }))
}

fn arithmetic(operator: &Binary) -> Option<Operator> {
    Some(match operator {
        Binary::Plus => Operator::Add,
        Binary::Minus => Operator::Subtract,
        Binary::Multiply => Operator::Multiply,
        Binary::Divide => Operator::Divide,
        Binary::Modulo => Operator::Remainder,
        Binary::StringConcat => Operator::Concatenate,
        _ => return None,
    })
}

/// Walks down the left operands for as long as they belong to the chain that ends in `last`.
fn chain(mut expr: &Expr, last: &Binary, depth: usize) -> Parsed<Node> {
    let logic = match last {
        Binary::And => Some(Function::And),
        Binary::Or => Some(Function::Or),
        _ if arithmetic(last).is_some() => None,
        _ => return Err(unsupported(last)),
    };
    let mut steps = Vec::new();
    while let Expr::BinaryOp { left, op, right } = expr
        && (op == last || logic.is_none() && arithmetic(op).is_some())
    {
        steps.push((op, &**right));
        expr = left;
    }
    let steps = steps.into_iter().rev();
    if let Some(function) = logic {
        return call(
            function,
            [expr].into_iter().chain(steps.map(|it| it.1)),
            depth,
        );
    }
    let steps = steps.filter_map(|(operator, operand)| Some((arithmetic(operator)?, operand)));
    let steps = steps.map(|(operator, operand)| Ok((operator, lower(operand, depth + 1)?)));
    Ok(Node::Chain(
        Box::new(lower(expr, depth + 1)?),
        steps.collect::<Parsed<_>>()?,
    ))
}

fn named(function: &ast::Function, depth: usize) -> Parsed<Node> {
    let name = function.name.to_string().to_lowercase();
    if UNSTABLE.contains(&&*name) {
        return Err(format!(
            "{name} is not allowed, since a row must give the same result whenever it is read"
        ));
    }
    let is_plain = function.filter.is_none()
        && function.over.is_none()
        && function.null_treatment.is_none()
        && function.within_group.is_empty()
        && function.parameters == ast::FunctionArguments::None;
    let arguments: Option<Vec<&Expr>> = match &function.args {
        ast::FunctionArguments::List(list)
            if list.clauses.is_empty() && list.duplicate_treatment.is_none() =>
        {
            let plain = list.args.iter().map(|argument| match argument {
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => Some(expr),
                _ => None,
            });
            plain.collect()
        }
        // PostgreSQL would take it for a function, but here it can only be a column.
        ast::FunctionArguments::None => return Ok(Node::Name(function.name.to_string(), false)),
        _ => None,
    };
    let arguments = arguments
        .filter(|_| is_plain)
        .ok_or_else(|| format!("{name} is called in a way that is not supported"))?;
    match (&*name, &arguments[..]) {
        ("mod", [a, b]) => {
            let step = (Operator::Remainder, lower(b, depth + 1)?);
            Ok(Node::Chain(Box::new(lower(a, depth + 1)?), vec![step]))
        }
        ("date_trunc", [unit @ Expr::Value(_), moment]) => {
            let function = Strict::Truncate(field(&unit.to_string(), Field::Second)?);
            call(Function::Strict(function), [*moment], depth)
        }
        ("mod", _) => Err("mod takes 2 arguments".into()),
        ("date_trunc", _) => Err("date_trunc takes a unit in quotes, and a timestamp".into()),
        _ => match NAMED.iter().find(|(known, _)| *known == name) {
            Some(&(_, function)) => call(function, arguments, depth),
            None => {
                let known = NAMED.map(|(name, _)| name).join(", ");
                Err(format!(
                    "there is no function {name}, but only date_trunc, extract, mod, position, {known}"
                ))
            }
        },
    }
}

/// One of the fields up to `last`.
fn field(name: &str, last: Field) -> Parsed<Field> {
    let name = name.trim_matches('\'').to_lowercase();
    let fields = || Field::NAMES.into_iter().filter(|(_, field)| *field <= last);
    let found = fields().find(|(known, _)| *known == name);
    found.map(|(_, field)| field).ok_or_else(|| {
        let known = Vec::from_iter(fields().map(|(name, _)| name)).join(", ");
        format!("there is no field {name}, but only {known}")
    })
}

fn literal(value: &ast::Value) -> Parsed<Node> {
    use ast::Value::*;
    let datum = match value {
        Null => Some(Datum::Null),
        Boolean(truth) => Some(Datum::Boolean(*truth)),
        Number(digits, false) => {
            let decimal = || number::read(digits.as_bytes()).ok();
            digits.parse().ok().map(Datum::Integer).or_else(decimal)
        }
        HexStringLiteral(digits) => hex::decode(digits).ok().map(|it| Datum::Bytes(it.into())),
        SingleQuotedString(text) | EscapedStringLiteral(text) | UnicodeStringLiteral(text) => {
            return Ok(Node::Quoted(text.clone()));
        }
        DollarQuotedString(text) => return Ok(Node::Quoted(text.value.clone())),
        _ => None,
    };
    datum.map(Node::Constant).ok_or_else(|| unsupported(value))
}
