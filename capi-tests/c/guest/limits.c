/* The process may open few files, or only small ones. */
#include <sys/resource.h>
#include <unistd.h>

#include "host.h"

static rlim_t set_limit(int resource, rlim_t soft) {
    struct rlimit limit;
    CHECK(getrlimit(resource, &limit) == 0);
    rlim_t before = limit.rlim_cur;
    limit.rlim_cur = soft;
    CHECK(setrlimit(resource, &limit) == 0);
    return before;
}

/* Works under a limit that is set before the journal is opened, or after, and goes on without a
   restart once it is lifted. Returns whether all worked under the limit. */
static bool work_under(int resource, rlim_t soft, bool from_the_start, int refusal,
                       const char *words) {
    host it;
    bool started = !from_the_start;
    if (started) {
        it = start();
        OK(commit(it.writer, SMALL));
    }
    rlim_t usual = set_limit(resource, soft);
    int status = started ? TAPLINE_OK : try_start(&it);
    started = status == TAPLINE_OK;
    if (status == TAPLINE_OK) status = commit_megabytes(it.writer, 3);
    if (status == TAPLINE_OK) status = commit(it.writer, LARGE / 4);
    if (status != TAPLINE_OK) REFUSED(status == TAPLINE_IN_DOUBT ? status : refusal, words, status);
    set_limit(resource, usual);
    if (status == TAPLINE_IN_DOUBT) OK(repeat_end(it.writer));

    if (!started) it = start();
    OK(commit(it.writer, MEDIUM));
    stop(it);
    return status == TAPLINE_OK;
}

SCENARIO(few_open_files) {
    enum { MOST_FILES_NEEDED = 10 };
    /* The count includes the descriptor that lists them. */
    int in_use = count_entries("/proc/self/fd") - 1;
    bool worked = false;
    for (int spare = 0; !worked; spare++) {
        CHECK(spare <= MOST_FILES_NEEDED);
        work_under(RLIMIT_NOFILE, in_use + spare, false, TAPLINE_IO, "Too many open files");
        worked = work_under(RLIMIT_NOFILE, in_use + spare, true, TAPLINE_IO, "Too many open files");
        CHECK(!worked || spare > 0);
    }
    CHECK(count_entries("/proc/self/fd") - 1 == in_use);
}

/* A write past the limit raises SIGXFSZ, which kills. The argument is the limit in bytes. */
static void small_files(bool from_the_start) {
    options.busy_timeout_ms = 50;
    CHECK(!work_under(RLIMIT_FSIZE, (rlim_t)atol(argument), from_the_start, TAPLINE_FULL,
                      "File too large"));
}

SCENARIO(small_files_from_the_start) { small_files(true); }

SCENARIO(small_files_while_running) { small_files(false); }
