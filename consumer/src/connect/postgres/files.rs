//! libpq's password file and service files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::url::{Host, PostgresUrl, default_socket_folder};
use crate::{Error, ErrorKind, Result, cited};

pub(super) fn in_home(name: &str) -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(name))
}

/// The parameters of a service, from the first file that has it.
pub(super) fn service(name: &str) -> Result<Vec<(String, String)>> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let own = variable("PGSERVICEFILE").or_else(|| in_home(".pg_service.conf"));
    let system = variable("PGSYSCONFDIR").unwrap_or_else(|| "/etc/postgresql-common".into());
    let files: Vec<_> = own
        .into_iter()
        .chain([system.join("pg_service.conf")])
        .collect();
    for file in &files {
        let text = read(file).unwrap_or_default();
        let mut lines = (1..).zip(text.lines().map(str::trim));
        if !lines.any(|(_, line)| line.starts_with(&format!("[{name}]"))) {
            continue;
        }
        let section = lines.take_while(|(_, line)| !line.starts_with('['));
        let settings = section.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let setting = |(number, line): (usize, &str)| match line.split_once('=') {
            Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
            None => {
                let message = format!("line {number} of {} is no setting", file.display());
                Err(Error::new(ErrorKind::Invalid, message).with_next_step("write NAME=VALUE"))
            }
        };
        return settings.map(setting).collect();
    }
    let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    let message = format!(
        "the service {} is not in {}",
        cited(name),
        files.join(" or ")
    );
    Err(Error::new(ErrorKind::Invalid, message)
        .with_next_step("add it, or name its file with PGSERVICEFILE"))
}

/// Read for each connection, so that a password can be changed while tapline runs.
pub(super) fn password(url: &PostgresUrl, host: &Host) -> Option<String> {
    let file = url.get("passfile").map(PathBuf::from);
    let file = file.or_else(|| in_home(".pgpass"))?;
    if file.metadata().ok().filter(|found| found.is_file())?.mode() & 0o077 != 0 {
        let file = file.display();
        log::warn!("the password file {file} is not used, since others can read it: chmod 600 it");
        return None;
    }
    let name = match host.name == default_socket_folder() {
        true => "localhost",
        false => &host.name,
    };
    let wanted = [name, &host.port.to_string(), &url.database, &url.user];
    let text = read(&file)?;
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.map(fields).find_map(|fields| {
        let matches = |(field, wanted): (&String, &&str)| field == "*" || field == wanted;
        let password = fields.get(wanted.len())?;
        fields
            .iter()
            .zip(&wanted)
            .all(matches)
            .then(|| password.clone())
    })
}

/// Splits at colons. A backslash makes the next character plain.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

fn read(file: &Path) -> Option<String> {
    let bytes = std::fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    Some(text.trim_start_matches('\u{feff}').to_owned())
}
