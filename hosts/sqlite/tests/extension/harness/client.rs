//! A Python process with one connection.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value as Json, json};

use super::{Sqlite, assert_contains, extension};

/// A value with its type. A REAL is its bits.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Datum {
    Null,
    Integer(i64),
    Real(u64),
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

pub type Rows = Vec<Vec<Datum>>;

pub struct Client {
    process: Child,
    replies: BufReader<ChildStdout>,
    pub in_transaction: bool,
}

impl Client {
    pub fn start(sqlite: Sqlite, path: &Path, has_extension: bool, env: &[(&str, &str)]) -> Self {
        // The distribution's: other builds of Python often cannot load extensions.
        let python = std::env::var_os("PYTHON").unwrap_or("/usr/bin/python3".into());
        let mut process = sqlite
            .command(Path::new(&python))
            .args(["-I", "-S", "-c", include_str!("driver.py")])
            .arg(path)
            .arg(has_extension.then(extension).unwrap_or_default())
            .envs(env.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("Python is installed");
        Self {
            replies: BufReader::new(process.stdout.take().unwrap()),
            process,
            in_transaction: false,
        }
    }

    /// `None` if the process died.
    fn ask(&mut self, request: Json) -> Option<Result<Rows, String>> {
        let requests = self.process.stdin.as_mut().unwrap();
        requests.write_all(format!("{request}\n").as_bytes()).ok()?;
        let reply = (&mut self.replies).lines().next()?.unwrap();
        let reply: Json = serde_json::from_str(&reply).unwrap();
        self.in_transaction = reply["in_transaction"] == true;
        if let Some(error) = reply["error"].as_str() {
            return Some(Err(error.into()));
        }
        let row = |row: &Json| row.as_array().unwrap().iter().map(datum).collect();
        Some(Ok(reply["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(row)
            .collect()))
    }

    pub fn attempt(&mut self, sql: &str) -> Result<Rows, String> {
        let reply = self.ask(json!(["sql", sql]));
        reply.unwrap_or_else(|| panic!("the application died in: {sql}"))
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Rows {
        match self.attempt(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}: {error}"),
        }
    }

    #[track_caller]
    pub fn text(&mut self, sql: &str) -> String {
        match &self.run(sql)[0][0] {
            Datum::Text(text) => String::from_utf8_lossy(text).into(),
            Datum::Integer(integer) => integer.to_string(),
            other => panic!("{sql} gave {other:?}"),
        }
    }

    #[track_caller]
    pub fn refuses(&mut self, sql: &str, message: &str) {
        assert_contains(&self.attempt(sql).expect_err(sql), message);
    }

    /// One statement on each line. Those that start with `!` must fail, though not in capture.
    #[track_caller]
    pub fn script(&mut self, script: &str) {
        for line in script.lines().map(str::trim) {
            match line.strip_prefix('!') {
                Some(sql) => {
                    let error = self.attempt(sql).expect_err(sql);
                    assert!(!error.contains("tapline"), "{sql}: {error}");
                }
                None => drop(self.run(line)),
            }
        }
    }

    /// The code sees the connection `db`, and `connect`, `PATH` and `EXTENSION`.
    pub fn python(&mut self, code: &str) -> Result<(), String> {
        self.ask(json!(["python", code]))
            .expect("the application lives")
            .map(drop)
    }

    pub fn table(&mut self, schema: &str, table: &str) -> Rows {
        self.ask(json!(["table", schema, table])).unwrap().unwrap()
    }

    #[track_caller]
    pub fn assert_intact(&mut self) {
        assert_eq!(self.text("PRAGMA integrity_check"), "ok");
    }

    /// Runs a statement in which a crash point kills the process.
    pub fn dies_in(mut self, sql: &str) {
        assert_eq!(self.ask(json!(["sql", sql])), None);
        assert_eq!(self.process.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let status = self.process.wait().unwrap();
        let is_expected = status.success() || status.signal() == Some(libc::SIGKILL);
        assert!(is_expected || std::thread::panicking(), "Python: {status}");
    }
}

fn datum(tagged: &Json) -> Datum {
    let bytes = || {
        let hex = tagged[1].as_str().unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    };
    match tagged[0].as_str().unwrap() {
        "integer" => Datum::Integer(tagged[1].as_i64().unwrap()),
        "real" => Datum::Real(tagged[1].as_u64().unwrap()),
        "text" => Datum::Text(bytes()),
        "blob" => Datum::Blob(bytes()),
        _ => Datum::Null,
    }
}
