//! The README and the tutorials do what they show, every link leads somewhere, and the
//! code is arranged as `ARCHITECTURE.md` says.

mod imports;
mod links;
mod reader;

use std::fs;
use std::path::{Path, PathBuf};

use tapline_testbed::{Engine, Server};

use reader::Reader;

/// What builds or installs is too slow for a test. Each such command, the file by which CI runs it,
/// and the text there that does.
const RUN_BY_CI: [(&str, &str, &str); 6] = [
    ("make test", ".ci/run", "\nmake test\n"),
    ("make demo", ".ci/run", " make demo\n"),
    ("make", "Makefile", "\ndist: all postgres\n"),
    ("make postgres", "Makefile", "\ndist: all postgres\n"),
    ("sudo make install", "packaging/tests/run", " make install "),
    (
        "sudo make install-postgres",
        "packaging/tests/run",
        " make install-postgres ",
    ),
];

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

struct Block {
    /// The words after the backticks: a language, and for a file its name.
    info: Vec<String>,
    text: String,
}

/// A page's lines outside its fenced blocks, and those blocks.
fn parse(page: &Path) -> (Vec<String>, Vec<Block>) {
    let (mut prose, mut blocks, mut open) = (Vec::new(), Vec::new(), None::<Block>);
    for line in fs::read_to_string(page).unwrap().lines() {
        match (line.trim_start().strip_prefix("```"), &mut open) {
            (Some(info), None) => {
                let info = info.split_whitespace().map(str::to_owned).collect();
                let text = String::new();
                open = Some(Block { info, text });
            }
            (Some(_), Some(_)) => blocks.extend(open.take()),
            (None, Some(block)) => block.text += &format!("{line}\n"),
            (None, None) => prose.push(line.to_owned()),
        }
    }
    assert!(open.is_none(), "{} leaves a block open", page.display());
    (prose, blocks)
}

/// The README and the pages under `docs/` whose names begin with `start`.
fn pages(start: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(in_project("docs")).unwrap();
    let names = all.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names = names.filter(|name| name.starts_with(start) && name.ends_with(".md"));
    let paths = names.map(|name| in_project(&format!("docs/{name}")));
    paths.chain([in_project("README.md")]).collect()
}

#[test]
fn every_command_of_the_readme_and_the_tutorials_prints_what_is_shown() {
    let pages = pages("tutorial-");
    assert!(pages.len() > 3, "{pages:?}");
    std::thread::scope(|scope| {
        for page in &pages {
            scope.spawn(|| follow(page));
        }
    });
}

fn follow(page: &Path) {
    let mut reader = Reader::new();
    for Block { info, text } in parse(page).1 {
        match Vec::from_iter(info.iter().map(String::as_str))[..] {
            ["sh"] => text.lines().for_each(assert_run_by_ci),
            ["console"] => {
                let session = text.strip_prefix("$ ").expect("it begins with a command");
                for step in session.split("\n$ ") {
                    let step = step.replace("\\\n", "");
                    let (command, shown) = step.split_once('\n').unwrap_or((&step, ""));
                    reader.enter(command, shown);
                }
            }
            ["ini", "postgresql.conf"] => reader.server = Some(server_with(&text)),
            [_language, file] => reader.save(file, &text),
            _ => panic!("{}: nothing runs this block:\n{text}", page.display()),
        }
    }
}

fn assert_run_by_ci(line: &str) {
    for command in line.split('#').next().unwrap().split("&&").map(str::trim) {
        let known = RUN_BY_CI.iter().find(|it| it.0 == command);
        let (_, file, text) = known.unwrap_or_else(|| panic!("nothing runs {command:?}"));
        let script = fs::read_to_string(in_project(file)).unwrap();
        assert!(script.contains(text), "{file} no longer runs {command:?}");
    }
}

/// The testbed installs the module, and so has some of the settings already.
fn server_with(settings: &str) -> Server {
    let settings = Vec::from_iter(settings.lines().map(|line| {
        let (name, value) = line.split_once(" = ").expect("it is a setting");
        (name, value.trim_matches('\''))
    }));
    let builder = Server::builder(Engine::Postgres);
    let builder = (settings.iter()).fold(builder, |it, (name, value)| it.set(name, value));
    let server = builder.start_host();
    for (name, value) in settings {
        assert_eq!(server.session().value(&format!("SHOW {name}")), value);
    }
    server
}
