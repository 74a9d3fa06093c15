//! The reference nucleus of `capi-tests/nucleus`, running in the folder `db`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rusqlite::types::Value;

use super::programs::{compiled_from, library};
use super::{COPY, Process, Ran, Scratch, open};

pub struct Nucleus {
    pub process: Process,
    commands_sent: usize,
}

impl Nucleus {
    pub const SOURCE: &str = "journal:db/journal";

    /// With no arguments yet.
    pub fn uncaptured(scratch: &Scratch) -> Command {
        static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
            let folder = PathBuf::from(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/../capi-tests/nucleus"
            ));
            let files = folder
                .read_dir()
                .unwrap()
                .map(|entry| entry.unwrap().path());
            let sources: Vec<_> = files
                .filter(|path| path.extension() == Some("c".as_ref()))
                .collect();
            compiled_from(
                "nucleus",
                &sources,
                &["-std=gnu11", "-D_GNU_SOURCE", "-pthread", "-ldl"],
            )
        });
        scratch.command(&*PROGRAM)
    }

    /// With no folder and no commands yet.
    pub fn captured(scratch: &Scratch) -> Command {
        let mut command = Self::uncaptured(scratch);
        command.arg("-l").arg(library("libtapline.so"));
        command
    }

    /// Starts it with capture, and runs commands that are separated by semicolons.
    #[track_caller]
    pub fn start(scratch: &Scratch, commands: &str) -> Self {
        Self::start_as(Self::captured(scratch).args(["-n", "db"]), commands)
    }

    #[track_caller]
    pub fn start_as(command: &mut Command, commands: &str) -> Self {
        let mut nucleus = Self {
            process: Process::start(command),
            commands_sent: 0,
        };
        nucleus.run(commands);
        nucleus
    }

    #[track_caller]
    pub fn run(&mut self, commands: &str) {
        // A number is no command, so its refusal marks the end and changes nothing.
        self.commands_sent += 1;
        self.process.send(&format!(
            "{}\n{}\n",
            commands.replace("; ", "\n"),
            self.commands_sent
        ));
        self.process
            .wait_for_output(&format!("refused: {}\n", self.commands_sent));
        let stdout = self.process.stdout();
        assert_eq!(
            stdout.matches("refused: ").count(),
            self.commands_sent,
            "{stdout}"
        );
    }

    #[track_caller]
    pub fn stop(mut self) -> Ran {
        self.process.finish().succeeded()
    }

    /// Compares every value of a nucleus that is not running with the target, without tapline.
    pub fn difference(scratch: &Scratch) -> Result<(), String> {
        let printed = Process::run(Self::uncaptured(scratch).args(["-n", "db", "print"]), "")
            .succeeded()
            .stdout;
        let source: BTreeSet<String> = printed
            .lines()
            .filter(|line| line.contains('|'))
            .map(str::to_owned)
            .collect();
        let target = target_values(scratch).map_err(|error| error.to_string())?;
        assert!(!source.is_empty(), "there is nothing to compare");
        match source.symmetric_difference(&target).next() {
            None => Ok(()),
            Some(line) if source.contains(line) => Err(format!("the target lacks {line}")),
            Some(line) => Err(format!("only the target has {line}")),
        }
    }
}

/// In the form in which the nucleus prints them.
fn target_values(scratch: &Scratch) -> rusqlite::Result<BTreeSet<String>> {
    let target = open(&scratch.path(COPY))?;
    let mut tables = target.prepare(
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB '_tapline*'",
    )?;
    let mut values = BTreeSet::new();
    for table in tables.query_map([], |row| row.get::<_, String>(0))? {
        let table = table?;
        let mut select = target.prepare(&format!("SELECT * FROM {table}"))?;
        let columns: Vec<String> = select.column_names().map(str::to_owned).collect();
        let key_columns = 1 + columns
            .iter()
            .filter(|name| name.starts_with("occurrence"))
            .count();
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let [isn, outer, inner] = [0, 1, 2].map(|at| {
                if at < key_columns {
                    row.get_unwrap(at)
                } else {
                    0i64
                }
            });
            for (at, column) in columns.iter().enumerate().skip(key_columns) {
                let value = match row.get(at)? {
                    Value::Null => "NULL".into(),
                    Value::Integer(integer) => integer.to_string(),
                    Value::Text(text) => text,
                    other => format!("{other:?}"),
                };
                values.insert(format!("{table}|{isn}|{outer}|{inner}|{column}|{value}"));
            }
        }
    }
    Ok(values)
}
