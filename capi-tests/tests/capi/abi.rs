//! The header and the library, in each language and by each way of linking.

use std::collections::BTreeSet;
use std::process::Command;

use crate::program::{C99, CPP, GNU_C, Language, Link, built, compile, declared_functions, run};
use crate::transcript;

/// Runs a program in an empty folder, checks the journal that it leaves, and returns its output.
fn expect_journal(command: &mut Command, expected: &str) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let output = run(command.current_dir(&scratch));
    let found = transcript::of(&scratch.path().join("journal"));
    assert!(
        found == expected,
        "the journal holds:\n{found}\nexpected:\n{expected}"
    );
    output
}

fn tour_program(name: &str, language: Language, link: Link) -> Command {
    Command::new(compile(name, &["tour.c"], language, link))
}

fn take_tour(mut command: Command) {
    let version = expect_journal(&mut command, include_str!("../../c/tour.expected"));
    assert_eq!(version.trim_end(), env!("CARGO_PKG_VERSION"));
}

fn under_valgrind(program: &Command) -> Command {
    let trial = Command::new("valgrind").arg("true").output().unwrap();
    if String::from_utf8_lossy(&trial.stderr).contains("libc6-dbg") {
        println!("SKIPPED: valgrind, which lacks the symbols of this C library: upgrade libc6");
        return Command::new(program.get_program());
    }
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=1", "--leak-check=full"]);
    // Rust's hash tables and thread handles are reached through pointers into their middle.
    valgrind.args([
        "--show-leak-kinds=definite,indirect",
        "--errors-for-leak-kinds=definite,indirect",
    ]);
    valgrind.arg(program.get_program());
    valgrind
}

#[test]
fn c99_by_dlopen() {
    take_tour(tour_program("c99-dlopen", C99, Link::Dlopen));
}

#[test]
fn c99_by_dynamic_link_and_under_valgrind() {
    let program = tour_program("c99-dynamic", C99, Link::Dynamic);
    take_tour(under_valgrind(&program));
    take_tour(program);
}

#[test]
fn c99_by_static_link() {
    take_tour(tour_program("c99-static", C99, Link::Static));
}

#[test]
fn cpp_by_dynamic_link() {
    take_tour(tour_program("cpp-dynamic", CPP, Link::Dynamic));
}

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    let program = Command::new(compile("bad-input", &["bad_input.c"], GNU_C, Link::Dynamic));
    let output = expect_journal(
        &mut under_valgrind(&program),
        include_str!("../../c/bad_input.expected"),
    );
    assert_eq!(output, "");
}

#[test]
fn the_library_exports_what_the_header_declares_and_nothing_else() {
    let options = ["--dynamic", "--defined-only", "--format=posix"];
    let symbols = run(Command::new("nm").args(options).arg(built("libtapline.so")));
    let exported: BTreeSet<_> = symbols
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert_eq!(exported, BTreeSet::from_iter(declared_functions()));
    assert!(exported.iter().all(|name| name.starts_with("tapline_")));
}

/// A header's constants, types and functions, each on one line.
fn declarations(header: &str) -> Vec<String> {
    let after_comment = |piece| str::rsplit(piece, "*/").next().unwrap();
    let code: String = header.split("/*").map(after_comment).collect();
    let (mut found, mut words, mut is_in_struct) = (Vec::new(), Vec::new(), false);
    for line in code.lines() {
        let is_constant = line.starts_with("#define") && line.split(' ').count() > 2;
        if !is_constant && (line.starts_with('#') || line.contains(r#"extern "C""#)) {
            continue;
        }
        words.extend(line.split_whitespace());
        is_in_struct = (is_in_struct || line.contains('{')) && !line.contains('}');
        if is_constant || (line.ends_with(';') && !is_in_struct) {
            found.push(std::mem::take(&mut words).join(" "));
        }
    }
    found
}

/// Other tests hold the headers to the code, and the library's symbols to the headers.
#[test]
fn the_headers_declare_what_was_promised() {
    let headers = [
        include_str!("../../../include/tapline.h"),
        include_str!("../../../include/tapline_exit.h"),
    ];
    let declared: Vec<_> = headers.into_iter().flat_map(declarations).collect();
    let declared: BTreeSet<_> = declared.iter().map(String::as_str).collect();
    let promised: BTreeSet<_> = include_str!("../../abi.txt").lines().collect();
    let lines = |these: BTreeSet<&str>| Vec::from_iter(these).join("\n");
    assert!(
        promised == declared,
        "the headers differ from capi-tests/abi.txt. Built programs rely on these, so they may \
         change only with the SONAME, but for a field at the end of a struct that begins with \
         its size:\n{}\nThese are new, and become promises once they are added there:\n{}",
        lines(&promised - &declared),
        lines(&declared - &promised),
    );
}

#[test]
fn no_function_is_left_out_of_these_tests() {
    let takes_no_handle = [
        "tapline_status_name",
        "tapline_last_error",
        "tapline_version",
        "tapline_set_log",
    ];
    for name in declared_functions() {
        let is_toured = include_str!("../../c/tour.c").contains(&format!("{name}("));
        assert!(is_toured, "tour.c does not call {name}");
        let gets_null = include_str!("../../c/bad_input.c").contains(&format!("{name}(NULL"));
        assert!(
            gets_null || takes_no_handle.contains(&name),
            "bad_input.c gives {name} no NULL"
        );
    }
}
