/*
 * tapline: change data capture inside the database.
 *
 * The host tells tapline of each record change. tapline writes them to a journal and releases each
 * transaction whole at ET (commit). `tapline replicate journal:DIR TARGET` applies them elsewhere.
 *
 * CAVEATS
 *
 * - Linux only, on a local file system with fallocate, hard links and open file description locks
 *   (ext4, XFS, tmpfs). Not NFS. /proc must be mounted.
 * - The journal is memory-mapped. If another program truncates its files, or the disk fails a read,
 *   the host gets SIGBUS. So it can on a full copy-on-write file system (btrfs, ZFS), where
 *   allocating a block does not reserve it. A full disk is otherwise only a status.
 * - Check every status. After a failed change the transaction can be neither prepared nor ended,
 *   so the host must not commit it either.
 * - TAPLINE_NOSYNC survives the death of a process, but not of the machine. tapline then reports a
 *   gap, and targets must be reloaded.
 * - A forked child cannot use its parent's journals and writers: every call answers TAPLINE_FORKED,
 *   closing included. It may open the journal itself.
 * - After TAPLINE_FAILED nothing is written until every process has closed the journal.
 * - If malloc fails for a few kilobytes, the process aborts. A larger need is a status.
 * - pthread_cancel takes effect after a call, not in it.
 * - No call may be made from a signal handler. tapline installs no handler and prints nothing. A
 *   busy journal has one thread, which blocks all signals. dlclose leaves the library loaded.
 *
 * CONVENTIONS
 *
 * - A call returns TAPLINE_OK or a negative status; tapline_last_error says more.
 * - A pointer may be NULL only where that is stated; elsewhere NULL is TAPLINE_INVALID. Others must
 *   be valid. tapline copies what it keeps. Text is UTF-8 and ends in a zero byte.
 * - An options struct starts with its size, and may grow. Zero it, then set `size` and what you
 *   need. A zero field, or a NULL struct, means the default.
 * - Any number of threads and processes may use one journal. A writer is for one thread at a time,
 *   and may change threads between calls. It carries one transaction at a time, of any size.
 *
 * THE SHORTEST HOST
 *
 *     tapline_open("/var/lib/db/journal", NULL, &journal);
 *     tapline_define_fdt(journal, 11, "employees", "1,AA,8,A\n1,AB,20,A\n", NULL);
 *     tapline_writer_open(journal, &writer);
 *     tapline_insert(writer, 11, isn, record, 28);
 *     tapline_et(writer, 0);
 *
 * If that host dies between its own commit and the ET, the two disagree and nobody knows. A host
 * that must never lose or invent a transaction uses tokens.
 *
 * TOKENS
 *
 * A token is the host's own name for a commit: any number but 0 that grows from commit to commit.
 * At start the host states its last one with tapline_resume. If the journal's last is lower, there
 * is a gap. If it is higher, the host has been restored from a backup, and a target that holds the
 * lost transactions stops instead of being reloaded. Use tokens in one of two ways.
 *
 * Two-phase, for a host that decides its commits itself:
 *
 *     tapline_prepare(writer, token, previous_token);   on failure: back out, tapline_bt
 *     commit in the host, storing the token with the data;
 *     tapline_et(writer, token);
 *
 * The prepare fixes the transaction's place. So hold the host's locks through it, and commit in
 * prepare order. From then on a close or a death leaves the transaction in doubt, and readers wait
 * at it until the host says whether it committed. No timeout decides.
 *
 * - With a chain, previous_token is the host's last commit at the time of the prepare, and one
 *   transaction at a time is between prepare and the host's commit. tapline_resume, or the next
 *   commit, then settles everything in doubt. Never use a token twice, even after a crash.
 * - Without one (previous_token 0), many may be prepared at once. At start, list them with
 *   tapline_in_doubt, answer each with tapline_resolve, then call tapline_resume. The host must
 *   remember each committed token until a tapline_sync that follows its ET.
 *
 * Replay, for a host with a log of its own: ask tapline_last_token, pass that (or the oldest point
 * that the log still has, if it is later) to tapline_resume, and feed what follows, ending each
 * transaction with tapline_et(writer, token). Keep the log until the ET is synced.
 *
 * SCANS
 *
 * A host that opens with TAPLINE_SCANS can give a target its initial state, reload it after a gap,
 * and be verified. Any other is followed from its first journalled change. It needs no snapshot:
 * a consumer orders one chunk at a time, and replays the changes that were made meanwhile.
 *
 *     tapline_order order = {sizeof order};
 *     tapline_take_order(journal, 1000, &order);        in a loop, on a thread of its own
 *     if (order.kind == TAPLINE_ORDER_SCAN) {
 *         for each record of order.table, by ascending ISN from order.first_isn, while more:
 *             tapline_scan_record(order.scan, isn, record, length, &more);
 *         tapline_scan_end(order.scan, no record is left);
 *     }
 *
 * - Give committed records only, and take no order until the host has recovered. For a record
 *   that an open transaction has inserted, changed or deleted, wait for its hold, or give what it
 *   was before, or end the chunk there. A change that is backed out is never journalled, so
 *   nothing would mend a target that had seen it.
 * - What a scan reads must show every transaction whose tapline_et has begun, and none that is not
 *   yet prepared or ended. A host that holds records from the change to past its own commit and
 *   the ET, and scans under those holds, does both. A replay host feeds its log up to the present
 *   before each tapline_scan_end.
 * - A host may begin to offer scans at any time. Its first tapline_take_order then records a
 *   reload of every table, so that targets gain the records that are older than the journal.
 * - An order keeps no state in the host. If the host dies, the order is taken again.
 */


