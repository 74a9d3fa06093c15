//! Series of readings, none of which may grow.

use std::collections::BTreeMap;
use std::path::Path;

use tapline_benches::Usage;

/// A steady leak would double the figure from the second quarter to the last.
const GROWTH: f64 = 1.15;

#[derive(Default)]
pub struct Gauges(BTreeMap<String, Vec<f64>>);

impl Gauges {
    pub fn add(&mut self, name: &str, reading: f64) {
        self.0.entry(name.to_owned()).or_default().push(reading);
    }

    pub fn add_process(&mut self, name: &str, process: u32) {
        let usage = Usage::of(process).unwrap_or_else(|| panic!("{name} has ended"));
        self.add(&format!("{name}, private MB"), usage.private_bytes / 1e6);
        self.add(&format!("{name}, open files"), usage.open_files);
        self.add(&format!("{name}, threads"), usage.threads);
    }

    pub fn add_folder(&mut self, name: &str, folder: &Path) {
        self.add(&format!("{name}, MB"), bytes_in(folder) as f64 / 1e6);
    }

    /// Goes by the median of each quarter of a series, since outages make peaks.
    pub fn print_and_judge(&self) -> bool {
        println!("{:<44}{:>32}{:>8}", "", "median of each quarter", "peak");
        let mut is_flat = true;
        for (name, readings) in &self.0 {
            let quarter = |at: usize| {
                let mut part =
                    readings[readings.len() * at / 4..readings.len() * (at + 1) / 4].to_vec();
                part.sort_by(f64::total_cmp);
                part[part.len() / 2]
            };
            let medians = [0, 1, 2, 3].map(quarter);
            let grows = medians[3] > GROWTH * medians[0].max(medians[1]) + 1.0;
            let peak = readings.iter().copied().fold(0.0, f64::max);
            let medians = String::from_iter(medians.map(|it| format!("{it:>8.1}")));
            println!(
                "{name:<44}{medians}{peak:>8.1}{}",
                if grows { "  GROWS" } else { "" }
            );
            is_flat &= !grows;
        }
        is_flat
    }
}

fn bytes_in(folder: &Path) -> u64 {
    let entries = folder.read_dir().expect("list a folder").flatten();
    let bytes = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(it) if it.is_dir() => bytes_in(&entry.path()),
        Ok(it) => it.len(),
        // It has just been pruned.
        Err(_) => 0,
    };
    entries.map(bytes).sum()
}
