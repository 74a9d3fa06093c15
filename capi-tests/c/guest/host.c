#include "host.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Ends a hang. No scenario comes near it, even at full size on a busy machine. */
enum { WATCHDOG_SECONDS = 240, MAX_SCENARIOS = 64 };

tapline_options options = {.size = sizeof options};
const char *argument;

static struct {
    const char *name;
    void (*run)(void);
} scenarios[MAX_SCENARIOS];
static size_t scenario_count;
static atomic_uint *last_number;
static atomic_long signal_count;
static bool ledger_is_on = true;
static _Thread_local transaction last_ended;

void add_scenario(const char *name, void (*run)(void)) {
    CHECK(scenario_count < MAX_SCENARIOS);
    scenarios[scenario_count].name = name;
    scenarios[scenario_count++].run = run;
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    options.flags = strcmp(argv[2], "nosync") == 0 ? TAPLINE_NOSYNC : 0;
    argument = argv[3];
    last_number =
        mmap(NULL, sizeof *last_number, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(last_number != MAP_FAILED);
    alarm(WATCHDOG_SECONDS);
    /* The test's runtime ignores this one, and a library could hide behind that. */
    signal(SIGPIPE, SIG_DFL);
    load_library();
    for (size_t i = 0; i < scenario_count; i++) {
        if (strcmp(scenarios[i].name, argv[1]) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    FAIL("no scenario is called %s", argv[1]);
}

int try_start(host *out) {
    int status = tapline_open(JOURNAL, &options, &out->journal);
    if (status != TAPLINE_OK) return status;
    status = tapline_define_fdt(out->journal, TABLE, "records", "01,AA,200,A", NULL);
    if (status == TAPLINE_OK) status = tapline_writer_open(out->journal, &out->writer);
    if (status != TAPLINE_OK) OK(tapline_close(out->journal));
    return status;
}

host start(void) {
    host it;
    OK(try_start(&it));
    return it;
}

void stop(host it) {
    OK(tapline_writer_close(it.writer));
    OK(tapline_close(it.journal));
}

tapline_writer *new_writer(host it) {
    tapline_writer *writer;
    OK(tapline_writer_open(it.journal, &writer));
    return writer;
}

transaction begin(void) { return (transaction){.number = ++*last_number}; }

int insert(tapline_writer *writer, transaction *open, uint32_t changes) {
    for (uint32_t i = 0; i < changes; i++) {
        /* A record is its ISN, over and over. */
        uint64_t isn = (uint64_t)open->number << 32 | open->changes;
        uint64_t record[RECORD_BYTES / sizeof isn];
        for (size_t word = 0; word < COUNT(record); word++) record[word] = isn;
        int status = tapline_insert(writer, TABLE, isn, record, sizeof record);
        if (status != TAPLINE_OK) return status;
        open->changes++;
    }
    return TAPLINE_OK;
}

void keep_ledger(bool on) { ledger_is_on = on; }

void note(enum mark mark, transaction it) {
    char line[32];
    int length = snprintf(line, sizeof line, "%c %u %u\n", mark, it.number, it.changes);
    /* One write, so that the lines of several threads and processes never mix. */
    while (ledger_is_on && write(STDOUT_FILENO, line, (size_t)length) != length)
        CHECK(errno == EINTR);
}

/* Whether the header promises that nothing was committed. */
static bool is_refusal(int status) {
    return status != TAPLINE_OK && status != TAPLINE_IN_DOUBT && status != TAPLINE_PANIC;
}

int end(tapline_writer *writer, transaction it) {
    last_ended = it;
    note(WHOLE_OR_NOT_AT_ALL, it);
    int status = tapline_et(writer, 0);
    if (status == TAPLINE_OK) note(KEPT, it);
    if (is_refusal(status)) note(NOT_KEPT, it);
    return status;
}

int repeat_end(tapline_writer *writer) { return end(writer, last_ended); }

int commit(tapline_writer *writer, uint32_t changes) {
    transaction it = begin();
    int status = insert(writer, &it, changes);
    if (status == TAPLINE_OK) status = end(writer, it);
    if (is_refusal(status)) OK(tapline_bt(writer));
    return status;
}

int commit_megabytes(tapline_writer *writer, long megabytes) {
    int status = TAPLINE_OK;
    for (long left = megabytes * CHANGES_PER_MEGABYTE; left > 0 && status == TAPLINE_OK;
         left -= MEDIUM)
        status = commit(writer, MEDIUM);
    return status;
}

pid_t spawn(void) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) alarm(WATCHDOG_SECONDS);
    return child;
}

static int wait_for(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) != child) CHECK(errno == EINTR);
    return status;
}

void expect_success(pid_t child) {
    int status = wait_for(child);
    if (WIFSIGNALED(status)) FAIL("a child died: %s", strsignal(WTERMSIG(status)));
    CHECK(WEXITSTATUS(status) == 0);
}

void expect_killed(pid_t child) {
    int status = wait_for(child);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void arm(const char *variable, const char *point, int pass) {
    char setting[64];
    snprintf(setting, sizeof setting, "%s:%d", point, pass);
    CHECK(setenv(variable, setting, 1) == 0);
}

static void count_signal(int number) {
    (void)number;
    signal_count++;
}

void start_signal_storm(void) {
    struct sigaction action = {.sa_handler = count_signal};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    struct itimerspec often = {.it_interval.tv_nsec = 100000, .it_value.tv_nsec = 100000};
    timer_t timer;
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &often, NULL) == 0);
}

long signals_handled(void) { return signal_count; }

/* The number of a folder's entries, and the disk that they take. */
static int list(const char *path, long *bytes) {
    DIR *folder = opendir(path);
    CHECK(folder);
    int count = 0;
    *bytes = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat file;
        if (entry->d_name[0] == '.') continue;
        count++;
        if (fstatat(dirfd(folder), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) == 0)
            *bytes += file.st_blocks * 512;
    }
    closedir(folder);
    return count;
}

int count_entries(const char *folder) {
    long bytes;
    return list(folder, &bytes);
}

long journal_disk_bytes(void) {
    long bytes;
    list(JOURNAL, &bytes);
    return bytes;
}

long memory_bytes(const char *field) {
    FILE *status = fopen("/proc/self/status", "re");
    CHECK(status);
    char line[256];
    do CHECK(fgets(line, sizeof line, status));
    while (strncmp(line, field, strlen(field)) != 0);
    fclose(status);
    return atol(line + strlen(field) + 1) * 1024;
}
