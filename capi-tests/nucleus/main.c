/* A small database in the style of Adabas, which shows how a host uses tapline.
 * docs/hosts.md explains it. capture.c is the glue, and user_et in user.c the commit. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "payroll.h"
#include "records.h"

static const char USAGE[] =
    "usage: nucleus [-l LIBTAPLINE] [-n] [-s SEED] FOLDER [COMMAND]...\n"
    "  -l  capture into FOLDER/journal\n"
    "  -n  do not wait for the disk\n"
    "It runs these commands, and then those on its input until that ends:\n"
    "  hire COUNT, dismiss ISN, raise ISN AMOUNT, transfer ISN ISN AMOUNT, note\n"
    "  et, bt, savepoint, back-out, user NAME\n"
    "  refresh FILE-NUMBER, reorganise\n"
    "  work USERS PAUSE-MICROSECONDS, rest, print";

static struct user console;
static struct savepoint savepoint;
static bool has_savepoint;

static bool run(const char *line) {
    char verb[16] = "", name[32] = "";
    long one = 0, two = 0, three = 0;
    sscanf(line, "%15s %31s", verb, name);
    sscanf(line, "%*s %ld %ld %ld", &one, &two, &three);
#define IS(word) (strcmp(verb, word) == 0)
    if (IS("hire")) return hire(&console, one);
    if (IS("dismiss")) return dismiss(&console, one);
    if (IS("raise")) return raise_salary(&console, one, two);
    if (IS("transfer")) return transfer(&console, one, two, three);
    if (IS("note")) return take_note(&console);
    if (IS("et")) return user_et(&console);
    if (IS("savepoint")) return has_savepoint = user_savepoint(&console, &savepoint);
    if (IS("back-out")) return has_savepoint && user_back_out_to(&console, &savepoint);
    if (IS("refresh")) return store_file(one) && user_refresh(&console, store_file(one));
    if (IS("reorganise")) return user_rewrite(&console, &files[EMPLOYEES], reorganise);
    if (IS("work")) return start_work(one, two);
    if (IS("bt")) {
        user_bt(&console);
    } else if (IS("user")) {
        user_close(&console);
        user_open(&console, name);
    } else if (IS("rest")) {
        printf("users committed %ld transactions\n", stop_work());
    } else if (IS("print")) {
        print_records();
    } else {
        return false;
    }
    return true;
}

static void answer(const char *line) {
    bool succeeded = run(line);
    has_savepoint &= console.in_transaction;
    printf("%s: %.*s\n", succeeded ? "ok" : "refused", (int)strcspn(line, "\n"), line);
    fflush(stdout);
}

int main(int argc, char **argv) {
    const char *library = NULL;
    bool sync = true;
    for (int option; (option = getopt(argc, argv, "+l:ns:")) != -1;) {
        if (option == 'l') library = optarg;
        if (option == 'n') sync = false;
        if (option == 's') srandom(strtoul(optarg, NULL, 10));
        if (option == '?') errx(2, "%s", USAGE);
    }
    if (optind == argc) errx(2, "%s", USAGE);
    const char *folder = argv[optind++];

    store_open(folder, sync);
    if (library) {
        char *journal;
        if (asprintf(&journal, "%s/journal", folder) < 0) errx(1, "out of memory");
        capture_start(library, journal, sync);
        free(journal);
    }
    user_open(&console, "OPERATOR");
    puts("ready");
    fflush(stdout);

    while (optind < argc) answer(argv[optind++]);
    for (char line[128]; fgets(line, sizeof line, stdin);) answer(line);

    user_close(&console);
    stop_work();
    capture_stop();
    return 0;
}
