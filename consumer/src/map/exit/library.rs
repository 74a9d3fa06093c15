//! An exit's library, loaded and found to be of this ABI.

use std::ffi::CString;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread::ThreadId;

use super::ffi::{Functions, Opened};
use super::instance::{ExitWork, Instance};
use crate::{Error, ErrorKind, Result, UserExit};

#[derive(Debug)]
pub(in crate::map) struct Library {
    pub(super) name: String,
    pub(super) functions: Arc<Functions>,
    argument: CString,
    instances: Mutex<Vec<(ThreadId, Weak<Instance>)>>,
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
            instances: Mutex::default(),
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

    /// The one that the calling thread's decoders share.
    #[cold]
    pub(super) fn instance(self: &Arc<Self>) -> Arc<Instance> {
        let mut instances = self
            .instances
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        instances.retain(|(_, instance)| instance.strong_count() > 0);
        let thread = std::thread::current().id();
        let own = instances.iter().find(|(owner, _)| *owner == thread);
        own.and_then(|(_, instance)| instance.upgrade())
            .unwrap_or_else(|| {
                let instance = Arc::new(Instance::new(Arc::clone(self)));
                instances.push((thread, Arc::downgrade(&instance)));
                instance
            })
    }
}
