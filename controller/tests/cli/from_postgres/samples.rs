//! Values of every type, as PostgreSQL's input functions take them.

pub type Samples = &'static [(&'static str, &'static [&'static str])];

pub const USER_TYPES: &str = r#"
    CREATE SCHEMA "Odd Types";
    CREATE TYPE mood AS ENUM ('sad', 'so, "so"', 'NULL', 'back\slash', 'it''s', '');
    CREATE DOMAIN "Odd Types".price AS numeric(9,2) CHECK (VALUE <> 13);
    CREATE DOMAIN moods AS mood[];
    CREATE DOMAIN frame AS box;
    CREATE TYPE words AS RANGE (subtype = text);
    CREATE TYPE names AS RANGE (subtype = text, collation = "und-x-icu");
    CREATE TYPE bytewise AS RANGE (subtype = text, subtype_opclass = text_pattern_ops, collation = "und-x-icu");
    CREATE TYPE swing AS RANGE (subtype = mood);
    CREATE TYPE entry AS (n int, gone int, "a b" text, at timestamptz, raw bytea, how mood, ok bool);
    ALTER TYPE entry DROP ATTRIBUTE gone;
    CREATE TYPE nest AS (one entry, many entry[], cost "Odd Types".price, span numrange);
    CREATE TYPE grant_note AS (what aclitem, at date, x float8, raw bytea)"#;

pub const EXTENSIONS: &str = "
    CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree;
    CREATE EXTENSION seg; CREATE EXTENSION isn; CREATE EXTENSION cube";

