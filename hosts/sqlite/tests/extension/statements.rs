//! Scripts after which the journal alone must give the tables, in Python and in the shell.

use crate::harness::{Scratch, Sqlite, assert_contains, everywhere, shell};

const T: &str = "CREATE TABLE t(id INTEGER PRIMARY KEY, v)";

/// `changes` is how many the journal must hold, so that no case passes by capturing nothing.
fn case(schema: &str, script: &str, changes: usize) {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(schema);
        client.script(script);
        replica.check(&mut client);
        assert_eq!(replica.changes, changes);
    });
    for is_wal in [true, false] {
        let scratch = Scratch::new(Sqlite::System, is_wal);
        let (mut client, mut replica) = scratch.captured(schema);
        let lines = script.lines().map(str::trim);
        let statements = lines
            .clone()
            .map(|line| line.trim_start_matches('!').to_owned() + ";\n");
        let sql = "PRAGMA synchronous = OFF;\n".to_owned() + &String::from_iter(statements);
        let errors = String::from_utf8(shell(&scratch.path, &sql).stderr).unwrap();
        let failing = lines.filter(|line| line.starts_with('!')).count();
        assert_eq!(
            errors.matches("error near line").count(),
            failing,
            "{errors}"
        );
        replica.check(&mut client);
        assert_eq!(replica.changes, changes);
    }
}

#[test]
fn undone_rows_are_not_published() {
    let script = "BEGIN
        INSERT INTO t VALUES(1, 'a')
        SAVEPOINT s
        INSERT INTO t VALUES(2, 'b')
        ROLLBACK TO s
        !INSERT INTO t VALUES(3, 'c'), (1, 'duplicate')
        COMMIT
        BEGIN
        INSERT INTO t VALUES(4, 'd')
        ROLLBACK
        !INSERT INTO t VALUES(5, 'e'), (1, 'duplicate')
        BEGIN
        INSERT INTO t VALUES(6, 'f')
        !INSERT OR ROLLBACK INTO t VALUES(1, 'duplicate')";
    case(T, script, 1);
}

#[test]
fn or_fail_publishes_the_rows_that_it_keeps() {
    let script = "!INSERT OR FAIL INTO t VALUES(1, 'a'), (2, 'b'), (1, 'duplicate'), (3, 'c')
        BEGIN
        !INSERT OR FAIL INTO t VALUES(4, 'd'), (1, 'duplicate')
        COMMIT";
    case(T, script, 3);
}

#[test]
fn savepoints_older_than_the_first_write() {
    let script = "SAVEPOINT a
        SAVEPOINT b
        SAVEPOINT c
        INSERT INTO t VALUES(1, 'undone')
        ROLLBACK TO b
        INSERT INTO t VALUES(2, 'undone')
        ROLLBACK TO a
        INSERT INTO t VALUES(3, 'kept')
        SAVEPOINT d
        INSERT INTO t VALUES(4, 'undone')
        ROLLBACK TO d
        INSERT INTO t VALUES(5, 'undone')
        ROLLBACK TO d
        INSERT INTO t VALUES(6, 'kept')
        RELEASE a";
    case(T, script, 2);
}

#[test]
fn replace_and_delete_without_where() {
    let script = "INSERT INTO u VALUES(1, 1), (2, 2)
        REPLACE INTO u VALUES(1, 2)
        INSERT INTO u VALUES(3, 3)
        UPDATE OR REPLACE u SET e = 3 WHERE id = 1
        DELETE FROM u";
    case(
        "CREATE TABLE u(id INTEGER PRIMARY KEY, e UNIQUE)",
        script,
        9,
    );
}

#[test]
fn upserts_key_changes_and_returning() {
    let script = "INSERT INTO t VALUES(1, 'a'), (2, 'b') RETURNING *
        INSERT INTO t VALUES(1, 'c') ON CONFLICT DO UPDATE SET v = v || excluded.v
        INSERT INTO t VALUES(1, 'd') ON CONFLICT DO NOTHING
        UPDATE t SET id = 3 WHERE id = 2
        UPDATE t SET id = 2 WHERE id = 1 RETURNING id
        UPDATE t SET v = 0 WHERE id = 99";
    case(T, script, 5);
}

#[test]
fn cascades_and_deferred_foreign_keys() {
    let schema = format!(
        "{T}
        CREATE TABLE child(id INTEGER PRIMARY KEY, t REFERENCES t ON DELETE CASCADE ON UPDATE CASCADE)
        CREATE TABLE late(t REFERENCES t DEFERRABLE INITIALLY DEFERRED)"
    );
    let script = "PRAGMA foreign_keys = ON
        INSERT INTO t VALUES(1, 'a')
        INSERT INTO child VALUES(1, 1), (2, 1)
        UPDATE t SET id = 5
        DELETE FROM t
        BEGIN
        INSERT INTO late VALUES(7)
        !COMMIT
        INSERT INTO t VALUES(7, 'b')
        COMMIT
        !INSERT INTO late VALUES(8)";
    case(&schema, script, 11);
}

