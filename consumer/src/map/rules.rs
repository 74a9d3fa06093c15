//! One mapping of a request, with its expressions and types read.

use std::fmt::Display;

use super::expression::{Syntax, sql_type};
use crate::schema::form::Form;
use crate::{Error, ErrorKind, Request, Result, Setting, TableMapping, cited};

#[derive(Debug)]
pub(super) struct Rules {
    request: String,
    /// Its place among the request's mappings.
    place: usize,
    pub given: TableMapping,
    pub filter: Option<Syntax>,
    /// These two are in the order of the given ones.
    pub computed: Vec<Syntax>,
    pub types: Vec<Form>,
}

impl Rules {
    pub fn new(request: &Request, place: usize) -> Result<Self> {
        let given = &request.mappings[place];
        let mut rules = Self {
            request: request.name.clone(),
            place,
            given: given.clone(),
            filter: None,
            computed: Vec::new(),
            types: Vec::new(),
        };
        let mut parts = given.target.iter().flat_map(|it| it.splitn(2, '.'));
        if parts.any(str::is_empty) {
            return Err(rules.fault("target", None, "the name or its schema is empty"));
        }
        if let Some((old, _)) = given.rename.iter().find(|(_, new)| new.is_empty()) {
            return Err(rules.fault("rename", Some(old), "the new name is empty"));
        }
        let filter = given.filter.as_deref().map(Syntax::parse).transpose();
        rules.filter = filter.map_err(|cause| rules.fault("where", None, cause))?;
        for (name, text) in &given.computed {
            let syntax = match name.is_empty() {
                true => Err("the name is empty".to_owned()),
                false => Syntax::parse(text),
            };
            let syntax = syntax.map_err(|cause| rules.fault("computed", Some(name), cause))?;
            rules.computed.push(syntax);
        }
        for (name, text) in &given.types {
            let form = sql_type(text).map_err(|cause| rules.fault("types", Some(name), cause))?;
            rules.types.push(form);
        }
        Ok(rules)
    }

    /// Whether it is about the table of this name.
    pub fn is_for(&self, table: &str) -> bool {
        crate::selection::names(&self.given.table, table)
    }

    /// An error about one of its settings.
    pub fn fault(&self, key: &'static str, entry: Option<&str>, cause: impl Display) -> Error {
        let table = &self.given.table;
        let message = match (key, entry) {
            ("table", _) => format!("the mapping of {}: {cause}", cited(table)),
            (_, None) => format!("`{key}` of {}: {cause}", cited(table)),
            (_, Some(entry)) => {
                format!("{} in `{key}` of {}: {cause}", cited(entry), cited(table))
            }
        };
        let error = Error::new(ErrorKind::Invalid, message).with_next_step(match key {
            "where" | "computed" => "correct the expression, which is in PostgreSQL's SQL",
            _ => "correct the mapping",
        });
        error.of_setting(Setting {
            request: self.request.clone(),
            mapping: Some(self.place),
            key,
            entry: entry.map(str::to_owned),
        })
    }
}
