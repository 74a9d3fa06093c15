//! One source with two followers, each with a database of its own on the other server.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tapline_benches::timed;
use tapline_consumer::{Options, SourceUrl, Stop};
use tapline_testbed::{Database, Session, wait_until};

use crate::cluster::{Clusters, fresh, url};
use crate::servers;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Of `/proc/PID/stat`.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follower {
    Tapline,
    Subscription,
}

impl Follower {
    pub const BOTH: [Self; 2] = [Self::Tapline, Self::Subscription];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tapline => "tapline",
            Self::Subscription => "subscription",
        }
    }
}

/// Between calls, neither follower runs.
pub struct Pair {
    pub source: Database,
    /// Kept open, so that asking costs the source no new process.
    admin: RefCell<Session>,
    targets: [Database; 2],
    /// The last row of the table `marks`, which ends each backlog.
    mark: Cell<u32>,
    /// Where tapline takes the source from, if not directly.
    pub via: RefCell<Option<SourceUrl>>,
}

pub fn source_url(source: &Database) -> SourceUrl {
    url(source).parse().unwrap()
}

pub fn set_paused(admin: &mut Session, paused: bool) {
    admin.execute(&format!("ALTER SYSTEM SET tapline.paused = {paused}"));
    admin.execute("SELECT pg_reload_conf()");
}

pub fn subscribe(target: &Database, source: &Database, options: &str) {
    let (folder, port) = (source.server().folder().display(), source.server().port());
    target.execute(&format!(
        "CREATE SUBSCRIPTION peer CONNECTION 'host={folder} port={port} user=postgres dbname=work'
         PUBLICATION everything WITH (enabled = false, {options})"
    ));
}

pub fn poll(session: &mut Session, condition: &str) {
    while session.value(&format!("SELECT {condition}")) != "t" {
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// The count and a hash of the rows of each of the source's tables.
pub fn assert_equal(source: &Database, target: &Database) {
    let digests = source.value(
        "SELECT string_agg(format('SELECT count(*), sum(hash_record_extended(x, 0)) FROM %I x',
                                  tablename), ';')
         FROM pg_tables WHERE schemaname = 'public'",
    );
    // An enum's hash is that of an oid, which differs between servers.
    let has_enums = source.value("SELECT EXISTS (SELECT FROM pg_enum)") == "t";
    let digests = match has_enums {
        true => digests.replace("hash_record_extended(x, 0)", "hashtext(x::text)"),
        false => digests,
    };
    std::thread::scope(|scope| {
        let expected = scope.spawn(|| source.lines(&digests));
        assert_eq!(target.lines(&digests), expected.join().unwrap());
    });
}

pub fn fresh_target(clusters: &Clusters, follower: Follower) -> Database {
    let (server, name) = (&clusters.target, format!("by_{}", follower.name()));
    server
        .session()
        .execute(&format!("DROP DATABASE IF EXISTS {name}"));
    server.database_with(&name, "")
}

impl Pair {
    /// `prepare` gives a database its tables and first rows, always the same.
    pub fn new(clusters: &Clusters, prepare: impl Fn(&Database) + Sync) -> Self {
        let source = fresh(&clusters.source, "template0");
        let targets = Follower::BOTH.map(|follower| fresh_target(clusters, follower));
        let [ours, theirs] = &targets;
        let prepare = |database: &Database| {
            prepare(database);
            database.execute("CREATE TABLE marks (id int PRIMARY KEY)");
            database.execute("VACUUM (FREEZE, ANALYZE)");
        };
        let mut admin = source.session();
        std::thread::scope(|scope| {
            scope.spawn(|| prepare(theirs));
            prepare(&source);
        });
        source.execute("CREATE PUBLICATION everything FOR ALL TABLES");
        subscribe(theirs, &source, "copy_data = false");
        set_paused(&mut admin, false);
        servers::replicate(&source_url(&source), &url(ours), 1);
        ours.execute("VACUUM (FREEZE, ANALYZE)");
        for target in &targets {
            target.execute("CREATE EXTENSION pg_prewarm");
        }
        let (admin, mark) = (RefCell::new(admin), Cell::new(0));
        let pair = Self {
            source,
            admin,
            targets,
            mark,
            via: RefCell::default(),
        };
        pair.detach(Follower::Tapline);
        pair
    }

    pub fn target(&self, follower: Follower) -> &Database {
        &self.targets[follower as usize]
    }

    fn followed(&self) -> SourceUrl {
        (self.via.borrow().clone()).unwrap_or_else(|| source_url(&self.source))
    }

