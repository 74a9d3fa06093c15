/* The disk fills, fails or loses the journal. */
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "faults.h"
#include "host.h"

static bool disk_is_real(void) { return strcmp(argument, "real") == 0; }

static void fill_disk(void) {
    if (!disk_is_real()) {
        allocation_error = ENOSPC;
        return;
    }
    int filler = open("filler", O_WRONLY | O_CREAT | O_APPEND, 0600);
    CHECK(filler >= 0);
    for (off_t step = 64 * MEGABYTE; step >= 512; step /= 2)
        while (fallocate(filler, 0, lseek(filler, 0, SEEK_END), step) == 0) {
        }
    CHECK(errno == ENOSPC);
    close(filler);
}

static void clear_disk(void) {
    allocation_error = 0;
    CHECK(!disk_is_real() || unlink("filler") == 0);
}

/* Leaves no room even for the smallest transaction. */
static void use_up_segments(tapline_writer *writer) {
    REFUSED(TAPLINE_FULL, "No space left", commit_megabytes(writer, MEGABYTES_TO_NEXT_SEGMENT));
    int status = TAPLINE_OK;
    for (int i = 0; i < 2 * MEDIUM && status == TAPLINE_OK; i++) status = commit(writer, 1);
    EXPECT(TAPLINE_FULL, status);
}

SCENARIO(full_disk) {
    options.busy_timeout_ms = 50;
    host it = start();
    tapline_writer *preparing = new_writer(it);
    transaction prepared = begin();
    OK(insert(preparing, &prepared, SMALL));
    OK(tapline_prepare(preparing, 1, 0));
    note(KEPT, prepared);

    fill_disk();
    use_up_segments(it.writer);
    /* Prepare has reserved all that ET needs. */
    OK(tapline_et(preparing, 1));

    /* A host that ignores the failure of a change cannot end the half that it has. */
    transaction half = begin();
    EXPECT(TAPLINE_FULL, insert(it.writer, &half, LARGE));
    clear_disk();
    CHECK(end(it.writer, half) != TAPLINE_OK);
    OK(tapline_bt(it.writer));

    OK(commit_megabytes(it.writer, 4));
    OK(commit(it.writer, LARGE));
    OK(tapline_writer_close(preparing));
    stop(it);
}

SCENARIO(restart_on_a_full_disk) {
    options.busy_timeout_ms = 50;
    host it = start();
    OK(commit(it.writer, SMALL));
    fill_disk();
    use_up_segments(it.writer);
    stop(it);

    fill_disk();
    it = start();
    EXPECT(TAPLINE_FULL, commit(it.writer, MEDIUM));
    tapline_journal *other;
    REFUSED(TAPLINE_FULL, "No space left", tapline_open("other", &options, &other));

    clear_disk();
    OK(commit_megabytes(it.writer, 4));
    stop(it);
    /* The failed attempt has left nothing in the way. */
    OK(tapline_open("other", &options, &other));
    OK(tapline_close(other));
}

SCENARIO(io_error) {
    host it = start();
    OK(commit(it.writer, SMALL));
    write_error = EIO;
    REFUSED(TAPLINE_IO, "Input/output error", commit(it.writer, LARGE));
    REFUSED(TAPLINE_IO, "Input/output error",
            commit_megabytes(it.writer, MEGABYTES_TO_NEXT_SEGMENT));
    write_error = 0;
    OK(commit_megabytes(it.writer, 4));
    OK(commit(it.writer, LARGE));
    stop(it);
}

static void *commit_until_the_sync_fails(void *writer) {
    for (;;) {
        long earlier_syncs = syncs_started;
        int status = commit(writer, SMALL);
        if (status != TAPLINE_OK) {
            EXPECT(TAPLINE_FAILED, status);
            return NULL;
        }
        if (last_sound_sync <= earlier_syncs)
            FAIL("a commit was acknowledged that no sound sync covers");
    }
}

/* One sync fails. The kernel may have dropped its pages, so later ones that pass prove nothing. */
SCENARIO(failed_sync) {
    tapline_writer *writers[8];
    pthread_t threads[COUNT(writers)];
    size_t count = (size_t)atoi(argument);
    CHECK(count <= COUNT(writers));
    host it = start(), bystander = start();
    OK(commit(it.writer, SMALL));
    sync_to_fail = syncs_started + 20;
    for (size_t i = 0; i < count; i++) {
        writers[i] = new_writer(it);
        CHECK(pthread_create(&threads[i], NULL, commit_until_the_sync_fails, writers[i]) == 0);
    }
    for (size_t i = 0; i < count; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
        OK(tapline_writer_close(writers[i]));
    }

    /* Nothing that is tried now may reach the journal, by any handle. */
    keep_ledger(false);
    REFUSED(TAPLINE_FAILED, "sync", commit(it.writer, SMALL));
    REFUSED(TAPLINE_FAILED, "sync", commit(bystander.writer, SMALL));
    keep_ledger(true);
    stop(it);
    stop(bystander);

    it = start();
    OK(commit(it.writer, SMALL));
    stop(it);
}

/* With the argument "replaced", somebody makes a new journal there before the host notices. */
SCENARIO(deleted_folder) {
    keep_ledger(false);
    host old = start();
    OK(commit_megabytes(old.writer, 2));
    /* A thread of the library may be adding a file. */
    CHECK(system("rm -rf " JOURNAL " 2>/dev/null || rm -r " JOURNAL) == 0);
    if (strcmp(argument, "replaced") == 0) stop(start());

    REFUSED(TAPLINE_NOT_A_JOURNAL, "deleted",
            commit_megabytes(old.writer, MEGABYTES_TO_NEXT_SEGMENT));
    EXPECT(TAPLINE_NOT_A_JOURNAL, commit(old.writer, LARGE));

    keep_ledger(true);
    host new = start();
    OK(commit_megabytes(new.writer, 2));
    OK(tapline_writer_close(old.writer));
    int status = tapline_close(old.journal);
    CHECK(status == TAPLINE_OK || status == TAPLINE_NOT_A_JOURNAL);
    OK(commit_megabytes(new.writer, 2));
    stop(new);
}
