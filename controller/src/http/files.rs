//! What the server keeps in the controller's state folder, where its own client finds it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;

use crate::console::shell_word;
use crate::failure::{Failure, Result};
use crate::text_file;

pub const TOKEN: &str = "token";
pub const READ_TOKEN: &str = "read-token";
/// Where it listens on TCP, or last did.
pub const URL: &str = "url";

const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;
const MAX_TOKEN_FILE_BYTES: usize = 4096;

/// A socket's path may have only 107 bytes, so it is reached through a descriptor of its folder.
pub struct SocketPath(File);

impl SocketPath {
    pub fn of(state: &Path) -> io::Result<Self> {
        File::open(state).map(Self)
    }

    /// Valid while `self` lives.
    pub fn get(&self) -> PathBuf {
        format!("/proc/self/fd/{}/socket", self.0.as_raw_fd()).into()
    }
}

pub struct Token(String);

impl Token {
    /// The server's own: made if it is missing, refused if others can get at it.
    pub fn keep(path: &Path) -> Result<Self> {
        let shown = path.display();
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let mut random = [0; 32];
                getrandom::fill(&mut random).expect("the kernel gives random bytes");
                write_private(path, &hex::encode(random))?;
            }
            Ok(metadata) if metadata.permissions().mode() & 0o077 != 0 => {
                let message = format!("other users have access to the token in {shown}");
                return Err(Failure::invalid(message).with_next_step(format!(
                    "remove the file to get a new token, or chmod 600 {}",
                    shell_word(shown)
                )));
            }
            _ => {}
        }
        Self::read(path)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let file = text_file::read(path, MAX_TOKEN_FILE_BYTES).map_err(|error| {
            Failure::io(&format!("read the token in {}", path.display()), &error)
                .with_next_step("check the file's name and its owner")
        })?;
        Self::parse(&file.text, &path.to_string_lossy())
    }

    pub fn parse(text: &str, place: &str) -> Result<Self> {
        let text = text.trim();
        if TOKEN_LENGTHS.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Ok(Self(text.to_owned()));
        }
        let (least, most) = TOKEN_LENGTHS.into_inner();
        let advice = format!("put there one word of {least} to {most} ASCII characters");
        Err(Failure::invalid(format!("{place} does not hold a token")).with_next_step(advice))
    }

    pub fn matches(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.as_bytes()).into()
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

/// One line, in a file that only its owner can read, whole or not at all.
pub fn write_private(path: &Path, line: &str) -> Result<()> {
    let write = || {
        let mut file = NamedTempFile::new_in(path.parent().expect("it is in the state folder"))?;
        writeln!(file, "{line}")?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|error| Failure::io(&format!("write {}", path.display()), &error))
}