    fn admin(&self) -> std::cell::RefMut<'_, Session> {
        self.admin.borrow_mut()
    }

    fn attach(&self, follower: Follower) {
        match follower {
            Follower::Tapline => set_paused(&mut self.admin(), false),
            Follower::Subscription => self
                .target(follower)
                .execute("ALTER SUBSCRIPTION peer ENABLE"),
        }
    }

    fn detach(&self, follower: Follower) {
        match follower {
            Follower::Tapline => set_paused(&mut self.admin(), true),
            Follower::Subscription => self
                .target(follower)
                .execute("ALTER SUBSCRIPTION peer DISABLE"),
        }
        poll(
            &mut self.admin(),
            "NOT bool_or(active) FROM pg_replication_slots",
        );
    }

    /// First moves both slots up, so that neither follower has to read earlier WAL again.
    pub fn write_backlog(&self, write: impl FnOnce()) {
        let now = self.admin().value("SELECT pg_current_wal_insert_lsn()");
        let are_past = format!("SELECT bool_and(restart_lsn >= '{now}') FROM pg_replication_slots");
        while self.admin().value(&are_past) != "t" {
            self.admin().execute("CHECKPOINT");
            self.admin()
                .execute("SELECT pg_replication_slot_advance('peer', pg_current_wal_lsn())");
            self.pass_idle_wal();
        }
        write();
        self.add_mark();
        self.admin().execute("CHECKPOINT");
    }

    /// Lets the worker pass WAL that holds nothing for it.
    fn pass_idle_wal(&self) {
        self.attach(Follower::Tapline);
        servers::replicate(
            &source_url(&self.source),
            &url(self.target(Follower::Tapline)),
            1,
        );
        self.detach(Follower::Tapline);
    }

    fn add_mark(&self) {
        self.mark.set(self.mark.get() + 1);
        self.admin()
            .execute(&format!("INSERT INTO marks VALUES ({})", self.mark.get()));
    }

    fn await_mark(&self, session: &mut Session) {
        poll(
            session,
            &format!("EXISTS (SELECT FROM marks WHERE id = {})", self.mark.get()),
        );
    }

    /// Timed from before the worker or the walsender starts until the backlog's end is visible on
    /// the target, which is prewarmed and checkpointed.
    pub fn catch_up(&self, follower: Follower) -> Duration {
        let target = self.target(follower);
        let mut session = target.session();
        session.execute(
            "SELECT pg_prewarm(oid) FROM pg_class
             WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i'); CHECKPOINT",
        );
        let (from, to) = (self.followed(), url(target));
        let time = std::thread::scope(|scope| {
            timed(|| {
                self.attach(follower);
                if follower == Follower::Tapline {
                    scope.spawn(|| servers::replicate(&from, &to, 1));
                }
                self.await_mark(&mut session);
            })
        });
        self.detach(follower);
        time
    }

    /// Does `work` while the follower, having caught up, follows.
    pub fn while_following<T>(&self, follower: Follower, work: impl FnOnce() -> T) -> T {
        let (target, stop) = (self.target(follower), Stop::default());
        let (from, to) = (self.followed(), url(target));
        let catch_up = || {
            self.add_mark();
            self.await_mark(&mut target.session());
        };
        self.attach(follower);
        let result = std::thread::scope(|scope| {
            if follower == Follower::Tapline {
                scope.spawn(|| servers::run(&from, &to, &Options::default(), &stop));
            }
            catch_up();
            let result = work();
            catch_up();
            stop.request();
            result
        });
        self.detach(follower);
        self.check(follower);
        result
    }

    pub fn check(&self, follower: Follower) {
        assert_equal(&self.source, self.target(follower));
    }

    /// Also gives the CPU seconds of the processes that the source starts for `work`: the walsender,
    /// or the worker and the consumer's sessions.
    pub fn with_source_cpu<T>(&self, work: impl FnOnce() -> T) -> (T, f64) {
        let server = self.source.server();
        let others = "SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL";
        wait_until("the source is idle", || self.admin().value(others) == "1");
        let of_ended_children = || {
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.pid())).unwrap();
            let times = stat
                .rsplit_once(") ")
                .unwrap()
                .1
                .split(' ')
                .skip(13)
                .take(2);
            times
                .map(|ticks| ticks.parse::<f64>().unwrap())
                .sum::<f64>()
                / TICKS_PER_SECOND
        };
        // A process counts once it has been reaped, which is a moment after it has left the view.
        std::thread::sleep(Duration::from_millis(100));
        let (processes, before) = (server.processes(), of_ended_children());
        let result = work();
        wait_until("they have ended", || {
            server.processes().iter().all(|it| processes.contains(it))
        });
        (result, of_ended_children() - before)
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.target(Follower::Subscription)
            .execute("DROP SUBSCRIPTION peer");
    }
}
