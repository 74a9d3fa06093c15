/*
 * A user exit for a table (id, word) that drops the word "drop", doubles "twice" under the negative
 * id, and stops at "stop" or hangs at "hang" while the file of its argument exists. It notes
 * transactions in `calls`.
 */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <tapline_exit.h>
#include <unistd.h>

#ifndef ABI
#define ABI TAPLINE_EXIT_ABI
#endif

enum { ID, WORD };

uint32_t tapline_exit_abi(void) { return ABI; }

int tapline_exit_open(const char *argument, void **state, const char **message) {
    *state = fopen("calls", "a");
    *message = "the argument must be `obstacle`";
    return *state && !strcmp(argument, "obstacle") ? TAPLINE_EXIT_KEEP : TAPLINE_EXIT_STOP;
}

void tapline_exit_close(void *state) { fclose(state); }

int tapline_exit_on_begin(void *state, const tapline_exit_transaction *transaction, const char **message) {
    (void)message;
    fputs(transaction->commit_time && *transaction->position ? "(" : "?", state);
    return TAPLINE_EXIT_KEEP;
}

int tapline_exit_on_end(void *state, const char **message) {
    (void)message;
    fputs(")", state);
    return fflush(state) ? TAPLINE_EXIT_STOP : TAPLINE_EXIT_KEEP;
}

static int is(const tapline_exit_value *value, const char *word) {
    return value->length == strlen(word) && !memcmp(value->bytes, word, value->length);
}

static void negate(tapline_exit_change *change, uint32_t side) {
    tapline_exit_value id;
    change->get(change, side, ID, &id);
    id.integer = -id.integer;
    change->set(change, side, ID, &id);
}

int tapline_exit_on_change(void *state, tapline_exit_change *change, const char **message) {
    const int is_insert = change->operation == TAPLINE_EXIT_INSERT;
    const int is_delete = change->operation == TAPLINE_EXIT_DELETE;
    tapline_exit_value word;
    fputc("?iud"[change->operation], state);
    change->get(change, is_delete ? TAPLINE_EXIT_BEFORE : TAPLINE_EXIT_AFTER, WORD, &word);
    if (is(&word, "drop")) return TAPLINE_EXIT_DROP;
    while (is(&word, "hang") && access("obstacle", F_OK) == 0) poll(NULL, 0, 10);
    if (is(&word, "stop") && access("obstacle", F_OK) == 0) {
        *message = "there is an obstacle";
        return TAPLINE_EXIT_STOP;
    }
    if (is(&word, "twice")) {
        change->emit(change);
        if (!is_insert) negate(change, TAPLINE_EXIT_BEFORE);
        if (!is_delete) negate(change, TAPLINE_EXIT_AFTER);
    }
    return TAPLINE_EXIT_KEEP;
}
