//! `tapline demo`: the whole path, on SQLite, in a scratch folder.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use rusqlite::Connection;
use serde_json::json;
use tapline_consumer::source::sqlite::open_captured;
use tapline_consumer::{Counters, ErrorKind, Event, Options, Request, SourceUrl, Stop, TargetUrl};

use super::replicate::{Observer, changes, run_one};
use super::{Verdict, verify};
use crate::config::{Job, Target};
use crate::console::{Console, counted};
use crate::failure::{Failure, Kind, Result};
use crate::signals::{abandon_on, blocking, interrupted};

/// Watch tapline replicate a busy SQLite database, in a scratch folder
///
/// It needs nothing but this program, ends by itself, and leaves nothing behind.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline demo
  tapline demo --seconds 30")]
pub struct Arguments {
    /// How long the shop takes orders
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
}

const CUSTOMERS: i64 = 50_000;

const SHOP: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE customer(id INTEGER PRIMARY KEY, name TEXT NOT NULL, spent_cents INTEGER NOT NULL);
    CREATE TABLE invoice(id INTEGER PRIMARY KEY, customer INTEGER NOT NULL, total_cents INTEGER NOT NULL);
    CREATE TABLE invoice_line(
        invoice INTEGER, line INTEGER, article TEXT NOT NULL, cents INTEGER NOT NULL,
        PRIMARY KEY (invoice, line)
    ) WITHOUT ROWID;";

pub async fn run(arguments: Arguments, console: &Console, stop: &Stop) -> Result<Verdict> {
    let folder = tempfile::Builder::new().prefix("tapline-demo-").tempdir();
    let folder = folder.map_err(|error| Failure::io("make a scratch folder", &error))?;
    let (shop_path, copy_path) = (folder.path().join("shop.db"), folder.path().join("copy.db"));
    let (source, target) = (
        SourceUrl::Sqlite(shop_path.clone()),
        TargetUrl::Sqlite(copy_path),
    );
    let copy = Target {
        url: target.clone(),
        parallel: None,
    };
    let job = Job::single(source.clone(), copy, Request::default());
    let options = |once| Options {
        once,
        ..Options::default()
    };
    let step =
        |name: &str, text: &str| console.report(&json!({"event": "step", "step": name}), [text]);

    let customers = HumanCount(CUSTOMERS as u64);
    step(
        "enable",
        &format!("1. shop.db has {customers} customers. SELECT tapline_enable()"),
    )?;
    let shop = open_shop(&shop_path)?;

    step("load", "2. tapline replicate sqlite:shop.db sqlite:copy.db")?;
    let duration = Duration::from_secs(arguments.seconds);
    let figures = Arc::new(Figures {
        console: console.clone(),
        committed: AtomicU64::new(0),
        loaded: Stop::default(),
    });
    let closing_time = Stop::default();
    let (following, trade) = tokio::join!(
        async {
            let ending = run_one(job.clone(), options(false), figures.clone(), &closing_time).await;
            closing_time.request();
            ending
        },
        async {
            let trade = async {
                tokio::select! {
                    () = figures.loaded.requested() => {}
                    () = closing_time.requested() => {}
                    () = stop.requested() => return Err(interrupted()),
                }
                step(
                    "follow",
                    &format!(
                        "3. The shop takes orders for {} s, as fast as it can",
                        arguments.seconds
                    ),
                )?;
                let (figures, stops) = (figures.clone(), [stop.clone(), closing_time.clone()]);
                blocking(move || trade(shop, duration, &figures.committed, &stops)).await
            };
            let trade = trade.await;
            closing_time.request();
            trade
        },
    );
    following.outcome?;
    let rolled_back = trade?;
    let rest = run_one(job, options(true), figures.clone(), stop).await;
    rest.outcome?;
    if stop.is_requested() {
        return Err(interrupted());
    }

    console.clear_progress();
    let committed = figures.committed.load(Relaxed);
    let applied = changes(&following.counters) + changes(&rest.counters);
    let per_second = |count| HumanCount(count / arguments.seconds);
    console.report(
        &json!({"event": "traded", "committed": committed, "rolled_back": rolled_back, "changes_applied": applied}),
        [
            format!("   shop.db committed {} ({}/s)", counted(committed, "transaction"), per_second(committed)),
            format!("   and rolled back {}", HumanCount(rolled_back)),
            format!("   copy.db received {} ({}/s)", counted(applied, "change"), per_second(applied)),
        ],
    )?;

    step("verify", "4. tapline verify sqlite:shop.db sqlite:copy.db")?;
    let (comparing, its_stop) = (console.clone(), stop.clone());
    let report = abandon_on(stop, move || {
        verify::compare(&source, &target, &Default::default(), &comparing, &its_stop)
    })
    .await?;
    console.report(
        &json!({"event": "verified", "report": report}),
        [format!("   {}", verify::conclusion(&report))],
    )?;
    Ok(if report.equal {
        Verdict::Done
    } else {
        Verdict::Fault
    })
}

