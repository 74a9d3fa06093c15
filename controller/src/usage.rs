//! Errors in the command line, which quote no password.

use clap::error::{ContextKind, ContextValue};

/// A URL in the wrong place is shown by its scheme alone.
pub fn exit(mut error: clap::Error) -> ! {
    for kind in [
        ContextKind::InvalidArg,
        ContextKind::InvalidValue,
        ContextKind::InvalidSubcommand,
    ] {
        if let Some(ContextValue::String(word)) = error.get(kind)
            && let Some((scheme, _)) = word.split_once("://")
        {
            error.insert(kind, ContextValue::String(format!("{scheme}://...")));
        }
    }
    error.exit()
}
