//! `tapline aside`.

use std::path::PathBuf;

use serde::Serialize;
use tapline_consumer::set_aside::{Entry, Shelf};
use tapline_consumer::{ErrorKind, Stop};

use super::Verdict;
use crate::config::{self, Config, Document, Job, Key};
use crate::console::{Console, counted};
use crate::failure::{Failure, Result};

/// So many entries are read at once, and applied in one transaction if none of them fails.
const PAGE: usize = 500;

/// See, apply or discard what a request's on_error or on_collision has stored in a target
///
/// These read the configuration and go to the target, whether or not a controller is running.
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  tapline aside list
  tapline aside apply 17 18 --request orders
  tapline aside discard 19")]
pub enum Command {
    /// List the entries, oldest first, by their keys
    #[command(after_help = "\
Examples:
  tapline aside list
  tapline aside list --request orders --json")]
    List(Place),
    /// Apply entries in the order of their ids, and remove them. It ends at the first that fails
    #[command(after_help = "\
Examples:
  tapline aside apply 17 18 --request orders
  tapline aside apply --all --target reports")]
    Apply {
        #[command(flatten)]
        choice: Choice,
        /// Overwrite, make or remove rows that have changed since
        #[arg(long)]
        force: bool,
    },
    /// Remove entries for good, without applying them
    #[command(after_help = "\
Examples:
  tapline aside discard 19
  tapline aside discard --all --request orders")]
    Discard(Choice),
}

#[derive(clap::Args)]
pub struct Place {
    /// The configuration
    #[arg(long, value_name = "FILE", default_value = "tapline.toml")]
    config: PathBuf,

    /// Only the entries of this request
    #[arg(long, value_name = "NAME")]
    request: Option<String>,

    /// Only those in this target
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
}

#[derive(clap::Args)]
pub struct Choice {
    /// The entries, by the ids that list shows
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    ids: Vec<i64>,

    /// All that list shows
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    place: Place,
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    key: &'a Key,
    #[serde(flatten)]
    entry: &'a Entry,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<&'a str>,
}

type Act<'a> = &'a dyn Fn(&mut Shelf, &[i64]) -> tapline_consumer::Result<()>;

pub fn run(command: Command, console: &Console, stop: &Stop) -> Result<Verdict> {
    match command {
        Command::List(place) => list(&place, console, stop)?,
        Command::Apply { choice, force } => {
            choice.take_out(
                "applied",
                &|shelf, ids| shelf.apply(ids, force),
                console,
                stop,
            )?;
        }
        Command::Discard(choice) => choice.take_out("discarded", &Shelf::discard, console, stop)?,
    }
    Ok(Verdict::Done)
}

fn list(place: &Place, console: &Console, stop: &Stop) -> Result<()> {
    let mut count = 0;
    for (key, job) in place.jobs()? {
        place.each_page(&mut open(&job, stop)?, |_, entries| {
            count += entries.len() as u64;
            entries
                .iter()
                .try_for_each(|entry| show(console, &key, entry, None))
        })?;
    }
    conclude(console, count, "kept")
}

impl Place {
    fn jobs(&self) -> Result<Vec<(Key, Job)>> {
        let config = Config::new(Document::read(&self.config)?, &config::folder(&self.config))?;
        let route = self
            .request
            .as_ref()
            .map(|name| config.request(name))
            .transpose()?;
        let is_meant = |(key, _): &(Key, Job)| {
            route.is_none_or(|route| route.keys().any(|own| own == *key))
                && self.target.as_ref().is_none_or(|name| key.target == *name)
        };
        let jobs = Vec::from_iter(config.jobs().into_iter().filter(is_meant));
        match &self.target {
            Some(name) if jobs.is_empty() => {
                let targets = config.targets.keys().map(String::as_str);
                Err(Failure::invalid(format!(
                    "no such request feeds a target {}",
                    config::shown(name)
                ))
                .with_next_step(config::suggestion(name, targets)))
            }
            _ => Ok(jobs),
        }
    }

    fn includes(&self, entry: &Entry) -> bool {
        self.request
            .as_ref()
            .is_none_or(|name| entry.request == *name)
    }

