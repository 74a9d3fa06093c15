//! The control file, which every handle maps.
//!
//! Its sectors reach the disk at any time and in any order. So what must outlast a power cut is
//! true at every moment and shares a sector with whatever it must agree with. The rest is
//! rebuilt from the frames.

pub mod protocol;

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use bincode::{Decode, Encode};

use crate::error::{During, fail};
use crate::limits::{MAX_CONSUMER_NAME, MAX_CONSUMERS, MAX_PREPARED};
use crate::position::Offset;
use crate::{Error, ErrorKind, JournalId, Position, Result};
use protocol::Protocol;

/// What `protocol` is built on. The loom test has a module of this name too.
mod atomic {
    pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

    /// Marks where `SeqCst` matters. Loom does not model it, and needs a fence there.
    #[inline(always)]
    pub fn sequentially_consistent() {}
}

pub const FORMAT: u32 = 1;
const MAGIC: [u8; 8] = *b"tapline\n";
const SECTOR_BYTES: usize = 512;

#[repr(C)]
pub struct Control {
    _identity: [AtomicU64; SECTOR_BYTES / 8],
    pub lasting: Lasting,
    pub live: Live,
    pub consumers: [ConsumerSlot; MAX_CONSUMERS],
    pub prepared: [PreparedSlot; MAX_PREPARED],
}

const _: () = {
    assert!(cfg!(target_endian = "little"));
    assert!(offset_of!(Control, live) == 2 * SECTOR_BYTES);
    assert!(offset_of!(Control, consumers) == 3 * SECTOR_BYTES);
    assert!(size_of::<Rare>() == 128);
    assert!(size_of::<ConsumerSlot>() == SECTOR_BYTES);
};

/// What is believed after a power cut.
#[repr(C, align(512))]
pub struct Lasting {
    /// Everything before this is on disk.
    pub synced: OffsetWord,
    /// The errno of a failed sync, until recovery.
    pub failed: Word,
    pub highest_epoch: Word,
    /// The oldest segment that is kept.
    pub first_segment: Word,
    /// See `journal::vouch`.
    pub unvouched: Word,
    /// Zero for the default.
    pub size_limit: Word,
    pub when_full: Word,
    /// The source's and the journal's token when the source was last found rewound.
    pub rewind: [Word; 2],
    pub first_token: Word,
    pub highest_token: Word,
    pub definitions: Word,
    /// Some host has said that it can give an initial state.
    pub scannable: Word,
}

/// What is believed only in the boot, and in the very file, that wrote it.
#[repr(C, align(512))]
pub struct Live {
    // An append writes to this first cache line only.
    pub protocol: Protocol,
    pub last_frame: OffsetWord,
    pub last_checksum: Word,
    /// The token of the last commit, and the frame that it came from.
    pub last_token: Word,
    pub last_token_at: OffsetWord,
    /// Prepared slots from here on are free.
    pub slots_used: Word,
    pub epoch: Word,
    pub rare: Rare,
    pub group: Group,
    pub lease: Lease,
}

#[repr(C, align(128))]
pub struct Rare {
    /// A hash of the boot and of this file's inode; zero during recovery.
    pub incarnation: AtomicU64,
    pub last_handle: AtomicU64,
    /// Grows whenever a table's current definition changes.
    pub catalog_version: AtomicU64,
    /// How many have stored definitions whose names may not be on disk yet.
    pub definitions_unsynced: AtomicU64,
    pub segment_bytes: Word,
    pub segment_opened_micros: Word,
    pub next_segment_bytes: Word,
    /// Bytes of pieces whose frames are in the current segment.
    pub attached_bytes: Word,
    /// About the size of the folder. It is counted again before anything is refused.
    pub used_bytes: AtomicU64,
    /// The last frame with pieces, and the last one whose writer did not sync them.
    pub last_pieces: OffsetWord,
    pub last_unsynced_pieces: OffsetWord,
    pub last_order: AtomicU64,
    /// The handle that last offered to take orders.
    pub order_taker: Word,
    /// What hosts sleep on for an order, and consumers for an answer.
    pub order_bell: AtomicU32,
    pub answer_bell: AtomicU32,
    /// Space has been refused, and none has been granted or given back since.
    pub is_full: Word,
}

/// Group commit.
#[repr(C, align(128))]
pub struct Group {
    pub round: AtomicU32,
    /// Durable frames appended so far, and how many of them the last sync covered.
    pub appended: Word,
    pub covered: Word,
    /// How many writers took part in the last round, or came during it.
    pub company: Word,
    pub last_durable: OffsetWord,
}

/// See `journal::throttle`.
#[repr(C, align(128))]
pub struct Lease {
    /// A handle, or zero.
    pub holder: AtomicU64,
    pub until_micros: Word,
    pub size_limit: Word,
}

