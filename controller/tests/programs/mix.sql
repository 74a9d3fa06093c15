-- What Chinook lacks: cascades, a second unique key, a table without rowid, tables without a key,
-- columns of no type, a key that ignores case, a generated column and a trigger.
CREATE TABLE Review(
    ReviewId INTEGER PRIMARY KEY,
    CustomerId INTEGER REFERENCES Customer ON DELETE SET NULL ON UPDATE CASCADE,
    Slug TEXT UNIQUE,
    Stars REAL CHECK (Stars <= 5),
    Body,
    Percent GENERATED ALWAYS AS (Stars * 20) STORED
);
CREATE TABLE ReviewTag(
    Tag TEXT COLLATE NOCASE,
    ReviewId INTEGER REFERENCES Review ON DELETE CASCADE ON UPDATE CASCADE,
    Note,
    PRIMARY KEY (Tag, ReviewId)
) WITHOUT ROWID;
CREATE TABLE Setting(Name TEXT PRIMARY KEY, Amount NUMERIC, Anything);
CREATE TABLE Play(TrackId INTEGER, Device);
CREATE TABLE "Audit ""log"""("what's new" TEXT, "order");
CREATE TRIGGER audit_stars AFTER UPDATE OF Stars ON Review
BEGIN
    INSERT INTO "Audit ""log""" VALUES ('stars', new.Stars);
END;

INSERT INTO Review(ReviewId, CustomerId, Slug, Stars, Body)
SELECT CustomerId, CustomerId, 'slug' || CustomerId, CustomerId % 5, Company FROM Customer;
INSERT INTO ReviewTag SELECT 'live', ReviewId, Stars FROM Review;
INSERT INTO Play SELECT TrackId % 20, NULL FROM Track LIMIT 100;
