//! SQLite as a Python program uses it, with few and many tables and columns.

use std::process::{Command, Stdio};

use tapline_benches::{Bench, Figure, Target, built, scratch};

const APPLICATION: &str = include_str!("application.py");

pub fn rows(bench: &mut Bench) {
    for (tables, columns) in [(1, 5), (1, 1_000), (2_000, 5)] {
        let row = format!("python/{tables}x{columns}");
        if !bench.wants(&row) {
            continue;
        }
        let dir = scratch();
        let output = Command::new("/usr/bin/python3")
            .args(["-c", APPLICATION])
            .args([&built("libtapline_sqlite.so"), dir.path()])
            .args([tables, columns].map(|count| count.to_string()))
            .stderr(Stdio::inherit())
            .output()
            .expect("run Python");
        assert!(output.status.success());
        for line in String::from_utf8(output.stdout).unwrap().lines() {
            let mut words = line.split(' ');
            let step = words.next().unwrap();
            let [ours, none, shadow] = ["tapline", "no capture", "shadow table"].map(|name| {
                let seconds: f64 = words.next().unwrap().parse().unwrap();
                Figure::cost(name, seconds * 1e6, "µs")
            });
            let what = format!("{row}: {step}");
            if step != "enable" {
                bench.compare(&what, &ours, &none, Target::None);
            }
            bench.compare(&what, &ours, &shadow, Target::None);
        }
    }
}
