#include "records.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* File 11 has the shape of the EMPLOYEES file that comes with Adabas. */
const struct file files[FILE_COUNT] = {
    [EMPLOYEES] = {11, "employees",
                   "1,AA,8,A,DE,UQ \n 1,AB \n 2,AC,20,A,NU \n 2,AE,20,A,DE \n 2,AD,20,A,NU \n"
                   "1,AF,1,A,FI \n 1,AG,1,A,FI \n 1,AH,4,P,DE,NC \n"
                   "1,A1 \n 2,AI,20,A,NU,MU \n 2,AJ,20,A,NU,DE \n 2,AK,10,A,NU \n 2,AL,3,A,NU \n"
                   "1,A2 \n 2,AN,6,A,NU \n 2,AM,15,A,NU \n 1,AO,6,A,DE \n 1,AP,25,A,NU,DE \n"
                   "1,AQ,PE \n 2,AR,3,A,NU \n 2,AS,5,P,NU \n 2,AT,5,P,NU,MU \n"
                   "1,A3 \n 2,AU,2,U \n 2,AV,2,U,NU \n 1,AW,PE \n 2,AX,8,U,NU \n 2,AY,8,U,NU \n"
                   "1,AZ,3,A,NU,DE,MU \n S1=AO(1,4) \n PH=PHON(AE)",
                   "1 AA PERSONNEL-ID A 8 \n 2 AC FIRST-NAME A 20 \n 2 AE NAME A 20 \n 2 AD MIDDLE-NAME A 20 \n"
                   "1 AF MAR-STAT A 1 \n 1 AG SEX A 1 \n 1 AH BIRTH D \n M 2 AI ADDRESS-LINE A 20 \n"
                   "2 AJ CITY A 20 \n 2 AK ZIP A 10 \n 2 AL COUNTRY A 3 \n 2 AN AREA-CODE A 6 \n"
                   "2 AM PHONE A 15 \n 1 AO DEPT A 6 \n 1 AP JOB-TITLE A 25 \n"
                   "P 1 AQ INCOME \n 2 AR CURR-CODE A 3 \n 2 AS SALARY P 9 \n M 2 AT BONUS P 9 \n"
                   "2 AU LEAVE-DUE N 2 \n 2 AV LEAVE-TAKEN N 2 \n"
                   "P 1 AW LEAVE-BOOKED \n 2 AX LEAVE-START N 8 \n 2 AY LEAVE-END N 8 \n M 1 AZ LANG A 3"},
    [TRANSFERS] = {12, "transfers", "1,AA,8,U \n 1,AB,8,U \n 1,AC,5,P",
                   "1 AA PAYER N 8 \n 1 AB PAYEE N 8 \n 1 AC AMOUNT P 9"},
    [NOTES] = {99, "notes", NULL, NULL},
};

enum { UNIX_EPOCH_DAY = 719527, SECONDS_PER_DAY = 86400 };

/* A walk over a record's fields, so that each layout is written once. */
struct walk {
    enum { PACK, UNPACK, PRINT } job;
    struct record *record;
    size_t at;
    /* Where a printed value belongs. */
    const char *table;
    uint64_t isn;
    int occurrence, occurrence_2;
};

static unsigned char *next_bytes(struct walk *walk, size_t length) {
    walk->at += length;
    if (walk->job == PACK) walk->record->length = walk->at;
    return walk->record->bytes + walk->at - length;
}

static void print_text(const struct walk *walk, const char *column, const char *value) {
    if (walk->job != PRINT || !column) return;
    printf("%s|%llu|%d|%d|%s|", walk->table, (unsigned long long)walk->isn, walk->occurrence, walk->occurrence_2, column);
    for (const unsigned char *latin1 = (const unsigned char *)value; *latin1; latin1++) {
        if (*latin1 >= 0x80) putchar(0xc0 | *latin1 >> 6);
        putchar(*latin1 >= 0x80 ? *latin1 & 0xbf : *latin1);
    }
    putchar('\n');
}

static void print_number(const struct walk *walk, const char *column, long value) {
    if (walk->job != PRINT) return;
    char digits[24];
    snprintf(digits, sizeof digits, "%ld", value);
    print_text(walk, column, digits);
}

#define TEXT(walk, column, array) text(walk, column, array, sizeof(array) - 1)
static void text(struct walk *walk, const char *column, char *value, size_t length) {
    unsigned char *bytes = next_bytes(walk, length);
    if (walk->job == PACK) {
        memcpy(memset(bytes, ' ', length), value, strlen(value));
        return;
    }
    while (length > 0 && bytes[length - 1] == ' ') length--;
    memcpy(value, bytes, length);
    value[length] = 0;
    print_text(walk, column, value);
}

static void packed(struct walk *walk, const char *column, long *value, size_t length) {
    unsigned char *bytes = next_bytes(walk, length), *last = &bytes[length - 1];
    if (walk->job == PACK) {
        long rest = labs(*value);
        *last = rest % 10 << 4 | (*value < 0 ? 0xd : 0xc);
        for (rest /= 10; last-- > bytes; rest /= 100) *last = rest / 10 % 10 << 4 | rest % 10;
        return;
    }
    for (*value = 0; bytes < last; bytes++) *value = *value * 100 + (*bytes >> 4) * 10 + (*bytes & 0xf);
    *value = (*value * 10 + (*last >> 4)) * ((*last & 0xf) == 0xd ? -1 : 1);
    print_number(walk, column, *value);
}

