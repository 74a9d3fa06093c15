//! Reading a whole journal for nothing but its soundness.

use crate::{ErrorKind, Event, Journal, Layout, Result, Values};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    /// Those that hold a committed transaction or a gap. The others are checked too.
    pub frames: u64,
    pub transactions: u64,
    pub gaps: u64,
    /// Of records and rows.
    pub bytes: u64,
}

const REPORT_EVERY_BYTES: u64 = 1 << 20;

impl Journal {
    /// Checks every frame, piece and definition up to the present end, telling `progress` the
    /// bytes done. Damage is an error that names the segment and the byte.
    pub fn check(&self, mut progress: impl FnMut(u64)) -> Result<Checked> {
        self.tables()?;
        let (end, mut checked) = (self.core.control.tail(), Checked::default());
        loop {
            match self.check_until(end, &mut checked, &mut progress) {
                // A consumer has released what was next.
                Err(error) if error.kind() == ErrorKind::Lost => {}
                done => return done.map(|()| checked),
            }
        }
    }

    fn check_until(
        &self,
        end: crate::position::Offset,
        checked: &mut Checked,
        progress: &mut impl FnMut(u64),
    ) -> Result<()> {
        let mut reader = self.read_from_start()?;
        reader.is_checking = true;
        let mut reported = checked.bytes;
        while reader.cursor.next < end {
            match reader.next()? {
                None => break,
                Some(Event::Begin(_)) => {}
                Some(Event::Change(change)) => {
                    for image in [change.before, change.after].into_iter().flatten() {
                        checked.bytes += image.len() as u64;
                        if let Layout::Typed(_) = change.table.layout {
                            Values::new(image).try_for_each(|value| value.map(drop))?;
                        }
                    }
                }
                Some(Event::End(_)) => checked.transactions += 1,
                Some(Event::Gap(_)) => checked.gaps += 1,
            }
            checked.frames = checked.transactions + checked.gaps;
            if checked.bytes - reported >= REPORT_EVERY_BYTES {
                reported = checked.bytes;
                progress(reported);
            }
        }
        Ok(())
    }
}
