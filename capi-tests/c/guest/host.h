/*
 * A small host, on which each scenario inflicts one kind of trouble.
 *
 * It runs as `guest SCENARIO durable|nosync [ARGUMENT]`, in a folder that has the journal JOURNAL.
 * On standard output it keeps a ledger, a line for each step of a transaction: a mark, the
 * transaction's number and how many changes it has. The test holds the journal against that.
 */
#ifndef HOST_H
#define HOST_H

#include <stdbool.h>
#include <sys/types.h>

#include "../check.h"

#define JOURNAL "journal"
#define MEGABYTE (1L << 20)

enum { TABLE = 1, RECORD_BYTES = 200, CHANGES_PER_MEGABYTE = MEGABYTE / RECORD_BYTES };
enum {
    SMALL = 3,
    MEDIUM = 200 /* many fill a segment */,
    LARGE = 100000 /* goes to disk in pieces */
};
/* More than the current segment and one made ready behind it can take. */
enum { MEGABYTES_TO_NEXT_SEGMENT = 140 };
enum mark { KEPT = '+', NOT_KEPT = '-', WHOLE_OR_NOT_AT_ALL = '?' };

#define SCENARIO(name)                                                                       \
    static void name(void);                                                                  \
    __attribute__((constructor)) static void add_##name(void) { add_scenario(#name, name); } \
    static void name(void)
void add_scenario(const char *name, void (*run)(void));

/* What every journal is opened with. */
extern tapline_options options;
extern const char *argument;

typedef struct {
    tapline_journal *journal;
    tapline_writer *writer;
} host;

typedef struct {
    uint32_t number, changes;
} transaction;

/* Opens JOURNAL, defines TABLE and opens a writer. A failure leaves nothing open. */
int try_start(host *out);
host start(void);
void stop(host it);
tapline_writer *new_writer(host it);

/* Has a number that no other thread or forked process has. */
transaction begin(void);
int insert(tapline_writer *writer, transaction *open, uint32_t changes);
void note(enum mark mark, transaction it);
/* ET, with its outcome noted in the ledger. */
int end(tapline_writer *writer, transaction it);
/* This thread's last ET again, as TAPLINE_IN_DOUBT asks. */
int repeat_end(tapline_writer *writer);
/* A whole transaction, backed out if it is refused. */
int commit(tapline_writer *writer, uint32_t changes);
/* Commits until a status is not TAPLINE_OK, or that much is written. */
int commit_megabytes(tapline_writer *writer, long megabytes);
/* What is committed from now on is not expected in JOURNAL. */
void keep_ledger(bool on);

/* As fork, but the child cannot hang for ever. */
pid_t spawn(void);
void expect_success(pid_t child);
void expect_killed(pid_t child);
#define IN_CHILD(statement)     \
    do {                        \
        pid_t child_ = spawn(); \
        if (child_ == 0) {      \
            statement;          \
            exit(0);            \
        }                       \
        expect_success(child_); \
    } while (0)

/* Has a debug library act at its `pass`th `point`. Only before the process's first call of it. */
void arm(const char *variable, const char *point, int pass);

/* Interrupts this process about every 100 microseconds, with a handler that restarts no call. */
void start_signal_storm(void);
long signals_handled(void);

/* The entries of a folder. */
int count_entries(const char *folder);
long journal_disk_bytes(void);
/* A figure of /proc/self/status, such as "VmRSS", in bytes. */
long memory_bytes(const char *field);

#endif
