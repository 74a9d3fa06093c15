//! The consumer: applies the transactions of a journal to a target, exactly once and in order.
//!
//! In [`replicate`], one thread reads the journal, decodes its changes into rows and plans them as
//! sets. Another applies those sets to the [`Target`](target::Target), many whole transactions to a
//! commit. Tables are loaded beside these two, and join them once they are exact.

mod apply;
pub mod backlog;
pub mod beginning;
mod change_event;
mod changes;
mod collision;
mod condition;
pub mod connect;
pub mod decode;
mod derived;
mod encoding;
mod error;
mod event;
mod feed;
mod follower;
mod hand_over;
mod history;
pub mod initial_state;
pub mod journal;
mod load;
pub mod map;
#[allow(unsafe_code)]
mod memory;
mod nats;
mod pins;
mod pipeline;
mod plan;
mod progress;
mod quoting;
mod relay;
pub mod request;
mod schema;
pub mod selection;
pub mod sequence;
mod session;
pub mod set_aside;
pub mod source;
mod span;
mod spool;
pub mod statistics;
mod steering;
mod stop;
mod stream;
mod subscription;
pub mod target;
mod threads;
mod url;
mod value;
pub mod verify;

pub use change_event::{ChangeEvent, EventTable, Image, Operation};
pub use changes::{Action, Changes, Row};
pub use error::{Error, ErrorKind, Result, Stage};
pub use event::{Event, Reason};
pub use follower::Follower;
pub use journal::Journal;
pub use map::Mapper;
pub use nats::NatsUrl;
pub use pipeline::{Options, Outcome, Planned, check, replicate, replicate_to, replicate_with};
pub use progress::board::{Link, LoadReport, Message, Phase, TableReport};
pub use progress::{Counters, Loading, Progress};
pub use quoting::shell_word;
pub use relay::{RelayOptions, relay};
pub use request::{
    Create, Kind, OnCollision, OnError, Request, Setting, Strategy, TableMapping, UserExit,
};
pub use schema::shape::Shape;
pub use schema::{Column, ColumnType, Derivation, Hints, Index, LeftOut, Role, Schema, Storage};
pub use steering::Steering;
pub use stop::Stop;
pub use stream::Stamp;
pub use tapline::{Position, cited};
pub use target::sink::Sink;
pub use url::{SourceUrl, TargetUrl};
pub use value::{Date, Decimal, Time, Value};
