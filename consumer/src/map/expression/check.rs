//! Binds an expression to a table's columns, and gives each part its type.

use super::cast::{can_cast, cast};
use super::datum::{Datum, Fault, Type};
use super::evaluate::Evaluation;
use super::function::{Function, Strict};
use super::input::{Collation, Columns, Input};
use super::number::Operator;
use super::signature::{Checked, miscount, operand_types, strict};
use super::{Expression, Node, Syntax, text};
use crate::schema::form::Form;
use crate::{Changes, cited};

type Typed = (Node, Type);

struct Checker<'a> {
    columns: Columns<'a>,
    inputs: Vec<Input>,
}

impl Syntax {
    /// Takes it as a value.
    pub fn bind(&self, columns: Columns<'_>) -> Checked<Expression> {
        self.bind_as(columns, |typed| match typed.1 {
            Type::Open => Ok((convert(typed, Type::Text)?, Type::Text)),
            _ => Ok(typed),
        })
    }

    /// Takes it as a condition.
    pub fn bind_condition(&self, columns: Columns<'_>) -> Checked<Expression> {
        self.bind_as(columns, |typed| {
            Ok((condition(typed, "a filter")?, Type::Boolean))
        })
    }

    fn bind_as(
        &self,
        columns: Columns<'_>,
        take: fn(Typed) -> Checked<Typed>,
    ) -> Checked<Expression> {
        let inputs = Vec::new();
        let mut checker = Checker { columns, inputs };
        let (root, kind) = take(checker.check(&self.root)?)?;
        let inputs = checker.inputs;
        let expression = Expression { root, inputs, kind };
        let mut nothing = Changes::default();
        let row = nothing.row(0);
        if expression.inputs.is_empty()
            && let Err(Fault::Invalid(cause)) = expression.evaluate(&nothing, row)
        {
            return Err(format!("{cause}, in every row"));
        }
        Ok(expression)
    }
}

