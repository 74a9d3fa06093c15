//! A model of the disk under a journal, from which the images that a power cut could leave are
//! built. It learns what is safe by standing in for `fsync` and `fdatasync` in this program.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsString, c_int};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use crate::support::Random;

const SECTOR_BYTES: usize = 512;
const FOLDERS: [&str; 2] = ["", "tables"];

type Hook = Box<dyn FnMut(&mut Disk) -> bool + Send>;
type Names = BTreeMap<OsString, u64>;

static WATCHED: Mutex<Vec<(PathBuf, Watch)>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
extern "C" fn fsync(fd: c_int) -> c_int {
    fdatasync(fd)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(fd: c_int) -> c_int {
    let link = format!("/proc/self/fd/{fd}");
    let path = fs::read_link(&link).unwrap();
    let watched = WATCHED
        .lock()
        .unwrap()
        .iter()
        .find(|(root, _)| path.starts_with(root))
        .cloned();
    let Some((root, watch)) = watched else {
        // SAFETY: The call takes no pointers.
        return unsafe { libc::syscall(libc::SYS_fsync, fd) } as c_int;
    };
    let (disk, hook) = &mut *watch.0.lock().unwrap();
    disk.look();
    if !hook(disk) {
        // SAFETY: The pointer is to this thread's errno.
        unsafe { *libc::__errno_location() = libc::EIO };
        return -1;
    }
    let metadata = fs::metadata(link).unwrap();
    if metadata.is_dir() {
        let index = usize::from(path != root);
        keep_last(&mut disk.names[index]);
    } else if let Some((_, versions)) = disk.files.get_mut(&metadata.ino()) {
        keep_last(versions);
    }
    0
}

fn keep_last<T>(versions: &mut Vec<T>) {
    versions.drain(..versions.len() - 1);
}

/// For each file and folder, what was last synced and what it has held since.
pub struct Disk {
    root: PathBuf,
    names: [Vec<Names>; 2],
    files: BTreeMap<u64, (File, Vec<Vec<u8>>)>,
}

impl Disk {
    /// Records what the kernel could write out now.
    pub fn look(&mut self) {
        for (folder, versions) in FOLDERS.iter().zip(&mut self.names) {
            let mut names = Names::new();
            for entry in fs::read_dir(self.root.join(folder))
                .into_iter()
                .flatten()
                .flatten()
            {
                // Kept open, so that its inode number is not used again.
                let Ok(file) = File::open(entry.path()) else {
                    continue;
                };
                let metadata = file.metadata().unwrap();
                if metadata.is_file() {
                    names.insert(entry.file_name(), metadata.ino());
                    self.files
                        .entry(metadata.ino())
                        .or_insert((file, vec![Vec::new()]));
                }
            }
            if versions.last() != Some(&names) {
                versions.push(names);
            }
        }
        let named: BTreeSet<u64> = self
            .names
            .iter()
            .flatten()
            .flat_map(|names| names.values().copied())
            .collect();
        self.files.retain(|inode, _| named.contains(inode));
        for (file, versions) in self.files.values_mut() {
            let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
            file.read_at(&mut bytes, 0).unwrap();
            if versions.last() != Some(&bytes) {
                versions.push(bytes);
            }
        }
    }

    /// Every name and every sector is taken from any moment since its last sync.
    pub fn image(&self, random: &mut Random) -> TempDir {
        let image = tempfile::tempdir().unwrap();
        // Losing one sector in many gets further into the unsynced part than losing half.
        let odds = [1, 2, 50, 5000][random.below(4)];
        let mut pick = |count: usize| {
            if random.one_in(odds) {
                random.below(count)
            } else {
                count - 1
            }
        };
        for (folder, versions) in FOLDERS.iter().zip(&self.names) {
            for name in versions
                .iter()
                .flat_map(Names::keys)
                .collect::<BTreeSet<_>>()
            {
                let Some(inode) = versions[pick(versions.len())].get(name) else {
                    continue;
                };
                let contents = &self.files[inode].1;
                let mut bytes = vec![0; contents[pick(contents.len())].len()];
                for (index, sector) in bytes.chunks_mut(SECTOR_BYTES).enumerate() {
                    let source = contents[pick(contents.len())]
                        .get(index * SECTOR_BYTES..)
                        .unwrap_or_default();
                    let length = sector.len().min(source.len());
                    sector[..length].copy_from_slice(&source[..length]);
                }
                fs::create_dir_all(image.path().join(folder)).unwrap();
                fs::write(image.path().join(folder).join(name), bytes).unwrap();
            }
        }
        image
    }
}

#[derive(Clone)]
pub struct Watch(Arc<Mutex<(Disk, Hook)>>);

impl Watch {
    /// What is in the folder now counts as synced. `before_sync` says whether a sync succeeds.
    pub fn start(root: &Path, before_sync: impl FnMut(&mut Disk) -> bool + Send + 'static) -> Self {
        let root = root.canonicalize().unwrap();
        let mut disk = Disk {
            root: root.clone(),
            names: Default::default(),
            files: BTreeMap::new(),
        };
        disk.look();
        disk.files
            .values_mut()
            .for_each(|(_, versions)| keep_last(versions));
        let watch = Self(Arc::new(Mutex::new((disk, Box::new(before_sync)))));
        WATCHED.lock().unwrap().push((root, watch.clone()));
        watch
    }

    /// Calls the hook as if a sync were about to happen.
    pub fn pause(&self) {
        let (disk, hook) = &mut *self.0.lock().unwrap();
        disk.look();
        hook(disk);
    }

    pub fn stop(self) {
        WATCHED
            .lock()
            .unwrap()
            .retain(|(_, watch)| !Arc::ptr_eq(&watch.0, &self.0));
    }
}

/// Folders that are on a large disk with only so many bytes left for them.
pub static CROWDED: Mutex<Vec<(PathBuf, u64)>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
extern "C" fn fstatvfs(fd: c_int, facts: &mut libc::statvfs) -> c_int {
    let link = format!("/proc/self/fd/{fd}\0");
    // SAFETY: The path ends in a zero byte, and both pointers are valid for the call.
    let status = unsafe { libc::statvfs(link.as_ptr().cast(), facts) };
    let path = fs::read_link(link.trim_end_matches('\0')).unwrap();
    if let Some((root, room)) = CROWDED
        .lock()
        .unwrap()
        .iter()
        .find(|(root, _)| path.starts_with(root))
    {
        facts.f_blocks = (1 << 40) / facts.f_frsize;
        facts.f_bavail = room.saturating_sub(crate::support::bytes_in(root)) / facts.f_frsize;
    }
    status
}
