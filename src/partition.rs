//! Files that hold parts of one table. Readers see them all as their primary.
//!
//! The definition of each member names the primary and lists all members, so that a reader needs
//! no other definition, and a change of membership is a change of definition.

use std::sync::Arc;

use crate::error::fail;
use crate::limits::MAX_PARTITIONS;
use crate::{Journal, Result, Table, cited};

const PRIMARY: &str = "partition.primary";
const LOCAL: &str = "partition.local.";
const REMOTE: &str = "partition.remote.";
/// A reader gives the partition's number in the bits of the ISN above these.
const ISN_BITS: u32 = 48;
/// With more, no ISN would be left to stand for one that is too high.
const MAX_NUMBER: u32 = u16::MAX as u32 - 1;

/// One file of a partitioned table. The primary is one too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub number: u32,
    pub name: String,
    /// It lies in another database, so its changes are not in this journal.
    pub is_remote: bool,
}

impl Partition {
    /// The highest ISN that a partition can have.
    pub const MAX_ISN: u64 = (1 << ISN_BITS) - 1;

    /// What tells a record from those of all partitions. Readers give it in place of the ISN.
    #[inline]
    pub fn join(number: u32, isn: u64) -> u64 {
        match isn <= Self::MAX_ISN {
            true => u64::from(number) << ISN_BITS | isn,
            false => u64::MAX,
        }
    }

    /// The partition's number and the ISN, unless that was above [`Self::MAX_ISN`].
    #[inline]
    pub fn split(joined: u64) -> Option<(u32, u64)> {
        (joined != u64::MAX).then_some(((joined >> ISN_BITS) as u32, joined & Self::MAX_ISN))
    }
}

impl Table {
    /// The number of its primary, if it is a partition or the primary itself.
    pub fn primary(&self) -> Option<u32> {
        self.attribute(PRIMARY)?.parse().ok()
    }

    /// All files of the partitioned table that it belongs to, by number.
    pub fn partitions(&self) -> impl Iterator<Item = Partition> {
        self.attributes.iter().filter_map(|(key, name)| {
            let (local, remote) = (key.strip_prefix(LOCAL), key.strip_prefix(REMOTE));
            Some(Partition {
                number: local.or(remote)?.parse().ok()?,
                name: name.clone(),
                is_remote: remote.is_some(),
            })
        })
    }

    /// A partition's definition as readers give it.
    pub fn as_primary(&self) -> Option<Self> {
        let number = self.primary()?;
        Some(Self {
            number,
            name: self.partitions().find(|it| it.number == number)?.name,
            ..self.clone()
        })
    }

    fn as_partition(&self, is_remote: bool) -> Partition {
        Partition {
            number: self.number,
            name: self.name.clone(),
            is_remote,
        }
    }

    fn among(&self, primary: Option<u32>, partitions: &[Partition]) -> Self {
        let mut table = self.clone();
        (table.attributes).retain(|(key, _)| !key.starts_with("partition."));
        (table.attributes).extend(primary.map(|number| (PRIMARY.into(), number.to_string())));
        table.attributes.extend(partitions.iter().map(|it| {
            let place = if it.is_remote { REMOTE } else { LOCAL };
            (format!("{place}{}", it.number), it.name.clone())
        }));
        table
    }

    /// Whether the records of both read alike.
    pub fn is_laid_out_as(&self, other: &Self) -> bool {
        self.layout == other.layout
            && self.among(None, &[]).attributes == other.among(None, &[]).attributes
    }
}

impl Journal {
    /// Defines a table as a partition of `primary`, which must have been defined as its own.
    /// With `None` it is no partition, though it may have been one.
    pub fn define_file(&self, table: &Table, primary: Option<u32>, is_remote: bool) -> Result<()> {
        let (number, name) = (table.number, &table.name);
        if is_remote && primary.is_none_or(|primary| primary == number) {
            fail!(Invalid, "only a secondary partition can be remote");
        }
        if self.is_in_place(table, primary, is_remote)? {
            return Ok(());
        }
        // One that cannot be read is replaced.
        let current = self.core.current_definition(number).ok().flatten();
        let current = current.and_then(|it| self.core.load_definition(it.id).ok());
        let former = (current.and_then(|it| it.primary())).filter(|&it| Some(it) != primary);
        let left = former.map_or(Ok(Vec::new()), |it| self.members_beside(number, it))?;
        if former == Some(number)
            && let Some(member) = left.first()
        {
            let member = &member.name;
            fail!(
                Definition,
                "table {} must stay a primary while {} is its partition",
                cited(name),
                cited(member)
            );
        }
        match primary {
            Some(primary) => self.join(table, primary, is_remote)?,
            None => self.define(table)?,
        }
        self.define_members(&left, former, &listed(&left))
    }

    /// Whether it is defined so already. A primary is not taken at its word: defining it brings
    /// all members into line, which a crash may have kept from hearing of a change.
    fn is_in_place(&self, table: &Table, primary: Option<u32>, is_remote: bool) -> Result<bool> {
        let Some(number) = primary else {
            return self.is_current(table);
        };
        let head = (number != table.number).then(|| self.table(number).ok().flatten());
        let Some(head) = head.flatten().filter(|it| it.primary() == primary) else {
            return Ok(false);
        };
        let partitions = Vec::from_iter(head.partitions());
        Ok(partitions.contains(&table.as_partition(is_remote))
            && table.is_laid_out_as(&head)
            && self.is_current(&table.among(primary, &partitions))?)
    }

    fn define_members(
        &self,
        members: &[Arc<Table>],
        primary: Option<u32>,
        partitions: &[Partition],
    ) -> Result<()> {
        self.define_all(&Vec::from_iter(
            members.iter().map(|it| it.among(primary, partitions)),
        ))
    }

    fn join(&self, table: &Table, primary: u32, is_remote: bool) -> Result<()> {
        let (number, name) = (table.number, &table.name);
        if number > MAX_NUMBER {
            fail!(Limit, "a partition's number is at most {MAX_NUMBER}");
        }
        let members = self.members_beside(number, primary)?;
        match members.iter().find(|member| member.number == primary) {
            None if number != primary => fail!(
                Definition,
                "table {primary} is no primary for {}: define it first, with its own number \
                 as `primary`",
                cited(name)
            ),
            Some(primary) if !table.is_laid_out_as(primary) => {
                let primary = &primary.name;
                fail!(
                    Definition,
                    "table {} must have the FDT, DDM and options of its primary {}",
                    cited(name),
                    cited(primary)
                );
            }
            _ => {}
        }
        if members.len() >= MAX_PARTITIONS {
            fail!(
                Limit,
                "table {primary} has {MAX_PARTITIONS} partitions, the most that it can: define \
                 {name:?} under another primary, or as a table of its own"
            );
        }
        let mut partitions = listed(&members);
        partitions.push(table.as_partition(is_remote));
        partitions.sort();
        self.define(&table.among(Some(primary), &partitions))?;
        // The others follow, and with them a reload that can see this one's records.
        self.define_members(&members, Some(primary), &partitions)
    }

    fn members_beside(&self, number: u32, primary: u32) -> Result<Vec<Arc<Table>>> {
        let mut tables = self.tables()?;
        tables.retain(|table| table.number != number && table.primary() == Some(primary));
        Ok(tables)
    }
}

/// What each says of itself.
fn listed(members: &[Arc<Table>]) -> Vec<Partition> {
    let own = |table: &Arc<Table>| table.partitions().find(|it| it.number == table.number);
    members.iter().filter_map(own).collect()
}
