//! Standard output, which can take nothing back.

use std::fs::{DirBuilder, File};
use std::hash::Hasher;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use super::Outlet;
use crate::{Error, ErrorKind, Result};

/// A descriptor of its own, since the standard library's would search all output for line ends.
#[derive(Default)]
pub(super) struct StandardOutput(Option<File>);

impl StandardOutput {
    fn file(&self) -> &File {
        self.0.as_ref().expect("`resume` is called first")
    }
}

impl Outlet for StandardOutput {
    fn name(&self) -> String {
        "jsonl:-".to_owned()
    }

    fn state_file(&self, source: &str) -> Result<PathBuf> {
        let unusable = |cause: String| {
            let message = format!("cannot keep the position of jsonl:-: {cause}");
            Error::new(ErrorKind::Target, message)
                .with_next_step("set XDG_STATE_HOME to a folder that you may write to")
        };
        let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let folder = (given.filter(|folder| folder.is_absolute()))
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
            .ok_or_else(|| unusable("there is no home folder".to_owned()))?
            .join("tapline");
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder);
        made.map_err(|error| unusable(format!("{}: {error}", folder.display())))?;
        let mut hasher = siphasher::sip::SipHasher13::new();
        hasher.write(source.as_bytes());
        Ok(folder.join(format!("stdout-{:016x}.state", hasher.finish())))
    }

    fn resume(&mut self, bookmark: Option<&str>) -> Result<()> {
        if bookmark.is_none() {
            log::warn!(
                "from now on the journal keeps every change for jsonl:-, and holds the source up \
                 once it is full. When you are done: tapline journal forget SOURCE jsonl:-"
            );
        }
        let descriptor = io::stdout().as_fd().try_clone_to_owned();
        self.0 = Some(descriptor.map_err(failure)?.into());
        Ok(())
    }

    fn append(&mut self, lines: &[u8]) -> Result<()> {
        self.file().write_all(lines).map_err(failure)
    }

    fn commit(&mut self) -> Result<String> {
        if self.file().metadata().map_err(failure)?.is_file() {
            self.file().sync_data().map_err(failure)?;
        }
        Ok(String::new())
    }
}

fn failure(error: io::Error) -> Error {
    let message = format!("cannot write to standard output: {error}");
    match error.kind() {
        io::ErrorKind::BrokenPipe => Error::new(ErrorKind::Closed, message),
        _ => Error::new(ErrorKind::Io, message)
            .with_next_step("remove the cause, then run this again; the last events come again"),
    }
}
