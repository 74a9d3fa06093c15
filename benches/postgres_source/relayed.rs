//! Through a relay and a NATS server, beside the same without them.

use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use tapline_benches::{Bench, Contender, Figure, Target};
use tapline_consumer::{Event, Progress, SourceUrl, Stop, relay};
use tapline_testbed::Broker;

use crate::cluster::Clusters;
use crate::live::latencies;
use crate::pair::Follower::Tapline;
use crate::pair::{Pair, poll, source_url};
use crate::servers::latency::WARM_UP;
use crate::servers::percentile;
use crate::workload::Workload;

const ROUNDS: usize = 2;
const ONE_WAY: Duration = Duration::from_millis(25);

pub fn race(bench: &mut Bench, clusters: &Clusters) {
    for (name, workload, changes) in [
        ("tpcb", Workload::Tpcb, 200_000),
        ("insert", Workload::Insert, 600_000),
        ("update", Workload::Update, 150_000),
    ] {
        let row = format!("nats/{name}");
        if bench.wants(&row) {
            let (changes, broker) = (bench.scaled(changes), Broker::start(""));
            let pair = &Pair::new(clusters, |database| workload.prepare(database));
            let (relay, written) = (Relay::start(pair, broker.port(), "near"), &Cell::new(0));
            let ways = [("through NATS", Some(&relay)), ("direct", None)].map(|(name, via)| {
                Contender::new(name, move || {
                    pair.write_backlog(|| {
                        workload.write(&pair.source, changes, written.replace(written.get() + 1))
                    });
                    pair.via.replace(via.map(|relay| relay.url.clone()));
                    let time = pair.catch_up(Tapline);
                    pair.check(Tapline);
                    time
                })
            });
            let [relayed, direct] = bench
                .interleave(&row, ROUNDS, ways)
                .map(|it| it.per_second(changes));
            bench.compare(&row, &relayed, &direct, Target::Faster(0.7));
        }
    }
    race_latency(bench, clusters);
    race_distance(bench, clusters);
}

fn race_latency(bench: &mut Bench, clusters: &Clusters) {
    let row = "nats/latency";
    if !bench.wants(row) {
        return;
    }
    let (count, broker) = (WARM_UP + bench.scaled(3000), Broker::start(""));
    let pair = &Pair::new(clusters, |database| Workload::Insert.prepare(database));
    let relay = Relay::start(pair, broker.port(), "near");
    let all = [RefCell::new(Vec::new()), RefCell::new(Vec::new())];
    let ways = [
        ("through NATS", Some(&relay), &all[0]),
        ("direct", None, &all[1]),
    ];
    let contenders = ways.map(|(name, via, all)| {
        Contender::new(name, move || {
            pair.via.replace(via.map(|relay| relay.url.clone()));
            let mut times = latencies(pair, Tapline, count);
            all.borrow_mut().extend(&times);
            Duration::from_secs_f64(percentile(&mut times, 50) / 1e3)
        })
    });
    bench.interleave(row, ROUNDS, contenders);
    for percent in [50, 99] {
        let [relayed, direct] = ways.map(|(name, _, all)| {
            Figure::cost(name, percentile(&mut all.borrow_mut(), percent), "ms")
        });
        let target = match percent {
            50 => Target::CostsAtMost(1.0 + 1.0 / direct.value),
            _ => Target::None,
        };
        bench.compare(&format!("{row}, p{percent}"), &relayed, &direct, target);
    }
}

/// Both the relay and the consumer are 50 ms from the broker. A start takes some round trips, so the
/// rate is taken from the first commit on.
fn race_distance(bench: &mut Bench, clusters: &Clusters) {
    let row = "nats/distance";
    if !bench.wants(row) {
        return;
    }
    let (changes, broker) = (bench.scaled(2_000_000), Broker::start(""));
    let pair = &Pair::new(clusters, |database| Workload::Insert.prepare(database));
    let far = Relay::start(pair, delay_line(broker.port()), "far");
    let (near, written) = (Relay::start(pair, broker.port(), "near"), &Cell::new(0));
    let ways = [("50 ms away", &far), ("on loopback", &near)].map(|(name, via)| {
        Contender::new(name, move || {
            pair.write_backlog(|| {
                Workload::Insert.write(&pair.source, changes, written.replace(written.get() + 1))
            });
            pair.via.replace(Some(via.url.clone()));
            let last_row = "(SELECT coalesce(max(id), 0) FROM t)";
            let mut watcher = pair.target(Tapline).session();
            let [before, last] = [pair.target(Tapline), &pair.source].map(|database| {
                database
                    .value(&format!("SELECT {last_row}"))
                    .parse::<f64>()
                    .unwrap()
            });
            let watching = thread::spawn(move || {
                poll(&mut watcher, &format!("{last_row} > {before}"));
                let first: f64 = watcher
                    .value(&format!("SELECT {last_row}"))
                    .parse()
                    .unwrap();
                let start = Instant::now();
                poll(&mut watcher, &format!("{last_row} = {last}"));
                start.elapsed().mul_f64((last - before) / (last - first))
            });
            pair.catch_up(Tapline);
            pair.check(Tapline);
            watching.join().unwrap()
        })
    });
    let [far, near] = bench
        .interleave(row, 1, ways)
        .map(|it| it.per_second(changes));
    bench.compare(row, &far, &near, Target::None);
}

/// It runs in this process.
struct Relay {
    url: SourceUrl,
    stop: Stop,
}

impl Relay {
    fn start(pair: &Pair, port: u16, stream: &str) -> Self {
        let (url, stop) = (format!("nats://127.0.0.1:{port}/{stream}"), Stop::default());
        let (source, stream, its_stop) =
            (source_url(&pair.source), url.parse().unwrap(), stop.clone());
        let (tell, is_serving) = mpsc::channel();
        let progress = Progress::new(move |event| drop(tell.send(event.clone())));
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .build()
                .unwrap();
            runtime
                .block_on(relay(
                    &source,
                    &stream,
                    Default::default(),
                    &progress,
                    &its_stop,
                ))
                .unwrap();
        });
        is_serving
            .iter()
            .find(|event| matches!(event, Event::Relaying { .. }))
            .unwrap();
        let url = url.parse().unwrap();
        Self { url, stop }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.stop.request();
    }
}

/// A port whose traffic reaches `port`, and comes back, [`ONE_WAY`] late.
fn delay_line(port: u16) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let own_port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
            delay(client.try_clone().unwrap(), server.try_clone().unwrap());
            delay(server, client);
        }
    });
    own_port
}

fn delay(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    let (send, under_way) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            drop(send.send((Instant::now() + ONE_WAY, buffer[..length].to_vec())));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in under_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            drop(to.write_all(&bytes));
        }
        drop(to.shutdown(Shutdown::Both));
    });
}
