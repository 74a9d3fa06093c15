/* Makes bank transfers in a captured SQLite database until it is killed, or its input ends.
 *
 *   teller DATABASE EXTENSION SYNCHRONOUS SEED MEMO_BYTES
 *
 * One transfer in four carries a memo of up to MEMO_BYTES, so that segments fill and transactions
 * go to the journal in pieces. It prints "working" after its first commit.
 */
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ACCOUNTS = 100 };

static sqlite3 *db;

static void die(const char *message) {
    fprintf(stderr, "teller: %s\n", message);
    exit(1);
}

/* SQLite's own handler backs off for up to 100 ms, which would starve a teller. */
static int retry_soon(void *unused, int attempts) {
    (void)unused;
    (void)attempts;
    nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
    return 1;
}

static int transfer(long memo_bytes_max) {
    long from = rand() % ACCOUNTS, to = rand() % ACCOUNTS, amount = 1 + rand() % 500;
    long memo_bytes = rand() % 4 == 0 ? rand() % memo_bytes_max : 0;
    /* What is rolled back would break the sum if it ever reached the target. */
    const char *undone = "SAVEPOINT s; UPDATE account SET balance = balance + 1; ROLLBACK TO s;";
    const char *ending = rand() % 16 == 0 ? "DELETE FROM account; ROLLBACK" : "COMMIT";
    char *sql = sqlite3_mprintf("BEGIN IMMEDIATE;"
                                "UPDATE account SET balance = balance - %ld WHERE id = %ld;"
                                "INSERT INTO ledger(payer, payee, amount) VALUES (%ld, %ld, %ld);"
                                "%s"
                                "REPLACE INTO memo VALUES (%ld %% 4, zeroblob(%ld));"
                                "UPDATE account SET balance = balance + %ld WHERE id = %ld;"
                                "UPDATE tally SET transfers = transfers + 1;"
                                "%s",
                                amount, from, from, to, amount, rand() % 8 == 0 ? undone : "", to,
                                memo_bytes, amount, to, ending);
    int status = sqlite3_exec(db, sql, NULL, NULL, NULL);
    sqlite3_free(sql);
    if (status == SQLITE_OK) return strcmp(ending, "COMMIT") == 0;
    /* A full journal refuses the transaction; the teller tries another. */
    if (status != SQLITE_FULL && status != SQLITE_BUSY) die(sqlite3_errmsg(db));
    sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 6) die("usage: teller DATABASE EXTENSION SYNCHRONOUS SEED MEMO_BYTES");
    if (sqlite3_open(argv[1], &db) != SQLITE_OK) die(sqlite3_errmsg(db));
    sqlite3_busy_handler(db, retry_soon, NULL);
    sqlite3_enable_load_extension(db, 1);
    char *error = NULL;
    if (sqlite3_load_extension(db, argv[2], NULL, &error) != SQLITE_OK) die(error);
    char *pragma = sqlite3_mprintf("PRAGMA synchronous = %s", argv[3]);
    if (sqlite3_exec(db, pragma, NULL, NULL, &error) != SQLITE_OK) die(error);
    sqlite3_free(pragma);
    srand((unsigned)strtoul(argv[4], NULL, 10));

    struct pollfd input = {.fd = 0, .events = POLLIN};
    long commits = 0;
    do {
        if (transfer(atol(argv[5])) && ++commits == 1) {
            puts("working");
            fflush(stdout);
        }
    } while (poll(&input, 1, rand() % 3) == 0);
    return sqlite3_close(db) == SQLITE_OK ? 0 : 1;
}
