/*
 * A host with a primary file, a local partition and a remote one. ISN 1 of each local file is older
 * than the journal. Each character of input is a command.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <tapline.h>

enum { PRIMARY = 10, SECOND = 11, FAR = 12, THIRD = 13 };

static const char FDT[] = "1,AA,1,A\n1,AM,1,A,MU\n";
static tapline_journal *journal;
/* The letter in each file's record, or 0 once that is deleted. */
static _Atomic char letters[] = {[PRIMARY] = 'p', [SECOND] = 's', [THIRD] = 't'};

static void ok(int status) {
    if (status == TAPLINE_OK) return;
    fprintf(stderr, "%s\n", tapline_last_error());
    _Exit(1);
}

static int define(uint32_t file, const char *name, const char *fdt, uint32_t flags) {
    const tapline_fdt_options options = {.size = sizeof options, .primary = PRIMARY, .flags = flags};
    return tapline_define_fdt(journal, file, name, fdt, &options);
}

static void *scanner(void *unused) {
    for (;;) {
        tapline_order order = {.size = sizeof order};
        ok(tapline_take_order(journal, 600000, &order));
        if (order.kind != TAPLINE_ORDER_SCAN) continue;
        if (order.table == FAR) abort();
        const char record[] = {letters[order.table], 1, 'm'};
        int more;
        if (record[0]) ok(tapline_scan_record(order.scan, 1, record, sizeof record, &more));
        ok(tapline_scan_end(order.scan, 1));
    }
    return unused;
}

int main(void) {
    const tapline_options options = {.size = sizeof options, .flags = TAPLINE_SCANS | TAPLINE_NOSYNC};
    tapline_writer *writer;
    pthread_t thread;
    ok(tapline_open("journal", &options, &journal));
    if (define(SECOND, "pay2", FDT, 0) != TAPLINE_DEFINITION) abort();
    ok(define(PRIMARY, "pay", FDT, 0));
    if (define(SECOND, "pay2", "1,AA,2,A", 0) != TAPLINE_DEFINITION) abort();
    ok(define(SECOND, "pay2", FDT, 0));
    ok(define(FAR, "far", FDT, TAPLINE_FDT_REMOTE));
    ok(tapline_writer_open(journal, &writer));
    if (pthread_create(&thread, NULL, scanner, NULL)) abort();
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (int command; (command = getchar()) != EOF; printf("done %c\n", command)) {
        if (command == 'c') {
            letters[PRIMARY] = 'q';
            ok(tapline_update(writer, PRIMARY, 1, NULL, 0, "q\1m", 3));
            letters[SECOND] = 0;
            ok(tapline_delete(writer, SECOND, 1, NULL, 0));
        } else if (command == 'a') {
            ok(define(THIRD, "pay3", FDT, 0));
        } else if (command == 't') {
            letters[PRIMARY] = 0;
            ok(tapline_truncate(writer, PRIMARY));
        }
        ok(tapline_et(writer, 0));
    }
    _Exit(0);
}
