//! The sequences of a PostgreSQL source, which no change tells of.

/// Each sequence with a column that draws from it, by its default or as an identity. `is_plain`
/// means that the column takes the number as it is.
///
/// The offsets keep it to index look-ups from each column, whatever the planner's settings.
pub(crate) const DRAWN_BY: &str = "
    SELECT sequence, attrelid, attname, is_plain FROM pg_attribute, LATERAL (
        SELECT refobjid,
            pg_get_expr(adbin, adrelid) ~ '^nextval[(]''([^'']|'''')*''::regclass[)]$'
        FROM pg_attrdef d, LATERAL (SELECT refclassid, refobjid FROM pg_depend
            WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid OFFSET 0) needed
        WHERE (adrelid, adnum) = (attrelid, attnum) AND refclassid = 'pg_class'::regclass
        UNION ALL
        SELECT objid, true FROM pg_depend
        WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
            AND classid = refclassid AND deptype = 'i'
        OFFSET 0
    ) link (sequence, is_plain)
    WHERE (atthasdef OR attidentity <> '')
        AND EXISTS (SELECT FROM pg_sequence WHERE seqrelid = sequence OFFSET 0)";

/// A sequence as the source knows it.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct Numbering {
    pub(crate) number: u32,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
    pub(crate) options: String,
    pub(crate) increment: i64,
    /// Each column's table number and name, and whether it takes the number as it is.
    pub(crate) drawn_by: Vec<(u32, String, bool)>,
}

/// A sequence as a target names it, and how far it has come.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// As [`Schema::namespace`](crate::Schema::namespace).
    pub namespace: Option<String>,
    /// Its name there.
    pub name: String,
    /// What follows its name in `CREATE SEQUENCE`.
    pub options: String,
    /// Its step, which may be negative.
    pub increment: i64,
    /// The number that it gave last, or else will give first.
    pub last_value: i64,
    /// Whether it has given `last_value`.
    pub is_called: bool,
    /// The replicated columns that draw from it.
    pub columns: Vec<NumberedColumn>,
}

impl Sequence {
    /// For a target whose columns count upwards by themselves: each that takes this one's numbers
    /// as they are, with the highest that has been given out.
    pub(crate) fn counters(&self) -> impl Iterator<Item = (&NumberedColumn, i64)> {
        let used = self.last_value.saturating_sub((!self.is_called).into());
        let counts_up = self.increment > 0 && used > 0;
        let plain = self
            .columns
            .iter()
            .filter(move |it| it.is_plain && counts_up);
        plain.map(move |column| (column, used))
    }
}

/// A column that draws from a sequence.
#[derive(Clone, Debug, PartialEq)]
pub struct NumberedColumn {
    /// That of its table, as [`Schema::namespace`](crate::Schema::namespace).
    pub namespace: Option<String>,
    /// Its table's name there.
    pub table: String,
    /// Its own name.
    pub name: String,
    /// Whether it takes the number as it is, rather than through an expression.
    pub is_plain: bool,
}
