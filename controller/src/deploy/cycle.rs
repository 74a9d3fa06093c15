//! Requests that would feed each other's sources, and so pass a change round for ever.

use std::collections::{BTreeMap, HashMap};

use tapline_consumer::selection::Selection;
use tapline_consumer::{ErrorKind, SourceUrl, Stop, TargetUrl};

use super::KnownTable;
use crate::config::{Config, Endpoint, Key};
use crate::failure::Failure;

/// For each request, those that read a table which it writes.
type Readers<'a> = BTreeMap<&'a str, Vec<&'a str>>;

/// This blocks, since servers are asked whether they are one.
pub fn find(config: &Config, tables: &BTreeMap<Key, Vec<KnownTable>>) -> Option<Failure> {
    let readers = readers(config, tables);
    let mut is_done = HashMap::new();
    for &start in readers.keys() {
        // Each request on the path, with how many of its readers have been followed.
        let mut path = vec![(start, 0)];
        while let Some((request, followed)) = path.last_mut() {
            let Some(&reader) = readers[request].get(*followed) else {
                is_done.insert(*request, true);
                path.pop();
                continue;
            };
            is_done.entry(*request).or_insert(false);
            *followed += 1;
            match is_done.get(reader) {
                None => path.push((reader, 0)),
                Some(true) => {}
                Some(false) => {
                    let names = path.iter().map(|(name, _)| *name);
                    let names = names.skip_while(|name| *name != reader).chain([reader]);
                    return Some(failure(config, &Vec::from_iter(names)));
                }
            }
        }
    }
    None
}

fn readers<'a>(config: &'a Config, tables: &BTreeMap<Key, Vec<KnownTable>>) -> Readers<'a> {
    let sources =
        Vec::from_iter((config.sources.iter()).map(|(name, url)| (name, url, url.identity())));
    let as_source = |name: &String, target: &TargetUrl| {
        let identity = target.identity();
        let found = sources.iter().find(|(source, url, its)| {
            let (source, target_name) = (source.to_string(), name.clone());
            // A pair whose tables were listed has been told apart already.
            let are_two = tables.contains_key(&Key {
                source,
                target: target_name,
            });
            *its == identity || !are_two && is_alias(url, its, target, &identity)
        });
        found.map(|it| it.0)
    };
    let also_source: HashMap<_, _> = (config.targets.iter())
        .filter_map(|(name, target)| Some((name, as_source(name, &target.url)?)))
        .collect();
    let mut readers = Readers::new();
    for (name, route) in &config.requests {
        let found = readers.entry(name).or_default();
        for key in route.keys() {
            let Some(&source) = also_source.get(&key.target) else {
                continue;
            };
            for (other, its_route) in config.requests.iter().filter(|it| it.1.source == *source) {
                let selection = Selection::new(&its_route.request.tables);
                let reads = |tables: &Vec<KnownTable>| {
                    let own = tables.iter().filter(|table| table.request == *name);
                    own.flat_map(|it| &it.target_tables)
                        .any(|it| selection.includes(it))
                };
                // Where the tables could not be listed, any of them may be read.
                if tables.get(&key).is_none_or(reads) {
                    found.push(other);
                }
            }
        }
    }
    readers
}

/// One server may be reached by several names.
fn is_alias(source: &SourceUrl, its: &str, target: &TargetUrl, identity: &str) -> bool {
    let database = |identity: &str| identity.split(['/', '?']).nth(1).map(str::to_owned);
    let refusal = || source.refuse_same(target, &Stop::default()).err();
    database(its) == database(identity)
        && refusal().is_some_and(|error| error.kind() == ErrorKind::SameDatabase)
}

fn failure(config: &Config, names: &[&str]) -> Failure {
    let message = format!(
        "these requests form a cycle, in which each reads what the one before it writes: {}",
        names.join(" -> ")
    );
    let failure = Failure::invalid(message).with_next_step(
        "remove one of them, or leave the tables that it is sent out of its `tables`",
    );
    config.document.at(&["requests", names[0]], failure)
}