/// The first of each is ordinary. Others may be more than a portable type can hold.
#[rustfmt::skip]
pub const BUILT_IN: Samples = &[
    ("bool", &["t", "f"]),
    ("int2", &["1", "-32768", "32767"]),
    ("int4", &["1", "-2147483648", "2147483647"]),
    ("int8", &["9007199254740993", "-9223372036854775808", "9223372036854775807"]),
    ("float4", &["0.1", "3.4028235e38", "1e-45", "100000", "1e6", "0.0001", "0.00001", "-0", "NaN", "-Infinity"]),
    ("float8", &["0.1", "1.7976931348623157e308", "5e-324", "1e14", "1e15", "2", "-0", "NaN", "Infinity"]),
    ("numeric", &["1.50", "0", "0.000", "1e-30", "-10000", "1e300", "123456789012345678901234567890.123456789012345678901234567891", "NaN", "Infinity", "-Infinity"]),
    ("numeric(10,2)", &["12.5", "0", "-0.01", "99999999.99", "10000", "NaN"]),
    ("numeric(38,0)", &["99999999999999999999999999999999999999", "-1"]),
    ("numeric(38,37)", &["-9.9999999999999999999999999999999999999", "1e-37"]),
    ("numeric(60,10)", &["12345678901234567890123456789012345678901234567890.0123456789"]),
    ("numeric(3,-2)", &["12300", "0"]),
    ("numeric(2,5)", &["0.00099"]),
    ("money", &["12.34", "-92233720368547758.08"]),
    ("text", &["plain", "", " both ends ", "NULL", "null", "a,b{c}\"d\\e'f(g)[h]", "line\nfeed\ttab\x0b", "żółć 🐘"]),
    ("varchar(5)", &["abc", "trai "]),
    ("char(4)", &["ab", ""]),
    ("name", &["a name"]),
    ("\"char\"", &["x", "", "\\303"]),
    ("bytea", &["\\x00ff5c27", ""]),
    ("date", &["2024-02-03", "0001-01-01", "9999-12-31", "1999-12-31", "1900-03-01", "0001-12-31 BC", "4713-01-01 BC", "5874897-12-31", "infinity", "-infinity"]),
    ("time", &["02:30:00.123456", "00:00", "23:59:59.9", "24:00"]),
    ("timetz", &["02:30:00.5+05:30", "24:00-15:59", "00:00+00", "01:02:03-00:00:07"]),
    ("timestamp", &["2024-03-10 02:30:00.123456", "1999-12-31 23:59:59.999999", "0001-01-01", "0044-03-15 12:00:00.25 BC", "12000-01-01", "294276-12-31 23:59:59.999999", "infinity", "-infinity"]),
    ("timestamptz", &["2024-03-10 02:30:00.12-05", "0001-01-01 00:00+01", "infinity"]),
    ("timestamp(0)", &["2024-02-29 01:02:03"]),
    ("interval", &["1 year 2 mons 3 days 04:05:06.789", "0", "-1 day +2 hours", "1 mon -1 day -00:00:00.1", "-14 mons 1 day 1 sec", "178000000 years", "2562047788:00:54.775807"]),
    ("interval day to minute", &["3 days 04:05"]),
    ("uuid", &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
    ("json", &["{ \"b\": 1,  \"a\": [1.50, \"\\u0000\"], \"b\": 2 }", "null"]),
    ("jsonb", &["{\"b\": 1, \"a\": [1.50, \"é\"]}", "1e40"]),
    ("jsonpath", &["$.a[*] ? (@ > 2)"]),
    ("xml", &["<a b=\"c\">é</a>", "text <b/> only", "<?xml version=\"1.1\" encoding=\"LATIN1\"?><a/>"]),
    ("inet", &["10.1.2.3", "10.1.2.3/8", "::", "::1", "::1.2.3.4", "::ffff:1.2.3.4", "1:0:0:2:0:0:0:3/64", "1:0:2:3:4:5:6:7"]),
    ("cidr", &["10.1.2.3/32", "10/8", "2001:db8::/32"]),
    ("macaddr", &["08:00:2b:01:02:03"]),
    ("macaddr8", &["08:00:2b:01:02:03:04:05"]),
    ("bit(9)", &["101010101"]),
    ("varbit", &["1", "", "00000000"]),
    ("point", &["(1.5,-2e20)", "(NaN,-0)"]),
    ("line", &["{1,-1,0.5}"]),
    ("lseg", &["[(0,1),(2,3)]"]),
    ("box", &["(0,1),(2,3)", "(1,1),(1,1)"]),
    ("path", &["[(0,1),(2,3)]", "((0,1),(2,3),(4,5))"]),
    ("polygon", &["((0,1),(2,3),(4,0))"]),
    ("circle", &["<(1,2),3>"]),
    ("tsvector", &["a:1A,2B,3C,16383 'it''s' 'b\\\\c':7", ""]),
    ("tsquery", &["a & (b | !c) & !(d & e)", "a:*AB <-> (b <2> c) <-> d", "(a | b) <-> !!'it''s':D", "a | (b | c & d)", ""]),
    ("int4range", &["[1,5]", "empty", "(,)", "(,3)"]),
    ("int8range", &["[1,)"]),
    ("numrange", &["(1.50,2]"]),
    ("daterange", &["[2024-02-03,infinity]"]),
    ("tsrange", &["[2024-02-03 04:05,)"]),
    ("tstzrange", &["[\"0044-03-15 04:05+02 BC\",2024-02-03 04:05+09]"]),
    ("int4multirange", &["{[1,3),[7,)}", "{}"]),
    ("int8multirange", &["{[1,3)}"]),
    ("nummultirange", &["{(1.0,2.00]}"]),
    ("datemultirange", &["{[2024-02-03,)}"]),
    ("tsmultirange", &["{[2024-02-03,)}"]),
    ("tstzmultirange", &["{[2024-02-03 00:00+01,)}"]),
    ("oid", &["4294967295"]),
    ("xid", &["4294967295"]),
    ("xid8", &["18446744073709551615"]),
    ("cid", &["7"]),
    ("tid", &["(4294967295,65535)"]),
    ("pg_lsn", &["16/B374D848"]),
    ("pg_snapshot", &["10:20:10,14", "5:5:"]),
    ("txid_snapshot", &["10:20:10,14"]),
    ("refcursor", &["a cursor"]),
    ("int2vector", &["1 -2 3", ""]),
    ("oidvector", &["1 4294967295", ""]),
    ("aclitem", &["postgres=r*w/postgres", "=r/postgres"]),
    ("regclass", &["pg_class", "-", "4000000000"]),
    ("regtype", &["int4"]),
    ("regproc", &["now"]),
    ("regprocedure", &["abs(int4)"]),
    ("regoper", &["||/"]),
    ("regoperator", &["+(int4,int4)"]),
    ("regconfig", &["english"]),
    ("regdictionary", &["simple"]),
    ("regnamespace", &["pg_catalog"]),
    ("regrole", &["postgres"]),
    ("regcollation", &["\"C\""]),
];

#[rustfmt::skip]
pub const USERS_OWN: Samples = &[
    ("mood", &["sad", "so, \"so\"", "NULL", "back\\slash", "it's", ""]),
    ("\"Odd Types\".price", &["1.5"]),
    ("moods", &["{sad,\"NULL\",NULL}", "{}"]),
    ("frame", &["(0,1),(2,3)", "(0,0),(1,1)"]),
    ("words", &["[\"\",\"a\\\\ \"\"b]\")"]),
    ("names", &["[a,B]"]),
    ("bytewise", &["[B,a]"]),
    ("swing", &["[sad,it's]"]),
    ("swing_multirange", &["{[sad,NULL)}"]),
    ("entry", &["(1,\"x, \"\"y\"\"\",2024-02-03 04:05+09,\\\\x00,sad,t)", "(,,,,,)", "(,\"\",,,\"\",f)"]),
    ("nest", &["(\"(1,a,,,sad,)\",\"{\"\"(2,b,,,NULL,t)\"\",NULL}\",1.5,\"[1,2)\")"]),
    ("grant_note", &["(=r/postgres,2024-02-03,0.1234567890123456789,\\\\x00ff)", "(,,,)"]),
    ("citext", &["MiXed"]),
    ("hstore", &["a=>1, \"b \\\"c\"=>NULL", ""]),
    ("ltree", &["a.b.c"]),
    ("lquery", &["*.b.*{1}"]),
    ("ltxtquery", &["a & !b*"]),
    ("seg", &["1.5 .. 2.25"]),
    ("isbn13", &["978-0-393-04002-9"]),
];

/// Arrays that no `ARRAY[..]` of the samples makes, and a type that only its extension can read.
#[rustfmt::skip]
pub const OTHERS: Samples = &[
    ("int4[]", &["{{1,2},{3,NULL}}", "{}", "[-2:-1][0:0]={{1},{2}}", "{{{{{{1}}}}}}"]),
    ("varchar(3)[]", &["{a,\"\"}"]),
    ("cube", &["(1,2),(3,4)"]),
];
