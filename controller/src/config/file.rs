//! `tapline.toml` as it is written. Nothing that it refers to has been read yet.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tapline_consumer::{
    Create, Kind, OnCollision, OnError, Request, Strategy, TableMapping, UserExit,
};
use toml::Spanned;

use super::values::Several;
use super::{Interval, Secret, alerts, http, monitor};

pub(super) type Named<T> = BTreeMap<Spanned<String>, T>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub controller: ControllerSection,
    pub http: http::Settings,
    pub monitor: monitor::Settings,
    pub alerts: Vec<Spanned<alerts::Receiver>>,
    pub sources: Named<SourceSection>,
    pub targets: Named<TargetSection>,
    pub requests: Named<RequestSection>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ControllerSection {
    pub state: Option<Spanned<String>>,
    pub statistics_interval: Option<Spanned<Interval>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SourceSection {
    pub url: Spanned<Secret>,
    pub password: Option<Spanned<Secret>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TargetSection {
    pub url: Spanned<Secret>,
    pub password: Option<Spanned<Secret>>,
    pub parallel: Option<Spanned<NonZeroUsize>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RequestSection {
    pub source: Spanned<String>,
    pub targets: Spanned<Vec<Spanned<String>>>,
    #[serde(default)]
    kind: Kind,
    pub tables: Option<Spanned<Vec<String>>>,
    schema: Option<String>,
    prefix: Option<String>,
    #[serde(default)]
    create: Create,
    #[serde(default)]
    defer_empty: bool,
    all_partitions: Option<bool>,
    #[serde(default)]
    allow_queue_file: bool,
    #[serde(default)]
    strategy: Strategy,
    #[serde(default)]
    on_collision: OnCollision,
    #[serde(default)]
    on_error: OnError,
    exit: Option<ExitSection>,
    #[serde(default)]
    table: BTreeMap<String, Several<MappingSection>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExitSection {
    library: PathBuf,
    #[serde(default)]
    argument: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct MappingSection {
    target: Option<String>,
    #[serde(rename = "where")]
    filter: Option<String>,
    strategy: Option<Strategy>,
    exclude: Vec<String>,
    rename: BTreeMap<String, String>,
    types: BTreeMap<String, String>,
    computed: Named<String>,
    queue: bool,
}

impl RequestSection {
    pub fn request(self, name: &str, folder: &Path) -> Request {
        let mappings = self.table.into_iter().flat_map(|(table, sections)| {
            (sections.0.into_iter()).map(move |section| section.mapping(table.clone()))
        });
        Request {
            name: name.to_owned(),
            kind: self.kind,
            tables: self.tables.map(Spanned::into_inner).unwrap_or_default(),
            schema: self.schema,
            prefix: self.prefix,
            create: self.create,
            defer_empty: self.defer_empty,
            all_partitions: (self.all_partitions).unwrap_or(Request::default().all_partitions),
            allow_queue_file: self.allow_queue_file,
            strategy: self.strategy,
            on_collision: self.on_collision,
            on_error: self.on_error,
            exit: self.exit.map(|exit| UserExit {
                library: folder.join(exit.library),
                argument: exit.argument,
            }),
            mappings: mappings.collect(),
        }
    }
}

impl MappingSection {
    fn mapping(self, table: String) -> TableMapping {
        // Columns are made in the order in which they are written.
        let mut computed = Vec::from_iter(self.computed);
        computed.sort_by_key(|(name, _)| name.span().start);
        TableMapping {
            table,
            target: self.target,
            filter: self.filter,
            strategy: self.strategy,
            exclude: self.exclude,
            rename: self.rename.into_iter().collect(),
            types: self.types.into_iter().collect(),
            computed: (computed.into_iter())
                .map(|(name, expression)| (name.into_inner(), expression))
                .collect(),
            queue: self.queue,
        }
    }
}
