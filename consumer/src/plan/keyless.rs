//! Gathers the inserts into a table without a key, which its other changes would cut into small sets.
//!
//! An insert is put off until a change needs its row. It never goes ahead, since the target's table
//! may have a unique index in which an earlier delete makes room.

use foldhash::HashSet;

use super::collapse::head;
use crate::changes::Entry;
use crate::{Action, Changes, Row};

#[derive(Default)]
pub(super) struct Keyless {
    inserts: Vec<Entry>,
    /// Of the first so many of those. Two that collide only make a set smaller.
    digests: HashSet<u64>,
    digested: usize,
}

impl Keyless {
    /// Appends `entries` in an order that has the same effect.
    pub fn gather_inserts(&mut self, entries: &[Entry], changes: &Changes, out: &mut Vec<Entry>) {
        for &entry in entries {
            if entry.action == Action::Insert {
                self.inserts.push(entry);
                continue;
            }
            let new = self.inserts[self.digested..].iter();
            self.digests.extend(new.map(|it| digest(changes, it.row)));
            self.digested = self.inserts.len();
            if self.digests.contains(&digest(changes, entry.old)) {
                self.release(out);
            }
            out.push(entry);
        }
        self.release(out);
    }

    fn release(&mut self, out: &mut Vec<Entry>) {
        out.append(&mut self.inserts);
        // To clear it would take as long as it has ever been large.
        (self.digests, self.digested) = Default::default();
    }
}

fn digest(changes: &Changes, row: Row) -> u64 {
    let heads = (0..row.columns()).map(|column| head(changes.get(row, column)));
    heads.fold(0, |digest, head| {
        digest.rotate_left(7).wrapping_mul(31) ^ head
    })
}
