//! A table's records as the source had them at the target's position.
//!
//! A record that no change touched is as the scan found it. Any other is what the last change that
//! the target has applied made of it, or what the first change that it has not applied found.

use bytes::Buf;
use tapline::Table;

use super::images::{Identities, filled};
use super::window::{Half, Side, Window};
use super::{Attempt, Halt, OnProgress, ROWS_BETWEEN_LOOKS, Run, check_stop};
use crate::encoding::Hashes;
use crate::source::{Chunk, Scan, Span};
use crate::spool::Spool;
use crate::{Result, Stop};

/// What is known of a record.
#[derive(Clone, Copy)]
pub(super) enum Record<'a> {
    /// The hash of its key and that of its rows.
    Digest {
        spread: u32,
        sum: u128,
    },
    Image {
        isn: u64,
        image: &'a [u8],
    },
    /// The journal does not tell its values.
    Unknown {
        isn: u64,
        /// An image with its key.
        key: &'a [u8],
        /// Otherwise nothing tells how many such records there were.
        exists: bool,
        /// What its next change makes of it, if that is known.
        next: Option<&'a [u8]>,
    },
}

const DIGEST: u8 = 0;
const IMAGE: u8 = 1;

impl<'a> Record<'a> {
    fn write(self, identity: u128, spool: &mut Spool) -> Result<()> {
        match self {
            Self::Digest { spread, sum } => {
                let parts: [&[u8]; 3] = [&[DIGEST], &spread.to_ne_bytes(), &sum.to_ne_bytes()];
                spool.push(identity, &parts)
            }
            Self::Image { isn, image } => {
                spool.push(identity, &[&[IMAGE], &isn.to_ne_bytes(), image])
            }
            Self::Unknown { .. } => unreachable!("a scan gives whole records"),
        }
    }

    #[inline]
    fn read(mut bytes: &'a [u8]) -> Self {
        match bytes.get_u8() {
            DIGEST => Self::Digest {
                spread: bytes.get_u32_ne(),
                sum: bytes.get_u128_ne(),
            },
            _ => Self::Image {
                isn: bytes.get_u64_ne(),
                image: bytes,
            },
        }
    }
}

/// What was kept of a scan.
pub(super) struct Scanned {
    pub span: Span,
    records: Spool,
}

/// The parts of a [`Run`] that read a table, while its source is lent to the scan.
pub(super) struct Reading<'a, 'p> {
    identities: Identities,
    stop: &'a Stop,
    on_progress: &'a mut OnProgress<'p>,
}

impl<'a, 'p> Reading<'a, 'p> {
    pub fn new(
        table: &Table,
        hashes: &Hashes,
        stop: &'a Stop,
        on_progress: &'a mut OnProgress<'p>,
    ) -> Self {
        Self {
            identities: Identities::new(table, hashes),
            stop,
            on_progress,
        }
    }

    /// Reads to the end. `keep` says what is wanted of each record, if anything.
    pub fn read(
        mut self,
        scan: &mut dyn Scan,
        mut keep: impl FnMut(u64, &[u8]) -> Result<Option<Record<'_>>>,
    ) -> Attempt<Scanned> {
        let (mut records, mut count) = (Spool::default(), 0);
        loop {
            check_stop(self.stop)?;
            let chunk = scan.next_chunk(&mut |isn, image| {
                count += 1;
                match keep(isn, image)? {
                    Some(record) => record.write(self.identities.of(isn, image)?, &mut records),
                    None => Ok(()),
                }
            })?;
            (self.on_progress)(&scan.table().name, count, scan.estimated_rows());
            match chunk {
                Chunk::More => {}
                Chunk::Redefined => return Err(Halt::altered()),
                Chunk::Last(span) => return Ok(Scanned { span, records }),
            }
        }
    }
}