fn open_shop(path: &Path) -> Result<Connection> {
    let shop = open_captured(path)?;
    shop.execute_batch(SHOP)?;
    shop.execute(
        "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < ?)
         INSERT INTO customer SELECT id, 'Customer ' || id, 0 FROM n",
        [CUSTOMERS],
    )?;
    shop.query_row("SELECT tapline_enable()", [], |_| Ok(()))?;
    Ok(shop)
}

/// Takes one order a transaction, and returns how many it rolled back.
fn trade(
    mut shop: Connection,
    duration: Duration,
    committed: &AtomicU64,
    stops: &[Stop],
) -> Result<u64> {
    let opened = Instant::now();
    let mut rolled_back = 0;
    for order in 1_i64.. {
        if opened.elapsed() >= duration || stops.iter().any(Stop::is_requested) {
            break;
        }
        let transaction =
            shop.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        take_order(&transaction, order)?;
        if order % 50 == 0 {
            transaction.rollback()?;
            rolled_back += 1;
        } else {
            transaction.commit()?;
            committed.fetch_add(1, Relaxed);
        }
    }
    Ok(rolled_back)
}

fn take_order(shop: &Connection, order: i64) -> rusqlite::Result<()> {
    let run = |sql, values: &[i64]| {
        shop.prepare_cached(sql)?
            .execute(rusqlite::params_from_iter(values))
    };
    let (customer, lines, cents) = (
        order * 7_919 % CUSTOMERS + 1,
        order % 7 + 1,
        order % 4_000 + 99,
    );
    run(
        "INSERT INTO invoice VALUES (?, ?, ?)",
        &[order, customer, lines * cents],
    )?;
    for line in 1..=lines {
        run(
            "INSERT INTO invoice_line VALUES (?1, ?2, 'Article ' || ?3, ?3)",
            &[order, line, cents],
        )?;
    }
    run(
        "UPDATE customer SET spent_cents = spent_cents + ? WHERE id = ?",
        &[lines * cents, customer],
    )?;
    if order % 10 == 0 {
        run("DELETE FROM invoice_line WHERE invoice = ?", &[order / 2])?;
        run("DELETE FROM invoice WHERE id = ?", &[order / 2])?;
    }
    Ok(())
}

/// The live line: how far the copy is behind the shop.
struct Figures {
    console: Console,
    committed: AtomicU64,
    loaded: Stop,
}

impl Observer for Figures {
    fn event(&self, event: &Event) {
        if matches!(event, Event::CaughtUp) {
            self.loaded.request();
        }
    }

    fn sample(&self, counters: &Counters) {
        let [committed, applied] =
            [self.committed.load(Relaxed), counters.transactions].map(HumanCount);
        self.console.progress(
            format_args!("committed in shop.db: {committed}   applied to copy.db: {applied}"),
            0,
            None,
        );
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        let message = format!("the demo's database failed: {error}");
        Self::new(Kind::Consumer(ErrorKind::Io), message)
            .with_next_step("set TMPDIR to a folder with free space")
    }
}
