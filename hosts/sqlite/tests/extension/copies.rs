//! Copies, backups, and databases or journals that are not what they were.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tapline::GapCause;

use crate::harness::{
    Client, Replica, Scratch, Seen, Sqlite, assert_contains, everywhere, journal_of, shell,
};

const T: &str = "CREATE TABLE t(id INTEGER PRIMARY KEY, v)\nINSERT INTO t VALUES(1, 'a')";
const INSERT: &str = "INSERT INTO t(v) VALUES('new')";
const OWN_OBJECTS: &str = "SELECT count(*) FROM sqlite_schema WHERE sql LIKE '%tapline%'";

fn copy(scratch: &Scratch, client: &mut Client, way: &str) -> std::path::PathBuf {
    let copy = scratch.beside(&format!("{way}.db"));
    match way {
        "backup" => client
            .python(&format!("db.backup(connect({copy:?}))"))
            .unwrap(),
        "vacuum" => drop(client.run(&format!("VACUUM INTO '{}'", copy.display()))),
        "cp" => {
            client.run("PRAGMA wal_checkpoint(TRUNCATE)");
            fs::copy(&scratch.path, &copy).unwrap();
        }
        _ => {
            let sql = shell(&scratch.path, &format!(".{way}")).stdout;
            let sql = String::from_utf8(sql).unwrap();
            let mut plain = Client::start(scratch.sqlite, &copy, false, &[]);
            plain.python(&format!("db.executescript({sql:?})")).unwrap();
        }
    }
    copy
}

#[test]
fn a_copy_never_joins_the_journal_and_can_be_made_writable() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        for way in ["backup", "vacuum", "cp", "dump", "schema"] {
            let path = copy(scratch, &mut client, way);
            let mut copy = Client::start(scratch.sqlite, &path, true, &[]);
            copy.refuses(INSERT, "tapline_disable()");
            assert_eq!(copy.text("SELECT tapline_disable()"), "capture was removed");
            assert_eq!(copy.text(OWN_OBJECTS), "0");
            Client::start(scratch.sqlite, &path, false, &[]).run(INSERT);
            assert!(!tapline_sqlite::journal_dir(&path).exists());
        }
        client.run(INSERT);
        replica.check(&mut client);
        assert_eq!(replica.changes, 1);
    });
}

#[test]
fn a_copy_can_have_a_journal_of_its_own() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        for way in ["backup", "schema"] {
            let path = copy(scratch, &mut client, way);
            let mut copy = Client::start(scratch.sqlite, &path, true, &[]);
            copy.run("SELECT tapline_enable()");
            let mut own = Replica::start(&path, "main", &mut copy);
            own.load(&mut copy, "t");
            copy.run(INSERT);
            own.check(&mut copy);
            assert_ne!(own.journal.id(), replica.journal.id());
        }
        assert_eq!(replica.read(), []);
    });
}

#[test]
fn a_dump_in_the_originals_place_is_refused_until_every_table_is_reloaded() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        let restored = copy(scratch, &mut client, "dump");
        drop(client);
        fs::rename(restored, &scratch.path).unwrap();
        let mut client = scratch.client();
        client.refuses(INSERT, "restored dump");
        client.run("SELECT tapline_enable()");
        assert_eq!(replica.read(), [Seen::Reload("t".into())]);
    });
}

#[test]
fn a_copy_in_memory_is_refused() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        let copy = "memory = connect(':memory:', EXTENSION); db.backup(memory); db = memory";
        client.python(copy).unwrap();
        client.refuses(INSERT, "not in a file");
        client.refuses("SELECT tapline_enable()", "not in a file");
        client.script(&format!("SELECT tapline_disable()\n{INSERT}"));
        assert_eq!(replica.read(), []);
    });
}

#[test]
fn disabling_takes_out_every_trace() {
    everywhere(|scratch| {
        let (mut client, _) = scratch.captured(T);
        let mut other = scratch.client();
        other.script(&format!(
            "{INSERT}\nALTER TABLE t RENAME TO u\nANALYZE\nBEGIN"
        ));
        other.refuses("SELECT tapline_disable()", "outside a transaction");
        other.run("COMMIT");
        assert_eq!(
            client.text("SELECT tapline_disable()"),
            "capture was removed"
        );
        assert_eq!(client.text(OWN_OBJECTS), "0");
        assert_eq!(client.text("SELECT count(idx) FROM sqlite_stat1"), "0");
        other.run("DELETE FROM u");
        scratch
            .client_without_extension()
            .run("INSERT INTO u DEFAULT VALUES");
        assert!(!scratch.journal_dir().exists());
        assert_eq!(
            client.text("SELECT tapline_disable()"),
            "capture was not enabled"
        );
    });
}

