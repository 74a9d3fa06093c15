//! Compiles the C programs in `c/`, runs them on the built library, and reads back their journals.

mod abi;
mod guest;
mod ledger;
mod program;
mod transcript;
