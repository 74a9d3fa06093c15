/*
 * A user exit that masks a column: all but the last four characters of its text become '*', and a
 * value that is not text becomes NULL. Its argument is TABLE.COLUMN, as the target names them. It
 * covers TABLE_cdc too, but no other table that a mapping fills from the same source.
 *
 *     cc -shared -fPIC -O2 -Iinclude -o mask.so examples/mask.c
 *
 *     [requests.orders]
 *     exit = { library = "mask.so", argument = "customer.card" }
 */
#include <stdlib.h>
#include <string.h>
#include <tapline_exit.h>

enum { SHOWN_CHARACTERS = 4 };

struct mask {
    const char *column;
    char table[];
};

static int stop(const char **message, const char *reason) {
    *message = reason;
    return TAPLINE_EXIT_STOP;
}

uint32_t tapline_exit_abi(void) { return TAPLINE_EXIT_ABI; }

int tapline_exit_open(const char *argument, void **state, const char **message) {
    const char *dot = strrchr(argument, '.');
    if (!dot) return stop(message, "the argument must be TABLE.COLUMN");
    struct mask *mask = malloc(sizeof *mask + strlen(argument) + 1);
    if (!mask) return stop(message, "out of memory");
    strcpy(mask->table, argument);
    mask->table[dot - argument] = '\0';
    mask->column = &mask->table[dot - argument + 1];
    *state = mask;
    return TAPLINE_EXIT_KEEP;
}

void tapline_exit_close(void *state) { free(state); }

static int starts_character(char byte) { return (byte & 0xC0) != 0x80; }

/* Returns the length of the masked text, which is no more than that of `text`. */
static size_t mask_text(const char *text, size_t length, char *masked) {
    size_t shown = length, stars = 0;
    for (int count = 0; shown > 0 && count < SHOWN_CHARACTERS;) count += starts_character(text[--shown]);
    for (size_t at = 0; at < shown; at++) stars += starts_character(text[at]);
    memset(masked, '*', stars);
    memcpy(masked + stars, text + shown, length - shown);
    return stars + length - shown;
}

/* Returns 0 if there was no memory. A failed `get` or `set` stops the consumer by itself. */
static int mask_side(tapline_exit_change *change, uint32_t side, size_t column) {
    tapline_exit_value value;
    if (change->get(change, side, column, &value) != 0 || value.kind == TAPLINE_EXIT_UNKNOWN) return 1;
    char *masked = malloc(value.length + 1);
    if (!masked) return 0;
    if (value.kind == TAPLINE_EXIT_TEXT) {
        value.length = mask_text(value.bytes, value.length, masked);
        value.bytes = masked;
    } else {
        value.kind = TAPLINE_EXIT_NULL;
    }
    change->set(change, side, column, &value);
    free(masked);
    return 1;
}

static int is_masked(const struct mask *mask, const char *table) {
    size_t length = strlen(mask->table);
    return strncmp(table, mask->table, length) == 0 && (!table[length] || strcmp(&table[length], "_cdc") == 0);
}

int tapline_exit_on_change(void *state, tapline_exit_change *change, const char **message) {
    const struct mask *mask = state;
    const tapline_exit_table *table = change->table;
    if (!is_masked(mask, table->name)) return TAPLINE_EXIT_KEEP;

    size_t column = 0;
    while (column < table->column_count && strcmp(table->columns[column].name, mask->column) != 0) column++;
    /* If it was renamed, going on would let its values through. */
    if (column == table->column_count) return stop(message, "the table has no column to mask");
    if (table->columns[column].in_key) return stop(message, "masked keys would not be unique");

    /* The old row too: a table without a key is searched by it, and a change table stores it. */
    if ((change->operation != TAPLINE_EXIT_INSERT && !mask_side(change, TAPLINE_EXIT_BEFORE, column)) ||
        (change->operation != TAPLINE_EXIT_DELETE && !mask_side(change, TAPLINE_EXIT_AFTER, column)))
        return stop(message, "out of memory");
    return TAPLINE_EXIT_KEEP;
}