impl Checker<'_> {
    fn check(&mut self, node: &Node) -> Checked<Typed> {
        let (node, kind) = match node {
            Node::Name(name, is_quoted) => return self.column(name, *is_quoted),
            Node::Constant(datum) => (node.clone(), type_of(datum)),
            Node::Chain(first, rest) => self.chain(first, rest)?,
            Node::Cast(operand, form) => {
                let ((operand, from), to) = (self.check(operand)?, Type::of(*form));
                if !can_cast(from, to) {
                    return Err(format!("{from} cannot be cast to {to}"));
                }
                let operand = match (from, to) {
                    (Type::Instant, Type::Text) => spelt((operand, from))?,
                    _ => operand,
                };
                (cast_of(operand, *form)?, to)
            }
            Node::Call(function, arguments) => {
                let arguments = arguments.iter().map(|argument| self.check(argument));
                let arguments = arguments.collect::<Checked<_>>()?;
                self.call(*function, arguments)?
            }
            _ => (node.clone(), Type::Open),
        };
        Ok((folded(node), kind))
    }

    fn column(&mut self, name: &str, is_quoted: bool) -> Checked<Typed> {
        let column = self
            .columns
            .find(name, is_quoted)
            .map_err(|lack| match is_quoted {
                true => format!("{lack} (text goes between single quotes)"),
                false => lack,
            })?;
        let known = self.inputs.iter().position(|input| input.column == column);
        let index = known.unwrap_or_else(|| {
            self.inputs.push(self.columns.input(column));
            self.inputs.len() - 1
        });
        Ok((Node::Input(index), self.inputs[index].kind))
    }

    fn chain(&mut self, first: &Node, rest: &[(Operator, Node)]) -> Checked<Typed> {
        let ((mut first, mut kind), mut steps) = (self.check(first)?, Vec::new());
        for (operator, operand) in rest {
            let operand = self.check(operand)?;
            let (left, right, result) = operand_types(*operator, kind, operand.1)?;
            let take = |operand: Typed, kind| match kind {
                Type::Text => spelt(operand),
                _ => convert(operand, kind),
            };
            if steps.is_empty() {
                first = take((first, kind), left)?;
            }
            steps.push((*operator, take(operand, right)?));
            kind = result;
        }
        Ok((Node::Chain(Box::new(first), steps), kind))
    }

    fn call(&self, mut function: Function, mut arguments: Vec<Typed>) -> Checked<Typed> {
        let name = function.name();
        let (arguments, kind) = match function {
            Function::And | Function::Or | Function::Not | Function::Is(_) => {
                let operands = arguments.into_iter().map(|it| condition(it, name));
                (operands.collect::<Checked<_>>()?, Type::Boolean)
            }
            Function::IsNull => (unite(arguments, name)?.0, Type::Boolean),
            Function::Compare(it) => (self.compared(arguments, it.needs_order())?, Type::Boolean),
            Function::Between => (self.compared(arguments, true)?, Type::Boolean),
            Function::IsDistinct => (self.compared(arguments, false)?, Type::Boolean),
            Function::In => return Ok((among(self.compared(arguments, false)?), Type::Boolean)),
            Function::Case | Function::CaseOf => {
                let operand = (function == Function::CaseOf).then(|| arguments.remove(0));
                self.case(operand, arguments)?
            }
            Function::NullIf if arguments.len() != 2 => return Err(miscount(name, 2, 2)),
            _ if arguments.is_empty() => return Err(format!("{name} needs an argument")),
            Function::Coalesce | Function::NullIf | Function::Extreme(_) => unite(arguments, name)?,
            Function::Concat => {
                arguments
                    .iter_mut()
                    .for_each(|it| self.keep_padding(&mut it.0));
                let parts = arguments.into_iter().map(spelt);
                (parts.collect::<Checked<_>>()?, Type::Text)
            }
            Function::Strict(called) => {
                if let (Strict::Like { .. }, Node::Input(index)) = (called, &arguments[0].0)
                    && self.inputs[*index].collation == Collation::IgnoresCase
                {
                    function = Function::Strict(Strict::Like { ignores_case: true });
                } else if matches!(called, Strict::Like { .. } | Strict::OctetLength) {
                    self.keep_padding(&mut arguments[0].0);
                }
                let given = Vec::from_iter(arguments.iter().map(|it| it.1));
                let (taken, kind) = strict(called, &given)?;
                let nodes = arguments
                    .into_iter()
                    .zip(taken)
                    .map(|(it, to)| convert(it, to));
                (nodes.collect::<Checked<_>>()?, kind)
            }
        };
        Ok((Node::Call(function, arguments), kind))
    }

    /// For the few functions that PostgreSQL gives a `char(n)` as it is stored.
    fn keep_padding(&self, node: &mut Node) {
        if let Node::Input(index) = *node
            && self.inputs[index].is_padded
        {
            *node = Node::Padded(index);
        }
    }

    fn case(&self, operand: Option<Typed>, arguments: Vec<Typed>) -> Checked<(Vec<Node>, Type)> {
        let (mut tests, mut results, last) = (Vec::new(), Vec::new(), arguments.len() - 1);
        for (place, argument) in arguments.into_iter().enumerate() {
            match place % 2 == 0 && place < last {
                true => tests.push(argument),
                false => results.push(argument),
            }
        }
        let mut nodes = Vec::new();
        let tests = match operand {
            Some(operand) => {
                tests.insert(0, operand);
                let mut tests = self.compared(tests, false)?;
                nodes.push(tests.remove(0));
                tests
            }
            None => (tests.into_iter().map(|it| condition(it, "WHEN"))).collect::<Checked<_>>()?,
        };
        let (mut results, kind) = unite(results, "CASE")?;
        let otherwise = results.pop();
        nodes.extend(tests.into_iter().zip(results).flat_map(<[_; 2]>::from));
        nodes.extend(otherwise);
        Ok((nodes, kind))
    }

    /// Refuses a constant that the column beside it can never equal, since that is a slip.
    fn refuse_unequalled(&self, operands: &[Typed]) -> Checked<()> {
        let Some(input) = operands.iter().find_map(|(node, _)| match node {
            Node::Input(index) => Some(&self.inputs[*index]),
            _ => None,
        }) else {
            return Ok(());
        };
        let column = &self.columns.decoded.columns[input.column].name;
        for (node, _) in operands {
            if let (Some(labels), Node::Quoted(text)) = (&input.labels, node)
                && !labels.iter().any(|label| label == text)
            {
                return Err(format!(
                    "{} has no label '{text}', but only {}",
                    cited(column),
                    labels.join(", ")
                ));
            }
            if input.is_single
                && let Ok(Node::Constant(Datum::Real(number))) =
                    cast_of(node.clone(), Type::Real.form())
                && f64::from(number as f32).total_cmp(&number).is_ne()
            {
                return Err(format!(
                    "{} is a real, which is never exactly {number}; use BETWEEN",
                    cited(column)
                ));
            }
        }
        Ok(())
    }

    /// Operands that are compared with each other, under the collation of a column among them.
    fn compared(&self, operands: Vec<Typed>, needs_order: bool) -> Checked<Vec<Node>> {
        let mut common = Type::Open;
        for &(_, kind) in &operands {
            // Many sources keep booleans as 0 and 1.
            let is_flag = [common.min(kind), common.max(kind)] == [Type::Boolean, Type::Integer];
            let mixed = common.common(kind).or(is_flag.then_some(Type::Integer));
            common = mixed.ok_or_else(|| format!("{common} cannot be compared with {kind}"))?;
        }
        let collated = operands.iter().find_map(|(node, _)| match node {
            Node::Input(index) => {
                Some(&self.inputs[*index]).filter(|it| it.collation != Collation::Bytes)
            }
            _ => None,
        });
        let refusal = |why: &str| {
            let column = collated.map(|input| &self.columns.decoded.columns[input.column].name);
            let column = column.cloned().unwrap_or_default();
            Err(format!(
                "{} {why}; cast it to text to compare it byte by byte",
                cited(&column)
            ))
        };
        let fold = match collated.map(|input| input.collation) {
            _ if !matches!(common, Type::Text | Type::Any) => None,
            Some(Collation::IgnoresAsciiCase) => Some(Strict::LowerAscii),
            Some(Collation::IgnoresCase) => Some(Strict::Recase { upper: false }),
            Some(Collation::IgnoresEndBlanks) => Some(Strict::Trim {
                start: false,
                end: true,
            }),
            Some(Collation::Unordered) if needs_order => {
                return refusal("is read as text, which sorts otherwise");
            }
            Some(Collation::Unordered) if collated.is_some_and(|it| it.labels.is_none()) => {
                return refusal("is read as text, in which equal values may be spelt differently");
            }
            Some(Collation::Unknown) => {
                return refusal("has a collation that only the source knows");
            }
            _ => None,
        };
        if !needs_order {
            self.refuse_unequalled(&operands)?;
        }
        let take = |(node, kind): Typed| {
            let node = match kind {
                Type::Open if collated.is_some_and(|it| it.is_uuid) => cast_of(node, Form::Uuid)?,
                Type::Open => convert((node, kind), common)?,
                _ => node,
            };
            Ok(match fold {
                Some(fold) => folded(Node::Call(Function::Strict(fold), vec![node])),
                None => node,
            })
        };
        operands.into_iter().map(take).collect()
    }
}

