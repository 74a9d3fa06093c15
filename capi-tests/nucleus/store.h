/* Numbered files of records in memory, and the commit log from which they are rebuilt. */
#ifndef STORE_H
#define STORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RECORD_BYTES = 512, MAX_ISN = 1 << 24 };
enum { EMPLOYEES, TRANSFERS, NOTES, FILE_COUNT };

struct record {
    uint32_t length;
    unsigned char bytes[MAX_RECORD_BYTES];
};

struct file {
    uint32_t number;
    const char *name;
    /* NULL for a file that is not captured. */
    const char *fdt, *ddm;
};

extern const struct file files[FILE_COUNT];

/* A record's new content, or NULL for its deletion. */
struct change {
    const struct file *file;
    uint32_t isn;
    struct record *after;
};

/* Replays the log, which leaves out every transaction that had not committed: the autobackout. */
void store_open(const char *folder, bool sync);
const struct file *store_file(uint32_t number);

/* Copies the first committed record at or after `*isn`. A change that may still be backed out is
 * with its user, so it is never seen here. */
bool store_next_committed(const struct file *file, uint64_t *isn, struct record *record);

/* Waits for the record's hold. False after a timeout, which also breaks deadlocks. */
bool store_hold(const struct file *file, uint32_t isn, const void *holder);
/* Holds the lowest unused ISN, so those of deleted records come back. 0: the file is full. */
uint32_t store_hold_unused(const struct file *file, const void *holder);
/* Does nothing if the hold is no longer the holder's. */
void store_release(const struct file *file, uint32_t isn, const void *holder);
/* For the record's holder. NULL if there is no such record. */
const struct record *store_committed(const struct file *file, uint32_t isn);

/* These three are for one thread at a time. */
uint64_t store_last_token(void);
uint64_t store_new_token(void);
/* Logs the changes, which is the commit, and then makes them visible. */
void store_commit(uint64_t token, const struct change *changes, size_t count);

struct record *record_copy(const struct record *record);
void *must_have(void *allocation);
void sleep_microseconds(long microseconds);

#endif