#[test]
fn the_applications_triggers_run_before_ours() {
    let script = "CREATE TRIGGER a AFTER INSERT ON t WHEN new.v = 'ignore' BEGIN SELECT RAISE(IGNORE); END
        CREATE TRIGGER b AFTER INSERT ON t WHEN new.v = 'fail' BEGIN SELECT RAISE(FAIL, 'no'); END
        CREATE TRIGGER c AFTER INSERT ON t WHEN new.v = 'abort' BEGIN SELECT RAISE(ABORT, 'no'); END
        CREATE TRIGGER d AFTER INSERT ON t WHEN new.v = 'edit' BEGIN UPDATE t SET v = 1 WHERE id = new.id; END
        INSERT INTO t VALUES(1, 'ignore')
        !INSERT INTO t VALUES(2, 'fail')
        !INSERT INTO t VALUES(3, 'abort')
        INSERT INTO t VALUES(4, 'edit')";
    case(T, script, 4);
}

#[test]
fn values_keep_their_types_and_bytes() {
    let schema = "CREATE TABLE m(id INTEGER PRIMARY KEY, i INT, r REAL, t TEXT, n NUMERIC, b BLOB)
        CREATE TABLE s(a ANY, r REAL) STRICT";
    let script = "INSERT INTO m VALUES(1, 'abc', 2, 'a' || char(0) || 'b', '1.0', x'')
        INSERT INTO m VALUES(-9223372036854775808, 1 << 40, 9007199254740993, CAST(x'ff' AS TEXT), 1e999, zeroblob(9))
        INSERT INTO m VALUES(3, '12', '3', 4.0, 2.5, '')
        UPDATE m SET i = 5.0, r = 7, t = 8, n = '9', b = zeroblob(3) WHERE id = 3
        UPDATE m SET r = -0.0, b = randomblob(200000) WHERE id = 1
        INSERT INTO s VALUES('1', 1), (1.0, '2')
        DELETE FROM m";
    case(schema, script, 10);
}

#[test]
fn rows_older_than_a_column_have_its_default() {
    let added = "ALTER TABLE @ ADD a DEFAULT 7
        ALTER TABLE @ ADD b REAL DEFAULT 2
        ALTER TABLE @ ADD c TEXT DEFAULT (-1.50)
        ALTER TABLE @ ADD d INT DEFAULT '12'
        ALTER TABLE @ ADD e DEFAULT word
        ALTER TABLE @ ADD f DEFAULT x'00ff'
        ALTER TABLE @ ADD g DEFAULT TRUE
        ALTER TABLE @ ADD h";
    let table = |name: &str, options: &str| {
        let create = format!("CREATE TABLE @(id INTEGER PRIMARY KEY, v) {options}");
        format!("{create}\nINSERT INTO @ VALUES(1, 1), (2, 2)\n{added}\n").replace('@', name)
    };
    let schema = table("t", "") + &table("u", "") + &table("w", "WITHOUT ROWID");
    let script = "DELETE FROM u
        INSERT INTO u SELECT * FROM t
        UPDATE t SET a = NULL WHERE id = 1
        DELETE FROM t
        UPDATE w SET v = 0 WHERE id = 1
        DELETE FROM w";
    case(&schema, script, 10);
}

#[test]
fn generated_columns() {
    let schema =
        "CREATE TABLE g(id INTEGER PRIMARY KEY, a, v AS (a + 1), s REAL AS (a * 2) STORED, z TEXT)
        CREATE TABLE w(k TEXT PRIMARY KEY, v AS (a + 1), a, z) WITHOUT ROWID";
    let script = "INSERT INTO g(a, z) VALUES(1, 'x'), (2, 'y')
        UPDATE g SET a = 5, z = 'z' WHERE id = 1
        DELETE FROM g WHERE id = 2
        INSERT INTO w VALUES('a', 1, 'x'), ('b', 2, 'y')
        UPDATE w SET a = 5 WHERE k = 'a'
        UPDATE w SET k = 'c' WHERE k = 'a'
        DELETE FROM w WHERE k = 'b'";
    case(schema, script, 9);
}

#[test]
fn without_rowid() {
    let schema =
        "CREATE TABLE w(v, b INT, a TEXT COLLATE NOCASE, PRIMARY KEY(a DESC, b)) WITHOUT ROWID";
    let script = "INSERT INTO w VALUES(1, 1, 'a'), (2, 2, 'a')
        REPLACE INTO w VALUES(3, 1, 'A')
        UPDATE w SET b = 9, v = 'moved' WHERE b = 2
        DELETE FROM w";
    case(schema, script, 7);
}

