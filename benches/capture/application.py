"""Times SQLite from Python: without capture, with tapline, and with triggers that fill a shadow table.

Usage: application.py EXTENSION FOLDER TABLES COLUMNS
Prints a line for each step: its name, and the seconds with tapline, without capture and with triggers.
"""

import itertools
import sqlite3
import statistics
import sys
import time
from pathlib import Path

EXTENSION, FOLDER = sys.argv[1], Path(sys.argv[2])
TABLES, COLUMNS = int(sys.argv[3]), int(sys.argv[4])
NAMES = [f"column_{number}" for number in range(1, COLUMNS)]
VALUES = [
    (number * 7919, "awaiting stock", number / 8)[number % 3]
    for number in range(1, COLUMNS)
]
TYPES = ("INTEGER", "TEXT", "REAL")
DECLARED = ", ".join(
    f"{name} {TYPES[number % 3]}" for number, name in enumerate(NAMES, 1)
)
INSERT = f"({', '.join(NAMES)}) VALUES({', '.join('?' * len(NAMES))})"
ROUNDS = 5
COMMITS = 100
ROWS_PER_COMMIT = 10


class Uncaptured:
    def __init__(self):
        self.path = FOLDER / type(self).__name__
        self.counter = itertools.count()
        self.db = self.open()
        self.db.execute("PRAGMA journal_mode = WAL")
        self.db.execute("BEGIN")
        for table in range(TABLES):
            self.db.execute(
                f"CREATE TABLE t{table}(id INTEGER PRIMARY KEY, {DECLARED})"
            )
        self.db.execute("COMMIT")

    def open(self):
        db = sqlite3.connect(self.path, isolation_level=None)
        db.execute("PRAGMA synchronous = NORMAL")
        return db

    def watch(self, table):
        """What a new table needs, so that its changes are captured."""

    def enable(self):
        self.db.execute("BEGIN")
        for table in range(TABLES):
            self.watch(f"t{table}")
        self.db.execute("COMMIT")

    def connect(self):
        db = self.open()
        db.execute(f"INSERT INTO t0{INSERT}", VALUES)
        db.close()

    def commit(self):
        for _ in range(COMMITS):
            table = next(self.counter) % TABLES
            self.db.execute("BEGIN")
            self.db.executemany(
                f"INSERT INTO t{table}{INSERT}", [VALUES] * ROWS_PER_COMMIT
            )
            self.db.execute("COMMIT")

    def alter(self):
        self.db.execute(f"ALTER TABLE t0 ADD added_{next(self.counter)} TEXT")
        self.db.execute(f"INSERT INTO t0{INSERT}", VALUES)

    def create(self):
        table = f"created_{next(self.counter)}"
        self.db.execute(f"CREATE TABLE {table}(id INTEGER PRIMARY KEY, {DECLARED})")
        self.watch(table)
        self.db.execute(f"INSERT INTO t0{INSERT}", VALUES)

    def vacuum(self):
        """Twice, so that it takes the most work to tell that no table was altered."""
        self.db.execute("VACUUM")
        self.db.execute("VACUUM")
        self.db.execute(f"INSERT INTO t0{INSERT}", VALUES)


class Tapline(Uncaptured):
    def open(self):
        db = super().open()
        db.enable_load_extension(True)
        db.load_extension(EXTENSION)
        return db

    def enable(self):
        (report,) = self.db.execute("SELECT tapline_enable()").fetchone()
        assert report.startswith(f"capturing {TABLES} table"), report


class Shadow(Uncaptured):
    def watch(self, table):
        self.db.execute(f"CREATE TABLE IF NOT EXISTS shadow(id, {DECLARED})")
        for event, sides in [
            ("INSERT", ["new"]),
            ("UPDATE", ["old", "new"]),
            ("DELETE", ["old"]),
        ]:
            rows = ", ".join(
                f"({side}.id, {side}." + f", {side}.".join(NAMES) + ")"
                for side in sides
            )
            self.db.execute(
                f"CREATE TRIGGER {table}_{event} AFTER {event} ON {table} BEGIN INSERT INTO shadow VALUES {rows}; END"
            )


def timed(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main():
    subjects = [Tapline(), Uncaptured(), Shadow()]
    steps = [("enable", 1, 1), ("connect", ROUNDS, 1), ("commit", ROUNDS, COMMITS)]
    steps += [("alter", ROUNDS, 1), ("create", ROUNDS, 1), ("vacuum", 1, 1)]
    for step, rounds, items in steps:
        times = [
            [timed(getattr(subject, step)) for subject in subjects]
            for _ in range(rounds)
        ]
        print(
            step,
            *(statistics.median(own) / items for own in zip(*times, strict=True)),
            flush=True,
        )


main()
