//! The look at the live databases.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tapline_consumer::{ErrorKind, Mapper, Options, Planned, Stop, TargetUrl};
use tokio::sync::Semaphore;

use super::{KnownTable, cycle};
use crate::config::{Config, Job, Key};
use crate::console::{cited, counted};
use crate::failure::{Failure, Result};
use crate::protocol::Reply;
use crate::signals::blocking;

/// Each check is a thread and two connections.
const CHECKS_AT_ONCE: usize = 8;
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Rigour {
    Full,
    /// A database that is down gets a warning, and is checked by its consumer once it is back.
    WhatAnswers,
}

#[derive(Default)]
pub struct Findings {
    pub tables: BTreeMap<Key, Vec<KnownTable>>,
    pub warnings: Vec<String>,
}

pub async fn validate(config: Config) -> Result<Reply> {
    let config = Arc::new(config);
    let findings = check(&config, BTreeMap::new(), Rigour::Full).await?;
    let mut reply = Reply {
        warnings: findings.warnings,
        ..Reply::default()
    };
    for (key, tables) in &findings.tables {
        reply.say(format!("{key}: {}", counted(tables.len() as u64, "table")));
    }
    let requests = counted(config.requests.len() as u64, "request");
    reply.say(format!("{} is valid: {requests}", config.document.name));
    Ok(reply)
}

/// Consumers whose tables are `known` are not looked at. It reports all that it finds wrong.
pub async fn check(
    config: &Arc<Config>,
    known: BTreeMap<Key, Vec<KnownTable>>,
    rigour: Rigour,
) -> Result<Findings> {
    let mut jobs = config.jobs();
    jobs.retain(|key, _| !known.contains_key(key));
    let its_config = config.clone();
    blocking(move || Failure::of_all(unfit_requests(&its_config))).await?;

    let room = Arc::new(Semaphore::new(CHECKS_AT_ONCE));
    let start = |(key, job)| (key, tokio::spawn(look(job, room.clone())));
    let mut findings = Findings {
        tables: known,
        warnings: idle_sections(config),
    };
    let mut failures = Vec::new();
    for (key, task) in Vec::from_iter(jobs.into_iter().map(start)) {
        let looked = task.await;
        match looked.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            Ok(planned) => findings.add(key, planned),
            Err(error) if error.kind() == ErrorKind::Unavailable && rigour != Rigour::Full => {
                findings
                    .warnings
                    .push(format!("{key} was not checked: {error}"));
            }
            Err(error) => failures.push(locate(config, &key, error)),
        }
    }
    let (its_config, tables) = (config.clone(), findings.tables.clone());
    let cycle = blocking(move || cycle::find(&its_config, &tables)).await;
    let found = cycle.into_iter().chain(rivals(config, &findings.tables));
    Failure::of_all(found.chain(failures)).map(|()| findings)
}

/// What needs no database: expressions that do not parse, and exits that do not load.
fn unfit_requests(config: &Config) -> impl Iterator<Item = Failure> {
    config.requests.iter().filter_map(|(name, route)| {
        let error = Mapper::new(&route.request).err()?;
        Some(config.locate(error, &["requests", name]))
    })
}

async fn look(job: Job, room: Arc<Semaphore>) -> tapline_consumer::Result<Vec<Planned>> {
    let (_permit, stop) = (room.acquire().await, Stop::default());
    let options = Options {
        requests: job.requests,
        parallel: job.target.parallel,
        ..Options::default()
    };
    let its_stop = stop.clone();
    let looked = blocking(move || {
        tapline_consumer::check(&job.source, &job.target.url, &options, &its_stop)
    });
    let looked = tokio::time::timeout(PATIENCE, looked).await;
    stop.request();
    looked.unwrap_or_else(|_| {
        let message = format!("there was no answer in {} seconds", PATIENCE.as_secs());
        Err(tapline_consumer::Error::new(
            ErrorKind::Unavailable,
            message,
        ))
    })
}

fn locate(config: &Config, key: &Key, error: tapline_consumer::Error) -> Failure {
    let section = match error.kind() {
        ErrorKind::Source | ErrorKind::Journal | ErrorKind::Damaged | ErrorKind::Record => {
            ["sources", &key.source]
        }
        _ => ["targets", &key.target],
    };
    let mut failure = config.locate(error, &section).for_controller(key);
    failure.message += &format!(" (in {key})");
    failure
}

impl Findings {
    fn add(&mut self, key: Key, planned: Vec<Planned>) {
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for table in planned {
            if !table.has_key {
                self.warnings.push(format!(
                    "{key}: {} has no key, so its updates and deletes are slow or reload it",
                    cited(&table.target_table)
                ));
            }
            let targets = tables
                .entry((table.request, table.source_table))
                .or_default();
            targets.push(table.target_table);
        }
        let known = |((request, source_table), target_tables)| KnownTable {
            request,
            source_table,
            target_tables,
        };
        self.tables
            .insert(key, tables.into_iter().map(known).collect());
    }
}

/// The first table that each pair of requests would both write, from whichever sources.
fn rivals(config: &Config, tables: &BTreeMap<Key, Vec<KnownTable>>) -> Vec<Failure> {
    let (mut writers, mut clashes) = (HashMap::new(), BTreeMap::new());
    for (Key { target, .. }, tables) in tables {
        let minds_case = matches!(config.targets[target].url, TargetUrl::Postgres(_));
        for table in tables {
            for name in &table.target_tables {
                let folded = if minds_case {
                    name.clone()
                } else {
                    name.to_ascii_lowercase()
                };
                let first = *writers.entry((target, folded)).or_insert(&table.request);
                if *first != table.request {
                    clashes
                        .entry((first, &table.request))
                        .or_insert((target, name));
                }
            }
        }
    }
    let failure = |((first, second), (target, name)): ((&String, &String), (&String, &String))| {
        let message = format!(
            "the requests {first} and {second} both write the table {name} of {target}",
            first = cited(first),
            second = cited(second),
            name = cited(name),
            target = cited(target)
        );
        let failure = Failure::invalid(message).with_next_step(
            "give one of them a `prefix` or a `schema`, or its table another `target`",
        );
        config.document.at(&["requests", second], failure)
    };
    clashes.into_iter().map(failure).collect()
}

fn idle_sections(config: &Config) -> Vec<String> {
    let jobs = config.jobs();
    let sources = (config.sources.keys()).filter(|name| jobs.keys().all(|it| it.source != **name));
    let targets = (config.targets.keys()).filter(|name| jobs.keys().all(|it| it.target != **name));
    if jobs.is_empty() {
        return vec!["there is no request, so nothing is replicated".to_owned()];
    }
    let idle = sources.chain(targets);
    idle.map(|name| format!("no request uses {name}", name = cited(name)))
        .collect()
}