#[test]
fn loading_alone_changes_nothing() {
    everywhere(|scratch| {
        let mut client = scratch.client();
        client.script(T);
        assert_eq!(client.text(OWN_OBJECTS), "0");
        assert!(!scratch.journal_dir().exists());
    });
}

#[test]
fn a_folder_that_is_no_journal_is_left_alone() {
    let scratch = Scratch::new(Sqlite::System, true);
    let notes = scratch.journal_dir().join("notes.txt");
    fs::create_dir(scratch.journal_dir()).unwrap();
    fs::write(&notes, "somebody's").unwrap();
    let mut client = scratch.client();
    client.script(T);
    client.refuses("SELECT tapline_enable()", "shop.db-tapline");
    assert_eq!(client.text(OWN_OBJECTS), "0");
    client.run("SELECT tapline_disable()");
    assert!(notes.exists());
}

#[test]
fn a_restored_backup_is_a_gap() {
    everywhere(|scratch| {
        let (mut client, mut replica) = scratch.captured(T);
        let backup = copy(scratch, &mut client, "backup");
        client.run(INSERT);
        replica.check(&mut client);
        let restore = format!("connect({backup:?}).backup(db)");
        scratch.client_without_extension().python(&restore).unwrap();
        client.run(INSERT);
        assert_eq!(replica.read()[0], Seen::Gap(GapCause::SourceRewound));
    });
}

#[test]
fn a_new_database_in_the_old_ones_place_is_a_gap() {
    everywhere(|scratch| {
        let (client, mut replica) = scratch.captured(T);
        drop(client);
        fs::remove_file(&scratch.path).unwrap();
        scratch.captured(T);
        assert_eq!(replica.read()[0], Seen::Gap(GapCause::SourceRewound));
    });
}

#[test]
fn a_restored_journal_is_a_gap() {
    everywhere(|scratch| {
        drop(scratch.captured(T));
        let (dir, old) = (scratch.journal_dir(), scratch.beside("old"));
        fs::rename(&dir, &old).unwrap();
        scratch.client().run(INSERT);
        fs::remove_dir_all(&dir).unwrap();
        fs::rename(&old, &dir).unwrap();
        let mut client = scratch.client();
        let mut replica = Replica::start(&scratch.path, "main", &mut client);
        client.run(INSERT);
        assert_eq!(replica.read()[0], Seen::Gap(GapCause::SourceAhead));
    });
}

#[test]
fn a_deleted_journal_is_replaced_and_old_connections_follow() {
    everywhere(|scratch| {
        let (mut client, old) = scratch.captured(T);
        client.run(INSERT);
        fs::remove_dir_all(scratch.journal_dir()).unwrap();
        scratch.client().run(INSERT);
        let mut new = Replica::start(&scratch.path, "main", &mut client);
        assert_ne!(new.journal.id(), old.journal.id());
        new.load(&mut client, "t");
        client.run(INSERT);
        new.check(&mut client);
    });
}

#[test]
fn a_database_keeps_its_journal_when_both_move_or_a_link_leads_to_it() {
    everywhere(|scratch| {
        drop(scratch.captured(T));
        let (moved, link) = (scratch.beside("moved.db"), scratch.beside("link.db"));
        let id = journal_of(&scratch.path).id();
        fs::rename(&scratch.path, &moved).unwrap();
        fs::rename(scratch.journal_dir(), scratch.beside("moved.db-tapline")).unwrap();
        std::os::unix::fs::symlink(&moved, &link).unwrap();
        let mut client = Client::start(scratch.sqlite, &link, true, &[]);
        let mut replica = Replica::start(&moved, "main", &mut client);
        client.run(INSERT);
        replica.check(&mut client);
        assert_eq!((replica.journal.id(), replica.changes), (id, 1));
    });
}

#[test]
fn the_journal_has_the_databases_permissions() {
    for (database, folder) in [(0o600, 0o700), (0o660, 0o770)] {
        let scratch = Scratch::new(Sqlite::System, true);
        scratch.client().script(T);
        fs::set_permissions(&scratch.path, Permissions::from_mode(database)).unwrap();
        let report = scratch.client().text("SELECT tapline_enable()");
        assert_contains(&report, "capturing 1 table into");
        let mode = |metadata: fs::Metadata| metadata.permissions().mode() & 0o777;
        assert_eq!(mode(scratch.journal_dir().metadata().unwrap()), folder);
        for entry in fs::read_dir(scratch.journal_dir()).unwrap() {
            let metadata = entry.unwrap().metadata().unwrap();
            let expected = if metadata.is_dir() { folder } else { database };
            assert_eq!(mode(metadata), expected);
        }
    }
}
