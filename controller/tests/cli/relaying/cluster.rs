//! Every part fails in turn under load, on a cluster of three.

use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tapline_testbed::Cluster;

use super::{noise, serving};
use crate::support::{Events, Process, SHOP, Scratch, Target, eventually, is_full_size};
use crate::torture::auditor::Auditor;

/// Each transaction adds to the ledger, which only grows, and to the memos as many as it says.
const TABLES: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE ledger(id INTEGER PRIMARY KEY, body BLOB);
    CREATE TABLE memo(id INTEGER PRIMARY KEY, body BLOB);
    CREATE TABLE tally(entries INTEGER, memos INTEGER);
    INSERT INTO tally VALUES (0, 0);";
const BOOKS: &str = "
    SELECT abs((SELECT ifnull(max(id), 0) FROM ledger) - entries)
         + abs((SELECT ifnull(max(id), 0) FROM memo) - memos),
        entries
    FROM tally";

fn transaction(memos: u64, bytes: u64) -> String {
    let rows = noise("ledger", 1, 200) + &noise("memo", memos, bytes);
    format!(
        "BEGIN IMMEDIATE; {rows} UPDATE tally SET entries = entries + 1, memos = memos + {memos}; COMMIT;\n"
    )
}

/// Two network namespaces and a cable between them, which end with their processes.
struct Network {
    ends: [Process; 2],
}

const BROKERS: usize = 0;
const SITE: usize = 1;
const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];

impl Network {
    fn new() -> Option<Self> {
        let may_unshare = Command::new("unshare").args(["--net", "true"]).output();
        if !may_unshare.is_ok_and(|output| output.status.success()) {
            println!("SKIPPED: cutting the network, since this user cannot make namespaces");
            return None;
        }
        let ends = [(); 2].map(|()| {
            let holder = [
                "--net",
                "sh",
                "-c",
                "ip link set lo up && echo up && read -r _",
            ];
            let mut end = Process::start(Command::new("unshare").args(holder));
            end.wait_for_output("up");
            end
        });
        let network = Self { ends };
        let site = network.launcher(SITE)[2].clone();
        network.ip(
            BROKERS,
            &format!("link add cable type veth peer name cable netns {site}"),
        );
        for (end, address) in ADDRESSES.iter().enumerate() {
            network.ip(end, &format!("address add {address}/24 dev cable"));
            network.ip(end, "link set cable up");
        }
        Some(network)
    }

    fn launcher(&self, end: usize) -> Vec<String> {
        let process = self.ends[end].status_field("Pid").unwrap();
        ["nsenter", "--target", &process, "--net"]
            .map(String::from)
            .into()
    }

    fn ip(&self, end: usize, arguments: &str) {
        let mut ip = Command::new("ip");
        ip.args(arguments.split(' '));
        Process::run(&mut inside(Some(self), end, ip), "").succeeded();
    }
}

fn inside(network: Option<&Network>, end: usize, command: Command) -> Command {
    let Some(launcher) = network.map(|network| network.launcher(end)) else {
        return command;
    };
    let mut inside = Command::new(&launcher[0]);
    inside
        .args(&launcher[1..])
        .arg(command.get_program())
        .args(command.get_args());
    command
        .get_current_dir()
        .map(|folder| inside.current_dir(folder));
    inside
}

#[test]
fn the_target_ends_equal_and_never_shows_half_a_transaction() {
    let (scratch, network) = (Scratch::captured(TABLES), Network::new());
    let (network, target) = (network.as_ref(), Target::new(None, &scratch));
    let mut cluster = match network {
        Some(network) => Cluster::start(ADDRESSES[BROKERS], &network.launcher(BROKERS)),
        None => Cluster::start("127.0.0.1", &[]),
    };
    let url = format!(
        "nats://{}/shop",
        cluster.brokers.each_ref().map(|it| it.server()).join(",")
    );
    let relay = || {
        let command = scratch.tapline_command(&format!("relay sqlite:shop.db {url} --replicas 3"));
        serving(&mut inside(network, BROKERS, command))
    };
    let follow = || {
        Process::start(&mut inside(
            network,
            SITE,
            target.replication(&scratch, &url, 1),
        ))
    };
    let (mut relayed, mut consumer) = (relay(), follow());
    // The first load may begin twice while the cluster settles. No later consumer may load at all.
    consumer.wait_for_output("caught_up");
    consumer.kill();
    consumer = follow();
    let auditor = Auditor::start(target.client(), BOOKS);
    let entries = |database| {
        scratch
            .plain_sql(database, "SELECT entries FROM tally")
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    let recovers = |consumer: &mut Process| {
        let goal = entries(SHOP) + 2;
        eventually(|| {
            consumer.assert_running();
            assert!(!auditor.has_failed());
            (entries("copy.db") >= goal)
                .then_some(())
                .ok_or_else(|| consumer.stdout())
        });
    };

    let mut writer = Process::start(&mut scratch.shell(SHOP));
    writer.send(".timeout 100000\n");
    let (keep_writing, told_to_end) = mpsc::channel::<()>();
    let writing = std::thread::spawn(move || {
        while told_to_end.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout)
        {
            writer.send(&transaction(5, 1000));
        }
        writer.finish().succeeded();
    });
    for _ in 0..if is_full_size() { 10 } else { 1 } {
        recovers(&mut consumer);
        cluster.brokers.iter().for_each(|broker| broker.back_up());
        let leader = cluster.leader("shop");
        leader.kill();
        recovers(&mut consumer);
        leader.restart();

        relayed.kill();
        relayed = relay();
        recovers(&mut consumer);
        Events::of(&consumer.kill()).assert_no_load();
        consumer = follow();
        recovers(&mut consumer);

        cluster
            .brokers
            .iter_mut()
            .for_each(|broker| broker.restore());
        cluster
            .brokers
            .iter_mut()
            .for_each(|broker| broker.restart());
        recovers(&mut consumer);

        if let Some(network) = network {
            let said = consumer.stdout().len();
            network.ip(BROKERS, "link set cable down");
            eventually(|| match &consumer.stdout()[said..] {
                since if since.contains("the broker of") => Ok(()),
                since => Err(since.to_owned()),
            });
            network.ip(BROKERS, "link set cable up");
            recovers(&mut consumer);
        }
    }
    drop(keep_writing);
    writing.join().unwrap();

    let (value_bytes, rows) = if is_full_size() {
        (50_000_000, 100_000)
    } else {
        (5_000_000, 2_000)
    };
    scratch.write(&(transaction(1, value_bytes) + &transaction(rows, 10_000)));
    eventually(|| {
        (entries("copy.db") == entries(SHOP))
            .then_some(())
            .ok_or_else(|| consumer.stdout())
    });
    assert_eq!(scratch.difference(), Ok(()));
    for (name, process) in [("relay", &relayed), ("consumer", &consumer)] {
        println!(
            "the {name}'s peak memory, mapped files included: {}",
            process.status_field("VmHWM").unwrap()
        );
    }
    Events::of(&consumer.kill()).assert_no_load();
    assert!(auditor.finish() > 5);
}
