//! An exit's library, loaded and found to be of this ABI.

use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use super::ffi::{Functions, Opened};
use crate::statistics::ExitWork;
use crate::{Error, ErrorKind, Result, UserExit};

#[derive(Debug)]
pub(in crate::map) struct Library {
    pub(super) name: String,
    pub(super) functions: Arc<Functions>,
    argument: CString,
    pub(super) work: OnceLock<Arc<ExitWork>>,
}

impl Library {
    /// Opens it once too, so that it can refuse its argument.
    pub fn load(exit: &UserExit) -> Result<Arc<Self>> {
        let name = exit.library.display().to_string();
        let refusal = |cause: String| {
            Error::new(
                ErrorKind::Invalid,
                format!("cannot use the exit {name}: {cause}"),
            )
        };
        // A bare name would be looked for among the system's libraries.
        let path = exit.library.canonicalize().map_err(|error| {
            refusal(error.to_string()).with_next_step("give the path of a shared library")
        })?;
        let functions = Functions::load(&path).map_err(|cause| {
            refusal(cause).with_next_step("build it with the tapline_exit.h of this version")
        })?;
        let argument = CString::new(exit.argument.as_str());
        let library = Self {
            argument: argument.map_err(|_| refusal("its argument has a zero byte".into()))?,
            name,
            functions: Arc::new(functions),
            work: OnceLock::new(),
        };
        library.open().map(drop).map(|()| Arc::new(library))
    }

    pub(super) fn open(&self) -> Result<Opened> {
        Opened::new(&self.functions, &self.argument).map_err(|answer| {
            let message = format!("the exit {} did not open: {}", self.name, answer.reason());
            Error::new(ErrorKind::Exit, message).with_next_step("check its `argument`")
        })
    }

    pub fn count_in(&self, work: Arc<ExitWork>) {
        self.work.get_or_init(|| work);
    }
}
