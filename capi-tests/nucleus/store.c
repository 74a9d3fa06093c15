#include "store.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { HOLD_TIMEOUT_SECONDS = 2 };
static const uint64_t TOKENS_PER_SECOND = 1000000000;

struct slot {
    struct record *committed;
    const void *holder;
};

static struct content {
    struct slot *slots;
    uint32_t top_isn, lowest_unused;
} contents[FILE_COUNT];

static pthread_mutex_t latch = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;

/* The log is the first token of the run that began it, and then one entry for each commit. An
 * entry is this header and its changes: each a file's index, an ISN, a length and the record. */
struct entry {
    uint64_t token, length, checksum;
};

static FILE *commit_log;
static bool syncs;
static uint64_t last_token, next_token;

void *must_have(void *allocation) {
    if (!allocation) errx(1, "out of memory");
    return allocation;
}

void sleep_microseconds(long microseconds) {
    nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000}, NULL);
}

struct record *record_copy(const struct record *record) {
    return record ? memcpy(must_have(malloc(sizeof *record)), record, sizeof *record) : NULL;
}

const struct file *store_file(uint32_t number) {
    for (const struct file *file = files; file < files + FILE_COUNT; file++)
        if (file->number == number) return file;
    return NULL;
}

bool store_next_committed(const struct file *file, uint64_t *isn, struct record *record) {
    const struct content *content = &contents[file - files];
    pthread_mutex_lock(&latch);
    while (*isn <= content->top_isn && !content->slots[*isn].committed) ++*isn;
    bool found = *isn <= content->top_isn;
    if (found) *record = *content->slots[*isn].committed;
    pthread_mutex_unlock(&latch);
    return found;
}

bool store_hold(const struct file *file, uint32_t isn, const void *holder) {
    struct slot *slot = &contents[file - files].slots[isn];
    struct timespec deadline = {.tv_sec = time(NULL) + HOLD_TIMEOUT_SECONDS};
    pthread_mutex_lock(&latch);
    while (slot->holder && slot->holder != holder)
        if (pthread_cond_timedwait(&released, &latch, &deadline) == ETIMEDOUT) break;
    if (!slot->holder) slot->holder = holder;
    bool held = slot->holder == holder;
    pthread_mutex_unlock(&latch);
    return held;
}

uint32_t store_hold_unused(const struct file *file, const void *holder) {
    struct content *content = &contents[file - files];
    pthread_mutex_lock(&latch);
    uint32_t isn = content->lowest_unused;
    while (isn <= MAX_ISN && (content->slots[isn].committed || content->slots[isn].holder)) isn++;
    content->lowest_unused = isn;
    if (isn <= MAX_ISN) content->slots[isn].holder = holder;
    pthread_mutex_unlock(&latch);
    return isn <= MAX_ISN ? isn : 0;
}

void store_release(const struct file *file, uint32_t isn, const void *holder) {
    struct content *content = &contents[file - files];
    pthread_mutex_lock(&latch);
    if (content->slots[isn].holder == holder) content->slots[isn].holder = NULL;
    if (!content->slots[isn].committed && isn < content->lowest_unused) content->lowest_unused = isn;
    pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&latch);
}

const struct record *store_committed(const struct file *file, uint32_t isn) {
    return contents[file - files].slots[isn].committed;
}

static void apply(const struct change *change) {
    struct content *content = &contents[change->file - files];
    free(content->slots[change->isn].committed);
    content->slots[change->isn].committed = record_copy(change->after);
    if (change->isn > content->top_isn) content->top_isn = change->isn;
}

/* FNV-1a. */
static uint64_t checksum(const struct entry *entry, const char *body) {
    uint64_t sum = 0xcbf29ce484222325 ^ entry->token;
    for (uint64_t at = 0; at < entry->length; at++) sum = (sum ^ (unsigned char)body[at]) * 0x100000001b3;
    return sum;
}

static void log_entry(uint64_t token, const struct change *changes, size_t count) {
    char *body;
    size_t length;
    FILE *memory = must_have(open_memstream(&body, &length));
    for (const struct change *change = changes; change < changes + count; change++) {
        const uint32_t head[] = {change->file - files, change->isn, change->after ? change->after->length : 0};
        fwrite(head, sizeof head, 1, memory);
        if (change->after) fwrite(change->after->bytes, change->after->length, 1, memory);
    }
    if (ferror(memory) || fclose(memory) != 0) errx(1, "out of memory");
    struct entry entry = {token, length, 0};
    entry.checksum = checksum(&entry, body);
    fwrite(&entry, sizeof entry, 1, commit_log);
    fwrite(body, 1, length, commit_log);
    free(body);
}

