INSERT INTO sample VALUES (1, true, 0.1, 'NaN', 12.50, 1.5, 12.34, '2026-01-02', '03:04:05.5',
    '2026-01-02 03:04:05.5', '2026-01-02 03:04:05.5', '2026-01-02 03:04:05.5+01', '03:04:05+01',
    'infinity', '1 day 2 s', '\x00ff', B'1', B'101', '{"a": 1}',
    'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{1,2}', '(1,2)', '10.0.0.1', '[1,5)', 'a b');
BEGIN;
INSERT INTO memo VALUES (1, 0, repeat('x', 3000));
UPDATE memo SET n = 1;
COMMIT;
UPDATE memo SET id = 2;
DELETE FROM memo;
ALTER TABLE memo REPLICA IDENTITY FULL;
INSERT INTO memo VALUES (3, 0, 'short');
UPDATE memo SET n = 1;
DELETE FROM memo;
TRUNCATE memo;
INSERT INTO memo VALUES (4, 0, 'one'), (5, 0, 'another');
