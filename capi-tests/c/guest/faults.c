#include "faults.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

atomic_int allocation_error, write_error;
atomic_long syncs_started, sync_to_fail, last_sound_sync;

static atomic_bool a_sync_has_failed;

static int fail_with(int error) {
    errno = error;
    return -1;
}

/* The errno for a write that ends at that offset, or zero. */
static int error_of_write(int fd, off_t end) {
    struct stat file;
    if (!(allocation_error || write_error) || fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))
        return 0;
    return write_error ? write_error : end > file.st_blocks * 512 ? allocation_error : 0;
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    int error = error_of_write(fd, offset + (off_t)count);
    return error ? fail_with(error) : syscall(SYS_pwrite64, fd, bytes, count, offset);
}

ssize_t write(int fd, const void *bytes, size_t count) {
    int error = error_of_write(fd, lseek(fd, 0, SEEK_CUR) + (off_t)count);
    return error ? fail_with(error) : syscall(SYS_write, fd, bytes, count);
}

int fallocate(int fd, int mode, off_t offset, off_t length) {
    int error = mode & FALLOC_FL_PUNCH_HOLE ? 0 : error_of_write(fd, offset + length);
    return error ? fail_with(error) : (int)syscall(SYS_fallocate, fd, mode, offset, length);
}

int mkdir(const char *path, mode_t mode) {
    if (allocation_error && access(path, F_OK) != 0) return fail_with(allocation_error);
    return mkdirat(AT_FDCWD, path, mode);
}

int fdatasync(int fd) {
    long number = ++syncs_started, doomed = sync_to_fail;
    if (doomed && number >= doomed && atomic_compare_exchange_strong(&sync_to_fail, &doomed, 0)) {
        a_sync_has_failed = true;
        return fail_with(EIO);
    }
    if (syscall(SYS_fdatasync, fd) != 0) return -1;
    long highest = last_sound_sync;
    while (!a_sync_has_failed && highest < number &&
           !atomic_compare_exchange_weak(&last_sound_sync, &highest, number)) {
    }
    return 0;
}
