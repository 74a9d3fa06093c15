/* The application's records, and their bytes. */
#ifndef RECORDS_H
#define RECORDS_H

#include "store.h"

enum { MAX_OCCURRENCES = 4 };

struct employee {
    char id[9], first_name[21], name[21], middle_name[21], marital_status[2], sex[2];
    /* Days since 0000-01-02, or 0 for NULL. */
    long birth;
    int addresses;
    char address[MAX_OCCURRENCES][21];
    char city[21], zip[11], country[4], area_code[7], phone[16], department[7], job_title[26];
    int incomes;
    struct income {
        char currency[4];
        long salary;
        int bonuses;
        long bonus[MAX_OCCURRENCES];
    } income[MAX_OCCURRENCES];
    long leave_due, leave_taken;
    int leaves;
    struct leave {
        long start, end;
    } leave[MAX_OCCURRENCES];
    int languages;
    char language[MAX_OCCURRENCES][4];
};

/* Salary that one employee has passed to another. */
struct transfer {
    long payer, payee, amount;
};

struct record employee_pack(struct employee employee);
struct employee employee_unpack(struct record record);
struct record transfer_pack(struct transfer transfer);

/* Prints each committed value of the captured files as table|isn|occurrence|occurrence_2|column|value. */
void print_records(void);

#endif
