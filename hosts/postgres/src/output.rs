//! The journal as the worker writes it: each commit once, waiting for room, confirmed when synced.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::TransactionId;
use tapline::{
    CaptureFilter, Definition, Durability, ErrorKind, Journal, Options, Table, Throttle, Writer,
    crash_point,
};

use crate::bookmark::{Bookmark, Continuity};
use crate::post::Post;
use crate::server::{self, Lsn, show_lsn};
use crate::slot::Acquired;
use crate::{settings, station};

/// The journal's own waits do not attend to the server, so they are kept short.
const JOURNAL_WAIT: Duration = Duration::from_millis(20);
const RETRY_EVERY: Duration = Duration::from_millis(50);
/// Syncing seldom costs nothing but replay, and frames that are consumed by then need no disk.
const CONFIRM_EVERY: Duration = Duration::from_secs(10);
/// The same, when the server could then drop WAL.
const CONFIRM_SOON: Duration = Duration::from_secs(1);
/// A journal that is this near its size limit has reached it.
const SLACK_BYTES: u64 = 2 << 20;

pub struct Output {
    journal: Journal,
    writer: Writer,
    slot: Acquired,
    post: &'static Post,
    /// Commits that end at or before this are in the journal.
    token: Lsn,
    /// The journal's last commit has yet to be met again in the WAL.
    is_replaying: bool,
    decoded: Lsn,
    confirmed_at: Instant,
    filter: CaptureFilter,
    /// Of the open transaction.
    end: Lsn,
    bytes: u64,
    is_too_large: bool,
}

pub struct Commit {
    /// Where its record ends.
    pub end: Lsn,
    pub xid: TransactionId,
    /// Unix microseconds.
    pub time: u64,
    pub origin: String,
}

impl Commit {
    #[inline]
    fn label(&self, writer: &mut Writer) {
        writer.set_commit_time(self.time);
        must(writer.set_origin(&self.origin));
        must(writer.set_user(&format!("xid {}", self.xid.into_inner())));
    }
}

fn fail(error: impl std::fmt::Display) -> ! {
    server::fail(
        PgSqlErrorCode::ERRCODE_IO_ERROR,
        format!("tapline cannot write its journal: {error}"),
        "Check tapline.directory, which the server's user must be able to write, and its disk.",
    )
}

fn must<T>(result: Result<T, impl std::fmt::Display>) -> T {
    result.unwrap_or_else(|error| fail(error))
}

impl Output {
    pub fn open(name: &str, slot: Acquired, post: &'static Post) -> Self {
        let directory = settings::directory();
        let made = (DirBuilder::new().recursive(true).mode(0o700)).create(&directory);
        must(made.map_err(|error| format!("cannot create {}: {error}", directory.display())));
        let options = Options {
            durability: Durability::NoSync,
            create: true,
            busy_timeout: Some(JOURNAL_WAIT),
            permissions_from: Some(directory),
            scannable: true,
            takes_orders: false,
        };
        let journal = when_free(|| Journal::open(settings::journal_of(name), &options));
        let mut output = Self {
            writer: must(journal.writer()),
            token: when_free(|| journal.last_token()),
            journal,
            decoded: slot.confirmed(),
            slot,
            post,
            is_replaying: false,
            confirmed_at: Instant::now(),
            filter: CaptureFilter::default(),
            end: 0,
            bytes: 0,
            is_too_large: false,
        };
        output.resume();
        output
    }

    fn resume(&mut self) {
        let (last, confirmed) = (self.token, self.slot.confirmed());
        let continuity = match must(Bookmark::read(self.journal.dir())) {
            Some(bookmark) => bookmark.continuity(last, confirmed),
            // A new journal states no token, as nothing tells whose history this server has.
            None if last == 0 => Continuity::Continues,
            None => Bookmark::unproven(last).continuity(last, confirmed),
        };
        match continuity {
            Continuity::Continues => self.state(last),
            Continuity::Rewound(shared) => self.rewind(shared),
            Continuity::Gap => {
                pgrx::warning!(
                    "tapline records a gap, as its slot was made anew or advanced to {}",
                    show_lsn(confirmed)
                );
                self.state(confirmed);
            }
        }
        self.is_replaying = self.token > confirmed;
        if !self.is_replaying {
            self.go_live();
        }
    }

    /// The journal records a gap if this is not its last token.
    fn state(&mut self, token: Lsn) {
        when_free(|| self.journal.resume(token));
        self.token = token;
    }

    fn rewind(&mut self, shared: Lsn) {
        pgrx::warning!(
            "this server does not show the commit at {} that tapline has journalled, as after a \
             restore or a failover, so targets that hold it will stop",
            show_lsn(self.token)
        );
        self.state(shared);
    }

    fn go_live(&mut self) {
        self.is_replaying = false;
        self.save_bookmark();
        self.post.clear_error();
        self.post.decoded.store(self.decoded, SeqCst);
    }

    fn save_bookmark(&self) {
        when_free(|| self.journal.sync());
        must(Bookmark::new(self.token, self.decoded).write(self.journal.dir()));
    }

    /// Tells whether the commit that ends here is news.
    #[inline]
    pub fn begin(&mut self, end: Lsn) -> bool {
        (self.bytes, self.is_too_large) = (0, false);
        if self.is_replaying && end >= self.token {
            self.end_replay(end - self.token <= 1);
        }
        end > self.token
    }

