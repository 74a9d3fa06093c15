//! Adabas record descriptions: the FDT, the DDM that names its fields, and the host's options.
//!
//! The host only checks them. Records are decoded in the consumer.

mod ddm;
mod derived;
mod field;
mod options;
mod statement;
#[cfg(test)]
mod tests;

use crate::cited;
use std::collections::HashSet;
use std::fmt;

pub use ddm::Ddm;
pub use field::{Field, Format, Mask, Occurs};
pub use options::{ByteOrder, EmptyGroups, Encoding, NullIndicator, RecordOptions, WideEncoding};

use field::Entry;
use statement::Statement;

/// The longest FDT or DDM text. The largest FDT that Adabas allows, fully commented, is a tenth of it.
pub const MAX_TEXT_BYTES: usize = 4 << 20;
/// The most fields, groups and derived descriptors in one FDT, as in Adabas.
pub const MAX_DEFINITIONS: usize = 3214;

/// What is wrong with an FDT or DDM text, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    /// `"FDT"` or `"DDM"`.
    pub text: &'static str,
    /// Counted from 1.
    pub line: usize,
    pub cause: String,
}

impl ParseError {
    fn in_fdt(line: usize, cause: impl Into<String>) -> Self {
        Self {
            text: "FDT",
            line,
            cause: cause.into(),
        }
    }

    fn in_ddm(line: usize, cause: impl Into<String>) -> Self {
        Self {
            text: "DDM",
            line,
            cause: cause.into(),
        }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} line {}: {}", self.text, self.line, self.cause)
    }
}

impl std::error::Error for ParseError {}

/// A field definition table: what a record holds, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fdt {
    /// Plain groups take no room in a record, so their fields appear here in their place.
    pub items: Vec<Item>,
    /// The names of sub-, super- and other descriptors, which are computed and not stored.
    derived: HashSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Field(Field),
    Periodic(Periodic),
}

/// A periodic group (PE): fields that repeat together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Periodic {
    pub name: String,
    /// From the DDM.
    pub long_name: Option<String>,
    pub occurs: Occurs,
    pub fields: Vec<Field>,
}

impl Fdt {
    /// Reads Linux ADAFDU text or mainframe `FNDEF=` statements.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        check_size(text).map_err(|cause| ParseError::in_fdt(1, cause))?;
        let mut builder = Builder::default();
        statement::for_each(text, |line, statement| match statement {
            Statement::Field(text) => builder.add_entry(line, text),
            Statement::Derived(syntax, text) => builder.add_derived(line, syntax, text),
        })?;
        builder.finish()
    }

    /// Reads an FDT and, if there is one, the DDM that describes it.
    pub fn parse_with_ddm(fdt: &str, ddm: Option<&str>) -> Result<Self, ParseError> {
        let mut fdt = Self::parse(fdt)?;
        if let Some(ddm) = ddm {
            Ddm::parse(ddm)?.describe(&mut fdt)?;
        }
        Ok(fdt)
    }

    /// Every elementary field in record order, those in periodic groups included.
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.items.iter().flat_map(|item| match item {
            Item::Field(field) => std::slice::from_ref(field),
            Item::Periodic(group) => &group.fields,
        })
    }
}

#[derive(Default)]
struct Builder {
    items: Vec<Item>,
    names: HashSet<String>,
    /// The groups around the next entry, outermost first.
    open_groups: Vec<OpenGroup>,
    previous: Option<(usize, Field)>,
    derived: Vec<(usize, derived::Descriptor)>,
}

struct OpenGroup {
    name: String,
    line: usize,
    periodic: bool,
    empty: bool,
}

impl Builder {
    fn add_entry(&mut self, line: usize, text: &str) -> Result<(), ParseError> {
        let fail = |cause| ParseError::in_fdt(line, cause);
        let (level, entry) = Entry::parse(text).map_err(fail)?;
        if self.repeats_multiple_field(level, &entry) {
            return Ok(());
        }
        self.claim_name(entry.name()).map_err(fail)?;
        if level > self.open_groups.len() + 1 {
            return Err(fail(format!(
                "{} is on level {level}, but no group on level {} comes before it",
                entry.name(),
                level - 1
            )));
        }
        self.close_groups(level - 1)?;
        if let Some(parent) = self.open_groups.last_mut() {
            parent.empty = false;
        }
        let in_periodic = self.open_groups.first().is_some_and(|group| group.periodic);
        match entry {
            Entry::Field(field) => {
                self.previous = Some((level, field.clone()));
                match self.items.last_mut() {
                    Some(Item::Periodic(group)) if in_periodic => group.fields.push(field),
                    _ => self.items.push(Item::Field(field)),
                }
            }
            Entry::Group { name, periodic } => {
                if let Some(occurs) = periodic {
                    if in_periodic {
                        return Err(fail(format!(
                            "{name}: a periodic group cannot hold another"
                        )));
                    }
                    if level != 1 {
                        return Err(fail(format!("{name}: a periodic group must be on level 1")));
                    }
                    let name = name.clone();
                    self.items.push(Item::Periodic(Periodic {
                        name,
                        long_name: None,
                        occurs,
                        fields: Vec::new(),
                    }));
                }
                self.open_groups.push(OpenGroup {
                    name,
                    line,
                    periodic: periodic.is_some(),
                    empty: true,
                });
            }
        }
        Ok(())
    }

