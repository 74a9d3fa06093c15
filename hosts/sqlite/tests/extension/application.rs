//! The extension as a guest: what the application sees, and what it can do beside capture.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::harness::{
    Client, Replica, Scratch, Seen, Sqlite, application, assert_contains, everywhere, extension,
};

const T: &str = "CREATE TABLE t(id INTEGER PRIMARY KEY, v)";
const INSERT: &str = "INSERT INTO t(v) VALUES('new')";

fn command(scratch: &Scratch, steps: &[&str]) -> Command {
    let mut command = scratch.sqlite.command(application());
    command.arg(&scratch.path).arg(extension()).args(steps);
    command
}

fn run(scratch: &Scratch, steps: &[&str]) -> String {
    let output = command(scratch, steps).output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_applications_counters_and_hooks_are_as_without_capture() {
    let statements = [
        "INSERT INTO t VALUES(5, 'a'), (6, 'b')",
        "BEGIN",
        "UPDATE t SET v = changes()",
        "INSERT INTO t VALUES(7, last_insert_rowid()), (8, total_changes())",
        "INSERT INTO t VALUES(9, 'undone'), (5, 'duplicate')",
        "REPLACE INTO t VALUES(5, 'replaced')",
        "COMMIT",
        "UPDATE t SET v = 0 WHERE id = 99",
        "BEGIN; DELETE FROM t WHERE id > 5; ROLLBACK",
        ".veto",
        INSERT,
        ".veto",
        INSERT,
        "SELECT * FROM t",
    ];
    let steps = Vec::from_iter(statements.iter().flat_map(|sql| [*sql, ".state"]));
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        let plain = Scratch::new(scratch.sqlite, scratch.is_wal);
        plain.client_without_extension().run(T);
        assert_eq!(
            run(scratch, &[&[".load"], &*steps].concat()),
            run(&plain, &steps)
        );
        replica.check(&mut client);
    });
}

#[test]
fn the_journal_is_synced_exactly_when_the_database_is() {
    for sqlite in [Sqlite::System, Sqlite::Newest] {
        let scratch = Scratch::new(sqlite, false);
        drop(scratch.captured(T));
        let (mut steps, mut expected) = (vec![".load".to_owned()], Vec::new());
        for mode in ["WAL", "DELETE", "WAL", "TRUNCATE", "MEMORY"] {
            steps.push(format!("PRAGMA journal_mode = {mode}; {INSERT}"));
            for level in ["FULL", "NORMAL", "EXTRA", "OFF"] {
                steps.push(format!("PRAGMA synchronous = {level}"));
                steps.extend([".count-syncs", INSERT, ".syncs"].map(String::from));
                let syncs = u8::from(level != "OFF" && (mode, level) != ("WAL", "NORMAL"));
                expected.push(format!("synced: database {syncs}, journal {syncs}"));
            }
        }
        let output = run(&scratch, &Vec::from_iter(steps.iter().map(String::as_str)));
        let synced = Vec::from_iter(output.lines().filter(|line| line.contains(':')));
        assert_eq!(synced, expected);
    }
}

#[test]
fn a_writer_without_the_extension_is_refused() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(&format!("{T}\n{INSERT}"));
        let mut plain = scratch.client_without_extension();
        for sql in [
            INSERT,
            "UPDATE t SET v = 1",
            "DELETE FROM t",
            "REPLACE INTO t VALUES(1, 1)",
        ] {
            plain.refuses(sql, "tapline_extension_required");
        }
        for writer in [&mut plain, &mut client] {
            let error = writer
                .python("db.blobopen('t', 'v', 1).write(b'x')")
                .unwrap_err();
            assert_contains(&error, "cannot open indexed column for writing");
        }
        plain.script("SELECT * FROM t\nCREATE TABLE other(v)\nINSERT INTO other VALUES(1)");
        plain.assert_intact();
        replica.check(&mut client);
    });
}

#[test]
fn a_hook_or_a_session_that_displaces_capture_cannot_commit() {
    let ignoring = "CREATE TRIGGER quiet AFTER INSERT ON t BEGIN SELECT RAISE(IGNORE); END";
    let cases: [&[&str]; 5] = [
        &[".load", ".hook", INSERT],
        &[".load", ".session", INSERT, ".end-session"],
        &[".load", "BEGIN", INSERT, ".hook", INSERT, "COMMIT"],
        &[".load", "BEGIN", ".hook", INSERT, ".load", INSERT, "COMMIT"],
        &[".load", ignoring, ".hook", INSERT],
    ];
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        for steps in cases {
            assert_contains(&run(scratch, steps), "error: tapline: ");
            assert_eq!(client.text("SELECT count(*) FROM t"), "0", "{steps:?}");
        }
        let late = run(scratch, &[".session", ".load", ".exit"]);
        assert_contains(&late, "had a session");
        let mended = [".load", ".session", ".end-session", ".load", INSERT];
        assert_eq!(run(scratch, &mended), "");
        replica.check(&mut client);
        assert_eq!(replica.changes, 1);
    });
}

#[test]
fn writes_with_triggers_off_ask_for_a_reload_once_they_are_over() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        let steps = [
            ".load",
            ".no-triggers",
            "BEGIN",
            INSERT,
            INSERT,
            ".pause",
            "COMMIT",
        ];
        let mut command = command(scratch, &steps);
        let mut writer = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(writer.stdout.take().unwrap()).lines();
        assert_eq!(output.next().unwrap().unwrap(), "paused");
        assert_eq!(replica.read(), []);
        assert!(writer.wait().unwrap().success());
        client.run("SELECT tapline_enable()");
        assert_eq!(replica.read(), [Seen::Reload("t".into())]);
    });
}