impl Scanned {
    /// Passes on each record that existed at the window's position, and how many of it there were.
    pub fn resolve(
        self,
        run: &Run<'_>,
        mut window: Window,
        mut visit: impl FnMut(Record<'_>, u64) -> Result<()>,
    ) -> Result<()> {
        let mut count = 0;
        let mut check_stop = || {
            count += 1;
            match count % ROWS_BETWEEN_LOOKS {
                0 => check_stop(&run.stop),
                _ => Ok(()),
            }
        };
        if !window.voids_scan {
            self.records.drain(|identity, bytes| {
                check_stop()?;
                match window.may_touch(identity) {
                    true => window.halves.push(identity, &[bytes]),
                    false => visit(Record::read(bytes), 1),
                }
            })?;
        }
        let (identities, voids_scan) = (&window.identities, window.voids_scan);
        let (mut identity, mut history) = (0, History::default());
        window.halves.drain(|key, bytes| {
            check_stop()?;
            if std::mem::replace(&mut identity, key & !1) != identity {
                std::mem::take(&mut history).conclude(&mut visit)?;
            }
            match key & 1 {
                0 => history.scanned(Record::read(bytes), identities.is_keyless()),
                _ if identities.is_keyless() => history.count(Half::read(bytes), voids_scan),
                _ => history.follow(Half::read(bytes), identities)?,
            }
            Ok(())
        })?;
        history.conclude(&mut visit)
    }
}

/// Works one record out, from what the scan found and then its changes in their order.
#[derive(Default)]
struct History {
    state: State,
    isn: u64,
    /// How many such records there are, less one. Only those without a key have twins.
    twins: i64,
    /// The state owes nothing to the scan.
    is_from_journal: bool,
    /// How many sides of later changes have been met.
    later: u64,
}

#[derive(Default)]
enum State {
    #[default]
    Absent,
    Digest(u32, u128),
    Image(Vec<u8>),
    /// It exists, with this key.
    Unknown {
        key: Vec<u8>,
        scanned: Vec<u8>,
        next: Option<Vec<u8>>,
    },
    /// It has no key, and the scan raced with a change to it or to a twin.
    Uncounted(Vec<u8>),
}

impl History {
    fn scanned(&mut self, record: Record<'_>, is_keyless: bool) {
        // A key can be read twice if it is spelt otherwise in between. The journal then decides.
        self.twins += i64::from(is_keyless && !matches!(self.state, State::Absent));
        self.state = match record {
            Record::Digest { spread, sum } => State::Digest(spread, sum),
            Record::Image { isn, image } => {
                self.isn = isn;
                State::Image(image.to_vec())
            }
            Record::Unknown { .. } => unreachable!("a scan gives whole records"),
        };
    }

    /// For a record without a key.
    fn count(&mut self, half: Half<'_>, voids_scan: bool) {
        if voids_scan && half.is_later || matches!(self.state, State::Uncounted(_)) {
            return;
        }
        if half.is_fuzzy && !voids_scan {
            self.state = State::Uncounted(half.image.to_vec());
            return;
        }
        if matches!(self.state, State::Absent) {
            (self.state, self.twins) = (State::Image(half.image.to_vec()), -1);
        }
        // A later change is undone.
        let adds = (half.side == Side::After) != half.is_later;
        self.twins += if adds { 1 } else { -1 };
    }

    /// For a record with a key.
    fn follow(&mut self, half: Half<'_>, identities: &Identities) -> Result<()> {
        self.isn = half.isn;
        self.later += u64::from(half.is_later);
        let unknown = |scanned| State::Unknown {
            key: half.image.to_vec(),
            scanned,
            next: None,
        };
        self.state = match (self.later, half.side, std::mem::take(&mut self.state)) {
            (0, Side::Before, _) | (1, Side::After, _) => State::Absent,
            (0 | 1, ..) if half.is_whole => State::Image(half.image.to_vec()),
            (0, Side::InPlace, State::Image(image)) => State::Image(filled(half.image, &image)?),
            (1, _, State::Image(image)) if self.is_from_journal => State::Image(image),
            (1, _, State::Image(image)) => unknown(image),
            (0 | 1, ..) => unknown(Vec::new()),
            (2, Side::InPlace, State::Unknown { key, scanned, .. }) => {
                let next = match half.is_whole {
                    true => half.image.to_vec(),
                    false => filled(half.image, &scanned)?,
                };
                let next = identities.is_whole(&next).then_some(next);
                State::Unknown { key, scanned, next }
            }
            (_, _, state) => state,
        };
        self.is_from_journal |= self.later == 0 && half.is_whole && half.side != Side::Before;
        Ok(())
    }

    fn conclude(self, visit: &mut impl FnMut(Record<'_>, u64) -> Result<()>) -> Result<()> {
        let isn = self.isn;
        let unknown = |key, exists, next| Record::Unknown {
            isn,
            key,
            exists,
            next,
        };
        let record = match &self.state {
            State::Absent => return Ok(()),
            State::Unknown { key, next, .. } => {
                return visit(unknown(key, true, next.as_deref()), 1);
            }
            State::Uncounted(image) => return visit(unknown(image, false, None), 1),
            &State::Digest(spread, sum) => Record::Digest { spread, sum },
            State::Image(image) => Record::Image { isn, image },
        };
        match u64::try_from(self.twins + 1) {
            Ok(0) | Err(_) => Ok(()),
            Ok(count) => visit(record, count),
        }
    }
}
