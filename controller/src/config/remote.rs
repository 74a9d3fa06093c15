//! What a deploy from the network may not do.
//!
//! The token lets its holder direct replication. It does not make them the controller's user: they
//! may not run code on its machine, have its secrets sent elsewhere, or write where they like.

use std::path::{Path, PathBuf};

use tapline_consumer::connect::mysql::MysqlUrl;
use tapline_consumer::connect::postgres::PostgresUrl;
use tapline_consumer::{NatsUrl, SourceUrl, TargetUrl};
use toml::{Table, Value};

use super::endpoint::with_password;
use super::{Document, Endpoint, real_path};
use crate::failure::{Failure, Kind, Result};

/// Reads nothing that `new` refers to, so that no error tells what the machine holds.
pub fn refuse_excess(
    new: &Document,
    deployed: &Document,
    folder: &Path,
    state: &Path,
) -> Result<()> {
    super::parse(new)?;
    let refuse = |path: &[&str], what: &str| {
        let failure = Failure::new(Kind::Forbidden, format!("a remote deploy cannot {what}"))
            .with_next_step("deploy this on the controller's machine; later deploys may keep it");
        Err(new.at(path, failure))
    };

    // The rules go by keys, so they must see all that the configuration will hold. That is read by
    // serde, which also takes a list of values for a section.
    let (Ok(after), before) = (new.text.parse::<Table>(), deployed.table()) else {
        return refuse(&[], "hold a key or a number that TOML has no room for");
    };
    for group in ["sources", "targets", "requests"] {
        if let Some((name, _)) = sections(&after, group).find(|(_, it)| !it.is_table()) {
            return refuse(&[group, name], KEYLESS);
        }
    }
    if !receivers(&after).iter().all(Value::is_table) {
        return refuse(&["alerts"], KEYLESS);
    }

    for (name, request) in sections(&after, "requests") {
        let old = || before.get("requests")?.get(name)?.get("exit");
        if request.get("exit").is_some_and(|exit| Some(exit) != old()) {
            return refuse(&["requests", name, "exit"], "add or alter a user exit");
        }
    }
    for (index, receiver) in receivers(&after).iter().enumerate() {
        let path = ["alerts", &index.to_string()];
        if receivers(&before).contains(receiver) {
            continue;
        } else if receiver.get("command").is_some() {
            return refuse(&path, "add or alter an alert command");
        } else if receiver.get("webhook").is_some_and(Value::is_table) {
            return refuse(&path, SECRETS);
        }
    }
    if after
        .get("http")
        .is_some_and(|http| Some(http) != before.get("http"))
    {
        return refuse(&["http"], "alter [http]");
    }

    let files = ["sources", "targets"].map(|group| sections(&before, group));
    let files = (files.into_iter().flatten()).filter_map(|(_, section)| file(section, folder));
    let beside = Vec::from_iter(files.filter_map(|file| Some(file.parent()?.to_owned())));
    let may_use = |file: &Path| {
        // The folder itself, once deployed, would have all its neighbours beside it.
        let is_inside = file.parent().is_some_and(|it| it.starts_with(folder));
        let is_beside = beside.iter().any(|it| file.parent() == Some(it));
        let is_hidden = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b".");
        let own_part = file
            .strip_prefix(folder)
            .ok()
            .or(file.file_name().map(Path::new));
        (is_inside || is_beside)
            && !file.iter().any(|part| part == "..")
            && !file.starts_with(real_path(state))
            && !own_part.is_some_and(|part| part.iter().any(is_hidden))
    };
    for group in ["sources", "targets"] {
        for (name, section) in sections(&after, group) {
            let login = |section: &Value| ["url", "password"].map(|key| section.get(key).cloned());
            if sections(&before, group).any(|(_, old)| login(old) == login(section)) {
                continue;
            }
            let what = match file(section, folder) {
                _ if login(section).iter().flatten().any(Value::is_table) => SECRETS,
                Some(file) if !may_use(&file) => {
                    "add a file that is hidden, or neither under the configuration's folder nor \
                     beside a deployed one"
                }
                Some(file) if group == "targets" && !is_named_as_data(&file) => {
                    "add a target file whose name does not end in .db, .sqlite, .sqlite3, .jsonl \
                     or .ndjson"
                }
                None if borrows_credentials(section) => {
                    "add a server that would be sent this machine's passwords or keys, or be \
                     reached by a socket"
                }
                _ => continue,
            };
            return refuse(&[group, name], what);
        }
    }
    Ok(())
}

const KEYLESS: &str = "write a section as a list, without its keys";
const SECRETS: &str = "add or alter what takes a secret from the environment or a file";

/// A target holds text of the deployer's choice, so it must not pass for a script or for settings.
fn is_named_as_data(file: &Path) -> bool {
    let endings = ["db", "sqlite", "sqlite3", "jsonl", "ndjson"];
    (file.extension()).is_some_and(|its| endings.iter().any(|it| its.eq_ignore_ascii_case(it)))
}

fn sections<'a>(
    all: &'a Table,
    group: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    all.get(group)
        .and_then(Value::as_table)
        .into_iter()
        .flatten()
}

fn receivers(all: &Table) -> &[Value] {
    all.get("alerts")
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

fn url(section: &Value) -> Option<&str> {
    Some(section.get("url")?.as_str()?.trim())
}

fn file(section: &Value, folder: &Path) -> Option<PathBuf> {
    let url = url(section).filter(|url| !PostgresUrl::is_one(url) && !MysqlUrl::is_one(url))?;
    let as_source = || url.parse::<SourceUrl>().ok()?.file().cloned();
    let as_target = || url.parse::<TargetUrl>().ok()?.file().cloned();
    Some(real_path(&folder.join(as_source().or_else(as_target)?)))
}

fn borrows_credentials(section: &Value) -> bool {
    let url = url(section).unwrap_or_default();
    let url = match section.get("password").and_then(Value::as_str) {
        Some(password) => &with_password(url, password),
        None => url,
    };
    PostgresUrl::borrows_credentials(url)
        || MysqlUrl::borrows_credentials(url)
        || NatsUrl::borrows_credentials(url)
}