/// Values of which any may be the result.
fn unite(values: Vec<Typed>, name: &str) -> Checked<(Vec<Node>, Type)> {
    let common = values.iter().try_fold(Type::Open, |common, &(_, kind)| {
        (common.common(kind)).ok_or_else(|| format!("{name} cannot give both {common} and {kind}"))
    })?;
    let common = if common == Type::Open {
        Type::Text
    } else {
        common
    };
    let nodes = values.into_iter().map(|value| convert(value, common));
    Ok((nodes.collect::<Checked<_>>()?, common))
}

fn condition((node, kind): Typed, name: &str) -> Checked<Node> {
    match kind {
        Type::Open | Type::Boolean => convert((node, kind), Type::Boolean),
        Type::Any => Ok(node),
        _ => Err(format!("{name} takes a condition, not {kind}")),
    }
}

fn convert((node, from): Typed, to: Type) -> Checked<Node> {
    match node {
        Node::Quoted(_) => cast_of(node, to.form()),
        _ if from == to || to == Type::Any => Ok(node),
        _ => cast_of(node, to.form()),
    }
}

/// A value that is about to become text. A moment says that it is in UTC.
fn spelt((node, kind): Typed) -> Checked<Node> {
    match kind {
        Type::Open => convert((node, kind), Type::Text),
        Type::Instant => Ok(Node::Call(Function::Strict(Strict::InUtc), vec![node])),
        _ => Ok(node),
    }
}

