/* The library leaves the host's signals alone, bears them, and can be unloaded. */
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "host.h"

/* A set of signals in a status file of /proc, as bits. Full if the thread has ended. */
static unsigned long long signal_set(const char *status_file, const char *field) {
    unsigned long long set = ~0ULL;
    char line[256];
    FILE *status = fopen(status_file, "re");
    if (!status) return set;
    while (fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0)
            set = strtoull(line + strlen(field) + 1, NULL, 16);
    fclose(status);
    return set;
}

/* The signals that a program may use: the C library keeps a few, and two cannot be touched. */
static unsigned long long usable_signals(void) {
    unsigned long long set = 0;
    for (int number = 1; number <= SIGRTMAX; number++)
        if ((number <= SIGSYS || number >= SIGRTMIN) && number != SIGKILL && number != SIGSTOP)
            set |= 1ULL << (number - 1);
    return set;
}

/* Returns how many threads there are besides the host's one. */
static size_t check_library_threads(void) {
    char own[64];
    glob_t threads;
    snprintf(own, sizeof own, "/proc/self/task/%d/status", getpid());
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc; i++)
        if (strcmp(threads.gl_pathv[i], own) != 0)
            CHECK((usable_signals() & ~signal_set(threads.gl_pathv[i], "SigBlk")) == 0);
    size_t others = threads.gl_pathc - 1;
    globfree(&threads);
    return others;
}

SCENARIO(signals_are_left_alone) {
    const char *const self = "/proc/self/status";
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR2);
    CHECK(sigprocmask(SIG_SETMASK, &one, NULL) == 0);
    unsigned long long ignored = signal_set(self, "SigIgn") & usable_signals();

    host it = start();
    size_t threads_seen = 0;
    for (int i = 0; i < 1000; i++) {
        OK(commit(it.writer, MEDIUM));
        threads_seen += check_library_threads();
    }
    CHECK(threads_seen > 0);
    CHECK((signal_set(self, "SigCgt") & usable_signals()) == 0);
    CHECK((signal_set(self, "SigIgn") & usable_signals()) == ignored);
    CHECK(signal_set(self, "SigBlk") == 1ULL << (SIGUSR2 - 1));
    stop(it);
}

static void *work_in_a_storm(void *unused) {
    for (int round = 0; round < 5 || signals_handled() < 2000; round++) {
        host it = start();
        for (int i = 0; i < 20; i++) OK(commit(it.writer, SMALL));
        OK(commit_megabytes(it.writer, 1));
        transaction prepared = begin();
        OK(insert(it.writer, &prepared, LARGE / 10));
        OK(tapline_prepare(it.writer, prepared.number, 0));
        OK(round % 2 ? tapline_bt(it.writer) : tapline_et(it.writer, prepared.number));
        note(round % 2 ? NOT_KEPT : KEPT, prepared);
        stop(it);
    }
    return unused;
}

SCENARIO(signal_storm) {
    pthread_t threads[3];
    start_signal_storm();
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, work_in_a_storm, NULL) == 0);
    /* So that they all fall on the workers. */
    sigset_t storm;
    sigemptyset(&storm);
    sigaddset(&storm, SIGUSR1);
    CHECK(pthread_sigmask(SIG_BLOCK, &storm, NULL) == 0);
    for (size_t i = 0; i < COUNT(threads); i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static pthread_barrier_t meeting;

/* Has the library keep something for this thread, and ends only after the library has gone. */
static void *outlive_the_library(void *unused) {
    EXPECT(TAPLINE_INVALID, tapline_bt(NULL));
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    return unused;
}

SCENARIO(unload_and_reload) {
    int files = count_entries("/proc/self/fd");
    CHECK(pthread_barrier_init(&meeting, NULL, 2) == 0);
    for (int round = 0; round < 10; round++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, outlive_the_library, NULL) == 0);
        host it = start();
        OK(commit_megabytes(it.writer, 2));
        stop(it);
        pthread_barrier_wait(&meeting);
        unload_library();
        pthread_barrier_wait(&meeting);
        CHECK(pthread_join(thread, NULL) == 0);
        /* No fork handler may point into what was unloaded. */
        IN_CHILD((void)0);
        CHECK(count_entries("/proc/self/fd") == files);
        load_library();
    }
    /* A joined thread leaves this list a moment later. */
    while (count_entries("/proc/self/task") > 1) usleep(1000);
    CHECK(system("! grep /" JOURNAL "/ /proc/$PPID/maps >&2") == 0);
}

/* The library's threads are at work when the host unloads it. */
SCENARIO(unload_with_writers_open) {
    for (int round = 0; round < 5; round++) {
        host it = start();
        transaction open = begin();
        OK(commit_megabytes(it.writer, 4));
        OK(insert(it.writer, &open, SMALL));
        unload_library();
        /* A thread that is left would wake in code that has gone. */
        CHECK(count_entries("/proc/self/task") == 1 ||
              system("grep -q libtapline.so /proc/$PPID/maps") == 0);
        load_library();
    }
}

static void *write_until_cancelled(void *writer) {
    /* The ledger's own output would be a cancellation point. */
    static const char record[RECORD_BYTES];
    for (;;) {
        for (int i = 0; i < 3000; i++) OK(tapline_insert(writer, TABLE, 1, record, sizeof record));
        OK(tapline_bt(writer));
        pthread_testcancel();
    }
    return NULL;
}

SCENARIO(a_thread_is_cancelled) {
    host it = start();
    for (int round = 0; round < 20; round++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, write_until_cancelled, it.writer) == 0);
        usleep(100 * round);
        CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, NULL) == 0);
        OK(commit(it.writer, SMALL));
    }
    stop(it);
}

SCENARIO(standard_streams_are_closed) {
    int kept = dup(STDERR_FILENO);
    CHECK(close(STDIN_FILENO) == 0 && close(STDERR_FILENO) == 0);
    host it = start();
    int status = commit_megabytes(it.writer, 3);
    bool reached_a_file = write(STDIN_FILENO, "x", 1) >= 0 || write(STDERR_FILENO, "x", 1) >= 0;
    stop(it);
    CHECK(dup2(kept, STDERR_FILENO) == STDERR_FILENO);
    OK(status);
    CHECK(!reached_a_file);
}
