"""A seeded mix of every kind of write, for Chinook with the tables of mix.sql.

mix.py SEED TRANSACTIONS                      prints it, as a script for the sqlite3 shell
mix.py SEED TRANSACTIONS DATABASE EXTENSION   runs it, and prints the kinds of write that took effect
"""

import random
import sqlite3
import sys
import time

AWKWARD_VALUES = [
    None, 0, -1, 2**63 - 1, -(2**63), 2**53 + 1, 2.0, -0.0, 0.1, 1e308, 5e-324, float("inf"),
    "", "7", "7.0", "it's", "Ünïcödé 🎵", "two\nlines", "a\0b", b"", b"\x00\xff", b"7",
]  # fmt: skip


class Mix:
    """Makes statements as (kind, SQL, parameters)."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def settings(self):
        yield "setting", "PRAGMA foreign_keys = ON", []
        yield (
            "setting",
            f"PRAGMA synchronous = {self.random.choice(['OFF', 'OFF', 'NORMAL', 'FULL'])}",
            [],
        )

    def value(self):
        if self.random.random() < 0.02:
            return self.random.randbytes(self.random.randrange(100_000))
        return self.random.choice(AWKWARD_VALUES)

    def write(self):
        pick, value = self.random.randint, self.value
        review, other, stars = pick(1, 120), pick(1, 120), pick(0, 10) / 2
        slug, track, line = f"slug{pick(1, 120)}", pick(1, 3503), pick(1, 2400)
        tag = self.random.choice(["live", "LIVE", "rare", "é"])
        name = self.random.choice(["a", "A", "a ", "b", None])
        reviews = "INTO Review(ReviewId, CustomerId, Slug, Stars, Body) VALUES (?, 1, ?, ?, ?)"
        writes = [
            ("insert", f"INSERT {reviews}", review, slug, stars, value()),
            ("insert", "INSERT INTO Artist(Name) VALUES (?)", value()),
            ("insert", "INSERT INTO ReviewTag VALUES (?, ?, ?)", tag, review, value()),
            (
                "insert",
                "INSERT INTO Play VALUES (?, ?), (1, NULL)",
                track % 20,
                value(),
            ),
            (
                "insert",
                "INSERT OR IGNORE INTO PlaylistTrack SELECT 2, TrackId FROM Track WHERE AlbumId = ?",
                review,
            ),
            (
                "update",
                "UPDATE Track SET Composer = ?, UnitPrice = ? WHERE TrackId = ?",
                value(),
                stars,
                track,
            ),
            (
                "update",
                "UPDATE Track SET Milliseconds = Milliseconds + 1 WHERE AlbumId = ?",
                review,
            ),
            (
                "update",
                "UPDATE Invoice SET Total = Total * 1.1, BillingState = ? WHERE InvoiceId = ?",
                value(),
                other,
            ),
            (
                "update",
                "UPDATE Review SET Stars = ?, Body = ? WHERE ReviewId = ?",
                stars,
                value(),
                review,
            ),
            (
                "update",
                "UPDATE Play SET Device = ? WHERE TrackId = ?",
                value(),
                track % 20,
            ),
            (
                "key change",
                "UPDATE InvoiceLine SET InvoiceLineId = ? WHERE InvoiceLineId = ?",
                pick(2200, 2600),
                line,
            ),
            (
                "key change",
                "UPDATE PlaylistTrack SET PlaylistId = ? WHERE TrackId = ? AND PlaylistId = 1",
                4,
                track,
            ),
            (
                "key change",
                "UPDATE ReviewTag SET Tag = ? WHERE ReviewId = ?",
                tag,
                review,
            ),
            (
                "key change",
                "UPDATE Setting SET Name = ? WHERE Name IS ?",
                name,
                self.random.choice("aAb"),
            ),
            (
                "key change",
                "UPDATE Play SET rowid = ? WHERE rowid = ?",
                pick(1, 400),
                review,
            ),
            (
                "cascade",
                "UPDATE Review SET ReviewId = ? WHERE ReviewId = ?",
                other,
                review,
            ),
            ("cascade", "DELETE FROM Review WHERE ReviewId = ?", review),
            ("delete", "DELETE FROM InvoiceLine WHERE InvoiceLineId = ?", line),
            (
                "delete",
                "DELETE FROM PlaylistTrack WHERE TrackId BETWEEN ? AND ?",
                track,
                track + 2,
            ),
            (
                "delete",
                "DELETE FROM Play WHERE rowid = (SELECT min(rowid) FROM Play WHERE TrackId = ?)",
                track % 20,
            ),
            ("delete all", 'DELETE FROM "Audit ""log"""'),
            (
                "upsert",
                f"INSERT {reviews} ON CONFLICT DO UPDATE SET Body = excluded.Body",
                review,
                slug,
                1,
                value(),
            ),
            (
                "upsert",
                "INSERT INTO Setting VALUES (?, 1, ?) ON CONFLICT DO UPDATE SET Amount = Amount + 1",
                name,
                2.0,
            ),
            ("replace", f"REPLACE {reviews}", review, slug, stars, value()),
            (
                "replace",
                "REPLACE INTO Setting VALUES (?, ?, ?)",
                name,
                value(),
                value(),
            ),
            (
                "replace",
                "UPDATE OR REPLACE Review SET Slug = ? WHERE ReviewId = ?",
                slug,
                review,
            ),
            # Each fails at its second row. The first undoes its first row, and the second keeps it.
            ("failed", "INSERT INTO Genre VALUES (NULL, ?), (1, 'taken')", value()),
            (
                "failed",
                "INSERT OR FAIL INTO Genre VALUES (NULL, ?), (1, 'taken')",
                value(),
            ),
            ("failed", "DELETE FROM Artist WHERE ArtistId IN (1, ?)", pick(1, 300)),
        ]
        kind, sql, *parameters = self.random.choice(writes)
        return kind, sql, parameters

    def writes(self, depth=0):
        for _ in range(self.random.randint(1, 4)):
            if depth < 3 and self.random.random() < 0.25:
                yield "savepoint", f"SAVEPOINT s{depth}", []
                yield from self.writes(depth + 1)
                if self.random.random() < 0.5:
                    yield "rollback to", f"ROLLBACK TO s{depth}", []
                    yield self.write()
                yield "savepoint", f"RELEASE s{depth}", []
            else:
                yield self.write()

    def transaction(self):
        if self.random.random() < 0.3:
            yield self.write()
            return
        yield "begin", "BEGIN IMMEDIATE", []
        yield from self.writes()
        ending = self.random.random()
        if ending < 0.1:
            yield (
                "failed",
                "INSERT OR ROLLBACK INTO Genre VALUES (NULL, 'undone'), (1, 'taken')",
                [],
            )
        elif ending < 0.25:
            yield "rollback", "ROLLBACK", []
        else:
            yield "commit", "COMMIT", []


def literal(value):
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, str):
        return f"CAST(x'{value.encode().hex()}' AS TEXT)"
    return repr(value).replace("inf", "9e999")


def print_script(transactions):
    for transaction in transactions:
        for _, sql, parameters in transaction:
            print(sql.replace("?", "{}").format(*map(literal, parameters)) + ";")


def run(transactions, database, extension):
    connection = sqlite3.connect(database, timeout=120, isolation_level=None)
    connection.enable_load_extension(True)
    connection.load_extension(extension)
    took_effect = set()
    for transaction in transactions:
        for kind, sql, parameters in transaction:
            try:
                if connection.execute(sql, parameters).rowcount != 0:
                    took_effect.add(kind)
            except sqlite3.IntegrityError:
                took_effect.add("failed")
        time.sleep(
            0.001
        )  # SQLite's lock is not fair, and the writers should take turns.
    connection.close()
    print("\n".join(sorted(took_effect)))


def main(seed, count, *destination):
    mix = Mix(int(seed))
    transactions = [mix.settings()] + [mix.transaction() for _ in range(int(count))]
    if destination:
        run(transactions, *destination)
    else:
        print_script(transactions)


if __name__ == "__main__":
    main(*sys.argv[1:])
