/* An application that uses the parts of SQLite's C interface which Python does not offer.
 * Usage: application DATABASE EXTENSION STEP... A step is SQL, or one of the words in step(). */

#define _GNU_SOURCE
#define SQLITE_ENABLE_PREUPDATE_HOOK
#define SQLITE_ENABLE_SESSION
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static sqlite3 *db;
static sqlite3_session *session;
static const char *path, *extension;
static int updates, commits, rollbacks, veto, database_syncs, journal_syncs;

/* These three stand in for the C library's, in SQLite and in the extension alike. */

static int counted_sync(long call, int file) {
    char link[64], name[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, name, sizeof name - 1) < 0) abort();
    ++*(strstr(name, "-tapline") ? &journal_syncs : &database_syncs);
    return (int)syscall(call, file);
}

int fsync(int file) { return counted_sync(SYS_fsync, file); }

int fdatasync(int file) { return counted_sync(SYS_fdatasync, file); }

int msync(void *address, size_t length, int flags) {
    journal_syncs++;
    return (int)syscall(SYS_msync, address, length, flags);
}

static void on_update(void *count, int operation, const char *schema, const char *table,
                      sqlite3_int64 rowid) {
    (void)operation, (void)schema, (void)table, (void)rowid;
    ++*(int *)count;
}

static int on_commit(void *count) {
    ++*(int *)count;
    return veto;
}

static void on_rollback(void *count) { ++*(int *)count; }

static void on_preupdate(void *unused, sqlite3 *connection, int operation, const char *schema,
                         const char *table, sqlite3_int64 old_rowid, sqlite3_int64 new_rowid) {
    (void)unused, (void)connection, (void)operation, (void)schema, (void)table;
    (void)old_rowid, (void)new_rowid;
}

static int print_row(void *unused, int count, char **values, char **names) {
    (void)unused, (void)names;
    for (int i = 0; i < count; i++) printf("%s%c", values[i] ? values[i] : "NULL", "|\n"[i + 1 == count]);
    return 0;
}

static void require(int code) {
    if (code == SQLITE_OK) return;
    fprintf(stderr, "%s\n", sqlite3_errstr(code));
    exit(1);
}

static void open_database(void) {
    require(sqlite3_open(path, &db));
    require(sqlite3_enable_load_extension(db, 1));
    sqlite3_update_hook(db, on_update, &updates);
    sqlite3_commit_hook(db, on_commit, &commits);
    sqlite3_rollback_hook(db, on_rollback, &rollbacks);
}

static void step(const char *word) {
    char *error = NULL;
    if (!strcmp(word, ".load")) {
        sqlite3_load_extension(db, extension, NULL, &error);
    } else if (!strcmp(word, ".reopen")) {
        require(sqlite3_close(db));
        open_database();
    } else if (!strcmp(word, ".state")) {
        printf("changes %d, total %d, rowid %lld, updates %d, commits %d, rollbacks %d, open %d\n",
               sqlite3_changes(db), sqlite3_total_changes(db), sqlite3_last_insert_rowid(db),
               updates, commits, rollbacks, sqlite3_next_stmt(db, NULL) != NULL);
    } else if (!strcmp(word, ".veto")) {
        veto = !veto;
    } else if (!strcmp(word, ".count-syncs")) {
        database_syncs = journal_syncs = 0;
    } else if (!strcmp(word, ".syncs")) {
        printf("synced: database %d, journal %d\n", database_syncs > 0, journal_syncs > 0);
    } else if (!strcmp(word, ".hook")) {
        sqlite3_preupdate_hook(db, on_preupdate, NULL);
    } else if (!strcmp(word, ".session")) {
        require(sqlite3session_create(db, "main", &session));
        require(sqlite3session_attach(session, NULL));
    } else if (!strcmp(word, ".end-session")) {
        sqlite3session_delete(session);
    } else if (!strcmp(word, ".no-triggers")) {
        require(sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL));
    } else if (!strcmp(word, ".defensive")) {
        require(sqlite3_db_config(db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL));
    } else if (!strcmp(word, ".pause")) {
        puts("paused");
        fflush(stdout);
        (void)getchar();
    } else if (!strcmp(word, ".exit")) {
        exit(0);
    } else {
        sqlite3_exec(db, word, print_row, NULL, &error);
    }
    if (error) printf("error: %s\n", error);
    sqlite3_free(error);
}

int main(int count, char **arguments) {
    if (count < 3) return 2;
    path = arguments[1];
    extension = arguments[2];
    open_database();
    for (int i = 3; i < count; i++) step(arguments[i]);
    require(sqlite3_close(db));
    return 0;
}
