//! The thread that has a visit's source open, and answers the calls on it.

use std::sync::{Arc, mpsc};

use super::feed::{Feed, Outlet};
use super::visit::Visit;
use super::{Relay, Reply};
use crate::nats::broker::RUNTIME;
use crate::nats::call::{Answer, Attached, Definition, Opened, Opening, SourceCall, Text};
use crate::nats::record::Record;
use crate::nats::{machine, of_relay, random_id};
use crate::source::{Chunk, Scan, Source, postgres};
use crate::threads::lock;
use crate::{Result, SourceUrl, Stop};

type Calls = mpsc::Receiver<(SourceCall, Reply)>;

/// The source's name, having checked that it can be served. Capture is left to a consumer to
/// start, since a slot that nobody follows only fills a disk.
pub(super) fn name(source: &SourceUrl, stop: &Stop) -> Result<String> {
    match source {
        SourceUrl::Postgres(url) => postgres::check_server(url, stop).map(|()| url.to_string()),
        _ => Ok(source.open_until(stop)?.name().to_owned()),
    }
}

pub(super) fn serve(relay: &Arc<Relay>, visit: &Visit, calls: &Calls) {
    let (mut source, mut next) = (None::<Box<dyn Source>>, None);
    while let Some((call, reply)) = next.take().or_else(|| calls.recv().ok()) {
        match (call, &mut source) {
            (SourceCall::IsLocked(key), _) => reply(Answer::of(match &relay.source {
                SourceUrl::Postgres(url) => postgres::is_locked(url, key, &visit.stop),
                _ => Ok(false),
            })),
            (SourceCall::Preview, _) => {
                let tables = relay.source.preview(&visit.stop);
                reply(Answer::of(tables.map(|it| it.map(definitions))));
            }
            (SourceCall::Open(opening), None) => {
                let opened = open(&relay.source, opening, visit).map(|(new, opened)| {
                    source = Some(new);
                    opened
                });
                reply(Answer::of(opened));
            }
            (_, None) => reply(out_of_order()),
            (SourceCall::Scan(table), Some(source)) => match source.scan(&table) {
                Ok(Some(mut scan)) => next = serve_scan(relay, visit, &mut *scan, reply, calls),
                none => reply(Answer::of(none.map(|_| None::<()>))),
            },
            (call, Some(source)) => reply(answer(&mut **source, call)),
        }
    }
}

fn definitions(tables: Vec<Arc<tapline::Table>>) -> Vec<Definition> {
    tables.into_iter().map(Definition).collect()
}

fn out_of_order() -> Answer {
    Answer::failure(of_relay("the relay has got a call out of order"))
}

fn open(url: &SourceUrl, opening: Opening, visit: &Visit) -> Result<(Box<dyn Source>, Opened)> {
    let mut new_slot = None;
    let source = match opening {
        Opening::Inspect => url.inspect_until(&visit.stop),
        Opening::Open => url.open_until(&visit.stop),
        Opening::Start { replace } => url.start(None, replace, &visit.stop, |it| new_slot = it),
    }?;
    let journal = source.journal().local()?;
    // JSON cannot name a file that is not UTF-8.
    let files = source
        .files()
        .into_iter()
        .filter(|file| file.to_str().is_some());
    let opened = Opened {
        journal: Text(journal.id()),
        offers_scan: source.offers_scan(),
        replays_log: source.replays_log(),
        condition: source.condition(),
        new_slot,
        machine: machine(),
        files: files.collect(),
    };
    visit.journal.get_or_init(|| journal);
    Ok((source, opened))
}

fn answer(source: &mut dyn Source, call: SourceCall) -> Answer {
    match call {
        SourceCall::Tables => Answer::of(source.tables().map(definitions)),
        SourceCall::Uncovered => Answer::of(source.uncovered()),
        SourceCall::Partitions => Answer::of(source.partitions()),
        SourceCall::Withheld => Answer::of(source.withheld()),
        SourceCall::Unarmed => Answer::of(source.unarmed()),
        SourceCall::Fence => Answer::of(source.fence()),
        SourceCall::Goal => Answer::of(source.goal().map(|goal| goal.map(Text))),
        SourceCall::Poll => Answer::of(source.poll().map(|changed| (changed, source.condition()))),
        SourceCall::Sequences => Answer::of(source.sequences()),
        SourceCall::SequenceStates(numbers) => Answer::of(source.sequence_states(&numbers)),
        SourceCall::Captured => Answer::of(source.captured().map(|all| {
            Vec::from_iter(
                all.into_iter()
                    .map(|(table, is_on)| (Definition(table), is_on)),
            )
        })),
        SourceCall::SetCapture(numbers, on) => Answer::of(source.captured().and_then(|all| {
            let tables = all.into_iter().map(|(table, _)| table);
            let tables = Vec::from_iter(tables.filter(|table| numbers.contains(&table.number)));
            source.set_capture(&tables, on)
        })),
        SourceCall::Host => Answer::of(source.host()),
        SourceCall::Throttle(size_limit, lease) => Answer::of(source.throttle(size_limit, lease)),
        SourceCall::Open(_)
        | SourceCall::IsLocked(_)
        | SourceCall::Preview
        | SourceCall::Scan(_)
        | SourceCall::Rows(_) => out_of_order(),
    }
}

/// Gives the next call back, if that does not ask for the rows.
fn serve_scan(
    relay: &Arc<Relay>,
    visit: &Visit,
    scan: &mut dyn Scan,
    reply: Reply,
    calls: &Calls,
) -> Option<(SourceCall, Reply)> {
    let begun = (Definition(Arc::clone(scan.table())), scan.estimated_rows());
    if let Err(error) = RUNTIME.block_on(relay.stream.ensure()) {
        reply(Answer::failure(error));
        return None;
    }
    reply(Answer::of(Result::<_>::Ok(Some(begun))));
    let (to_decode, reply) = match calls.recv().ok()? {
        (SourceCall::Rows(to_decode), reply) => (to_decode, reply),
        other => return Some(other),
    };
    let ticket = random_id();
    let feed = Feed::new(ticket, None);
    visit.read(ticket, Arc::clone(&feed));
    reply(Answer::of(Result::<_>::Ok(Attached {
        ticket,
        feed: feed.id,
        offset: 0,
        sequence: 0,
        definitions: Vec::new(),
    })));
    Outlet::run(relay, &feed, |out| {
        publish_rows(scan, to_decode, &feed, out)
    });
    None
}

fn publish_rows(
    scan: &mut dyn Scan,
    to_decode: bool,
    feed: &Feed,
    out: &mut Outlet<'_>,
) -> Result<()> {
    // A sink must not block, since the source may hold a lock meanwhile.
    let mut rows = Vec::new();
    loop {
        let sink = &mut |isn, image: &[u8]| {
            Record::Row(isn, image).write(|bytes| {
                rows.extend_from_slice(bytes);
                Ok(())
            })
        };
        let chunk = match to_decode {
            true => scan.next_chunk_to_decode(sink),
            false => scan.next_chunk(sink),
        }?;
        out.put(&rows)?;
        out.write(&Record::Scanned(chunk))?;
        if chunk != Chunk::More {
            return Ok(());
        }
        rows.clear();
        lock(&feed.state).check()?;
    }
}