#[test]
fn vacuum_renumbers_no_row_of_a_table_without_a_key() {
    let script = "INSERT INTO k VALUES('x'), ('y'), ('z'), ('z')
        DELETE FROM k WHERE a = 'x'
        VACUUM
        DELETE FROM k WHERE rowid = 3
        UPDATE k SET rowid = 50 WHERE a = 'y'";
    case("CREATE TABLE k(a)", script, 7);
}

#[test]
fn a_text_key_may_be_null_many_times() {
    let script = "INSERT INTO n VALUES(NULL, 1), (NULL, 1), ('a', 2)
        DELETE FROM n WHERE rowid = 1
        VACUUM
        UPDATE n SET k = NULL";
    case("CREATE TABLE n(k TEXT PRIMARY KEY, v)", script, 6);
}

#[test]
fn a_descending_integer_key_is_not_the_rowid() {
    let script = "INSERT INTO d VALUES(7, 'a'), ('text', 'b'), (NULL, 'c')";
    case("CREATE TABLE d(id INTEGER PRIMARY KEY DESC, v)", script, 3);
}

#[test]
fn odd_names() {
    let schema = r#"CREATE TABLE "a ""b"" 'c'; --"("select", "x.y", "", RowId)
        CREATE TABLE "Ünï"(é)
        CREATE TABLE "ünï"(é)
        CREATE TABLE ""(v)"#;
    let script = r#"INSERT INTO "A ""B"" 'C'; --" VALUES(1, 2, 3, 4)
        INSERT INTO "Ünï" VALUES(1)
        INSERT INTO "ünï" VALUES(2)
        INSERT INTO "" VALUES(3)"#;
    case(schema, script, 4);
}

#[test]
fn utf_16_text_is_journalled_as_utf_8() {
    for encoding in ["UTF-16le", "UTF-16be"] {
        let script = "INSERT INTO t VALUES(1, 'grüß 🙂'), (2, ''), (3, x'00d8')
            UPDATE t SET v = v || 'é' WHERE id = 1
            DELETE FROM t WHERE id = 2";
        case(&format!("PRAGMA encoding = '{encoding}'\n{T}"), script, 5);
    }
}

#[test]
fn an_untrusted_schema_temporary_tables_and_statistics() {
    let schema = "CREATE TABLE t(id INTEGER PRIMARY KEY AUTOINCREMENT, v)";
    let script = "PRAGMA trusted_schema = OFF
        PRAGMA recursive_triggers = ON
        BEGIN
        INSERT INTO t(v) VALUES('main')
        CREATE TEMP TABLE t(a, b, c)
        INSERT INTO t VALUES(1, 2, 3)
        ANALYZE
        REINDEX
        INSERT INTO main.t(v) VALUES('main')
        COMMIT";
    case(schema, script, 2);
}

#[test]
fn virtual_tables_are_named_and_skipped() {
    let schema = format!(
        "{T}
        CREATE VIRTUAL TABLE f USING fts5(x)
        CREATE TABLE f_notes(v)
        CREATE TRIGGER search AFTER INSERT ON t BEGIN INSERT INTO f VALUES(new.v); END"
    );
    let script = "INSERT INTO f VALUES('alone')
        BEGIN
        INSERT INTO t VALUES(1, 'hi')
        !INSERT INTO t VALUES(2, 'undone'), (1, 'duplicate')
        INSERT INTO f_notes VALUES(1)
        COMMIT
        INSERT INTO t VALUES(3, 'there')";
    case(&schema, script, 3);
    everywhere(|scratch| {
        let (mut client, replica) = scratch.captured(&schema);
        assert!(replica.tables.keys().eq(["f_notes", "t"]));
        let report = client.text("SELECT tapline_enable()");
        assert_contains(&report, "not captured: \"f\": it is a virtual table");
    });
}

#[test]
fn a_shape_is_captured_rightly_or_refused_by_name() {
    let schema = "CREATE TABLE early(v AS (1), a, id INTEGER PRIMARY KEY, b)
        CREATE TABLE shifted(v REAL AS (1), a INT, b)
        CREATE TABLE late_key(r REAL, k INT PRIMARY KEY) WITHOUT ROWID
        CREATE TABLE hidden(rowid, _rowid_, oid)";
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(schema);
        let report = client.text("SELECT tapline_enable()");
        assert_contains(&report, "not captured: \"hidden\"");
        for table in ["early", "shifted", "late_key"] {
            let is_refused = report.contains(&format!("not captured: {table:?}"));
            assert_ne!(is_refused, replica.tables.contains_key(table), "{report}");
            assert!(!is_refused || scratch.sqlite == Sqlite::System, "{report}");
        }
        client.script(
            "INSERT INTO early VALUES(1, 2, 3)
            INSERT INTO shifted VALUES(9007199254740993, 2)
            INSERT INTO late_key VALUES(1, 9007199254740993)
            UPDATE early SET b = 4
            UPDATE shifted SET b = 4
            UPDATE late_key SET r = 4",
        );
        replica.check(&mut client);
    });
}
