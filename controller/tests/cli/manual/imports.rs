//! Imports run one way between the top-level modules of each crate.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use super::in_project;

type Imports = BTreeMap<String, BTreeSet<String>>;

#[test]
fn no_top_level_modules_import_each_other() {
    for root in [
        "src/lib.rs",
        "hosts/sqlite/src/lib.rs",
        "hosts/postgres/src/lib.rs",
        "consumer/src/lib.rs",
        "controller/src/main.rs",
        "testbed/src/lib.rs",
    ] {
        let mut left = imports(&in_project(root));
        assert!(left.values().any(|used| !used.is_empty()), "{root}");
        // What is left after taking away all that is at the top or at the bottom is in a cycle.
        while let Some(outer) = left.keys().find(|it| is_outer(it, &left)).cloned() {
            left.remove(&outer);
            left.values_mut().for_each(|used| _ = used.remove(&outer));
        }
        assert!(left.is_empty(), "{root}: {left:#?}");
    }
}

fn is_outer(module: &str, imports: &Imports) -> bool {
    imports[module].is_empty() || imports.values().all(|used| !used.contains(module))
}

fn imports(root: &Path) -> Imports {
    let (code, folder) = (code_in(root), root.parent().unwrap());
    let modules = Vec::from_iter(code.split("mod ").skip(1).map(first_word));
    // Each name that `crate::` may be followed by, and the module that has it.
    let mut homes = BTreeMap::from_iter(modules.iter().map(|it| (*it, *it)));
    for statement in code
        .split("use ")
        .skip(1)
        .flat_map(|it| it.split(';').next())
    {
        let home = first_word(statement);
        for name in statement
            .split([',', '{', '}'])
            .filter(|_| modules.contains(&home))
        {
            homes
                .entry(name.rsplit(':').next().unwrap().trim())
                .or_insert(home);
        }
    }
    homes.remove("");
    let imports_of = |module: &&str| {
        let code = code_in(&folder.join(module)) + &code_in(&folder.join(format!("{module}.rs")));
        let names = code.split("crate::").skip(1).flat_map(first_segments);
        let used = names
            .filter_map(|name| homes.get(name))
            .filter(|it| *it != module);
        (module.to_string(), used.map(|it| it.to_string()).collect())
    };
    modules.iter().map(imports_of).collect()
}

/// `a` and `d`, of `{a::{b, c}, d}` and whatever follows it.
fn first_segments(path: &str) -> Vec<&str> {
    let (mut depth, mut names) = (0, vec![first_word(path)]);
    for (at, character) in path.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => names.push(first_word(path[at + 1..].trim_start())),
            _ => {}
        }
    }
    names
}

fn first_word(text: &str) -> &str {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().unwrap()
}

/// Of a file or a whole folder, without comments and tests.
fn code_in(path: &Path) -> String {
    if let Ok(entries) = path.read_dir() {
        let paths = entries.map(|entry| entry.unwrap().path());
        let paths = paths.filter(|it| it.file_stem().unwrap() != "tests");
        return paths.map(|it| code_in(&it)).collect();
    }
    let text = fs::read_to_string(path).unwrap_or_default();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines
        .flat_map(|it| [it.split("//").next().unwrap(), "\n"])
        .collect()
}