    /// Learns which tables are left out of the commit that ends here, and tells whether any is.
    #[inline]
    pub fn refresh_filter(&mut self, end: Lsn) -> bool {
        self.end = end;
        must(self.filter.refresh(&self.journal));
        !self.filter.is_empty()
    }

    #[inline]
    pub fn passes_over(&self, table: &Table) -> bool {
        self.filter.passes_over(table.number, self.end)
    }

    #[cold]
    fn end_replay(&mut self, met_last_commit: bool) {
        if !met_last_commit {
            self.rewind(self.slot.confirmed());
        }
        self.go_live();
    }

    /// All records that end at or before this have been decoded.
    #[inline]
    pub fn advance(&mut self, lsn: Lsn) {
        if self.is_replaying && lsn >= self.token {
            self.end_replay(false);
        }
        self.decoded = self.decoded.max(lsn);
        if !self.is_replaying {
            self.post.decoded.store(self.decoded, Relaxed);
            // Not before, since consumers wait for the end of the replay to drain the journal.
            while self.journal.throttled() == Some(Throttle::Pause) {
                self.confirm();
                station::pause(RETRY_EVERY);
            }
        }
    }

    pub fn confirm_if_due(&mut self) {
        let due = match self.slot.would_gain() {
            true => CONFIRM_SOON,
            false => CONFIRM_EVERY,
        };
        if self.confirmed_at.elapsed() >= due {
            self.confirm();
        }
    }

    /// Lets the server forget what has been decoded.
    pub fn confirm(&mut self) {
        if !self.is_replaying && self.decoded > self.slot.confirmed() {
            self.save_bookmark();
            self.slot.confirm(self.decoded);
            self.confirmed_at = Instant::now();
        }
    }

    pub fn store(&mut self, table: &Table) -> tapline::Result<Definition> {
        loop {
            match self.journal.store(table) {
                Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
                Err(error) => self.wait(&error),
                Ok(definition) => return Ok(definition),
            }
        }
    }

    /// Adds a change whose images have about this many bytes.
    #[inline]
    pub fn record(&mut self, bytes: usize, change: impl Fn(&mut Writer) -> tapline::Result<()>) {
        if self.is_too_large {
            return;
        }
        self.bytes += bytes as u64;
        let before = must(self.writer.savepoint());
        while let Err(error) = change(&mut self.writer) {
            if self.gives_up(&error) {
                return;
            }
            must(self.writer.rollback_to(before));
            self.wait(&error);
        }
        must(self.writer.release(before));
    }

    /// Whether the open transaction has anything for the journal.
    #[inline]
    pub fn has_changes(&self) -> bool {
        self.is_too_large || !self.writer.is_empty()
    }

    /// Journals these reloads ahead of the open transaction, whose changes may only fit the tables
    /// as they are after what caused them. That is mostly known only at its end.
    #[cold]
    pub fn reload_first(&mut self, tables: &[Definition], commit: &Commit) {
        // No record ends there, so after a crash this token tells that the rest is still to come.
        let token = commit.end - 1;
        while !self.is_too_large && self.token < token {
            let mut writer = must(self.journal.writer());
            commit.label(&mut writer);
            let reloaded = tables.iter().try_for_each(|table| writer.reload(*table));
            match reloaded.and_then(|()| writer.et(token)) {
                Ok(()) => {
                    crash_point("reloads-journalled");
                    self.token = token;
                }
                Err(error) if !self.gives_up(&error) => self.wait(&error),
                Err(_) => {}
            }
        }
    }

    #[inline]
    pub fn commit(&mut self, commit: &Commit) {
        let end = commit.end;
        commit.label(&mut self.writer);
        while !self.is_too_large
            && let Err(error) = self.writer.et(end)
        {
            if !self.gives_up(&error) {
                self.wait(&error);
            }
        }
        if self.is_too_large {
            pgrx::warning!(
                "tapline records a gap, as the transaction that ends at {} is too large for the \
                 journal: raise its size limit with `tapline journal set`",
                show_lsn(end)
            );
            self.state(end);
        }
        self.token = end;
        self.post.is_full.store(false, Relaxed);
    }

    /// Backs the transaction out if no consumer's progress could make room for it.
    #[cold]
    fn gives_up(&mut self, error: &tapline::Error) -> bool {
        if error.kind() == ErrorKind::Full {
            let journal = must(self.journal.summary());
            let own = journal.open_transactions.iter().map(|open| open.held_bytes);
            let fills = |bytes: u64| bytes + SLACK_BYTES > journal.size_limit;
            let is_alone = journal.segments == 1 && own.sum::<u64>() > 0;
            self.is_too_large = fills(self.bytes) || is_alone && fills(journal.bytes);
        }
        if self.is_too_large {
            must(self.writer.bt());
        }
        self.is_too_large
    }

    #[cold]
    fn wait(&self, error: &tapline::Error) {
        match error.kind() {
            ErrorKind::Full if !self.post.is_full.swap(true, SeqCst) => {
                pgrx::warning!("tapline waits, and the server keeps its WAL meanwhile: {error}");
            }
            ErrorKind::Full | ErrorKind::Busy => {}
            _ => fail(error),
        }
        station::pause(RETRY_EVERY);
    }
}

/// Waits for a consumer that is paused inside the journal.
fn when_free<T>(action: impl Fn() -> tapline::Result<T>) -> T {
    loop {
        match action() {
            Err(error) if error.kind() == ErrorKind::Busy => station::pause(RETRY_EVERY),
            result => return must(result),
        }
    }
}
