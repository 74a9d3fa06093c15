/* Every mistake gets a status and a message, and journals nothing: see bad_input.expected. */
#include <unistd.h>

#include "check.h"

enum { RAW = 1, TYPED = 2, UNKNOWN = 77 };

static const char FDT[] = "1,AA,4,A";
static const tapline_column COLUMN = {.id = 1, .name = "id", .key = 1};
static const tapline_value ONE = {.kind = TAPLINE_INTEGER, .integer = 1};

static tapline_journal *journal;
static tapline_writer *writer;

static void insert(const char *record) { OK(tapline_insert(writer, RAW, 1, record, 4)); }

/* After a change that is refused, a host that goes on regardless cannot emit the rest. */
#define BAD_CHANGE(status, words, call)                                              \
    do {                                                                             \
        insert("lost");                                                              \
        REFUSED(status, words, call);                                                \
        REFUSED(TAPLINE_STATE, "failed", tapline_insert(writer, RAW, 1, "lost", 4)); \
        REFUSED(TAPLINE_STATE, "failed", tapline_prepare(writer, 9, 0));             \
        REFUSED(TAPLINE_STATE, "failed", tapline_et(writer, 0));                     \
        OK(tapline_bt(writer));                                                      \
    } while (0)

#define IS_NULL(name, call) REFUSED(TAPLINE_INVALID, name " is NULL", call)

static void null_handles(void) {
    tapline_writer *new_writer = writer;
    uint64_t number;
    size_t count;
    IS_NULL("journal", tapline_close(NULL));
    IS_NULL("journal", tapline_sync(NULL));
    IS_NULL("journal", tapline_define_fdt(NULL, RAW, "raw", FDT, NULL));
    IS_NULL("journal", tapline_last_token(NULL, &number));
    IS_NULL("journal", tapline_in_doubt(NULL, &number, 1, &count));
    IS_NULL("journal", tapline_resolve(NULL, 1, 1));
    IS_NULL("journal", tapline_resume(NULL, 1));
    IS_NULL("journal", tapline_writer_open(NULL, &new_writer));
    CHECK(new_writer == NULL);

    tapline_order order = {.size = sizeof order}, sizeless = {0};
    int more;
    IS_NULL("journal", tapline_capture(NULL, RAW, 0));
    IS_NULL("journal", tapline_take_order(NULL, 0, &order));
    IS_NULL("order", tapline_take_order(journal, 0, NULL));
    REFUSED(TAPLINE_INVALID, "sizeof", tapline_take_order(journal, 0, &sizeless));
    IS_NULL("scan", tapline_scan_record(NULL, 1, "lost", 4, &more));
    IS_NULL("scan", tapline_scan_row(NULL, 1, &ONE, 1, &more));
    IS_NULL("scan", tapline_scan_end(NULL, 1));
    IS_NULL("scan", tapline_scan_fail(NULL, "reason"));

    IS_NULL("writer", tapline_writer_close(NULL));
    IS_NULL("writer", tapline_writer_set_flags(NULL, 0));
    IS_NULL("writer", tapline_set_origin(NULL, "origin"));
    IS_NULL("writer", tapline_set_user(NULL, "user"));
    IS_NULL("writer", tapline_insert(NULL, RAW, 1, "lost", 4));
    IS_NULL("writer", tapline_update(NULL, RAW, 1, "lost", 4, "lost", 4));
    IS_NULL("writer", tapline_delete(NULL, RAW, 1, "lost", 4));
    IS_NULL("writer", tapline_truncate(NULL, RAW));
    IS_NULL("writer", tapline_reload(NULL, RAW));
    IS_NULL("writer", tapline_savepoint(NULL, &number));
    IS_NULL("writer", tapline_rollback_to(NULL, 1));
    IS_NULL("writer", tapline_release(NULL, 1));
    IS_NULL("writer", tapline_prepare(NULL, 1, 0));
    IS_NULL("writer", tapline_et(NULL, 0));
    IS_NULL("writer", tapline_bt(NULL));
    IS_NULL("writer", tapline_define_table(NULL, TYPED, "typed", &COLUMN, 1));
    IS_NULL("writer", tapline_insert_row(NULL, TYPED, &ONE, 1));
    IS_NULL("writer", tapline_update_row(NULL, TYPED, &ONE, &ONE, 1));
    IS_NULL("writer", tapline_delete_row(NULL, TYPED, &ONE, 1));
}

