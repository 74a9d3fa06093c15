//! Compiling a C program against the library, and running it.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

const HEADER: &str = include_str!("../../../include/tapline.h");

/// What a program that is linked with the library asks the loader for.
const SONAME: &str = "libtapline.so.0";

#[derive(Clone, Copy, Debug)]
pub enum Link {
    Dlopen,
    Dynamic,
    Static,
}

/// A compiler, and the options that choose the language.
pub type Language = [&'static str; 4];
pub const C99: Language = ["cc", "-std=c99", "-pedantic", "-xc"];
pub const GNU_C: Language = ["cc", "-std=gnu11", "-D_GNU_SOURCE", "-xc"];
pub const CPP: Language = ["c++", "-std=c++11", "-pedantic", "-xc++"];

/// Cargo builds the library, in all its forms, beside this test.
pub fn built(file: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(file)
}

fn source_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("c")
}

/// The functions that the header declares.
pub fn declared_functions() -> Vec<&'static str> {
    let is_declaration =
        |line: &&str| line.starts_with(char::is_alphabetic) && !line.starts_with("typedef");
    let name = |line: &'static str| line.split_once('(')?.0.rsplit([' ', '*']).next();
    let functions: Vec<_> = HEADER
        .lines()
        .filter(is_declaration)
        .filter_map(name)
        .collect();
    assert!(functions.contains(&"tapline_open"), "{functions:?}");
    functions
}

/// Builds files of `c/` into a program. No two tests may use one `name`.
pub fn compile(name: &str, sources: &[&str], language: Language, link: Link) -> PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("capi")
        .join(name);
    fs::create_dir_all(&dir).unwrap();
    let program = dir.join(name);
    let mut compiler = Command::new(language[0]);
    compiler.current_dir(source_dir()).args(&language[1..]);
    compiler.args([
        "-Wall",
        "-Wextra",
        "-Werror",
        "-g",
        "-O1",
        "-pthread",
        "-I../../include",
    ]);
    compiler.arg("-o").arg(&program).args(sources);
    match link {
        Link::Dlopen => {
            fs::write(dir.join("through_dlopen.h"), through_dlopen()).unwrap();
            compiler.arg(format!("-DLIBRARY_TO_DLOPEN={:?}", built("libtapline.so")));
            compiler
                .arg("-I")
                .arg(&dir)
                .args(["dlopen.c", "-rdynamic", "-ldl", "-lrt"]);
        }
        Link::Dynamic => {
            let _ = fs::remove_file(dir.join(SONAME));
            symlink(built("libtapline.so"), dir.join(SONAME)).unwrap();
            compiler.arg("-L").arg(built("")).arg("-ltapline");
            // Such a path comes before Cargo's, which could lead to another build of the library.
            compiler.arg("-Wl,--disable-new-dtags,-rpath,$ORIGIN");
        }
        Link::Static => {
            compiler
                .arg("-xnone")
                .arg(built("libtapline.a"))
                .args(["-ldl", "-lm"]);
        }
    }
    run(&mut compiler);
    program
}

fn through_dlopen() -> String {
    let mut text = String::new();
    let mut names = String::from("#define FUNCTION_NAMES");
    for (index, name) in declared_functions().into_iter().enumerate() {
        writeln!(
            text,
            "#define {name} ((__typeof__({name}) *)functions[{index}])"
        )
        .unwrap();
        write!(names, " \"{name}\",").unwrap();
    }
    text + &names + "\n"
}

/// Returns the standard output. The command must succeed, with nothing on standard error.
pub fn run(command: &mut Command) -> String {
    let output = command.output();
    let output =
        output.unwrap_or_else(|error| panic!("{command:?}: {error} (make test installs it)"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && errors.is_empty(),
        "{command:?}\n{}\n{errors}",
        output.status
    );
    String::from_utf8(output.stdout).unwrap()
}