#ifndef TAPLINE_H
#define TAPLINE_H

#include <stddef.h>
#include <stdint.h>

#define TAPLINE_OK 0

/*
 An argument is wrong.
 */
#define TAPLINE_INVALID -1

/*
 The call is out of order.
 */
#define TAPLINE_STATE -2

/*
 No table of that number is defined.
 */
#define TAPLINE_UNKNOWN_TABLE -3

/*
 A definition is malformed. For an FDT the message gives the line.
 */
#define TAPLINE_DEFINITION -4

/*
 The folder holds something else, or the journal has been deleted while it was open.
 */
#define TAPLINE_NOT_A_JOURNAL -5

/*
 The journal has a newer format than this library reads.
 */
#define TAPLINE_VERSION -6

/*
 The journal is at its size limit, or its disk is full, and waiting did not help. Calls succeed
 again once there is room.
 */
#define TAPLINE_FULL -7

/*
 Another writer held the journal for longer than the timeout.
 */
#define TAPLINE_BUSY -8

/*
 A system call failed.
 */
#define TAPLINE_IO -9

/*
 A file of the journal is damaged. `tapline journal check` shows the way forward.
 */
#define TAPLINE_DAMAGED -10

/*
 A limit is exceeded: 1 GiB in a record or row; 32,767 columns; 1,024 bytes in a name; 4,096
 prepared transactions; 1,048,576 definitions, writers or savepoints. Or a large row or
 transaction found no memory.
 */
#define TAPLINE_LIMIT -11

/*
 A sync has failed. Close the journal in every process, and open it again.
 */
#define TAPLINE_FAILED -12

/*
 A transaction's outcome is open, and the message says how to settle it.
 */
#define TAPLINE_IN_DOUBT -13

/*
 The handle was inherited through fork.
 */
#define TAPLINE_FORKED -14

/*
 A fault in tapline. The call may or may not have taken effect, and a writer that gives this can
 only be closed.
 */
#define TAPLINE_PANIC -15

/*
 A commit does not wait for the disk. See the caveats.
 */
#define TAPLINE_NOSYNC 1

/*
 This host answers orders; see SCANS. The journal remembers it for good.
 */
#define TAPLINE_SCANS 2

/*
 `byte_order`: that of the host's machine.
 */
#define TAPLINE_NATIVE_ENDIAN 0

#define TAPLINE_LITTLE_ENDIAN 1

#define TAPLINE_BIG_ENDIAN 2

/*
 `null_indicator`: before the value, and before its length if it has one.
 */
#define TAPLINE_INDICATOR_BEFORE 0

#define TAPLINE_INDICATOR_AFTER 1

/*
 Records hold no indicators, so an NC field is never NULL.
 */
#define TAPLINE_INDICATOR_ABSENT 2

