//! What a running controller shows, and to whom.

mod access;
mod alerts;
mod page;
mod status;

use crate::support::Scratch;

/// Markup, a terminal's escape, a forged line, a label's quotes, and text that runs backwards.
const AWKWARD: &str = "<img src=x>\u{1b}[2J\n'\\\u{202e}\"";
const AWKWARD_SHOWN: &str = r#"<img src=x>\u{1b}[2J\n'\\u{202e}""#;

/// A captured `shop.db` with `item`, a table named [`AWKWARD`], and so many more.
fn shop_with(more: usize) -> Scratch {
    let names = ["item".to_owned(), AWKWARD.replace('"', "\"\"")].into_iter();
    let tables = names.chain((0..more).map(|number| format!("t{number:03}")));
    let sql = tables.map(|name| format!("CREATE TABLE \"{name}\"(id INTEGER PRIMARY KEY, name);"));
    Scratch::captured(&format!(
        "PRAGMA journal_mode = WAL; BEGIN; {} INSERT INTO item VALUES (1, 'anvil'); COMMIT",
        String::from_iter(sql)
    ))
}

fn state_file(scratch: &Scratch, name: &str) -> String {
    let path = scratch.path("tapline.toml.state").join(name);
    std::fs::read_to_string(path).unwrap().trim().to_owned()
}
