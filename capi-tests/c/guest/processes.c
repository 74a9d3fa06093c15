/* Hosts that stop, panic, fork, die or exit. */
#include <grp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

/* A pass of an append's crash points that comes after those of starting. */
enum { LATER_PASS = 5 };

static void commit_once(void) {
    host it = start();
    OK(commit(it.writer, SMALL));
    stop(it);
}

/* Stops a child at the point that the argument names, with the append lock held. */
static pid_t start_beside_a_stopped_host(host *it) {
    pid_t child = spawn();
    if (child == 0) {
        arm("TAPLINE_STOP_AT", argument, LATER_PASS);
        host own = start();
        raise(SIGSTOP);
        for (int i = 0; i < 2 * LATER_PASS; i++) OK(commit(own.writer, SMALL));
        stop(own);
        exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    options.busy_timeout_ms = 100;
    *it = start();
    CHECK(kill(child, SIGCONT) == 0);
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    return child;
}

SCENARIO(stopped_then_continued) {
    host it;
    pid_t child = start_beside_a_stopped_host(&it);
    EXPECT(TAPLINE_BUSY, commit(it.writer, SMALL));
    /* Signals neither start the wait anew nor end it in another status. */
    start_signal_storm();
    for (int i = 0; i < 3; i++) EXPECT(TAPLINE_BUSY, commit(it.writer, SMALL));
    CHECK(kill(child, SIGCONT) == 0);
    expect_success(child);
    OK(commit(it.writer, SMALL));
    stop(it);
}

SCENARIO(stopped_then_killed) {
    host it;
    pid_t child = start_beside_a_stopped_host(&it);
    EXPECT(TAPLINE_BUSY, commit(it.writer, SMALL));
    CHECK(kill(child, SIGKILL) == 0);
    expect_killed(child);
    OK(commit(it.writer, SMALL));
    stop(it);
}

/* The argument names the point. */
SCENARIO(panic) {
    arm("TAPLINE_PANIC_AT", argument, strncmp(argument, "segment", 7) == 0 ? 2 : LATER_PASS);
    host it = start();
    REFUSED(TAPLINE_PANIC, "told to panic", commit_megabytes(it.writer, 20));
    /* The writer's state is unknown, so it takes no more work. Other processes go on. */
    keep_ledger(false);
    EXPECT(TAPLINE_PANIC, commit(it.writer, SMALL));
    keep_ledger(true);
    IN_CHILD(commit_once());
    stop(it);
    commit_once();
}

static void misuse_inherited(host it, tapline_writer *prepared) {
    tapline_writer *writer;
    transaction own = begin();
    REFUSED(TAPLINE_FORKED, "parent", insert(it.writer, &own, 1));
    EXPECT(TAPLINE_FORKED, tapline_prepare(it.writer, 2, 0));
    EXPECT(TAPLINE_FORKED, tapline_et(it.writer, 0));
    EXPECT(TAPLINE_FORKED, tapline_bt(it.writer));
    EXPECT(TAPLINE_FORKED, tapline_bt(prepared));
    EXPECT(TAPLINE_FORKED, tapline_resolve(it.journal, 1, false));
    EXPECT(TAPLINE_FORKED, tapline_writer_open(it.journal, &writer));
    EXPECT(TAPLINE_FORKED, tapline_define_fdt(it.journal, 2, "other", "01,AA,1,A", NULL));

    host child = start();
    OK(commit_megabytes(child.writer, 2));
    /* Closing what was inherited harms neither the parent nor the child's own handles. */
    EXPECT(TAPLINE_FORKED, tapline_writer_close(prepared));
    EXPECT(TAPLINE_FORKED, tapline_writer_close(it.writer));
    EXPECT(TAPLINE_FORKED, tapline_close(it.journal));
    OK(commit_megabytes(child.writer, 2));
    stop(child);
}

static size_t count_in_doubt(host it) {
    size_t count;
    OK(tapline_in_doubt(it.journal, NULL, 0, &count));
    return count;
}

SCENARIO(fork_with_open_transactions) {
    host it = start();
    OK(commit_megabytes(it.writer, 4));
    tapline_writer *preparing = new_writer(it);
    transaction prepared = begin(), large = begin();
    OK(insert(preparing, &prepared, SMALL));
    OK(tapline_prepare(preparing, 1, 0));
    note(KEPT, prepared);
    OK(insert(it.writer, &large, LARGE));

    IN_CHILD(misuse_inherited(it, preparing));
    IN_CHILD((void)0);

    CHECK(count_in_doubt(it) == 0);
    OK(tapline_et(preparing, 1));
    OK(insert(it.writer, &large, SMALL));
    OK(end(it.writer, large));
    OK(tapline_writer_close(preparing));
    stop(it);
}

static atomic_bool time_to_stop;
static atomic_int busy_commits;

static void *keep_busy(void *unused) {
    while (!time_to_stop) {
        host it = start();
        for (int i = 0; i < 10; i++, busy_commits++) OK(commit(it.writer, SMALL));
        stop(it);
    }
    return unused;
}

/* A lock that another thread holds at the fork stays held in the child, by nobody. */
SCENARIO(fork_beside_busy_threads) {
    pthread_t threads[2];
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, keep_busy, NULL) == 0);
    for (int i = 0; i < 40; i++) IN_CHILD(commit_once());
    time_to_stop = true;
    for (size_t i = 0; i < COUNT(threads); i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

SCENARIO(exec_inherits_nothing) {
    host it = start();
    transaction large = begin();
    OK(commit_megabytes(it.writer, 4));
    OK(insert(it.writer, &large, LARGE));
    /* Another process may close a file while it is listed. */
    CHECK(system("ls -l /proc/$PPID/fd 2>/dev/null | grep -q /" JOURNAL) == 0);
    CHECK(system("! ls -l /proc/self/fd | grep /" JOURNAL " >&2") == 0);
    OK(end(it.writer, large));
    stop(it);
}

/* Prepares, leaves a child that lives until `lifeline` is closed, and dies with the lock held. */
static void die_leaving_a_child(int lifeline, bool with_exec) {
    arm("TAPLINE_CRASH_AT", "append-torn", LATER_PASS);
    host it = start();
    transaction prepared = begin();
    OK(insert(it.writer, &prepared, SMALL));
    OK(tapline_prepare(it.writer, 7, 0));
    note(KEPT, prepared);
    if (spawn() == 0) {
        char byte;
        CHECK(dup2(lifeline, STDIN_FILENO) == STDIN_FILENO);
        if (with_exec) CHECK(execlp("cat", "cat", (char *)NULL) == 0);
        _exit((int)read(STDIN_FILENO, &byte, 1));
    }
    OK(commit_megabytes(new_writer(it), 1));
    FAIL("the crash point was not reached");
}

/* The argument is "exec" or "fork". */
SCENARIO(orphan) {
    int lifeline[2];
    CHECK(pipe(lifeline) == 0);
    pid_t parent = spawn();
    if (parent == 0) {
        close(lifeline[1]);
        die_leaving_a_child(lifeline[0], strcmp(argument, "exec") == 0);
    }
    expect_killed(parent);

    host it = start();
    OK(commit(it.writer, SMALL));
    CHECK(count_in_doubt(it) == 1);
    OK(tapline_resolve(it.journal, 7, true));
    stop(it);
    /* The orphan has been alive all along, since the lifeline still has a reader. */
    close(lifeline[0]);
    struct pollfd end = {.fd = lifeline[1], .events = POLLOUT};
    CHECK(poll(&end, 1, 0) == 1 && end.revents == POLLOUT);
}

static void exit_in_mid_work(void) {
    host it = start();
    transaction open = begin();
    pthread_t thread;
    OK(commit_megabytes(it.writer, 1));
    OK(insert(it.writer, &open, LARGE / 4));
    CHECK(pthread_create(&thread, NULL, keep_busy, NULL) == 0);
    while (busy_commits < 15) usleep(100);
}

SCENARIO(exit_with_writers_open) {
    for (int i = 0; i < 8; i++) IN_CHILD(exit_in_mid_work());
    /* What they had half written is gone after the next segment change. */
    host it = start();
    for (int megabytes = 0; system("ls " JOURNAL " | grep -q draft") == 0; megabytes++) {
        CHECK(megabytes < MEGABYTES_TO_NEXT_SEGMENT);
        OK(commit_megabytes(it.writer, 1));
    }
    stop(it);
}

/* Ids that need no account. */
enum { GROUP = 64100, FIRST_MEMBER = 64101, OUTSIDER = 64109 };

static void become(uid_t user) {
    const gid_t group = GROUP;
    umask(077);
    CHECK(setgroups(user == OUTSIDER ? 0 : 1, &group) == 0 && setgid(user) == 0 &&
          setuid(user) == 0);
}

static void work_as(uid_t user) {
    become(user);
    host it = start();
    OK(commit_megabytes(it.writer, 3));
    OK(commit(it.writer, LARGE / 4));
    stop(it);
}

static void intrude(void) {
    host it;
    become(OUTSIDER);
    REFUSED(TAPLINE_IO, "Permission denied", try_start(&it));
}

/* Needs root. The journal takes its permissions from the database's file. */
SCENARIO(users_of_one_group) {
    CHECK(system("rm -r " JOURNAL " && touch database") == 0);
    CHECK(chown("database", FIRST_MEMBER, GROUP) == 0 && chmod("database", 0664) == 0);
    CHECK(chown(".", FIRST_MEMBER, GROUP) == 0 && chmod(".", 0775) == 0);
    options.permissions_from = "database";
    /* The one who creates it is not the database's owner. */
    for (uid_t turn = 1; turn <= 4; turn++) IN_CHILD(work_as(FIRST_MEMBER + turn % 3));
    IN_CHILD(intrude());
    CHECK(system("! find " JOURNAL " -perm /o=rwx | grep . >&2") == 0);
}