/*
 `empty_groups`: it gets no row if Adabas cannot have stored it, because its fields are all NU
 or NULL.
 */
#define TAPLINE_EMPTY_DROP_NU 0

/*
 It never gets a row. For a host that has no count of 0.
 */
#define TAPLINE_EMPTY_DROP 1

/*
 It always gets a row.
 */
#define TAPLINE_EMPTY_KEEP 2

/*
 W fields are UTF-16, in `byte_order`. Default: UTF-8.
 */
#define TAPLINE_FDT_WIDE_UTF16 1

/*
 All B fields have their high-order byte first. Default: only those with HF; the others are in
 `byte_order`, whatever their length.
 */
#define TAPLINE_FDT_BINARY_HIGH_FIRST 2

/*
 G fields are IBM hexadecimal floats. Default: IEEE.
 */
#define TAPLINE_FDT_IBM_FLOATS 4

/*
 MU(n) and PE(n) have a count like any other. Default: n occurrences and no count.
 */
#define TAPLINE_FDT_ALWAYS_COUNTED 8

/*
 Dates and times stay numbers. Default: they are converted, and an invalid one stops consumers.
 */
#define TAPLINE_FDT_DATES_AS_NUMBERS 16

/*
 The file is a queue: an insert enqueues and a delete dequeues, and a target assigns keys of its
 own. Consumers replicate it only with `allow_queue_file`.
 */
#define TAPLINE_FDT_QUEUE 32

/*
 The partition lies in another database, so the host passes no changes to it and is asked for no
 scan of it. Consumers report that it is not covered.
 */
#define TAPLINE_FDT_REMOTE 64

/*
 The types of a tapline_value.
 */
#define TAPLINE_NULL 0

/*
 In the new row of an update: the column keeps its value. In an old row: the value is not known.
 */
#define TAPLINE_UNCHANGED 1

#define TAPLINE_INTEGER 2

#define TAPLINE_REAL 3

#define TAPLINE_TEXT 4

#define TAPLINE_BLOB 5

/*
 The kinds of a tapline_order. Ignore a kind that you do not know.
 */
#define TAPLINE_ORDER_NONE 0

#define TAPLINE_ORDER_SCAN 1

/*
 The levels of the log.
 */
#define TAPLINE_LOG_ERROR 1

#define TAPLINE_LOG_WARNING 2

/*
 An open journal.
 */
typedef struct tapline_journal tapline_journal;

/*
 One chunk of a table, being gathered for a consumer. It is for one thread at a time.
 */
typedef struct tapline_scan tapline_scan;

/*
 One transaction at a time. An idle writer takes under a kilobyte until it has been used, and
 64 KiB at most.
 */
typedef struct tapline_writer tapline_writer;

typedef struct {
  size_t size;
  /*
   Any of TAPLINE_NOSYNC and TAPLINE_SCANS.
   */
  uint32_t flags;
  /*
   The longest that a call waits for another writer, or for space. Default: 5000.
   */
  uint32_t busy_timeout_ms;
  /*
   A file whose owner, group and their permissions a new journal takes. It is never opened.
   Default: only the creating user has access.
   */
  const char *permissions_from;
} tapline_options;

/*
 What an FDT does not say about its records.
 */
typedef struct {
  size_t size;
  /*
   The text of the file's DDM (.NSD or SYSTRANS), for long names, decimal places and Natural's
   dates. Default: none, and columns have the FDT's short names.
   */
  const char *ddm;
  /*
   That of A fields: "utf-8" (the default), "us-ascii", "iso-8859-1" or "latin1",
   "windows-1252", "koi8-r" and their kin. Not EBCDIC. The error for another name lists them.
   */
  const char *encoding;
  /*
   That of B, F and G values, counts and lengths. Default: TAPLINE_NATIVE_ENDIAN.
   */
  uint32_t byte_order;
  /*
   The width of an MU or PE count: 1 (the default), 2 or 4.
   */
  uint32_t count_bytes;
  /*
   Where an NC field has its two-byte indicator, which is 0, or -1 for NULL. The value's bytes
   are there in both cases. Default: TAPLINE_INDICATOR_BEFORE.
   */
  uint32_t null_indicator;
  /*
   What becomes of a lone occurrence that is all blanks and zeros, which is how a mainframe
   writes an empty MU or PE. Default: TAPLINE_EMPTY_DROP_NU.
   */
  uint32_t empty_groups;
  /*
   Bytes to skip before a record's first field, such as an unload file's length and ISN.
   Default: 0.
   */
  uint32_t header_bytes;
  /*
   Any of the TAPLINE_FDT_ flags.
   */
  uint32_t flags;
  /*
   Makes the file a partition of the table with this number. Consumers see one table, under the
   primary's name, whose key is `file_number` and `isn`. Define the primary first, with its own
   number here, and then the others with the same FDT, DDM and options. A table has at most 256,
   their numbers are at most 65,534, and ISNs below 2^48. Truncating one partition reloads the
   table. Default: 0, none.
   */
  uint32_t primary;
} tapline_fdt_options;

