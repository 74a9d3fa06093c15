//! Change tables, and policies for collisions and errors, beside a plain mirror of the same inserts.
//!
//! Each run is the whole of a consumer's catching up, in a new database, until the target is on disk.

use std::num::NonZeroUsize;
use std::time::Duration;

use tapline_benches::{Bench, Contender, Target, timed};
use tapline_consumer::{OnCollision, OnError, Options, Request, SourceUrl, Stop, Strategy};
use tapline_testbed::Database;

use crate::cluster::{Clusters, fresh, url};
use crate::servers::host::Host;
use crate::servers::run;
use crate::servers::workload::{Kind, Workload};

const ROUNDS: usize = 2;
const ROWS_PER_TRANSACTION: u64 = 100;

#[derive(Clone)]
struct Case {
    workload: Workload,
    request: Request,
    parallel: Option<NonZeroUsize>,
    /// Run on the target before the backlog.
    meddling: String,
    /// A table, and how many rows it must have in the end.
    outcome: (&'static str, u64),
}

impl Case {
    fn mirror(changes: u64) -> Self {
        Self {
            workload: Workload {
                kind: Kind::Insert,
                rows: 0,
                changes,
            },
            request: Request::default(),
            parallel: None,
            meddling: String::new(),
            outcome: ("t", changes),
        }
    }

    fn contender<'a>(self, name: &'static str, clusters: &'a Clusters) -> Contender<'a> {
        Contender::new(name, move || self.time(clusters).0)
    }

    /// The server's own binary COPY of the rows that a run has made, from a file of its own.
    fn time_copy(&self, clusters: &Clusters) -> Duration {
        let (target, table) = (self.time(clusters).1, self.outcome.0);
        let file = clusters.target.folder().join("rows");
        let copy = |way| format!("COPY {table} {way} '{}' (FORMAT binary)", file.display());
        target.execute(&format!("{}; TRUNCATE {table}", copy("TO")));
        target.execute("CHECKPOINT");
        timed(|| target.execute(&copy("FROM")))
    }

    fn time(&self, clusters: &Clusters) -> (Duration, Database) {
        let (scratch, target) = (
            tapline_benches::scratch(),
            fresh(&clusters.target, "template0"),
        );
        let journal = scratch.path().join("journal");
        let mut host = Host::started(&journal, &self.workload);
        let (source, requests) = (SourceUrl::Journal(journal), vec![self.request.clone()]);
        let options = Options {
            once: true,
            requests,
            parallel: self.parallel,
            ..Options::default()
        };
        let catch_up = || run(&source, &url(&target), &options, &Stop::default());
        catch_up();
        target.execute(&self.meddling);
        target.execute("CHECKPOINT");
        self.workload.backlog(|changes| host.commit(changes));
        let time = timed(|| _ = catch_up());
        let (table, rows) = self.outcome;
        assert_eq!(
            target.value(&format!("SELECT count(*) FROM {table}")),
            rows.to_string()
        );
        (time, target)
    }
}

pub fn change_table(bench: &mut Bench, clusters: &Clusters) {
    let (row, changes) = ("postgres/change-table", bench.scaled(400_000));
    let mut history = Case {
        outcome: ("t_cdc", changes),
        ..Case::mirror(changes)
    };
    history.request.strategy = Strategy::Cdc;
    let two = Case {
        parallel: NonZeroUsize::new(2),
        ..history.clone()
    };
    let two = two.contender("parallel = 2", clusters);
    let (copy, ours) = (history.clone(), history.contender("change table", clusters));
    let copy = Contender::new("COPY of its rows", || copy.time_copy(clusters));
    let mirror = Case::mirror(changes).contender("mirror", clusters);
    let times = bench.interleave(row, ROUNDS, [ours, two, mirror, copy]);
    let [ours, two, mirror, copy] = times.map(|it| it.per_second(changes));
    bench.compare(row, &ours, &mirror, Target::Faster(1.0));
    bench.compare(row, &ours, &copy, Target::Faster(0.9));
    bench.compare(&format!("{row}, parallel = 2"), &two, &mirror, Target::None);
}

pub fn collisions(bench: &mut Bench, clusters: &Clusters) {
    let (row, changes) = ("postgres/collisions", bench.scaled(100_000));
    let mut quiet = Case::mirror(changes);
    (quiet.request.on_collision, quiet.request.on_error) =
        (OnCollision::SourceWins, OnError::SetAside);
    let colliding = |step: u64| Case {
        meddling: format!("INSERT INTO t (id) SELECT generate_series(0, {changes} - 1, {step})"),
        outcome: ("_tapline_aside", changes.div_ceil(step)),
        ..quiet.clone()
    };
    let step = 10 * ROWS_PER_TRANSACTION;
    let refused = Case {
        meddling: format!("ALTER TABLE t ADD CHECK (id % {step} <> 0)"),
        outcome: ("t", changes - changes.div_ceil(step) * ROWS_PER_TRANSACTION),
        ..quiet.clone()
    };
    let contenders = [
        Case::mirror(changes).contender("no policy", clusters),
        quiet.clone().contender("none collides", clusters),
        colliding(100).contender("1 row in 100 collides", clusters),
        colliding(1).contender("all collide", clusters),
        refused.contender("1 transaction in 10 is refused", clusters),
    ];
    let [plain, others @ ..] = bench.interleave(row, 1, contenders);
    let plain = plain.per_second(changes);
    for other in others {
        let what = format!("{row}, {}", other.name);
        bench.compare(&what, &other.per_second(changes), &plain, Target::None);
    }
}
