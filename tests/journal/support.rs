//! What all of these tests share.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tapline::*;
use tempfile::TempDir;

pub fn options(durability: Durability) -> Options {
    Options {
        durability,
        create: true,
        busy_timeout: Some(Duration::from_millis(50)),
        ..Options::default()
    }
}

pub fn raw_table(number: u32) -> Table {
    Table {
        number,
        name: format!("file{number}"),
        layout: Layout::Fdt {
            fdt: "1,AA,0,A,LB".into(),
            ddm: None,
        },
        attributes: Vec::new(),
    }
}

pub struct Scratch {
    pub journal: Journal,
    pub table: Definition,
    pub folder: TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        Self::with(&options(Durability::NoSync))
    }

    pub fn with(options: &Options) -> Self {
        Self::open(tempfile::tempdir().unwrap(), options)
    }

    pub fn open(folder: TempDir, options: &Options) -> Self {
        let journal = Journal::open(&folder, options).unwrap();
        let table = journal.store(&raw_table(1)).unwrap();
        Self {
            journal,
            table,
            folder,
        }
    }

    /// A copy is recovered when it is opened, as after a reboot.
    pub fn copy(&self) -> TempDir {
        let copy = tempfile::tempdir().unwrap();
        copy_folder(self.folder.path(), copy.path());
        copy
    }

    pub fn rebooted(&self) -> Self {
        Self::open(self.copy(), &options(Durability::NoSync))
    }

    pub fn begin(&self, isn: u64, bytes: usize) -> Result<Writer> {
        let mut writer = self.journal.writer()?;
        writer.insert(self.table, isn, &record(isn, bytes))?;
        Ok(writer)
    }

    pub fn commit(&self, isn: u64, bytes: usize) -> Result<()> {
        self.begin(isn, bytes)?.et(0)
    }

    /// A prepared transaction that inserts its token as the ISN.
    pub fn prepare(&self, token: u64, previous_token: u64) -> Writer {
        let mut writer = self.begin(token, 20).unwrap();
        writer.prepare(token, previous_token).unwrap();
        writer
    }

    pub fn seen(&self) -> Vec<Seen> {
        seen(&mut self.journal.read_from_start().unwrap()).unwrap()
    }

    pub fn segment(&self, number: u32) -> PathBuf {
        segment(self.folder.path(), number)
    }

    pub fn bytes(&self) -> u64 {
        bytes_in(self.folder.path())
    }
}

pub fn bytes_in(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).unwrap();
    files
        .filter_map(|file| Some(file.ok()?.metadata().ok()?.len()))
        .sum()
}

pub fn segment(folder: &Path, number: u32) -> PathBuf {
    folder.join(format!("{number:010}.segment"))
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap() {
        let file = file.unwrap();
        if file.file_type().unwrap().is_dir() {
            copy_folder(&file.path(), &to.join(file.file_name()));
        } else if let Err(error) = fs::copy(file.path(), to.join(file.file_name())) {
            assert_eq!(file.path().extension().unwrap(), "draft", "{error}");
        }
    }
}

/// No byte is zero, so that a lost sector always shows.
pub fn record(isn: u64, bytes: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251)
        .map(|index| ((isn % 251 + index) % 251 + 1) as u8)
        .collect();
    let mut record = period.repeat(bytes / 251 + 1);
    record.truncate(bytes);
    record
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen {
    /// The ISNs that a transaction inserted.
    Commit(Vec<u64>),
    Gap(GapCause),
}

pub fn commit(isn: u64) -> Seen {
    Seen::Commit(vec![isn])
}

pub fn seen(reader: &mut Reader) -> Result<Vec<Seen>> {
    Ok(seen_at(reader)?.into_iter().map(|(seen, _)| seen).collect())
}

/// Also checks that every record is the one that [`record`] makes.
pub fn seen_at(reader: &mut Reader) -> Result<Vec<(Seen, Position)>> {
    let (mut seen, mut isns) = (Vec::new(), Vec::new());
    while let Some(event) = reader.next()? {
        match event {
            Event::Begin(_) => assert!(isns.is_empty()),
            Event::Change(Change {
                isn,
                after: Some(after),
                ..
            }) => {
                assert!(
                    after == record(isn, after.len()),
                    "record {isn} has changed"
                );
                isns.push(isn);
            }
            Event::Change(_) => {}
            Event::End(position) => seen.push((Seen::Commit(std::mem::take(&mut isns)), position)),
            Event::Gap(gap) => seen.push((Seen::Gap(gap.cause), gap.position)),
        }
    }
    assert!(isns.is_empty(), "the reader paused inside a transaction");
    Ok(seen)
}

#[track_caller]
pub fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("the call should have failed").kind()
}

/// The segment and the byte.
pub fn place(position: Position) -> (u32, u64) {
    let text = position.to_string();
    let parts: Vec<&str> = text.split(':').collect();
    (parts[1].parse().unwrap(), parts[2].parse().unwrap())
}

/// `SEED=n` repeats one round; `make torture` runs ten times as many.
pub fn seeds(rounds: u64) -> std::ops::Range<u64> {
    match std::env::var("SEED") {
        Ok(seed) => seed.parse().map(|seed: u64| seed..seed + 1).unwrap(),
        Err(_) if std::env::var_os("TAPLINE_TORTURE").is_some() => 0..10 * rounds,
        Err(_) => 0..rounds,
    }
}

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(0x5851_f42d_4c95_7f2d)
            .wrapping_add(0x1405_7b7e_f767_814f);
        (((self.0 >> 32) * bound as u64) >> 32) as usize
    }

    pub fn one_in(&mut self, cases: usize) -> bool {
        self.below(cases) == 0
    }
}
