//! How a table stands that is intact, but not at the source's checkpoint.

use std::fmt::{self, Display};

use tapline::Position;

/// A target stores it as the text that it displays.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Standing {
    /// It holds every transaction up to here, and the journal keeps the rest for it.
    Behind(Position),
    /// The same, and it stays there until it is resumed, for this reason.
    Offline(Position, String),
    /// It is a finished copy.
    Copied,
    /// Its backlog was dropped, and it waits to be reloaded.
    Discarded,
    /// No request takes it any more. It has had no change after this position, if one is known.
    Left(Option<Position>),
}

impl Standing {
    /// From where it can catch up.
    pub fn position(&self) -> Option<Position> {
        match self {
            Self::Behind(position) | Self::Offline(position, _) => Some(*position),
            Self::Copied | Self::Discarded | Self::Left(_) => None,
        }
    }

    /// `None` for any other text than a standing's.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let words = Vec::from_iter(text.splitn(4, ' '));
        Some(match words[..] {
            ["behind", "at", position] => Self::Behind(position.parse().ok()?),
            ["offline", "at", position, reason] => {
                let reason = reason.strip_prefix('(')?.strip_suffix(')')?;
                Self::Offline(position.parse().ok()?, reason.to_owned())
            }
            ["copied"] => Self::Copied,
            ["discarded"] => Self::Discarded,
            ["left", "out"] => Self::Left(None),
            ["left", "out", "at", position] => Self::Left(Some(position.parse().ok()?)),
            _ => return None,
        })
    }
}

impl Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Behind(position) => write!(f, "behind at {position}"),
            Self::Offline(position, reason) => write!(f, "offline at {position} ({reason})"),
            Self::Copied => f.write_str("copied"),
            Self::Discarded => f.write_str("discarded"),
            Self::Left(None) => f.write_str("left out"),
            Self::Left(Some(position)) => write!(f, "left out at {position}"),
        }
    }
}

/// A new standing for some held tables.
#[derive(Clone, Debug)]
pub struct Stand {
    /// Their names on the target.
    pub tables: std::sync::Arc<[String]>,
    /// What they must have now, unless the target keeps a second consumer out by other means.
    pub from: Option<Standing>,
    /// `None` makes them current.
    pub to: Option<Standing>,
}
