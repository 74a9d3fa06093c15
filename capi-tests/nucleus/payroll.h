/* The application: what users do with the files. Each call leaves its transaction open. */
#ifndef PAYROLL_H
#define PAYROLL_H

#include "user.h"

bool hire(struct user *user, long count);
bool dismiss(struct user *user, uint32_t isn);
/* Adds to the first salary. */
bool raise_salary(struct user *user, uint32_t isn, long amount);
/* Moves salary between two employees, and books it in the file of transfers. */
bool transfer(struct user *user, uint32_t payer, uint32_t payee, long amount);
/* Writes to the file that is not captured. */
bool take_note(struct user *user);
/* For user_rewrite: moves an employee to the department REORG. */
void reorganise(struct record *record);

/* Starts user threads, which pause for about so long after each transaction. They transfer salary
 * among the first 100 employees, and hire and dismiss others. Prints "working" at the first ET. */
bool start_work(long users, long pause_microseconds);
/* Returns how many transactions they committed. */
long stop_work(void);

#endif
