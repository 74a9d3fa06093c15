/* For LD_PRELOAD. Whenever copy.db or its log is synced, its bytes are saved as NAME.synced: the
 * least of it that a power cut could leave. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

static void keep(int file) {
    char link[64], path[4096] = "", saved[4200];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/copy.db")) return;
    snprintf(saved, sizeof saved, "%s.synced", path);
    int out = open("draft.synced", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    off_t offset = 0;
    ssize_t sent;
    while ((sent = sendfile(out, file, &offset, 1 << 30)) > 0) continue;
    if (sent < 0 || close(out) != 0 || rename("draft.synced", saved) != 0) abort();
}

int fsync(int file) {
    keep(file);
    return (int)syscall(SYS_fsync, file);
}

int fdatasync(int file) { return fsync(file); }