#[test]
fn writes_with_triggers_off_are_refused_if_the_journal_cannot_be_told() {
    everywhere(|scratch| {
        let (mut client, _) = scratch.captured(T);
        std::fs::remove_dir_all(scratch.journal_dir()).unwrap();
        std::fs::write(scratch.journal_dir(), "in the way").unwrap();
        assert_contains(&run(scratch, &[".load", ".no-triggers", INSERT]), "error");
        assert_eq!(client.text("SELECT count(*) FROM t"), "0");
    });
}

#[test]
fn connections_come_and_go_and_the_process_exits_with_one_open() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        let round = [
            ".defensive",
            ".load",
            ".load",
            INSERT,
            "BEGIN",
            INSERT,
            ".reopen",
        ];
        let steps = [&round.repeat(10)[..], &[".load", "BEGIN", INSERT, ".exit"]].concat();
        assert_eq!(run(scratch, &steps), "");
        replica.check(&mut client);
        assert_eq!(replica.changes, 10);
    });
}

#[test]
fn the_databases_locks_survive_opening_and_closing_a_journal() {
    everywhere(|scratch| {
        let (mut client, _) = scratch.captured(T);
        client.script(&format!("BEGIN\n{INSERT}\nSELECT tapline_enable()"));
        client.python("connect(PATH, EXTENSION).close()").unwrap();
        scratch.client().refuses(INSERT, "database is locked");
    });
}

#[test]
fn threads_write_through_their_own_connections_and_a_shared_one() {
    let code = "
import threading
shared = sqlite3.connect(PATH, isolation_level=None, timeout=600, check_same_thread=False)
shared.enable_load_extension(True)
shared.load_extension(EXTENSION)
shared.execute('PRAGMA synchronous = OFF')
turn = threading.Lock()
def work():
    for _ in range(10):
        own = connect(PATH, EXTENSION)
        own.executescript('PRAGMA busy_timeout = 600000; PRAGMA synchronous = OFF')
        for _ in range(4):
            own.execute('INSERT INTO t(v) VALUES(random())')
        own.close()
        with turn:
            shared.execute('INSERT INTO t(v) VALUES(random())')
threads = [threading.Thread(target=work) for _ in range(4)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]";
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        client.python(code).unwrap();
        replica.check(&mut client);
        assert_eq!(replica.transactions, 200);
    });
}

#[test]
fn connections_may_share_a_cache() {
    let code = "
for _ in range(2):
    shared = sqlite3.connect(f'file:{PATH}?cache=shared', uri=True, isolation_level=None)
    shared.enable_load_extension(True)
    shared.load_extension(EXTENSION)
    shared.text_factory = Text
    first, db = db, shared
for connection in [first, db, first, db]:
    connection.execute('INSERT INTO t(v) VALUES(random())')";
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        client.python(code).unwrap();
        replica.check(&mut client);
        assert_eq!(replica.transactions, 4);
    });
}

#[test]
fn attached_databases_each_get_their_own_part_of_a_transaction() {
    everywhere(|scratch| {
        let (mut client, mut main) = scratch.captured(T);
        let mut replicas = ["one.db", "two.db"].map(|name| {
            let path = scratch.beside(name);
            client.script(&format!(
                "ATTACH '{}' AS \"o \"\"ther\"
                CREATE TABLE \"o \"\"ther\".t(\"{name}\", b, c)
                SELECT tapline_enable('O \"THER')",
                path.display()
            ));
            let mut other = Replica::start(&path, "o \"ther", &mut client);
            client.script(&format!(
                "BEGIN
                {INSERT}
                SAVEPOINT s
                INSERT INTO \"o \"\"ther\".t VALUES('undone', 1, 2)
                {INSERT}
                ROLLBACK TO s
                INSERT INTO \"o \"\"ther\".t VALUES('kept', 1, 2)
                COMMIT
                ALTER TABLE \"o \"\"ther\".t RENAME b TO d
                UPDATE \"o \"\"ther\".t SET c = 3"
            ));
            other.check(&mut client);
            assert_eq!((other.transactions, other.changes), (2, 2));
            client.run("DETACH \"o \"\"ther\"");
            other
        });
        main.check(&mut client);
        assert_eq!((main.transactions, main.changes), (2, 2));
        assert_eq!(replicas[0].read(), []);
        client.refuses("SELECT tapline_enable('absent')", "no database is attached");

        let mut host = Client::start(scratch.sqlite, ":memory:".as_ref(), true, &[]);
        host.script(&format!(
            "ATTACH '{}' AS shop\n{INSERT}",
            scratch.path.display()
        ));
        main.check(&mut client);
        assert_eq!(main.changes, 3);
    });
}

#[test]
fn a_sqlite_without_the_hook_is_refused_by_name() {
    let mut client = Client::start(Sqlite::WithoutHook, ":memory:".as_ref(), false, &[]);
    let version = client.text("SELECT sqlite_version()");
    let error = client
        .python(&format!("connect(':memory:', {:?})", extension()))
        .unwrap_err();
    assert_contains(
        &error,
        &format!("SQLite {version} does not export the pre-update hook"),
    );
}

#[test]
fn the_library_exports_its_entry_point_alone_and_links_no_sqlite() {
    let symbols = |kind| {
        let output = Command::new("nm")
            .args(["-Dj", kind])
            .arg(extension())
            .output()
            .unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(symbols("--defined-only"), "sqlite3_taplinesqlite_init\n");
    assert!(!symbols("--undefined-only").contains("sqlite"));
}
