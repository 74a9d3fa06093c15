#include "payroll.h"

#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "records.h"

enum { PERMANENT_STAFF = 100, TEMPORARY_STAFF = 50, MAX_WORKERS = 64 };

static long between(long low, long high) {
    return low + random() % (high - low + 1);
}

/* In Latin-1. */
static const char *const FIRST_NAMES[] = {"ADA", "J\xd6RG", "REN\xc9""E", "TOM", "YUKI"};
static const char *const NAMES[] = {"BAUER", "GARC\xcd""A", "M\xdcLLER", "OKAFOR", "SMITH"};
static const char *const CITIES[] = {"DARMSTADT", "DERBY", "K\xd6LN", "MADRID"};
static const char *const LANGUAGES[] = {"ENG", "FRE", "GER", "SPA"};
#define ANY(choices) (choices)[between(0, sizeof(choices) / sizeof *(choices) - 1)]

/* Groups grow and shrink. The first salary stays, since the books rest on it. */
static void vary_groups(struct employee *it) {
    it->incomes = between(1, MAX_OCCURRENCES);
    it->addresses = between(1, 3);
    it->leaves = between(0, 3);
    it->languages = between(0, 3);
    for (int at = 0; at < MAX_OCCURRENCES; at++) {
        struct income *income = &it->income[at];
        strcpy(income->currency, "EUR");
        if (at > 0) income->salary = 50000 - 1000 * at;
        income->bonuses = between(0, 2);
        for (int bonus = 0; bonus < income->bonuses; bonus++) income->bonus[bonus] = 100 * between(1, 3);
        snprintf(it->address[at], sizeof it->address[at], "%d HIGH STREET", at + 1);
        it->leave[at] = (struct leave){20270701 + 7 * at, 20270705 + 7 * at};
        strcpy(it->language[at], ANY(LANGUAGES));
    }
}

bool hire(struct user *user, long count) {
    for (; count > 0; count--) {
        struct employee it = {.marital_status = "S", .sex = "X", .zip = "64297", .country = "D",
                              .area_code = "06151", .phone = "920", .department = "COMP25",
                              .job_title = "PROGRAMMER", .income[0].salary = 50000, .leave_due = 30};
        snprintf(it.id, sizeof it.id, "%08u", (unsigned)random() % 100000000);
        strcpy(it.first_name, ANY(FIRST_NAMES));
        strcpy(it.name, ANY(NAMES));
        strcpy(it.city, ANY(CITIES));
        it.birth = between(0, 9) ? between(715000, 732000) : 0;
        vary_groups(&it);
        struct record record = employee_pack(it);
        if (!user_store(user, &files[EMPLOYEES], &record)) return false;
    }
    return true;
}

bool dismiss(struct user *user, uint32_t isn) {
    return user_write(user, &files[EMPLOYEES], isn, NULL);
}

bool raise_salary(struct user *user, uint32_t isn, long amount) {
    struct record record;
    if (!user_read(user, &files[EMPLOYEES], isn, &record)) return false;
    if (record.length == 0) {
        user_bt(user);
        return false;
    }
    struct employee employee = employee_unpack(record);
    employee.income[0].salary += amount;
    if (between(0, 3) == 0) vary_groups(&employee);
    record = employee_pack(employee);
    return user_write(user, &files[EMPLOYEES], isn, &record);
}

bool transfer(struct user *user, uint32_t payer, uint32_t payee, long amount) {
    struct record booking = transfer_pack((struct transfer){payer, payee, amount});
    return raise_salary(user, payer, -amount) && raise_salary(user, payee, amount) &&
           user_store(user, &files[TRANSFERS], &booking);
}

bool take_note(struct user *user) {
    struct record note = {4, "NOTE"};
    return user_store(user, &files[NOTES], &note);
}

void reorganise(struct record *record) {
    struct employee employee = employee_unpack(*record);
    strcpy(employee.department, "REORG");
    *record = employee_pack(employee);
}

static bool hire_or_dismiss(struct user *user) {
    uint32_t isn = PERMANENT_STAFF + between(1, TEMPORARY_STAFF);
    struct record record;
    return user_read(user, &files[EMPLOYEES], isn, &record) && (record.length ? dismiss(user, isn) : hire(user, 1));
}

/* What is backed out here would upset the books if it ever reached a target. Holds are taken in
 * the order of ISNs, so that users do not deadlock. */
static bool one_transaction(struct user *user) {
    uint32_t payer = between(1, PERMANENT_STAFF - 1), payee = between(payer + 1, PERMANENT_STAFF);
    struct savepoint savepoint;
    if (!transfer(user, payer, payee, between(-500, 500))) return false;
    switch (between(0, 7)) {
    case 0:
        if (raise_salary(user, payee, 1)) user_bt(user);
        return false;
    case 1:
        return user_savepoint(user, &savepoint) && dismiss(user, payer) && hire(user, 1) &&
               user_back_out_to(user, &savepoint) && user_et(user);
    case 2:
        return hire_or_dismiss(user) && user_et(user);
    case 3:
        return take_note(user) && user_et(user);
    default:
        return user_et(user);
    }
}

static pthread_t workers[MAX_WORKERS];
static long worker_count, pause_between;
static atomic_long commits;
static atomic_bool stopping;

static void *work(void *number) {
    char name[32];
    snprintf(name, sizeof name, "CLERK%d", (int)(intptr_t)number);
    struct user user;
    user_open(&user, name);
    while (!stopping) {
        if (one_transaction(&user) && commits++ == 0) {
            puts("working");
            fflush(stdout);
        }
        if (pause_between > 0) sleep_microseconds(between(0, 2 * pause_between));
    }
    user_close(&user);
    return NULL;
}

bool start_work(long users, long pause_microseconds) {
    if (worker_count > 0 || users < 1 || users > MAX_WORKERS) return false;
    pause_between = pause_microseconds;
    for (; worker_count < users; worker_count++)
        if (pthread_create(&workers[worker_count], NULL, work, (void *)(intptr_t)worker_count) != 0)
            errx(1, "cannot start a thread");
    return true;
}

long stop_work(void) {
    stopping = true;
    while (worker_count > 0) pthread_join(workers[--worker_count], NULL);
    stopping = false;
    return atomic_exchange(&commits, 0);
}
