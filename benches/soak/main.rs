//! All three hosts feed all three kinds of target, under random kills and schema changes. Memory,
//! open files and disk must stay flat, and `verify` must be clean.
//!
//!   soak [MINUTES]        SEED repeats a run's choices
//!
//! A process that is killed can show no leak. So one of the two controllers and one of SQLite's
//! two writers live throughout, and the other hosts are spared during the middle half.

mod gauges;
mod hosts;
mod site;

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tapline_benches::scratch;
use tapline_testbed::{Engine, Server};

use crate::gauges::Gauges;
use crate::hosts::Hosts;
use crate::site::{Site, Target};

const TURN: Duration = Duration::from_millis(200);
/// One turn in this many has a blow, and as many have a schema change.
const TURNS_PER_BLOW: u32 = 25;
const VERIFICATIONS: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Blow {
    Controller,
    SqliteWriter,
    Nucleus,
    PostgresSource,
    PostgresTarget,
    MariadbTarget,
}

fn main() {
    let minutes = std::env::args()
        .nth(1)
        .map_or(60, |it| it.parse().expect("minutes"));
    let length = Duration::from_secs(60 * minutes);
    let seed = std::env::var("SEED").map_or(fastrand::u32(..), |it| it.parse().expect("a seed"));
    println!("SEED={seed}");
    let (mut random, folder) = (Rng::with_seed(seed.into()), scratch());
    let mut hosts = Hosts::start(folder.path());
    let [postgres, mariadb] =
        [Engine::Postgres, Engine::Mysql].map(|it| Server::builder(it).start());
    let on = |server: &Server| Target::Server(server.database());
    let mut sites = [
        ("spared", [on(&postgres), on(&mariadb), Target::Sqlite]),
        ("killed", [on(&mariadb), Target::Sqlite, on(&postgres)]),
    ]
    .map(|(name, targets)| Site::start(&folder.path().join(name), hosts.urls(), targets));

    let (mut gauges, mut blows) = (Gauges::default(), BTreeMap::new());
    let (began, mut verifications) = (Instant::now(), 1);
    while began.elapsed() < length {
        let turn = Instant::now();
        let spares_hosts = (length / 4..length * 3 / 4).contains(&began.elapsed());
        hosts.work(&mut random);
        match random.u32(..TURNS_PER_BLOW) {
            0 => {
                let blow = choose_blow(&mut random, spares_hosts);
                // So that it falls while the turn's work is on its way.
                sleep(Duration::from_micros(random.u64(..20_000)));
                match blow {
                    Blow::Controller => sites[1].kill_and_restart(),
                    Blow::SqliteWriter => hosts.kill_a_sqlite_writer(),
                    Blow::Nucleus => hosts.kill_the_nucleus(),
                    Blow::PostgresSource => hosts.kill_postgres(),
                    Blow::PostgresTarget => kill_and_restart(&postgres),
                    Blow::MariadbTarget => kill_and_restart(&mariadb),
                }
                *blows.entry(blow).or_insert(0) += 1;
            }
            1 => hosts.change_a_schema(&mut random),
            2 => sites.iter_mut().for_each(Site::audit),
            3..8 => {
                hosts.measure(&mut gauges, spares_hosts);
                sites[0].measure(&mut gauges);
            }
            _ => {}
        }
        if began.elapsed() > length * verifications / VERIFICATIONS {
            sites.iter_mut().for_each(Site::verify);
            verifications += 1;
            println!("{:.0?}: equal, after {blows:?}", began.elapsed());
        }
        sleep(TURN.saturating_sub(turn.elapsed()));
    }
    let ledgers = hosts.rest();
    for site in &mut sites {
        site.verify();
        site.finish(&ledgers);
    }
    println!("{} kills: {blows:?}", blows.values().sum::<u32>());
    println!(
        "{} schema changes; transfers and their sum: {ledgers:?}",
        hosts.schema_changes
    );
    assert!(gauges.print_and_judge(), "something grows");
}

fn choose_blow(random: &mut Rng, spares_hosts: bool) -> Blow {
    // A server takes seconds to recover, and nothing flows meanwhile.
    match random.u32(..if spares_hosts { 12 } else { 16 }) {
        0..6 => Blow::Controller,
        6..10 => Blow::SqliteWriter,
        10 => Blow::PostgresTarget,
        11 => Blow::MariadbTarget,
        12..15 => Blow::Nucleus,
        _ => Blow::PostgresSource,
    }
}

fn kill_and_restart(server: &Server) {
    server.kill();
    server.start();
}
