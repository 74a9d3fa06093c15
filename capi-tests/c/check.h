/* What all the C programs share. It compiles as C99 and as C++. */
#ifndef CHECK_H
#define CHECK_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tapline.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define FAIL(...)                                       \
    do {                                                \
        fprintf(stderr, "%s:%d: ", __FILE__, __LINE__); \
        fprintf(stderr, __VA_ARGS__);                   \
        fputc('\n', stderr);                            \
        _Exit(1);                                       \
    } while (0)

#define CHECK(condition)                                                    \
    do {                                                                    \
        if (!(condition)) FAIL("not so: %s (errno %d)", #condition, errno); \
    } while (0)

#define EXPECT(expected, call)                                                               \
    do {                                                                                     \
        int status_ = (call);                                                                \
        if (status_ != (expected))                                                           \
            FAIL("%s gave %d, not %s: %s", #call, status_, #expected, tapline_last_error()); \
    } while (0)

#define OK(call) EXPECT(TAPLINE_OK, call)

/* The call fails with that status, and with a message that contains those words. */
#define REFUSED(expected, words, call)                                           \
    do {                                                                         \
        EXPECT(expected, call);                                                  \
        if (!strstr(tapline_last_error(), words))                                \
            FAIL("%s did not say '%s': %s", #call, words, tapline_last_error()); \
    } while (0)

#ifdef LIBRARY_TO_DLOPEN
/* Generated from the header: turns each function's name into a call through `functions`. */
#include "through_dlopen.h"
extern void (*functions[])(void);
void load_library(void);
void unload_library(void);
#else
#define load_library() ((void)0)
#define unload_library() ((void)0)
#endif

#endif
