/* tapline_exit.h: user exits. Generated from src/ffi/exit.rs; do not edit.
 *
 * A user exit is a shared library that the consumer loads. It sees each change to each target table
 * of a request, after that request's mappings, and may keep, alter, drop or multiply it, or stop
 * the consumer. It defines the functions at the end of this file, and links with nothing:
 *
 *     cc -shared -fPIC -o my_exit.so my_exit.c
 *
 * Read this first:
 *
 * - IT MAY SEE A CHANGE AGAIN: after a restart, after a failed commit, while a table is loaded, and
 *   in `tapline verify`. What it returns reaches the target exactly once, but anything else that it
 *   does, such as sending a message, may happen more than once, or for a transaction that the
 *   target then does not commit.
 * - It must treat the same row in the same way every time, whatever the operation. A row whose
 *   insert it drops must have its updates and its delete dropped too. A key that it alters, it must
 *   alter on both sides. Otherwise the consumer stops at a missing row, and `verify` finds
 *   differences.
 * - It runs inside the consumer. A crash in it ends tapline (nothing is lost), and while it blocks
 *   nothing is replicated.
 * - It is opened once for each thread that needs it: the stream, each load, `validate`, `verify`.
 *   One state is never in two calls at once. Different states are, so guard what they share.
 * - Every pointer that it is given is valid until the call returns. Whatever it passes is copied.
 */


#ifndef TAPLINE_EXIT_H
#define TAPLINE_EXIT_H

#include <stddef.h>
#include <stdint.h>

/*
 What tapline_exit_abi returns. An exit that returns another number is refused.
 */
#define TAPLINE_EXIT_ABI 1

/*
 Results. The change goes on, with whatever `set` has done to it.
 */
#define TAPLINE_EXIT_KEEP 0

/*
 The change goes no further. Copies that `emit` has made do.
 */
#define TAPLINE_EXIT_DROP 1

/*
 The consumer stops before this transaction. So it does at any result that is not listed here.
 */
#define TAPLINE_EXIT_STOP 2

/*
 Operations. Rows of an initial state, and of `verify`, come as inserts. An insert has only an
 AFTER side.
 */
#define TAPLINE_EXIT_INSERT 1

/*
 It has both sides. Where the row is not known to be on the target, it may act as an insert.
 */
#define TAPLINE_EXIT_UPDATE 2

/*
 It has only a BEFORE side. In a child table it may stand for all occurrences above its own.
 */
#define TAPLINE_EXIT_DELETE 3

/*
 Sides. The row before the change. Its key, or all of it in a table without one, finds the
 target's row.
 */
#define TAPLINE_EXIT_BEFORE 0

/*
 The row after the change.
 */
#define TAPLINE_EXIT_AFTER 1

/*
 Types of values.
 */
#define TAPLINE_EXIT_NULL 0

/*
 The source does not tell the value. On the AFTER side, the target keeps what it has.
 */
#define TAPLINE_EXIT_UNKNOWN 1

/*
 In `integer`. A boolean is 0 or 1.
 */
#define TAPLINE_EXIT_INTEGER 2

/*
 In `real`.
 */
#define TAPLINE_EXIT_REAL 3

/*
 UTF-8 in `bytes`, with no zero byte after it. Decimals, dates and times are text too, as in
 12.50 and 2024-03-10 02:30:00.
 */
#define TAPLINE_EXIT_TEXT 4

/*
 In `bytes`.
 */
#define TAPLINE_EXIT_BLOB 5

typedef struct tapline_exit_transaction {
  /*
   Its position in the journal, as `tapline journal show` prints it. The same position is the
   same transaction, seen again.
   */
  const char *position;
  /*
   In microseconds since 1970.
   */
  uint64_t commit_time;
  /*
   Empty if the host gave none.
   */
  const char *user;
} tapline_exit_transaction;

typedef struct tapline_exit_column {
  const char *name;
  /*
   1 if it is in the key, else 0.
   */
  uint32_t in_key;
} tapline_exit_column;

/*
 A target table. Its columns may be others at the next change.
 */
typedef struct tapline_exit_table {
  const char *name;
  const char *source_table;
  const struct tapline_exit_column *columns;
  size_t column_count;
} tapline_exit_table;

typedef struct tapline_exit_value {
  uint32_t kind;
  int64_t integer;
  double real;
  const char *bytes;
  size_t length;
} tapline_exit_value;

/*
 One change to one row. `get`, `set` and `emit` return 0, or -1 after a mistake such as a column
 that does not exist. The consumer then stops, and names the mistake.
 */
typedef struct tapline_exit_change {
  const struct tapline_exit_table *table;
  uint32_t operation;
  /*
   Reads a value. Its bytes are valid until tapline_exit_on_change returns.
   */
  int (*get)(struct tapline_exit_change *change,
             uint32_t side,
             size_t column,
             struct tapline_exit_value *value);
  /*
   Alters a value. The column must be able to hold it exactly.
   */
  int (*set)(struct tapline_exit_change *change,
             uint32_t side,
             size_t column,
             const struct tapline_exit_value *value);
  /*
   Passes on a copy of the change as it is now. To multiply a row: emit, set another key, keep.
   */
  int (*emit)(struct tapline_exit_change *change);
} tapline_exit_change;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/*
 Required. Returns TAPLINE_EXIT_ABI.
 */
extern uint32_t tapline_exit_abi(void);

/*
 Optional. Takes the request's `argument`, and may set `*state`, which the other functions
 are given. Returns TAPLINE_EXIT_KEEP or TAPLINE_EXIT_STOP.

 `*message` is where this and the other functions may point to the reason for a stop. It is
 read at once and is logged, so keep row values out of it.
 */
extern int tapline_exit_open(const char *argument, void **state, const char **message);

/*
 Optional. Comes before the first change of a transaction. Rows of an initial state, and of
 `verify`, belong to no transaction.
 */
extern int tapline_exit_on_begin(void *state,
                                 const struct tapline_exit_transaction *transaction,
                                 const char **message);

/*
 Required. Returns TAPLINE_EXIT_KEEP, TAPLINE_EXIT_DROP or TAPLINE_EXIT_STOP. It is not told
 when a table is emptied.
 */
extern int tapline_exit_on_change(void *state,
                                  struct tapline_exit_change *change,
                                  const char **message);

/*
 Optional. Comes after the last change of a transaction, and before the target commits it.
 If the consumer gives a transaction up, tapline_exit_close comes in its place.
 */
extern int tapline_exit_on_end(void *state, const char **message);

/*
 Optional. The last call with this state.
 */
extern void tapline_exit_close(void *state);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TAPLINE_EXIT_H */