#[repr(C, align(512))]
pub struct ConsumerSlot {
    /// Free if zero; else see `journal::consumers`.
    pub state: Word,
    /// The oldest segment that the consumer needs.
    pub segment: Word,
    pub owner: AtomicU64,
    /// See [`Subscription::witness`](crate::Subscription::witness).
    pub witnessed: Word,
    pub name_bytes: Word,
    pub name: [Word; MAX_CONSUMER_NAME / 8],
    /// The epoch, offset and checksum last acknowledged. Only figures rest on them.
    pub acknowledged: [Word; 3],
}

/// A transaction that is prepared, and whose outcome is not yet in its frame.
#[repr(C)]
pub struct PreparedSlot {
    /// Free if zero; else see `journal::doubt`.
    pub state: Word,
    pub owner: Word,
    /// Equals `frame` once the owner has given up on deciding it.
    pub abandoned: AtomicU64,
    pub token: Word,
    pub previous_token: Word,
    pub frame: OffsetWord,
    pub outcome: OffsetWord,
    /// The position of the frame before.
    pub before_epoch: Word,
    pub before_frame: OffsetWord,
    pub before_checksum: Word,
}

/// A word whose stores become visible in the order in which they were made, which is what lets
/// the next holder of the lock finish a dead one's work.
#[repr(transparent)]
pub struct Word(pub AtomicU64);

impl Word {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Release);
    }
}

#[repr(transparent)]
pub struct OffsetWord(pub AtomicU64);

impl OffsetWord {
    #[inline]
    pub fn get(&self) -> Offset {
        Offset(self.0.load(Acquire))
    }

    #[inline]
    pub fn set(&self, offset: Offset) {
        self.0.store(offset.0, Release);
    }
}

impl Control {
    #[inline]
    pub fn tail(&self) -> Offset {
        Offset(self.live.protocol.tail())
    }

    pub fn first_segment(&self) -> u32 {
        self.stored_first_segment().unwrap_or(1)
    }

    /// `None` in a new or damaged file. Files are deleted on this word, so it carries a check.
    pub fn stored_first_segment(&self) -> Option<u32> {
        let word = self.lasting.first_segment.get();
        ((word >> 32) as u32 == !(word as u32)).then_some(word as u32)
    }

    pub fn set_first_segment(&self, number: u32) {
        self.lasting
            .first_segment
            .set(u64::from(!number) << 32 | u64::from(number));
    }

    /// Exact only under the append lock.
    pub fn last_position(&self) -> Position {
        Position {
            epoch: self.live.epoch.get(),
            offset: self.live.last_frame.get(),
            checksum: self.live.last_checksum.get() as u32,
        }
    }

    pub fn new_handle(&self) -> u64 {
        self.live.rare.last_handle.fetch_add(1, Relaxed) + 1
    }
}

/// The first sector, which never changes: the magic, the format, this record and a CRC-32.
#[derive(Encode, Decode)]
pub struct Identity {
    id: u128,
}

impl Identity {
    pub fn new(id: JournalId) -> Self {
        Self { id: id.0 }
    }

    pub fn id(&self) -> JournalId {
        JournalId(self.id)
    }

    pub fn to_sector(&self) -> Vec<u8> {
        let mut sector = [&MAGIC[..], &FORMAT.to_le_bytes()].concat();
        bincode::encode_into_std_write(self, &mut sector, bincode::config::legacy())
            .expect("a vector takes any record");
        sector.resize(SECTOR_BYTES - 4, 0);
        sector.extend(crc32fast::hash(&sector).to_le_bytes());
        sector
    }

    pub fn read(file: &File, path: &Path, file_bytes: u64) -> Result<Self> {
        let mut sector = [0; SECTOR_BYTES];
        file.read_at(&mut sector, 0).during("read", path)?;
        let name = path.display();
        let Some((format, record)) = sector
            .strip_prefix(&MAGIC)
            .and_then(<[u8]>::split_first_chunk)
        else {
            fail!(
                NotAJournal,
                "{name} is not the control file of a tapline journal"
            );
        };
        let format = u32::from_le_bytes(*format);
        if format > FORMAT {
            fail!(
                Version,
                "{name} has journal format {format}, and this tapline reads up to {FORMAT}: upgrade it"
            );
        }
        match bincode::decode_from_slice::<Self, _>(record, bincode::config::legacy()) {
            Ok((identity, _))
                if identity.to_sector() == sector && file_bytes >= size_of::<Control>() as u64 =>
            {
                Ok(identity)
            }
            _ => Err(damaged(path)),
        }
    }
}

pub fn damaged(path: &Path) -> Error {
    let message = format!(
        "{} is damaged: delete the journal's folder and reload",
        path.display()
    );
    Error::new(ErrorKind::Damaged, message)
}