static void null_arguments(void) {
    const tapline_column nameless = {.id = 1};
    const tapline_value no_bytes = {.kind = TAPLINE_TEXT, .length = 1};
    tapline_journal *new_journal = journal;
    uint64_t number;
    size_t count;
    IS_NULL("dir", tapline_open(NULL, NULL, &new_journal));
    CHECK(new_journal == NULL);
    IS_NULL("out", tapline_open("never", NULL, NULL));
    IS_NULL("out", tapline_writer_open(journal, NULL));
    IS_NULL("out", tapline_last_token(journal, NULL));
    IS_NULL("out", tapline_savepoint(writer, NULL));
    IS_NULL("tokens", tapline_in_doubt(journal, NULL, 1, &count));
    IS_NULL("count", tapline_in_doubt(journal, &number, 1, NULL));
    IS_NULL("name", tapline_define_fdt(journal, 3, NULL, FDT, NULL));
    IS_NULL("fdt", tapline_define_fdt(journal, 3, "new", NULL, NULL));

    BAD_CHANGE(TAPLINE_INVALID, "after is NULL", tapline_insert(writer, RAW, 1, NULL, 4));
    BAD_CHANGE(TAPLINE_INVALID, "after is NULL", tapline_insert(writer, RAW, 1, NULL, 0));
    BAD_CHANGE(TAPLINE_INVALID, "after is NULL",
               tapline_update(writer, RAW, 1, "lost", 4, NULL, 4));
    BAD_CHANGE(TAPLINE_INVALID, "before is NULL",
               tapline_update(writer, RAW, 1, NULL, 4, "lost", 4));
    BAD_CHANGE(TAPLINE_INVALID, "before is NULL", tapline_delete(writer, RAW, 1, NULL, 4));
    BAD_CHANGE(TAPLINE_INVALID, "name is NULL", tapline_define_table(writer, 3, NULL, &COLUMN, 1));
    BAD_CHANGE(TAPLINE_INVALID, "columns is NULL", tapline_define_table(writer, 3, "new", NULL, 1));
    BAD_CHANGE(TAPLINE_INVALID, "name is NULL",
               tapline_define_table(writer, 3, "new", &nameless, 1));
    BAD_CHANGE(TAPLINE_INVALID, "after is NULL", tapline_insert_row(writer, TYPED, NULL, 1));
    BAD_CHANGE(TAPLINE_INVALID, "after is NULL", tapline_update_row(writer, TYPED, &ONE, NULL, 1));
    BAD_CHANGE(TAPLINE_INVALID, "before is NULL", tapline_delete_row(writer, TYPED, NULL, 1));
    BAD_CHANGE(TAPLINE_INVALID, "bytes is NULL", tapline_insert_row(writer, TYPED, &no_bytes, 1));
}

static void unknown_tables(void) {
    BAD_CHANGE(TAPLINE_UNKNOWN_TABLE, "77", tapline_insert(writer, UNKNOWN, 1, "lost", 4));
    BAD_CHANGE(TAPLINE_UNKNOWN_TABLE, "77", tapline_update(writer, UNKNOWN, 1, NULL, 0, "lost", 4));
    BAD_CHANGE(TAPLINE_UNKNOWN_TABLE, "77", tapline_delete(writer, UNKNOWN, 1, NULL, 0));
    BAD_CHANGE(TAPLINE_UNKNOWN_TABLE, "77", tapline_truncate(writer, UNKNOWN));
    BAD_CHANGE(TAPLINE_UNKNOWN_TABLE, "77", tapline_reload(writer, UNKNOWN));
    BAD_CHANGE(TAPLINE_UNKNOWN_TABLE, "77", tapline_insert_row(writer, UNKNOWN, &ONE, 1));
    BAD_CHANGE(TAPLINE_UNKNOWN_TABLE, "77", tapline_update_row(writer, UNKNOWN, NULL, &ONE, 1));
    BAD_CHANGE(TAPLINE_UNKNOWN_TABLE, "77", tapline_delete_row(writer, UNKNOWN, &ONE, 1));
}