typedef struct {
  /*
   Unique in the table, and the same for as long as the column exists, whatever its name.
   */
  uint32_t id;
  const char *name;
  /*
   As the host declares it, such as "NUMERIC(10,2)". May be NULL.
   */
  const char *declared_type;
  /*
   The column's place in the table's key, from 1. Otherwise 0.
   */
  uint16_t key;
} tapline_column;

/*
 Only the fields that go with `kind` are read.
 */
typedef struct {
  /*
   TAPLINE_NULL, TAPLINE_INTEGER and so on.
   */
  uint32_t kind;
  int64_t integer;
  double real;
  /*
   Of a text or a blob. It needs no zero byte, and may be NULL if `length` is 0.
   */
  const void *bytes;
  size_t length;
} tapline_value;

typedef struct {
  /*
   Set by the caller, to the sizeof this struct.
   */
  size_t size;
  uint32_t kind;
  uint32_t table;
  /*
   The chunk starts at the first record whose ISN is this or higher. 0 at the table's start.
   */
  uint64_t first_isn;
  /*
   The host must pass it to tapline_scan_end or tapline_scan_fail, before tapline_close.
   */
  tapline_scan *scan;
} tapline_order;

/*
 Called on any thread, tapline's own included. It must not call tapline, and `message` is valid
 only during the call.
 */
typedef void (*tapline_log_fn)(void *context, int level, const char *message);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/*
 The name of a status, such as "TAPLINE_FULL". The text is never freed.
 */
const char *tapline_status_name(int status);

/*
 The cause of this thread's last failed call, or "". The text is tapline's, and stays valid until
 this thread's next failed call. It holds no record contents.
 */
const char *tapline_last_error(void);

/*
 The library's version, such as "1.2.3". The text is never freed.
 */
const char *tapline_version(void);

/*
 Opens the journal in the folder `dir`, and creates it if that folder is empty or missing. Its
 parent must exist. `options` may be NULL. On failure `*out` is NULL.
 */
int tapline_open(const char *dir, const tapline_options *options, tapline_journal **out);

/*
 Closes the journal and frees it, whatever the status, except for TAPLINE_STATE: close its
 writers first. It syncs unsynced commits that had no token, so that a reboot leaves no gap.

 A host may also exit without closing anything. If it made such commits, the next reboot counts
 as a gap.
 */
int tapline_close(tapline_journal *journal);

/*
 Puts every commit so far on disk, and the outcome of every prepared one that has ended.
 */
int tapline_sync(tapline_journal *journal);

/*
 Defines a table of raw records, for all writers and at once. Defining it again in the same way
 does nothing, so do it at every start. `options` may be NULL.

 `fdt` is ADAFDU text ("1,AA,8,A,DE", a definition to a line) or mainframe FNDEF statements. Its
 comments, and the DDM's, may be in any encoding that extends ASCII. A fault in either is
 TAPLINE_DEFINITION, with the line and the cause; a wrong option is TAPLINE_INVALID.

 A record is decompressed: every field in the FDT's order, at its standard length. A count comes
 before each MU field and periodic group, and before an MU field in each occurrence. A field of
 length 0 starts with its length, which counts itself: 1 byte, or 2 for LA, or 4 for LB. The library
 does not look into records. One that does not fit its FDT stops the consumer, until the
 record is updated or deleted.

 To add fields to a file in use, define it again with the longer FDT, and pass records in the new
 layout from then on. Targets gain the columns and child tables. If the host offers scans, other
 options reload the file.
 */
