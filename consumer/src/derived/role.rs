//! Which tables are derived, and the hidden table that stands in for each.

use tapline::Table;

use crate::{
    Derivation, Error, ErrorKind, Kind, Request, Result, Role, Schema, Setting, Shape, Strategy,
    TableMapping, cited,
};

/// So much of a table's name is kept in that of its state table, which every target must take.
const KEPT_NAME_BYTES: usize = 32;

/// Whether any of a request's tables may be derived. A host may declare any table a queue.
pub(crate) fn may_derive(request: &Request) -> bool {
    request.kind != Kind::Copy
        && (request.allow_queue_file || strategies(request).any(|it| it != Strategy::Mirror))
}

/// Those that a request names.
pub(crate) fn strategies(request: &Request) -> impl Iterator<Item = Strategy> {
    let own = request.mappings.iter().filter_map(|it| it.strategy);
    own.chain([request.strategy])
}

/// The refusal to empty a table that has rows, if it is derived or is to be. No option lifts it.
pub(crate) fn refusal_to_empty(schema: &Schema, held: Option<&Shape>) -> Option<Error> {
    let name = &schema.name;
    let message = match held.is_some_and(|shape| shape.role().is_derived()) {
        true => format!(
            "the target's table {} is a change table or a queue, which no load replaces",
            cited(name)
        ),
        false if schema.hints.role.is_derived() => {
            format!("the target's table {} has rows already", cited(name))
        }
        false => return None,
    };
    Some(
        Error::new(ErrorKind::Occupied, message)
            .with_next_step("rename or drop that table, or give the mapping another `target`"),
    )
}

pub(crate) fn is_declared_a_queue(table: &Table) -> bool {
    table.attribute("queue") == Some("1")
}

/// Turns the schema of a change table or a queue into that of its state table.
///
/// `is_root` is false for the child tables of an FDT file.
pub(crate) fn mark(
    schema: &mut Schema,
    request: &Request,
    mapping: Option<&TableMapping>,
    table: &Table,
    is_root: bool,
) -> Result<()> {
    let is_queue = is_declared_a_queue(table) || mapping.is_some_and(|mapping| mapping.queue);
    let strategy = mapping.and_then(|m| m.strategy).unwrap_or(request.strategy);
    let of = match strategy {
        Strategy::Cdc => Derivation::Changes,
        Strategy::TransactionalCdc | Strategy::Events => Derivation::Transactions,
        Strategy::Mirror if is_queue && is_root && request.kind != Kind::Copy => Derivation::Queue,
        Strategy::Mirror => return Ok(()),
    };
    if request.kind == Kind::Copy {
        let message = "a copy has no changes, so it can fill no change table or stream of events";
        return Err(Error::new(ErrorKind::Invalid, message)
            .with_next_step("take another kind, or the strategy \"mirror\" and a database")
            .of_setting(request.setting("kind")));
    } else if of == Derivation::Queue {
        check_queue(schema, request, table)?;
    } else if strategy != Strategy::Events && mapping.is_none_or(|mapping| mapping.target.is_none())
    {
        schema.name.push_str("_cdc");
    }
    super::layout::check_names(schema, of).map_err(|error| {
        let is_it = |other| mapping.is_some_and(|own| own == other);
        let mapping = request.mappings.iter().position(is_it);
        let key = if mapping.is_some() {
            "table"
        } else {
            "strategy"
        };
        error.of_setting(Setting {
            mapping,
            ..request.setting(key)
        })
    })?;
    let hidden = state_name(&schema.name);
    schema.indexes.clear();
    schema.hints.role = Role::State {
        of,
        name: std::mem::replace(&mut schema.name, hidden),
        namespace: schema.namespace.take(),
    };
    Ok(())
}

fn check_queue(schema: &Schema, request: &Request, table: &Table) -> Result<()> {
    let (fault, next_step) = if !request.allow_queue_file {
        (
            "whose records get other keys on the target than they have at the source",
            "set allow_queue_file = true in the request, or leave that table out",
        )
    } else if schema.key.is_empty() {
        (
            "but has no key by which a dequeue could name its record",
            "give it a primary key at the source",
        )
    } else {
        return Ok(());
    };
    let message = format!("{} is a queue file, {fault}", cited(&table.name));
    Err(Error::new(ErrorKind::Invalid, message)
        .with_next_step(next_step)
        .of_setting(request.setting("allow_queue_file")))
}

/// The name of a derived table's state table.
pub(crate) fn state_name(derived: &str) -> String {
    let kept = derived.chars().filter(char::is_ascii_alphanumeric);
    let kept: String = kept.take(KEPT_NAME_BYTES).collect();
    let checksum = crc32fast::hash(derived.as_bytes());
    format!("_tapline_state_{kept}_{checksum:08x}")
}
