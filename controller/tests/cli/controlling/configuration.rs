//! The file, and `validate`, with no controller.

use super::{NETWORK, network};
use crate::support::{ONE_REQUEST, Process, Scratch, assert_mentions};

#[test]
fn a_slip_is_refused_with_its_line_and_a_suggestion_and_no_secret() {
    let scratch = Scratch::shop("WAL");
    let (url, request) = ("url = \"sqlite:copy.db\"", "targets = [\"copy\"]");
    let cases: &[(&str, &str, &[&str])] = &[
        (
            url,
            "$\nparalel = 2",
            &[":7:1:", "unknown key \"paralel\"", "mean \"parallel\""],
        ),
        (url, "$\nparallel = 65", &[":7:12:", "at most 64"]),
        (
            url,
            "$\nparallel = \"hunter2\"",
            &[":7:12:", "whole number"],
        ),
        (
            url,
            "$\npassword = \"hunter2\"",
            &[":7:12:", "takes no password"],
        ),
        (
            url,
            "url = postgres://me:hunter2@db/x",
            &[":6:", "not TOML"],
        ),
        (url, "url = “postgres://me:hunter2@db/x”", &[":6:", "curly"]),
        (
            url,
            "url = \"postgers://me:hunter2@db/x\"",
            &[":6:7:", "postgers:"],
        ),
        (url, "url = \"hunter2\"", &[":6:7:", "what kind"]),
        (
            url,
            "url = { env = \"TAPLINE_UNSET\" }",
            &[":6:7:", "TAPLINE_UNSET"],
        ),
        (url, "url = { file = \"none\" }", &[":6:7:", "cannot read"]),
        (url, "```toml", &[":6:", "backticks"]),
        (url, "", &[":5:", "lacks the key \"url\""]),
        (
            url,
            "$\n[targets.twin]\nurl = \"sqlite:./copy.db\"",
            &[":8:7:", "same database"],
        ),
        (
            request,
            "targets = [\"cpoy\"]",
            &[":10:12:", "mean \"copy\""],
        ),
        (
            request,
            "targets = [\"mysql://me:hunter2@db/x\"]",
            &[":10:12:", "[targets.NAME]"],
        ),
        (request, "targets = \"copy\"", &[":10:11:", "a list"]),
        (
            request,
            "$\nkind = \"synchronise\"",
            &[":11:8:", "mean \"synchronize\""],
        ),
        (request, "$\ntables = []", &[":11:10:", "no table"]),
        (
            request,
            "$\ntables = [\"itme\"]",
            &[":11:", "choose among item"],
        ),
        (
            request,
            "$\n[controller]\nstatistics_interval = 30",
            &[":12:23:", "\"30s\""],
        ),
        (
            request,
            "$\n[requests.all.table.item]\nfilter = \"id > 1\"",
            &[":12:1:", "mean \"where\""],
        ),
        (
            request,
            "$\n[[requests.all.table.item]]\n[[requests.all.table.item]]\ntarget = \"b\"\nwhere = \"nmae = 1\"",
            &[":14:1:", "nmae"],
        ),
    ];
    for (line, replacement, words) in cases {
        scratch.configure(&ONE_REQUEST.replace(line, &replacement.replace('$', line)));
        let ran = scratch.tapline("validate --json").refused(words);
        assert_mentions(&ran.stderr, &["error: tapline.toml:"]);
        assert!(
            !(ran.stdout + &ran.stderr).contains("hunter2"),
            "{replacement}"
        );
    }
    scratch.configure(" \n");
    scratch.tapline("validate").refused(&["is empty"]);
    scratch.configure(&"#\n".repeat(3 << 20));
    scratch.tapline("run").refused(&["limit of 4 MiB"]);
    scratch
        .tapline("run --config none.toml")
        .refused(&["none.toml"]);
    assert!(!scratch.path("tapline.toml.state").exists());
}

#[test]
fn validate_reads_a_file_however_it_was_saved_from_wherever_and_changes_nothing() {
    let scratch = Scratch::shop("WAL");
    std::fs::create_dir(scratch.path("elsewhere")).unwrap();
    std::fs::write(scratch.path("url"), "\u{feff}\r\nsqlite:copy.db\r\n  \r\n").unwrap();
    let text = ONE_REQUEST.replace("\"sqlite:copy.db\"", "{ file = \"url\" }")
        + "[monitor]\nthrottle_level = '20\u{a0}GB'\nstall_after = '10\u{a0}s'";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), windows.into_bytes(), utf16] {
        std::fs::write(scratch.path("tapline.toml"), bytes).unwrap();
        let before = (
            scratch.plain_sql("shop.db", ".dump"),
            scratch.check("sqlite:shop.db"),
        );
        let mut command = scratch.tapline_command("validate --config ../tapline.toml");
        let ran = Process::run(command.current_dir(scratch.path("elsewhere")), "").succeeded();
        assert_mentions(&ran.stdout, &["shop -> copy: 1 table", "is valid"]);
        assert_eq!(
            before,
            (
                scratch.plain_sql("shop.db", ".dump"),
                scratch.check("sqlite:shop.db")
            )
        );
    }
    assert!(!scratch.path("copy.db").exists() && !scratch.path("tapline.toml.state").exists());
    std::fs::write(scratch.path("tapline.toml"), b"\n# caf\xe9\n").unwrap();
    scratch.tapline("validate").refused(&[":2:6:", "UTF-8"]);
}

#[test]
fn validate_finds_two_writers_of_a_table_a_cycle_and_rows_that_are_not_ours() {
    let scratch = network();
    let validate = |text: &str| {
        scratch.configure(text);
        scratch.tapline("validate")
    };
    validate(NETWORK).succeeded();
    let onto_item = format!("{NETWORK}[requests.stock.table.bin]\ntarget = \"ITEM\"");
    validate(&onto_item).refused(&["\"stock\" and \"items\" both write", "prefix"]);
    validate(&NETWORK.replace("[\"sale\"]", "[\"*\"]")).refused(&[
        "\"items\"",
        "\"sales\"",
        "\"item\"",
    ]);

    let [a, b] = [(); 2].map(|()| tapline_testbed::postgres_host().database());
    a.execute("CREATE TABLE item(id int PRIMARY KEY)");
    b.execute("CREATE TABLE item(id int PRIMARY KEY); CREATE TABLE bin(id int PRIMARY KEY)");
    let (a, b) = (a.url(), b.url());
    let both_ways = |back: &str| {
        format!(
            "sources = {{ a.url = '{a}', b.url = '{b}' }}
             targets = {{ a.url = '{a}', b.url = '{b}' }}
             requests.forth = {{ source = 'a', targets = ['b'], tables = ['item'] }}
             requests.back = {{ source = 'b', targets = ['a'], tables = ['{back}'] }}"
        )
    };
    // Tables may go both ways between two databases, as long as none comes back.
    validate(&both_ways("bin")).succeeded();
    validate(&both_ways("item")).refused(&["cycle", "back -> forth -> back"]);

    for target in ["east.db", "west.db"] {
        scratch.plain_sql(target, "CREATE TABLE item(id INTEGER PRIMARY KEY, name); INSERT INTO item VALUES (7, 'theirs')");
    }
    validate(NETWORK).refused(&["shop -> east", "shop -> west", "create = \"replace\""]);
    validate(&NETWORK.replace("[\"item\"]", "[\"item\"]\ncreate = \"replace\"")).succeeded();
}