int tapline_define_fdt(tapline_journal *journal,
                       uint32_t table,
                       const char *name,
                       const char *fdt,
                       const tapline_fdt_options *options);

/*
 On failure `*out` is NULL.
 */
int tapline_writer_open(tapline_journal *journal, tapline_writer **out);

/*
 Frees the writer. An unprepared transaction is backed out, and a prepared one is left in doubt.
 */
int tapline_writer_close(tapline_writer *writer);

/*
 Sets this writer's own durability, 0 or TAPLINE_NOSYNC, from its next prepare or ET on.
 */
int tapline_writer_set_flags(tapline_writer *writer, uint32_t flags);

/*
 Names where this and later transactions come from, if they are themselves replicated. NULL or
 "" means the host's own users.
 */
int tapline_set_origin(tapline_writer *writer, const char *origin);

/*
 Names the user of this and later transactions. NULL or "" means none.
 */
int tapline_set_user(tapline_writer *writer, const char *user);

/*
 Records a new record, whole and laid out as the table's FDT says. The first change begins a
 transaction. tapline does not look inside the record; the consumer does.
 */
int tapline_insert(tapline_writer *writer,
                   uint32_t table,
                   uint64_t isn,
                   const void *after,
                   size_t after_len);

/*
 Records a record's new content, whole. `before` may be NULL, with a length of 0.
 */
int tapline_update(tapline_writer *writer,
                   uint32_t table,
                   uint64_t isn,
                   const void *before,
                   size_t before_len,
                   const void *after,
                   size_t after_len);

/*
 Records a deletion. `before` may be NULL, with a length of 0.
 */
int tapline_delete(tapline_writer *writer,
                   uint32_t table,
                   uint64_t isn,
                   const void *before,
                   size_t before_len);

/*
 Records that a table, raw or typed, has been emptied.
 */
int tapline_truncate(tapline_writer *writer, uint32_t table);

/*
 Records that a table has been changed without tapline being told how, by a utility for
 example. Its targets must be reloaded.
 */
int tapline_reload(tapline_writer *writer, uint32_t table);

/*
 Marks the present point of the transaction. Savepoints nest, and end with their transaction.
 */
int tapline_savepoint(tapline_writer *writer, uint64_t *out);

/*
 Backs out the changes and savepoints after `savepoint`, which stays. That also gets past a
 failed change. If this call fails, it counts as a failed change.
 */
int tapline_rollback_to(tapline_writer *writer, uint64_t savepoint);

/*
 Forgets `savepoint` and later ones. Their changes stay in the transaction.
 */
int tapline_release(tapline_writer *writer, uint64_t savepoint);

/*
 Fixes the transaction's place in the journal and reserves all that ET needs; see TOKENS. Unless
 TAPLINE_NOSYNC is set, the transaction is on disk when this returns. On failure the host must
 not commit.

 It may be repeated, and must be after a further change or tapline_rollback_to. The last one
 counts. A transaction with no changes can be prepared even in a full journal.
 */
int tapline_prepare(tapline_writer *writer, uint64_t token, uint64_t previous_token);

/*
 Commits the transaction, and releases it to readers. `token` is 0 for none; after a prepare it
 is 0 or the prepared one. Without a prepare, and unless TAPLINE_NOSYNC is set, the transaction
 is on disk when this returns; all who commit at that time share one sync.

 After a failure, repeat the call or call tapline_bt: no change is taken until then. Nothing was
 committed, with two exceptions. On TAPLINE_IN_DOUBT only the sync is missing, and BT comes too
 late. On TAPLINE_FAILED the disk may hold the transaction after all; tapline_resume finds out.
 If the host has committed a prepared transaction, never back it out: repeat the ET, or close
 the writer and resolve it.
 */
int tapline_et(tapline_writer *writer, uint64_t token);

/*
 Backs the transaction out, prepared or not, and gives its space back. With no transaction it
 does nothing. The writer is ready for the next one even if this fails; a prepared transaction
 is then in doubt.
 */
int tapline_bt(tapline_writer *writer);

