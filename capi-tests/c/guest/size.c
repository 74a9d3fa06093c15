/* Very many writers, and a very large transaction. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "host.h"

SCENARIO(idle_writers) {
    enum {
        WRITERS = 10000,
        BYTES_EACH_WHEN_NEW = 1024,
        BYTES_EACH_WHEN_USED = 4096,
        SHARED_BY_ALL = 4
    };
    static tapline_writer *writers[WRITERS];
    host it = start();
    OK(commit(it.writer, SMALL));
    int files = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    long heap = memory_bytes("RssAnon"), disk = journal_disk_bytes();

    for (int i = 0; i < WRITERS; i++) writers[i] = new_writer(it);
    CHECK(memory_bytes("RssAnon") - heap < WRITERS * BYTES_EACH_WHEN_NEW);
    CHECK(journal_disk_bytes() - disk < 16 * MEGABYTE);

    /* A writer that once had a big transaction does not keep its buffer. */
    for (int i = 0; i < WRITERS; i++) OK(commit(writers[i], i % 100 ? SMALL : 4000));
    long used = memory_bytes("RssAnon") - heap;
    if (used >= WRITERS * BYTES_EACH_WHEN_USED)
        FAIL("each idle writer keeps %ld bytes", used / WRITERS);
    CHECK(count_entries("/proc/self/fd") <= files + SHARED_BY_ALL);
    CHECK(count_entries("/proc/self/task") <= threads + SHARED_BY_ALL);

    for (int i = 0; i < WRITERS; i++) OK(tapline_writer_close(writers[i]));
    stop(it);
}

static atomic_bool giant_is_over;
static atomic_long small_commits;

static void *commit_small_ones(void *writer) {
    for (; !giant_is_over; small_commits++) {
        OK(commit(writer, SMALL));
        usleep(2000);
    }
    return NULL;
}

/* After each step, waits for a small transaction to commit beside the open one. */
static void grow(tapline_writer *writer, transaction *giant, long megabytes) {
    enum { STEP_MEGABYTES = 10 };
    for (long done = 0; done < megabytes; done += STEP_MEGABYTES) {
        long before = small_commits;
        OK(insert(writer, giant, STEP_MEGABYTES * CHANGES_PER_MEGABYTE));
        while (small_commits == before) usleep(100);
    }
}

static void build_giant(tapline_writer *writer, transaction *giant, long megabytes) {
    uint64_t outer, inner;
    grow(writer, giant, megabytes / 2);
    OK(tapline_savepoint(writer, &outer));
    transaction at_outer = *giant;
    grow(writer, giant, megabytes / 10);
    OK(tapline_savepoint(writer, &inner));
    grow(writer, giant, megabytes / 10);
    OK(tapline_release(writer, inner));
    OK(tapline_rollback_to(writer, outer));
    *giant = at_outer;
    grow(writer, giant, megabytes / 2);
}

/* The argument is its size in megabytes. It is backed out once, and then committed. */
SCENARIO(giant_transaction) {
    enum { HEAP_MEGABYTES = 64, SMALL_ONES_MEGABYTES = 32 };
    long megabytes = atol(argument);
    /* The kernel counts the heap and every private writable mapping against this, stacks too. */
    struct rlimit heap = {HEAP_MEGABYTES * MEGABYTE, HEAP_MEGABYTES * MEGABYTE};
    CHECK(setrlimit(RLIMIT_DATA, &heap) == 0);

    host it = start();
    tapline_writer *beside = new_writer(it);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, commit_small_ones, beside) == 0);

    transaction giant = begin();
    build_giant(it.writer, &giant, megabytes);
    CHECK(journal_disk_bytes() > megabytes * MEGABYTE * 9 / 10);
    OK(tapline_bt(it.writer));
    CHECK(journal_disk_bytes() < SMALL_ONES_MEGABYTES * MEGABYTE);

    giant = begin();
    build_giant(it.writer, &giant, megabytes);
    OK(end(it.writer, giant));

    giant_is_over = true;
    CHECK(pthread_join(thread, NULL) == 0);
    OK(tapline_writer_close(beside));
    stop(it);
}
