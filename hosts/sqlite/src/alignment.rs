//! Works out which of a table's columns are the ones that it had before some `ALTER TABLE`s.
//!
//! SQLite tells nobody of those statements, but they can only drop a column, rename one, or add
//! one at the end. So the columns that survive come first, in their old order and with their old
//! types. Often there is one way to explain the change with no more statements than were run.

/// What is remembered of a column. Names and kinds are checksums.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Mark {
    pub name: u32,
    /// All that no `ALTER TABLE` changes: type, default and part in the key.
    pub kind: u32,
}

pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

const IMPOSSIBLE: u16 = u16::MAX;

/// The two least numbers of renames among the ways to match some columns.
type Renames = [u16; 2];

pub(crate) struct Alignments<'a> {
    old: &'a [Mark],
    new: &'a [Mark],
    /// No way is looked at that drops more columns, which keeps wide tables cheap.
    most_drops: usize,
    /// `[n][d]` is for finding the first `n` new columns among the first `n + d` old ones.
    renames: Vec<Vec<Renames>>,
}

impl<'a> Alignments<'a> {
    /// Knows the shortest way, and every way of at most so many statements.
    pub fn new(old: &'a [Mark], new: &'a [Mark], most: i64) -> Self {
        let mut most_drops = most as usize;
        loop {
            let it = Self::dropping(old, new, most_drops.min(old.len()));
            let is_shortest = |(statements, _)| statements <= most_drops as i64;
            if most_drops >= old.len() || it.try_shortest().is_some_and(is_shortest) {
                return it;
            }
            most_drops = 2 * most_drops + 1;
        }
    }

    fn dropping(old: &'a [Mark], new: &'a [Mark], most_drops: usize) -> Self {
        let mut renames = vec![vec![[0, IMPOSSIBLE]; most_drops + 1]];
        for (n, column) in new.iter().enumerate() {
            let mut best = [IMPOSSIBLE; 2];
            let row = old
                .iter()
                .skip(n)
                .zip(&renames[n])
                .map(|(earlier, [c, d])| {
                    let ([a, b], step) = (best, step(earlier, column));
                    let mut all = [a, b, c.saturating_add(step), d.saturating_add(step)];
                    all.sort_unstable();
                    best = [all[0], all[1]];
                    best
                });
            let row = row.collect();
            renames.push(row);
        }
        Self {
            old,
            new,
            most_drops,
            renames,
        }
    }

    /// For finding the first `n` new columns among the first `o` old ones.
    fn renames(&self, n: usize, o: usize) -> Renames {
        let drops = o.checked_sub(n).filter(|drops| *drops <= self.most_drops);
        drops.map_or([IMPOSSIBLE; 2], |drops| self.renames[n][drops])
    }

    /// How many statements the two shortest ways take in which just so many columns survive.
    pub fn statements(&self, survivors: usize) -> impl Iterator<Item = i64> {
        let drops_and_adds = (self.old.len() + self.new.len()) as i64 - 2 * survivors as i64;
        let ways = self.renames(survivors, self.old.len()).into_iter();
        ways.filter(|renames| *renames != IMPOSSIBLE)
            .map(move |renames| drops_and_adds + i64::from(renames))
    }

    /// The statements and the survivors of the shortest way of all.
    pub fn shortest(&self) -> (i64, usize) {
        self.try_shortest().expect("all columns can be dropped")
    }

    fn try_shortest(&self) -> Option<(i64, usize)> {
        let first = |survivors| Some((self.statements(survivors).next()?, survivors));
        let ways = (0..=self.new.len()).rev().filter_map(first);
        ways.min_by_key(|(statements, _)| *statements)
    }

    /// The old place of each survivor, in the shortest way that has so many.
    pub fn places(&self, survivors: usize) -> Vec<usize> {
        let (mut places, mut o) = (vec![0; survivors], self.old.len());
        for n in (1..=survivors).rev() {
            while self.renames(n, o - 1)[0] == self.renames(n, o)[0] {
                o -= 1;
            }
            o -= 1;
            places[n - 1] = o;
        }
        places
    }
}

fn step(old: &Mark, new: &Mark) -> u16 {
    match old.kind == new.kind {
        true => (old.name != new.name).into(),
        false => IMPOSSIBLE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter names a column, and a capital is of another kind.
    fn marks(names: &str) -> Vec<Mark> {
        let mark = |c: char| Mark {
            name: c.into(),
            kind: c.is_uppercase().into(),
        };
        names.chars().map(mark).collect()
    }

    fn ways(old: &str, new: &str, most: i64) -> Vec<Vec<usize>> {
        ways_of(&Alignments::new(&marks(old), &marks(new), most), most)
    }

    fn ways_of(alignments: &Alignments, most: i64) -> Vec<Vec<usize>> {
        let mut ways = Vec::new();
        for survivors in (0..=alignments.new.len()).rev() {
            let within = alignments.statements(survivors).filter(|n| *n <= most);
            ways.extend(within.map(|_| alignments.places(survivors)));
        }
        ways
    }

    #[test]
    fn looking_at_few_drops_misses_no_way() {
        let tables = [
            "a", "K", "ab", "ba", "Kab", "aKb", "abcd", "abxKc", "bcdKLe", "abcdKLef",
        ]
        .map(marks);
        for (old, new) in tables
            .iter()
            .flat_map(|old| tables.iter().map(move |new| (old, new)))
        {
            let all = Alignments::dropping(old, new, old.len());
            for most in 0..6 {
                let few = Alignments::new(old, new, most);
                assert_eq!(few.shortest(), all.shortest());
                assert_eq!(ways_of(&few, most), ways_of(&all, most));
            }
        }
        let wide = marks(&"a".repeat(2_000));
        assert!(Alignments::new(&wide, &wide[1..], 0).most_drops < 4);
    }

    #[test]
    fn one_statement_has_one_explanation() {
        assert_eq!(ways("abc", "ac", 1), [[0, 2]]);
        assert_eq!(ways("abc", "axc", 1), [[0, 1, 2]]);
        assert_eq!(ways("abc", "abcd", 1), [[0, 1, 2]]);
    }

    #[test]
    fn spare_statements_allow_more() {
        assert_eq!(ways("Kab", "Kab", 1).len(), 1);
        assert_eq!(ways("Kab", "Kab", 2), [vec![0, 1, 2], vec![0, 1]]);
        // Or a was dropped, and b took its name.
        assert_eq!(ways("Kab", "Ka", 2).len(), 2);
        assert_eq!(ways("KaB", "Ka", 2), [[0, 1]]);
    }
}