/* Never negative. */
static void unpacked(struct walk *walk, const char *column, long *value, size_t length) {
    unsigned char *bytes = next_bytes(walk, length);
    if (walk->job == PACK) {
        for (long rest = *value; length-- > 0; rest /= 10) bytes[length] = '0' + rest % 10;
        return;
    }
    for (*value = 0; length-- > 0; bytes++) *value = *value * 10 + (*bytes - '0');
    print_number(walk, column, *value);
}

static void date_or_null(struct walk *walk, const char *column, long *day) {
    unsigned char *indicator = next_bytes(walk, 2);
    if (walk->job == PACK) memset(indicator, *day ? 0 : 0xff, 2);
    packed(walk, NULL, day, 4);
    if (walk->job != PRINT) return;
    char date[32] = "NULL";
    time_t seconds = (*day - UNIX_EPOCH_DAY) * SECONDS_PER_DAY;
    if (*day) strftime(date, sizeof date, "%Y-%m-%d", gmtime_r(&seconds, &(struct tm){0}));
    print_text(walk, column, date);
}

/* The head of a loop over an MU field or a periodic group: `*occurrence` starts at 0, and ends there. */
static bool next(struct walk *walk, const char *table, int *count, int *occurrence) {
    if (*occurrence == 0) {
        unsigned char *byte = next_bytes(walk, 1);
        if (walk->job == PACK) *byte = *count;
        *count = *byte;
    }
    *occurrence = *occurrence < *count ? *occurrence + 1 : 0;
    walk->table = *occurrence ? table : files[EMPLOYEES].name;
    return *occurrence > 0;
}

static void walk_employee(struct walk *walk, struct employee *it) {
    int *outer = &walk->occurrence, *inner = &walk->occurrence_2;
    TEXT(walk, "personnel_id", it->id);
    TEXT(walk, "first_name", it->first_name);
    TEXT(walk, "name", it->name);
    TEXT(walk, "middle_name", it->middle_name);
    TEXT(walk, "mar_stat", it->marital_status);
    TEXT(walk, "sex", it->sex);
    date_or_null(walk, "birth", &it->birth);
    while (next(walk, "employees_address_line", &it->addresses, outer))
        TEXT(walk, "address_line", it->address[*outer - 1]);
    TEXT(walk, "city", it->city);
    TEXT(walk, "zip", it->zip);
    TEXT(walk, "country", it->country);
    TEXT(walk, "area_code", it->area_code);
    TEXT(walk, "phone", it->phone);
    TEXT(walk, "dept", it->department);
    TEXT(walk, "job_title", it->job_title);
    while (next(walk, "employees_income", &it->incomes, outer)) {
        struct income *income = &it->income[*outer - 1];
        TEXT(walk, "curr_code", income->currency);
        packed(walk, "salary", &income->salary, 5);
        while (next(walk, "employees_bonus", &income->bonuses, inner))
            packed(walk, "bonus", &income->bonus[*inner - 1], 5);
    }
    unpacked(walk, "leave_due", &it->leave_due, 2);
    unpacked(walk, "leave_taken", &it->leave_taken, 2);
    while (next(walk, "employees_leave_booked", &it->leaves, outer)) {
        unpacked(walk, "leave_start", &it->leave[*outer - 1].start, 8);
        unpacked(walk, "leave_end", &it->leave[*outer - 1].end, 8);
    }
    while (next(walk, "employees_lang", &it->languages, outer)) TEXT(walk, "lang", it->language[*outer - 1]);
}

static void walk_transfer(struct walk *walk, struct transfer *it) {
    unpacked(walk, "payer", &it->payer, 8);
    unpacked(walk, "payee", &it->payee, 8);
    packed(walk, "amount", &it->amount, 5);
}

struct record employee_pack(struct employee employee) {
    struct record record = {0};
    walk_employee(&(struct walk){.job = PACK, .record = &record}, &employee);
    return record;
}

struct employee employee_unpack(struct record record) {
    struct employee employee = {0};
    walk_employee(&(struct walk){.job = UNPACK, .record = &record}, &employee);
    return employee;
}

struct record transfer_pack(struct transfer transfer) {
    struct record record = {0};
    walk_transfer(&(struct walk){.job = PACK, .record = &record}, &transfer);
    return record;
}

void print_records(void) {
    for (int index = EMPLOYEES; index <= TRANSFERS; index++) {
        struct record record;
        for (uint64_t isn = 1; store_next_committed(&files[index], &isn, &record); isn++) {
            struct walk walk = {.job = PRINT, .record = &record, .table = files[index].name, .isn = isn};
            if (index == EMPLOYEES)
                walk_employee(&walk, &(struct employee){0});
            else
                walk_transfer(&walk, &(struct transfer){0});
        }
    }
}