static void wrong_rows(void) {
    const tapline_value two[] = {ONE, ONE}, odd = {.kind = 99},
                        unchanged = {.kind = TAPLINE_UNCHANGED};
    BAD_CHANGE(TAPLINE_INVALID, "is typed", tapline_insert(writer, TYPED, 1, "lost", 4));
    BAD_CHANGE(TAPLINE_INVALID, "raw records", tapline_insert_row(writer, RAW, &ONE, 1));
    BAD_CHANGE(TAPLINE_INVALID, "not 2", tapline_insert_row(writer, TYPED, two, 2));
    BAD_CHANGE(TAPLINE_INVALID, "kind 99", tapline_insert_row(writer, TYPED, &odd, 1));
    BAD_CHANGE(TAPLINE_INVALID, "kind", tapline_insert_row(writer, TYPED, &unchanged, 1));
}

/* Each is refused before anything is read, as valgrind confirms. */
static void past_limits(void) {
    const size_t too_long = ((size_t)1 << 30) + 1;
    const tapline_value huge = {.kind = TAPLINE_BLOB, .bytes = "", .length = SIZE_MAX};
    char name[1026] = {0};
    memset(name, 'n', sizeof name - 1);
    BAD_CHANGE(TAPLINE_LIMIT, "limit", tapline_insert(writer, RAW, 1, "", too_long));
    BAD_CHANGE(TAPLINE_LIMIT, "limit", tapline_delete(writer, RAW, 1, "", SIZE_MAX));
    BAD_CHANGE(TAPLINE_LIMIT, "limit", tapline_insert_row(writer, TYPED, &huge, 1));
    BAD_CHANGE(TAPLINE_LIMIT, "32767", tapline_define_table(writer, 3, "new", &COLUMN, 32768));
    REFUSED(TAPLINE_LIMIT, "1024", tapline_define_fdt(journal, 3, name, FDT, NULL));
    REFUSED(TAPLINE_LIMIT, "1024", tapline_set_user(writer, name));
}

static void malformed_definitions(void) {
    const tapline_column twins[] = {COLUMN, COLUMN};
    REFUSED(TAPLINE_DEFINITION, "line 3",
            tapline_define_fdt(journal, RAW, "raw", "1,AA,4,A\n\n1,AB,4,Q\n", NULL));
    REFUSED(TAPLINE_DEFINITION, "line 2",
            tapline_define_fdt(journal, 3, "new", "1,AA,4,A\r\n1,AA,4,A\r\n", NULL));
    REFUSED(TAPLINE_DEFINITION, "field", tapline_define_fdt(journal, 3, "new", "", NULL));
    REFUSED(TAPLINE_INVALID, "UTF-8", tapline_define_fdt(journal, 3, "\xff", FDT, NULL));
    BAD_CHANGE(TAPLINE_DEFINITION, "column", tapline_define_table(writer, 3, "new", twins, 2));
    BAD_CHANGE(TAPLINE_DEFINITION, "column", tapline_define_table(writer, 3, "new", twins, 0));
    BAD_CHANGE(TAPLINE_UNKNOWN_TABLE, "3", tapline_truncate(writer, 3));
}

/* None of these mistakes costs the open transaction. */
static void calls_out_of_order(void) {
    uint64_t savepoint;
    insert("kept");
    REFUSED(TAPLINE_STATE, "writer", tapline_close(journal));
    REFUSED(TAPLINE_STATE, "5", tapline_resolve(journal, 5, 1));
    REFUSED(TAPLINE_INVALID, "flags", tapline_writer_set_flags(writer, 1u << 31));
    OK(tapline_savepoint(writer, &savepoint));
    OK(tapline_release(writer, savepoint));
    REFUSED(TAPLINE_STATE, "savepoint", tapline_release(writer, savepoint));
    REFUSED(TAPLINE_INVALID, "token", tapline_prepare(writer, 0, 0));
    REFUSED(TAPLINE_STATE, "prepare", tapline_et(writer, 0));
    OK(tapline_prepare(writer, 5, 0));
    /* Its writer is alive, so it is not in doubt. */
    REFUSED(TAPLINE_STATE, "5", tapline_resolve(journal, 5, 0));
    insert("also");
    REFUSED(TAPLINE_STATE, "prepare it again", tapline_et(writer, 5));
    OK(tapline_prepare(writer, 6, 0));
    REFUSED(TAPLINE_INVALID, "token 6", tapline_et(writer, 7));
    OK(tapline_et(writer, 6));

    BAD_CHANGE(TAPLINE_STATE, "savepoint", tapline_rollback_to(writer, savepoint));
}

