//! How far a scan has come.

use tapline::Position;

/// What follows the rows just read.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Chunk {
    /// More rows.
    More,
    /// Nothing: the table has been read.
    Last(Span),
    /// The table was altered or dropped meanwhile, so this scan is void.
    Redefined,
}

/// The part of the journal within which a table was read.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Span {
    /// The rows show every transaction up to here.
    pub start: Position,
    /// The rows show no transaction after this.
    pub end: Position,
}