/* After a failure nobody knows what the log holds. The next start finds out. */
static void flush_log(void) {
    if (fflush(commit_log) != 0 || ferror(commit_log) || (syncs && fdatasync(fileno(commit_log)) != 0))
        err(1, "cannot write the commit log");
}

uint64_t store_last_token(void) {
    return last_token;
}

uint64_t store_new_token(void) {
    return next_token++;
}

void store_commit(uint64_t token, const struct change *changes, size_t count) {
    log_entry(token, changes, count);
    flush_log();
    last_token = token;
    pthread_mutex_lock(&latch);
    for (size_t at = 0; at < count; at++) apply(&changes[at]);
    pthread_mutex_unlock(&latch);
}

static void replay_entry(const char *body, const char *end) {
    while (body < end) {
        uint32_t head[3];
        memcpy(head, body, sizeof head);
        struct record record = {.length = head[2]};
        memcpy(record.bytes, body + sizeof head, record.length);
        apply(&(struct change){&files[head[0]], head[1], record.length ? &record : NULL});
        body += sizeof head + record.length;
    }
}

/* A torn entry is the end: its commit had not returned. */
static void replay(int descriptor) {
    FILE *log = fdopen(descriptor, "r");
    struct stat status;
    if (!log || fstat(descriptor, &status) != 0 || fread(&next_token, sizeof next_token, 1, log) != 1)
        errx(1, "cannot read the commit log");
    struct entry entry;
    bool whole = true;
    while (whole && fread(&entry, sizeof entry, 1, log) == 1 && entry.length <= (uint64_t)status.st_size) {
        char *body = must_have(malloc(entry.length + 1));
        whole = fread(body, 1, entry.length, log) == entry.length && checksum(&entry, body) == entry.checksum;
        if (whole) {
            replay_entry(body, body + entry.length);
            last_token = entry.token;
        }
        free(body);
    }
    if (ferror(log)) errx(1, "cannot read the commit log");
    fclose(log);
}

/* Replaces the log by one that holds each record once. */
static void checkpoint(int folder) {
    commit_log = fdopen(openat(folder, "log.new", O_WRONLY | O_CREAT | O_TRUNC, 0600), "w");
    if (!commit_log) err(1, "cannot create the commit log");
    fwrite(&next_token, sizeof next_token, 1, commit_log);
    log_entry(last_token, NULL, 0);
    for (const struct file *file = files; file < files + FILE_COUNT; file++) {
        struct record record;
        for (uint64_t isn = 1; store_next_committed(file, &isn, &record); isn++)
            log_entry(last_token, &(struct change){file, isn, &record}, 1);
    }
    flush_log();
    if (renameat(folder, "log.new", folder, "log") != 0 || (syncs && fsync(folder) != 0))
        err(1, "cannot replace the commit log");
}

static uint64_t higher(uint64_t one, uint64_t other) {
    return one > other ? one : other;
}

void store_open(const char *path, bool sync) {
    syncs = sync;
    for (int at = 0; at < FILE_COUNT; at++)
        contents[at] = (struct content){must_have(calloc(MAX_ISN + 1, sizeof(struct slot))), 0, 1};
    if (mkdir(path, 0700) != 0 && errno != EEXIST) err(1, "cannot create %s", path);
    /* It stays open, for the lock. */
    int folder = open(path, O_RDONLY | O_DIRECTORY);
    if (folder < 0) err(1, "cannot open %s", path);
    if (flock(folder, LOCK_EX | LOCK_NB) != 0) errx(1, "another nucleus is running in %s", path);
    int log = openat(folder, "log", O_RDONLY);
    if (log < 0 && errno != ENOENT) err(1, "cannot open the commit log");
    if (log >= 0) replay(log);

    /* The last run may have prepared tokens that it never committed, and none may be used twice.
     * The clock keeps them growing even if this log is a backup. */
    next_token = higher(higher(next_token, last_token) + TOKENS_PER_SECOND, time(NULL) * TOKENS_PER_SECOND);
    checkpoint(folder);
}
