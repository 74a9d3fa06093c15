//! A controller with a target for each of the three hosts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tapline_benches::Running;
use tapline_benches::programs::{is_replicating, output_of, tapline};
use tapline_testbed::Database;

use crate::gauges::Gauges;
use crate::hosts::LEDGER;

/// Which of the hosts have a ledger.
const BANKS: [usize; 2] = [0, 2];
/// 0 in every state that a source has had.
const IMBALANCE: &str =
    "SELECT (SELECT sum(balance) FROM account) - coalesce(sum(amount), 0) FROM ledger";

pub enum Target {
    Sqlite,
    Server(Database),
}

pub struct Site {
    controller: Option<Running>,
    folder: PathBuf,
    targets: [Target; 3],
    audits: u32,
}

impl Site {
    pub fn start(folder: &Path, sources: [String; 3], targets: [Target; 3]) -> Self {
        let request = |at: usize| {
            let (source, (target, loaders)) = (
                &sources[at],
                match &targets[at] {
                    Target::Sqlite => ("sqlite:copy.db".into(), 1),
                    Target::Server(database) => (database.url(), 2),
                },
            );
            format!(
                "[sources.s{at}]\nurl = '{source}'\n[targets.t{at}]\nurl = '{target}'\nparallel = {loaders}\n\
                 [requests.r{at}]\nsource = 's{at}'\ntargets = ['t{at}']\n"
            )
        };
        fs::create_dir(folder).expect("create a folder");
        fs::write(folder.join("tapline.toml"), [0, 1, 2].map(request).concat())
            .expect("write the configuration");
        let mut site = Self {
            controller: Some(run(folder)),
            folder: folder.to_owned(),
            targets,
            audits: 0,
        };
        site.wait_until_well();
        site.set_tripwires(1);
        site
    }

    pub fn kill_and_restart(&mut self) {
        self.controller().assert_running();
        self.controller = None;
        self.controller = Some(run(&self.folder));
    }

    pub fn audit(&mut self) {
        for bank in BANKS {
            assert_eq!(
                self.query(bank, IMBALANCE),
                "0",
                "target {bank} shows half a transaction"
            );
        }
        self.audits += 1;
    }

    pub fn verify(&mut self) {
        self.wait_until_well();
        self.set_tripwires(-1);
        output_of(tapline(&self.folder).args(["verify", "--wait", "300"]), "");
        self.set_tripwires(1);
    }

    pub fn measure(&mut self, gauges: &mut Gauges) {
        gauges.add_process("the controller", self.controller().id());
        gauges.add_folder(
            "the controller's state",
            &self.folder.join("tapline.toml.state"),
        );
        for (at, target) in self.targets.iter().enumerate() {
            let tables = match target {
                Target::Sqlite => "SELECT count(*) FROM sqlite_schema".into(),
                Target::Server(database) => format!(
                    "SELECT count(*) FROM information_schema.tables WHERE table_schema IN ('public', '{}')",
                    database.name()
                ),
            };
            gauges.add(
                &format!("tables in target {at}"),
                self.query(at, &tables).parse().unwrap(),
            );
        }
        let log = fs::metadata(self.folder.join("copy.db-wal")).map_or(0, |it| it.len());
        gauges.add("the SQLite target's WAL, MB", log as f64 / 1e6);
    }

    /// Compares without tapline's help.
    pub fn finish(&mut self, ledgers: &[String; 2]) {
        assert_eq!(&BANKS.map(|bank| self.query(bank, LEDGER)), ledgers);
        println!("{} audits found the books whole", self.audits);
    }

    /// Only a reload would undo this change, and a reload could hide a loss.
    fn set_tripwires(&self, step: i32) {
        for bank in BANKS {
            self.query(bank, &format!("UPDATE tripwire SET trips = trips + {step}"));
            let trips = self.query(bank, "SELECT trips FROM tripwire");
            assert_eq!(trips, step.max(0).to_string(), "target {bank} was reloaded");
        }
    }

    fn wait_until_well(&mut self) {
        let folder = self.folder.clone();
        self.controller()
            .wait_until("it replicates", || is_replicating(&folder));
    }

    fn query(&self, target: usize, sql: &str) -> String {
        match &self.targets[target] {
            Target::Server(database) => database.lines(sql).concat(),
            Target::Sqlite => {
                let mut shell = Command::new("sqlite3");
                shell.args([
                    "-bail",
                    "-init",
                    "/dev/null",
                    "-cmd",
                    ".timeout 600000",
                    "copy.db",
                ]);
                output_of(shell.current_dir(&self.folder), sql)
                    .trim()
                    .to_owned()
            }
        }
    }

    fn controller(&mut self) -> &mut Running {
        self.controller.as_mut().expect("it runs")
    }
}

fn run(folder: &Path) -> Running {
    Running::logged(tapline(folder).arg("run"), &folder.join("log"))
}
