//! All access to mapped memory.
//!
//! Other processes write to the same pages, so no reference covers a whole mapping. What makes
//! the rest sound is the journal's protocol:
//!
//! - Bytes at and after the tail are touched only by the holder of the append lock.
//! - Bytes before the tail never change, except outcome words, which are read as atomics and
//!   lie outside every slice.
//! - The control file is nothing but atomics.
//! - A file is allocated before it is mapped, and never shrinks.
//!
//! A program that edits or truncates a journal's files from outside breaks these rules.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};

use super::fork::Birth;
use crate::control::Control;

/// A mapping that forked children do not inherit. Check for a fork before using it.
pub struct Mapping {
    raw: ManuallyDrop<MmapRaw>,
    birth: Birth,
}

impl Mapping {
    pub fn writable(file: &File, length: usize) -> io::Result<Self> {
        Self::withheld(MmapOptions::new().len(length).map_raw(file)?)
    }

    pub fn read_only(file: &File, length: usize) -> io::Result<Self> {
        Self::withheld(MmapOptions::new().len(length).map_raw_read_only(file)?)
    }

    fn withheld(raw: MmapRaw) -> io::Result<Self> {
        raw.advise(Advice::DontFork)?;
        Ok(Self {
            raw: ManuallyDrop::new(raw),
            birth: Birth::here(),
        })
    }

    pub fn len(&self) -> usize {
        self.raw.len()
    }

    /// Advice only changes speed, so a kernel that does not know it is no error.
    pub fn advise(&self, advice: Advice, start: usize, length: usize) {
        let _ = self.raw.advise_range(advice, start, length);
    }

    /// Lets this process's memory do without the first `length` bytes, until they are read again.
    pub fn release(&self, length: usize) {
        let (advice, length) = (UncheckedAdvice::DontNeed, length.min(self.len()));
        // SAFETY: The mapping is a shared one of a file, so no byte changes.
        let _ = unsafe { self.raw.unchecked_advise_range(advice, 0, length) };
    }

    #[inline]
    fn pointer(&self, start: usize, length: usize) -> Option<*mut u8> {
        let fits = start.checked_add(length)? <= self.raw.len();
        fits.then(|| self.raw.as_mut_ptr().wrapping_add(start))
    }

    #[inline]
    pub fn bytes(&self, start: usize, length: usize) -> Option<&[u8]> {
        let pointer = self.pointer(start, length)?;
        // SAFETY: The range is mapped, and by the rules above nobody is writing to it.
        Some(unsafe { std::slice::from_raw_parts(pointer, length) })
    }

    #[inline]
    pub fn write(&self, start: usize, bytes: &[u8]) {
        let pointer = self.pointer(start, bytes.len()).expect("room was made");
        // SAFETY: The range is mapped, and by the rules above nobody else is using it.
        unsafe { pointer.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    #[inline]
    pub fn word(&self, start: usize) -> Option<&AtomicU64> {
        let pointer = self.pointer(start, 8).filter(|_| start.is_multiple_of(8))?;
        // SAFETY: The word is mapped and aligned, and no slice covers it.
        Some(unsafe { AtomicU64::from_ptr(pointer.cast()) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a child these addresses are free, and may hold something else by now.
        if !self.birth.is_inherited() {
            // SAFETY: `raw` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.raw) };
        }
    }
}

/// The control file, which must be at least as long as [`Control`].
pub struct ControlMapping(MmapRaw);

impl ControlMapping {
    pub fn new(file: &File) -> io::Result<Self> {
        let raw = MmapOptions::new().len(size_of::<Control>()).map_raw(file)?;
        // Read-ahead would make large folios, which are written back whole.
        raw.advise(Advice::Random)?;
        Ok(Self(raw))
    }
}

impl Deref for ControlMapping {
    type Target = Control;

    #[inline]
    fn deref(&self) -> &Control {
        // SAFETY: The mapping is page-aligned and long enough, and `Control` holds only atomic
        // integers, for which any bytes are valid.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