    fn each_page(
        &self,
        shelf: &mut Shelf,
        mut take: impl FnMut(&mut Shelf, &[Entry]) -> Result<()>,
    ) -> Result<()> {
        let mut from = 0;
        loop {
            let mut entries = shelf.entries(from, PAGE)?;
            let Some(last) = entries.last() else {
                return Ok(());
            };
            from = last.id + 1;
            entries.retain(|entry| self.includes(entry));
            take(shelf, &entries)?;
        }
    }
}

impl Choice {
    fn take_out(
        mut self,
        outcome: &str,
        act: Act<'_>,
        console: &Console,
        stop: &Stop,
    ) -> Result<()> {
        let jobs = self.place.jobs()?;
        if !self.all && jobs.len() != 1 {
            return Err(
                Failure::invalid("each pair of source and target has ids of its own")
                    .with_next_step("say which is meant, with --request and --target"),
            );
        }
        self.ids.sort_unstable();
        self.ids.dedup();
        let mut count = 0;
        for (key, job) in jobs {
            let mut shelf = open(&job, stop)?;
            let mut take = |shelf: &mut Shelf, entries: &[Entry]| {
                take_page(shelf, entries, act, &mut |entry| {
                    count += 1;
                    show(console, &key, entry, Some(outcome))
                })
            };
            if self.all {
                self.place.each_page(&mut shelf, take)?;
            } else {
                let named = self.ids.iter().map(|&id| self.entry(&mut shelf, id));
                let named = named.collect::<Result<Vec<_>>>()?;
                take(&mut shelf, &named)?;
            }
        }
        conclude(console, count, outcome)
    }

    fn entry(&self, shelf: &mut Shelf, id: i64) -> Result<Entry> {
        let found = shelf.entries(id, 1)?.pop();
        found
            .filter(|entry| entry.id == id && self.place.includes(entry))
            .ok_or_else(|| {
                Failure::invalid(format!("there is no entry {id}"))
                    .with_next_step("tapline aside list shows those that there are")
            })
    }
}

/// Takes all entries up to the first that fails, which it finds by halving.
fn take_page(
    shelf: &mut Shelf,
    entries: &[Entry],
    act: Act<'_>,
    done: &mut dyn FnMut(&Entry) -> Result<()>,
) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let Err(error) = act(shelf, &Vec::from_iter(entries.iter().map(|entry| entry.id))) else {
        return entries.iter().try_for_each(done);
    };
    if let [Entry { id, .. }] = entries {
        let is_of_a_row = matches!(error.kind(), ErrorKind::RowMissing | ErrorKind::RowRejected);
        let mut failure = Failure::from(error);
        failure.message = format!("entry {id} stays as it is: {}", failure.message);
        return Err(match is_of_a_row {
            true => failure.with_next_step(
                "make the target take it, or pass --force to overrule the rows that it has, or \
                 discard the entry and run tapline verify --repair",
            ),
            false => failure,
        });
    }
    let (first, second) = entries.split_at(entries.len() / 2);
    take_page(shelf, first, act, done)?;
    take_page(shelf, second, act, done)
}

fn open(job: &Job, stop: &Stop) -> Result<Shelf> {
    Ok(Shelf::open(
        &job.source,
        &job.target.url,
        &job.requests,
        stop,
    )?)
}

fn show(console: &Console, key: &Key, entry: &Entry, outcome: Option<&str>) -> Result<()> {
    let Entry {
        id,
        request,
        table,
        reason,
        ..
    } = entry;
    let more = match entry.changes - 1 {
        0 => String::new(),
        more => format!(" and {}", counted(more, "more change")),
    };
    let (what, target) = (format!("{table} ({}){more}", entry.key), &key.target);
    let line = match outcome {
        Some(outcome) => format!("{outcome} {id}: {what}"),
        None => {
            let (when, cause) = (&entry.stored_at, entry.cause.name());
            format!("{id}  {when}  {request} -> {target}  {cause}  {what}: {reason}")
        }
    };
    console.report(
        &Listed {
            key,
            entry,
            outcome,
        },
        [line],
    )
}

fn conclude(console: &Console, count: u64, outcome: &str) -> Result<()> {
    let noun = if count == 1 { "entry" } else { "entries" };
    match console.wants_json() {
        true => Ok(()),
        false => console.report(&(), [format!("{count} {noun} {outcome}")]),
    }
}