fn cast_of(node: Node, form: Form) -> Checked<Node> {
    let constant = match node {
        Node::Quoted(text) => match (text.strip_prefix("\\x"), form) {
            (Some(digits), Form::Bytes { .. }) => {
                let bytes = hex::decode(digits).map_err(|_| format!("'{text}' is not hexadecimal"));
                Datum::Bytes(bytes?.into())
            }
            _ => text::owned(text),
        },
        Node::Constant(datum) => datum,
        node => return Ok(Node::Cast(Box::new(node), form)),
    };
    match cast(constant.borrowed(), form) {
        Ok(datum) => Ok(Node::Constant(datum.into_owned())),
        Err(fault) => {
            let cause = if let Fault::Invalid(cause) = fault {
                cause
            } else {
                ""
            };
            let (mut buffer, kind) = (Vec::new(), Type::of(form));
            let constant = constant.to_value(&mut buffer);
            Err(format!("{constant} cannot be taken as {kind}: {cause}"))
        }
    }
}

/// `IN`, as a search if its list is constant.
fn among(mut operands: Vec<Node>) -> Node {
    let constants = operands[1..].iter().map(|node| match node {
        Node::Constant(datum) => Some(datum.clone()),
        _ => None,
    });
    let Some(mut constants) = constants.collect::<Option<Vec<_>>>() else {
        return Node::Call(Function::In, operands);
    };
    let has_null = constants.iter().any(Datum::is_null);
    constants.retain(|datum| !datum.is_null());
    // Floats and decimals together have no one order, nor have dates and text.
    let is_exact = |datum: &Datum<'_>| matches!(type_of(datum), Type::Integer | Type::Decimal);
    let is_alike =
        |pair: &[Datum<'_>]| type_of(&pair[0]) == type_of(&pair[1]) || pair.iter().all(is_exact);
    if !constants.windows(2).all(is_alike) {
        return Node::Call(Function::In, operands);
    }
    constants.sort_by(|a, b| a.compare(b).expect("they are of one type"));
    Node::Among(Box::new(operands.swap_remove(0)), constants, has_null)
}

/// The value of a node whose operands are constant. One that has a fault is left for the rows that
/// get to it.
fn folded(node: Node) -> Node {
    let is_constant = |node: &Node| matches!(node, Node::Constant(_));
    let reads_nothing = match &node {
        Node::Chain(first, rest) => is_constant(first) && rest.iter().all(|it| is_constant(&it.1)),
        Node::Call(_, arguments) => arguments.iter().all(is_constant),
        _ => false,
    };
    if !reads_nothing {
        return node;
    }
    let mut changes = Changes::default();
    let evaluation = Evaluation {
        inputs: &[],
        row: changes.row(0),
        changes: &changes,
    };
    let value = evaluation.value(&node).map(Datum::into_owned);
    value.map_or(node, Node::Constant)
}

fn type_of(constant: &Datum<'_>) -> Type {
    match constant {
        Datum::Null => Type::Open,
        Datum::Boolean(_) => Type::Boolean,
        Datum::Integer(_) => Type::Integer,
        Datum::Decimal(_) | Datum::Big(_) => Type::Decimal,
        Datum::Real(_) => Type::Real,
        Datum::Text(_) => Type::Text,
        Datum::Bytes(_) => Type::Bytes,
        Datum::Date(_) => Type::Date,
        Datum::Time(_) => Type::Time,
        Datum::Timestamp(..) => Type::Timestamp,
    }
}
