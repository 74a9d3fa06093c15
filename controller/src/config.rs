//! What the controller is asked to run.

use tapline_consumer::{Options, SourceUrl, TargetUrl};

pub struct Config {
    pub requests: Vec<Request>,
}

/// One source's tables, replicated to one target.
pub struct Request {
    pub source: SourceUrl,
    pub target: TargetUrl,
    pub options: Options,
}
