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
