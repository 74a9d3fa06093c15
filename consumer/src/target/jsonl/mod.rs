//! `jsonl:PATH` and `jsonl:-` as targets: one event a line, in Debezium's envelope.

mod envelope;
mod file;
mod stdout;
mod value;

use std::path::{Path, PathBuf};

use super::Target;
use super::sink::{Sink, SinkTarget};
use crate::{ChangeEvent, Result, Stop};
use envelope::Encoder;
use file::EventFile;
use stdout::StandardOutput;

/// Lines are written once they come to this much.
const BUFFER_BYTES: usize = 256 << 10;

/// Where the lines go. All but `append` is as in [`Sink`].
trait Outlet: Send + 'static {
    fn name(&self) -> String;
    fn state_file(&self, source: &str) -> Result<PathBuf>;
    fn resume(&mut self, bookmark: Option<&str>) -> Result<()>;
    fn append(&mut self, lines: &[u8]) -> Result<()>;
    fn commit(&mut self) -> Result<String>;
    fn settle(&mut self) {}
    fn abandon(&mut self) {}
}

struct JsonLines<O> {
    outlet: O,
    encoder: Encoder,
    lines: Vec<u8>,
}

/// Those who may read the file `source` may read a new file of events. Otherwise only its owner may.
pub(crate) fn file(path: &Path, source: Option<&Path>, stop: &Stop) -> Result<Box<dyn Target>> {
    let file = EventFile::new(path, source)?;
    let path = file.path().to_owned();
    Ok(target(file, Some(path), stop))
}

pub(crate) fn standard_output(stop: &Stop) -> Box<dyn Target> {
    target(StandardOutput::default(), None, stop)
}

fn target(outlet: impl Outlet, file: Option<PathBuf>, stop: &Stop) -> Box<dyn Target> {
    let sink = JsonLines {
        outlet,
        encoder: Encoder::default(),
        lines: Vec::new(),
    };
    Box::new(SinkTarget::new(Box::new(sink), file, stop))
}

impl<O: Outlet> JsonLines<O> {
    fn flush(&mut self) -> Result<()> {
        if !self.lines.is_empty() {
            self.outlet.append(&self.lines)?;
            self.lines.clear();
            self.lines.shrink_to(2 * BUFFER_BYTES);
        }
        Ok(())
    }
}

impl<O: Outlet> Sink for JsonLines<O> {
    fn name(&self) -> String {
        self.outlet.name()
    }

    fn state_file(&mut self, source: &str) -> Result<PathBuf> {
        self.encoder = Encoder::new(source);
        self.outlet.state_file(source)
    }

    fn resume(&mut self, bookmark: Option<&str>) -> Result<()> {
        self.lines.clear();
        self.encoder.forget();
        self.outlet.resume(bookmark)
    }

    #[inline]
    fn write(&mut self, event: &ChangeEvent<'_>) -> Result<()> {
        self.encoder.encode(event, &mut self.lines);
        match self.lines.len() >= BUFFER_BYTES {
            true => self.flush(),
            false => Ok(()),
        }
    }

    fn commit(&mut self) -> Result<String> {
        self.flush()?;
        self.outlet.commit()
    }

    fn settle(&mut self) {
        self.outlet.settle();
    }

    fn abandon(&mut self) {
        self.outlet.abandon();
    }
}
