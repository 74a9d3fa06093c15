//! Derived descriptors. They take no room in a record, so they are checked and then dropped.

use super::{excerpt, number, short_name};

#[derive(Clone, Copy)]
pub(super) enum Syntax {
    /// `name[,option]...=source`: every Linux kind, and the mainframe's sub- and superdescriptors.
    Assignment,
    /// `exit,name[,option]...=parent,...`: the mainframe's COLDE and HYPDE.
    Exit,
    /// `name(parent)`: the mainframe's PHONDE.
    Phonetic,
}

pub(super) struct Descriptor {
    pub name: String,
    pub parents: Vec<String>,
}

pub(super) fn parse(syntax: Syntax, text: &str) -> Result<Descriptor, String> {
    let compact: String = text.split_whitespace().collect();
    let (name, parents) = split(syntax, &compact).ok_or_else(|| {
        format!(
            "{} is not a derived descriptor such as S1=AA(1,4),AB(1,2) or PH=PHON(AA)",
            excerpt(text)
        )
    })?;
    Ok(Descriptor {
        name: short_name(name)?,
        parents: parents
            .into_iter()
            .map(short_name)
            .collect::<Result<_, _>>()?,
    })
}

fn split(syntax: Syntax, text: &str) -> Option<(&str, Vec<&str>)> {
    match syntax {
        Syntax::Assignment => {
            let (head, source) = text.split_once('=')?;
            Some((head.split(',').next()?, parents(source)?))
        }
        Syntax::Exit => {
            let (head, parents) = text.split_once('=')?;
            let mut head = head.split(',');
            number(head.next()?)?;
            Some((head.next()?, parents.split(',').collect()))
        }
        Syntax::Phonetic => {
            let (name, parent) = text.strip_suffix(')')?.split_once('(')?;
            Some((name, vec![parent]))
        }
    }
}

fn parents(source: &str) -> Option<Vec<&str>> {
    let source = source.strip_suffix(')')?;
    let (function, arguments) = source.split_once('(')?;
    let arguments = arguments.split(',');
    match function.to_ascii_uppercase().as_str() {
        "PHON" | "COLLATING" | "REFINT" => Some(arguments.take(1).collect()),
        "HYPER" => Some(arguments.skip(1).collect()),
        _ => source.split("),").map(parent_of_range).collect(),
    }
}

/// `parent(from,to`, which for a W parent may go on with an encoding.
fn parent_of_range(range: &str) -> Option<&str> {
    let (parent, bounds) = range.split_once('(')?;
    let mut bounds = bounds.split(',');
    let (from, to) = (number(bounds.next()?)?, number(bounds.next()?)?);
    (from <= to).then_some(parent)
}
