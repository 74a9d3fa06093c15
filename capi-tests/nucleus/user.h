/* A user's transaction: record holds, subtransactions, ET and BT.
 *
 * A call that returns false or 0 has backed the whole transaction out, as Adabas does with
 * response 9.
 */
#ifndef USER_H
#define USER_H

#include "capture.h"

struct user {
    char name[32];
    tapline_writer *writer;
    /* Also the list of holds. A change that is backed out to a savepoint gives up its own. */
    struct change *changes;
    size_t count, capacity;
    bool in_transaction;
};

struct savepoint {
    size_t count;
    uint64_t captured;
};

void user_open(struct user *user, const char *name);
/* Backs out what is not ended. */
void user_close(struct user *user);

/* Takes the record's hold and reads it as this user sees it. Its length is 0 if there is none. */
bool user_read(struct user *user, const struct file *file, uint32_t isn, struct record *record);
/* Returns the new record's ISN. */
uint32_t user_store(struct user *user, const struct file *file, const struct record *record);
/* Updates the record, or deletes it if `after` is NULL. */
bool user_write(struct user *user, const struct file *file, uint32_t isn, const struct record *after);

bool user_savepoint(struct user *user, struct savepoint *savepoint);
bool user_back_out_to(struct user *user, const struct savepoint *savepoint);
bool user_et(struct user *user);
void user_bt(struct user *user);

/* Utilities run alone, in a transaction of their own, and capture does not see their records. */
bool user_refresh(struct user *user, const struct file *file);
bool user_rewrite(struct user *user, const struct file *file, void (*rewrite)(struct record *));

#endif
