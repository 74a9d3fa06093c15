//! From a source's or a target's section to its URL.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use tapline_consumer::{SourceUrl, TargetUrl};
use toml::Spanned;

use super::{Problem, Secret};

/// A source's URL or a target's.
pub trait Endpoint: FromStr<Err = tapline_consumer::Error> + ToString {
    fn file(&mut self) -> Option<&mut PathBuf>;

    /// Takes its relative paths to be in `folder`.
    fn anchor(&mut self, folder: &Path) {
        self.file()
            .into_iter()
            .for_each(|path| *path = folder.join(&*path));
    }

    /// The same for two URLs that plainly name one database, as a source or as a target.
    fn identity(&self) -> String {
        let shown = self.to_string();
        match shown.split_once(':') {
            Some(("sqlite" | "journal" | "jsonl", path)) => {
                real_path(Path::new(path)).display().to_string()
            }
            _ => shown.rsplit('@').next().unwrap_or_default().to_owned(),
        }
    }
}

impl Endpoint for SourceUrl {
    fn anchor(&mut self, folder: &Path) {
        match self {
            Self::Sqlite(path) | Self::Journal(path) => *path = folder.join(&*path),
            Self::Nats(url) => url.anchor(folder),
            Self::Postgres(_) => {}
        }
    }

    fn file(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Sqlite(path) | Self::Journal(path) => Some(path),
            Self::Postgres(_) | Self::Nats(_) => None,
        }
    }
}

impl Endpoint for TargetUrl {
    fn file(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Sqlite(path) | Self::Jsonl(path) => Some(path),
            Self::Postgres(_) | Self::Mysql(_) | Self::StandardOutput => None,
        }
    }
}

/// With links followed, as far as the path exists.
pub fn real_path(path: &Path) -> PathBuf {
    let in_real_folder = || Some(real_path(path.parent()?).join(path.file_name()?));
    (path.canonicalize().ok())
        .or_else(in_real_folder)
        .unwrap_or_else(|| path.to_owned())
}

pub(super) fn resolve<U: Endpoint>(
    url: &Spanned<Secret>,
    password: Option<&Spanned<Secret>>,
    folder: &Path,
) -> Result<U, Problem> {
    let read = |secret: &Spanned<Secret>| {
        secret.get_ref().read(folder).map_err(|why| {
            Problem::new(secret.span(), why)
                .with_next_step("provide it to the process that reads the configuration")
        })
    };
    let parse = |text: &str| {
        text.parse::<U>().map_err(|error| {
            // The parser quotes a text that has no scheme, which may be a password.
            let message = match text.contains(':') {
                true => error.to_string(),
                false => "this URL does not say what kind it is".to_owned(),
            };
            Problem::new(url.span(), message)
                .with_next_step(error.next_step().unwrap_or("correct the URL"))
        })
    };
    let text = read(url)?;
    let mut endpoint = parse(text.trim())?;
    match password {
        Some(password) if endpoint.file().is_some() => {
            return Err(Problem::new(password.span(), "a file takes no password")
                .with_next_step("remove it"));
        }
        Some(password) => endpoint = parse(&with_password(text.trim(), &read(password)?))?,
        None => {}
    }
    endpoint.anchor(folder);
    Ok(endpoint)
}

/// The last parameter overrides any other password, in every kind of server URL.
pub(super) fn with_password(url: &str, password: &str) -> String {
    let escaped: String = password
        .bytes()
        .map(|byte| format!("%{byte:02X}"))
        .collect();
    let after_login = url.rsplit('@').next().unwrap_or(url);
    let separator = if after_login.contains('?') { '&' } else { '?' };
    format!("{url}{separator}password={escaped}")
}