/*
 Defines a typed table, or defines it anew, as a change in this transaction: for this writer at
 once, and for all others if it commits. If the transaction is left in doubt, define the table
 again once that is settled.
 */
int tapline_define_table(tapline_writer *writer,
                         uint32_t table,
                         const char *name,
                         const tapline_column *columns,
                         size_t count);

/*
 Records a new row of a typed table: `count` values, one for each column in order.
 */
int tapline_insert_row(tapline_writer *writer,
                       uint32_t table,
                       const tapline_value *after,
                       size_t count);

/*
 `before` may be NULL if the table has a key, and the key is in `after` and has not changed.
 */
int tapline_update_row(tapline_writer *writer,
                       uint32_t table,
                       const tapline_value *before,
                       const tapline_value *after,
                       size_t count);

/*
 `before` must hold the key, or every value if the table has none.
 */
int tapline_delete_row(tapline_writer *writer,
                       uint32_t table,
                       const tapline_value *before,
                       size_t count);

/*
 The token of the last committed transaction that had one, or 0.
 */
int tapline_last_token(tapline_journal *journal, uint64_t *out);

/*
 Lists the tokens of the transactions in doubt, oldest first. `*count` is how many there are,
 and at most `capacity` of them are stored. `tokens` may be NULL if `capacity` is 0.
 */
int tapline_in_doubt(tapline_journal *journal, uint64_t *tokens, size_t capacity, size_t *count);

/*
 Says whether the host committed a transaction that is in doubt. The answer is on disk when this
 returns. TAPLINE_STATE if that token is not in doubt.
 */
int tapline_resolve(tapline_journal *journal, uint64_t token, int committed);

/*
 States the host's last commit, or 0 if it has none; see TOKENS. Call it after the host's own
 recovery, while no writer of any process is committing.

 It settles a chain that is in doubt, and records a gap if the journal's last commit is another.
 On TAPLINE_IN_DOUBT nothing was done: resolve the transactions without a chain first.
 */
int tapline_resume(tapline_journal *journal, uint64_t last_token);

/*
 Takes a consumer's order, sleeping until there is one, for `wait_ms` at most; see SCANS. If
 there is none, or on failure, `order->kind` is TAPLINE_ORDER_NONE. Any number of threads may
 wait, but each must have returned before tapline_close.
 */
int tapline_take_order(tapline_journal *journal, uint32_t wait_ms, tapline_order *order);

/*
 Adds a committed record to the chunk, laid out as for tapline_insert. ISNs ascend, from the
 order's `first_isn`. `*wants_more` is 0 once the chunk is full, and on failure: end it then.
 */
int tapline_scan_record(tapline_scan *scan,
                        uint64_t isn,
                        const void *record,
                        size_t length,
                        int *wants_more);

/*
 The same for a row of a typed table. `isn` is the host's own cursor, such as a row id: any
 number that ascends, and that stays the same while the row is not changed. No target sees it.
 */
int tapline_scan_row(tapline_scan *scan,
                     uint64_t isn,
                     const tapline_value *values,
                     size_t count,
                     int *wants_more);

/*
 Hands the chunk over, and frees the scan whatever the status. `is_last` says that the table has
 no further record. A chunk may end early, even empty: the next starts after its last record.

 If a record has failed, or the chunk cannot be written, the consumer gets that reason instead.
 */
int tapline_scan_end(tapline_scan *scan, int is_last);

/*
 Says that the table cannot be read, and frees the scan whatever the status. The consumer stops
 and shows `reason`, up to 1,024 bytes of it, so put no record contents there.
 */
int tapline_scan_fail(tapline_scan *scan, const char *reason);

/*
 With `captured` 0, every change to this table, defined or not, returns TAPLINE_OK at once and is
 not recorded. That holds in all processes, and across restarts, until this is called with 1.
 Consumers report the table, and its targets keep their rows.

 Turning capture on again records a tapline_reload, as does each transaction that was open then
 and had a change passed over. A call that changes nothing records nothing.
 */
int tapline_capture(tapline_journal *journal, uint32_t table, int captured);

/*
 Sets the process's callback for what no status can tell, such as a gap found at opening.
 NULL ends it. `context` is only passed on.
 */
int tapline_set_log(tapline_log_fn callback, void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TAPLINE_H */