static void shell(const char *command) { CHECK(system(command) == 0); }

/* The folder is refused, and left exactly as it was. */
static void refused_folder(int status, const char *words, const char *make_folder) {
    tapline_journal *other;
    shell(make_folder);
    shell("cp -a folder folder-before");
    REFUSED(status, words, tapline_open("folder", NULL, &other));
    CHECK(other == NULL && strstr(tapline_last_error(), "folder"));
    shell("diff -r folder-before folder >&2 && rm -r folder folder-before");
}

static void folders(void) {
    tapline_journal *other;
    refused_folder(TAPLINE_NOT_A_JOURNAL, "journal", "mkdir folder && echo mine >folder/notes");
    refused_folder(TAPLINE_NOT_A_JOURNAL, "journal", "echo mine >folder");
    refused_folder(TAPLINE_NOT_A_JOURNAL, "journal",
                   "mkdir folder && echo mine >folder/tapline.control");
    refused_folder(TAPLINE_DAMAGED, "damaged",
                   "cp -a journal folder && truncate -s 600 folder/tapline.control");
    /* The format's number follows the eight bytes of magic. */
    refused_folder(TAPLINE_VERSION, "format 99",
                   "cp -a journal folder && printf c | dd of=folder/tapline.control bs=1 seek=8 "
                   "conv=notrunc status=none");
    REFUSED(TAPLINE_IO, "never/journal", tapline_open("never/journal", NULL, &other));
    REFUSED(TAPLINE_INVALID, "empty", tapline_open("", NULL, &other));
}

/* A zeroed options struct of exactly that size, so that valgrind sees any read past its end. */
static void *options_of(size_t size, unsigned char last_byte) {
    unsigned char *bytes = calloc(size, 1);
    CHECK(bytes);
    bytes[size - 1] = last_byte;
    memcpy(bytes, &size, sizeof size);
    return bytes;
}

static int open_with(void *options, const char *dir) {
    tapline_journal *other;
    int status = tapline_open(dir, options, &other);
    free(options);
    return status == TAPLINE_OK ? tapline_close(other) : status;
}

static int define_with(void *options) {
    int status = tapline_define_fdt(journal, RAW, "raw", FDT, options);
    free(options);
    return status;
}

static void options_of_other_versions(void) {
    const size_t older = offsetof(tapline_options, busy_timeout_ms),
                 newer = sizeof(tapline_options) + 64;
    const tapline_options no_size = {.flags = TAPLINE_NOSYNC};
    const tapline_options no_model = {.size = sizeof no_model, .permissions_from = "missing.db"};
    tapline_journal *other;
    OK(open_with(options_of(sizeof(size_t), 0), "journal"));
    OK(open_with(options_of(older, 0), "journal"));
    OK(open_with(options_of(newer, 0), "journal"));
    /* An older struct's last field is read, and a newer one's wish is not silently ignored. */
    REFUSED(TAPLINE_INVALID, "flags", open_with(options_of(older, 0x80), "never"));
    REFUSED(TAPLINE_INVALID, "version", open_with(options_of(newer, 1), "never"));
    REFUSED(TAPLINE_INVALID, "size", tapline_open("never", &no_size, &other));
    REFUSED(TAPLINE_IO, "missing.db", tapline_open("never", &no_model, &other));

    OK(define_with(options_of(sizeof(size_t), 0)));
    OK(define_with(options_of(sizeof(tapline_fdt_options) + 64, 0)));
    REFUSED(TAPLINE_INVALID, "version",
            define_with(options_of(sizeof(tapline_fdt_options) + 64, 1)));
}

int main(void) {
    OK(tapline_open("journal", NULL, &journal));
    OK(tapline_define_fdt(journal, RAW, "raw", FDT, NULL));
    OK(tapline_writer_open(journal, &writer));
    OK(tapline_define_table(writer, TYPED, "typed", &COLUMN, 1));
    OK(tapline_et(writer, 0));

    null_handles();
    null_arguments();
    unknown_tables();
    wrong_rows();
    past_limits();
    malformed_definitions();
    calls_out_of_order();
    folders();
    options_of_other_versions();
    CHECK(access("never", F_OK) != 0);

    insert("last");
    OK(tapline_et(writer, 0));
    OK(tapline_writer_close(writer));
    OK(tapline_close(journal));
    return 0;
}
