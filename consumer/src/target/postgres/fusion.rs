//! Makes one statement of a small transaction, with its guards, its counts and its position.
//!
//! The server's work for each statement, and its answer to each, take longer than a row does.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use tokio_postgres::Statement;

use super::prepared::{Call, Prepared, Role, no_row_provided, result_types};
use crate::Result;
use crate::connect::postgres::Connection;

/// To go from separate statements to fused ones, or back, costs a round trip. So fusing begins only
/// after so many transactions in a row have been fit for it.
const STREAK: u32 = 8;
/// Each mix of statements is planned by itself, and takes the server's memory.
const MAX_MIXES: usize = 128;

#[derive(Default)]
pub(super) struct Fusion {
    /// By the addresses of their parts.
    mixes: HashMap<Vec<usize>, Mix>,
    streak: u32,
}

struct Mix {
    /// `None` if the server would not have it.
    statement: Option<Statement>,
    /// While these are kept, no other gets one of their addresses.
    parts: Vec<Weak<Prepared>>,
}

impl Fusion {
    /// Is told of every commit, with its calls if they are all of the transaction. The statement
    /// takes their parameters, in order.
    pub fn statement(
        &mut self,
        connection: &Connection,
        calls: Option<&[Call]>,
    ) -> Result<Option<Statement>> {
        let streak = std::mem::take(&mut self.streak);
        let Some(calls) = calls.filter(|calls| are_independent(calls)) else {
            return Ok(None);
        };
        if streak < STREAK {
            self.streak = streak + 1;
            return Ok(None);
        }
        let parts = || calls.iter().map(|call| &call.prepared);
        let key = Vec::from_iter(parts().map(|part| Arc::as_ptr(part).addr()));
        if !self.mixes.contains_key(&key) && self.has_room() {
            let (sql, types) = fuse(calls);
            let statement = connection.wait(connection.client().prepare(&sql))?.ok();
            let mix = Mix {
                statement: statement.filter(|statement| result_types(statement) == types),
                parts: parts().map(Arc::downgrade).collect(),
            };
            self.mixes.insert(key.clone(), mix);
        }
        let statement = self.mixes.get(&key).and_then(|mix| mix.statement.clone());
        self.streak = statement.as_ref().map_or(0, |_| STREAK);
        Ok(statement)
    }

    fn has_room(&mut self) -> bool {
        let is_in_use = |mix: &Mix| mix.parts.iter().all(|part| part.strong_count() > 0);
        self.mixes.retain(|_, mix| is_in_use(mix));
        self.mixes.len() < MAX_MIXES
    }
}

/// The parts of one statement run in no order, and none sees what another does.
fn are_independent(calls: &[Call]) -> bool {
    let mut written = Vec::new();
    calls.iter().all(|call| match &call.prepared.role {
        Role::Guard(_) => true,
        Role::Write { path, .. } if !written.contains(&path) => {
            written.push(path);
            call.expected_rows.is_none()
        }
        _ => false,
    })
}

/// The statement, and the types that its result must have.
fn fuse(calls: &[Call]) -> (String, Vec<(u32, i32)>) {
    let (mut writes, mut conditions) = (Vec::new(), Vec::new());
    let (mut results, mut types, mut parameters) = (Vec::new(), Vec::new(), 0);
    for call in calls {
        let earlier = parameters;
        parameters += call.parameters.len();
        match &call.prepared.role {
            Role::Guard(guard) => {
                results.push(&*guard.results);
                types.extend(&guard.types);
                conditions.push(guard.is_same.clone());
            }
            Role::Write {
                sql, is_counted, ..
            } => {
                let (name, sql) = (format!("w{}", writes.len()), renumbered(sql, earlier));
                writes.push(format!("{name} AS ({sql} RETURNING 1)"));
                let count = format!("(SELECT count(*) FROM {name}) = ${parameters}::bigint");
                conditions.extend(is_counted.then_some(count));
            }
            Role::Solitary => unreachable!("the calls are independent"),
        }
    }
    let (writes, results) = (writes.join(", "), results.join(", "));
    let check = no_row_provided(&conditions.join(" AND "));
    (format!("WITH {writes} SELECT {results} {check}"), types)
}

/// Adds to the number of each parameter. The statement has no text but its quoted names.
fn renumbered(sql: &str, earlier: usize) -> String {
    let renumber = |(place, part): (usize, &str)| {
        if place % 2 == 1 {
            return part.to_owned();
        }
        let mut pieces = part.split('$');
        let mut part = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let number: usize = piece[..piece.len() - rest.len()].parse().unwrap_or(0);
            part += &format!("${}{rest}", earlier + number);
        }
        part
    };
    Vec::from_iter(sql.split('"').enumerate().map(renumber)).join("\"")
}
