//! The differences between two configurations, with no secret in them.

use std::collections::BTreeSet;

use toml::{Table, Value};

use crate::config::{Config, Document};
use crate::console::{cited, shell_word};
use crate::protocol::{Action, Change, Reply};

/// Values of these keys may be secrets, so only the keys are shown.
const HIDDEN: [&str; 5] = ["url", "password", "argument", "webhook", "command"];

/// `running` is `deployed` with its secrets, if those could be read.
pub fn changes(deployed: &Document, running: Option<&Config>, new: &Config) -> Reply {
    let [before, after] = [deployed, &new.document].map(Document::table);
    let mut reply = Reply::default();
    for group in ["sources", "targets", "requests"] {
        let [before, after] = [&before, &after].map(|all| all.get(group));
        for name in keys(before, after) {
            let [before, after] = [before, after].map(|all| all?.get(name));
            let mut change = section(format!("{group}.{name}"), before, after);
            if let Some(line) = connection(group, name, running, new) {
                change
                    .details
                    .retain(|it| !it.starts_with("url") && !it.starts_with("password"));
                change.details.insert(0, line);
            }
            reply.changes.extend(worth_telling(change));
        }
    }
    for name in ["controller", "http", "monitor", "alerts"] {
        let mut change = section(name.to_owned(), before.get(name), after.get(name));
        let has_new_secret = name == "alerts" && running.is_some_and(|it| it.alerts != new.alerts);
        if change.details.is_empty() && has_new_secret {
            change.details.push("a secret has changed".to_owned());
        }
        reply.changes.extend(worth_telling(change));
    }
    if running.is_some() && before.get("http") != after.get("http") {
        let warning = "[http] is read from the controller's own file, when it starts";
        reply.warnings.push(warning.to_owned());
    }
    let is_used = |config: &Config, name| config.requests.values().any(|it| it.source == name);
    for (name, url) in running.iter().flat_map(|it| &it.sources) {
        let is_kept = new
            .sources
            .iter()
            .any(|(name, it)| it == url && is_used(new, name.clone()));
        let was_used = running.is_some_and(|it| is_used(it, name.clone()));
        if was_used && !is_kept && !is_used(new, name.clone()) {
            reply.warnings.push(format!(
                "no request is left for {name}, but it is captured until: tapline capture remove {}", shell_word(url), name = cited(name)));
        }
    }
    reply
}

fn worth_telling(change: Change) -> Option<Change> {
    (change.action != Action::Alter || !change.details.is_empty()).then_some(change)
}

/// A URL as it resolves, since a secret can change while the file does not.
fn connection(group: &str, name: &str, old: Option<&Config>, new: &Config) -> Option<String> {
    match group {
        "sources" => url(
            old.and_then(|it| it.sources.get(name)),
            new.sources.get(name)?,
        ),
        "targets" => {
            let old = old.and_then(|it| it.targets.get(name));
            url(old.map(|it| &it.url), &new.targets.get(name)?.url)
        }
        _ => None,
    }
}

fn url<U: PartialEq + std::fmt::Display>(old: Option<&U>, new: &U) -> Option<String> {
    match old {
        None => Some(format!("url = {new}")),
        Some(old) if old == new => None,
        Some(old) if old.to_string() != new.to_string() => Some(format!("url: {old} -> {new}")),
        Some(_) => Some("the password or another setting of the connection has changed".to_owned()),
    }
}

fn section(section: String, before: Option<&Value>, after: Option<&Value>) -> Change {
    let action = match (before, after) {
        (None, Some(_)) => Action::Add,
        (Some(_), None) => Action::Remove,
        _ => Action::Alter,
    };
    let mut details = Vec::new();
    if action != Action::Remove {
        describe(&mut Vec::new(), before, after, &mut details);
    }
    Change {
        action,
        section,
        details,
    }
}

fn describe(
    path: &mut Vec<String>,
    before: Option<&Value>,
    after: Option<&Value>,
    lines: &mut Vec<String>,
) {
    if before == after {
        return;
    }
    let is_hidden = path
        .last()
        .is_some_and(|key| HIDDEN.contains(&key.as_str()));
    let [old, new] = [before, after].map(|value| value.map_or(Some(Table::new()), members));
    if let (Some(old), Some(new), false) = (old, new, is_hidden) {
        for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            path.push(key.clone());
            describe(path, old.get(key), new.get(key), lines);
            path.pop();
        }
        return;
    }
    let name = path.join(".");
    lines.push(match (before, after) {
        (_, None) => format!("{name} is removed"),
        _ if is_hidden => format!("{name} is set"),
        (None, Some(after)) => format!("{name} = {after}"),
        (Some(before), Some(after)) if members(before).is_none() && members(after).is_none() => {
            format!("{name}: {before} -> {after}")
        }
        _ => format!("{name} has changed"),
    });
}

/// A section's keys, or repeated sections by their numbers.
fn members(value: &Value) -> Option<Table> {
    match value {
        Value::Table(table) => Some(table.clone()),
        Value::Array(list) if list.iter().any(Value::is_table) => Some(
            (1..)
                .map(|n: usize| n.to_string())
                .zip(list.iter().cloned())
                .collect(),
        ),
        _ => None,
    }
}

fn keys<'a>(before: Option<&'a Value>, after: Option<&'a Value>) -> BTreeSet<&'a String> {
    let tables = [before, after].into_iter().filter_map(|it| it?.as_table());
    tables.flat_map(Table::keys).collect()
}