    /// Software AG's Go library prints each MU field twice, the second time one level deeper.
    fn repeats_multiple_field(&mut self, level: usize, entry: &Entry) -> bool {
        matches!((self.previous.take(), entry), (Some((outer, previous)), Entry::Field(field))
            if level == outer + 1 && field.multiple.is_some() && *field == previous)
    }

    fn add_derived(
        &mut self,
        line: usize,
        syntax: derived::Syntax,
        text: &str,
    ) -> Result<(), ParseError> {
        let fail = |cause| ParseError::in_fdt(line, cause);
        let descriptor = derived::parse(syntax, text).map_err(fail)?;
        self.claim_name(&descriptor.name).map_err(fail)?;
        self.derived.push((line, descriptor));
        Ok(())
    }

    fn claim_name(&mut self, name: &str) -> Result<(), String> {
        if self.names.len() == MAX_DEFINITIONS {
            return Err(format!(
                "an FDT holds at most {MAX_DEFINITIONS} definitions"
            ));
        }
        if !self.names.insert(name.to_owned()) {
            return Err(format!("the name {name} is defined twice"));
        }
        Ok(())
    }

    fn close_groups(&mut self, keep: usize) -> Result<(), ParseError> {
        match self.open_groups.drain(keep..).find(|group| group.empty) {
            Some(OpenGroup { name, line, .. }) => Err(ParseError::in_fdt(
                line,
                format!(
                    "the group {name} has no fields; if it is a field, give its length and format, as in 1,{name},8,A"
                ),
            )),
            None => Ok(()),
        }
    }

    fn finish(mut self) -> Result<Fdt, ParseError> {
        self.close_groups(0)?;
        if self.items.is_empty() {
            return Err(ParseError::in_fdt(
                1,
                "no field is defined; a definition reads like 1,AA,8,A",
            ));
        }
        let mut derived = HashSet::new();
        for (line, descriptor) in self.derived {
            if let Some(parent) = descriptor
                .parents
                .iter()
                .find(|name| !self.names.contains(*name))
            {
                let cause = format!(
                    "{} is derived from {parent}, which is not defined",
                    descriptor.name
                );
                return Err(ParseError::in_fdt(line, cause));
            }
            derived.insert(descriptor.name);
        }
        Ok(Fdt {
            items: self.items,
            derived,
        })
    }
}

fn check_size(text: &str) -> Result<(), String> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(format!(
            "the text is longer than the limit of {MAX_TEXT_BYTES} bytes"
        ));
    }
    Ok(())
}

/// Lines that are not blank, trimmed and numbered from 1, however the text ends them.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text
        .lines()
        .flat_map(|line| line.trim_end_matches('\r').split('\r'));
    // Joining files leaves byte-order marks and DOS end-of-file marks on any line.
    let padding = |c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{1a}';
    (1..)
        .zip(lines.map(move |line| line.trim_matches(padding)))
        .filter(|(_, line)| !line.is_empty())
}

/// A user's text as an error shows it: quoted, escaped and short.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => cited(&text[..end]) + "...",
        None => cited(text),
    }
}

/// Digits only: `str::parse` would also take a sign.
fn number(text: &str) -> Option<usize> {
    text.bytes()
        .all(|byte| byte.is_ascii_digit())
        .then(|| text.parse().ok())?
}

fn short_name(text: &str) -> Result<String, String> {
    match text.as_bytes() {
        [first, second] if first.is_ascii_alphabetic() && second.is_ascii_alphanumeric() => {
            Ok(text.to_owned())
        }
        _ => Err(format!(
            "{} is not a field name, which is a letter and then a letter or digit",
            excerpt(text)
        )),
    }
}
