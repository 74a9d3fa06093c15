//! One definition of a field or group: `level,name[,length,format][,option]...`.

use super::{excerpt, number, short_name};

const MAX_LEVEL: usize = 7;
const MAX_OCCURRENCES: usize = 65_534;
const MAX_LONG_FIELD_BYTES: usize = 16_381;

/// An elementary field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The two-character short name.
    pub name: String,
    /// From the DDM.
    pub long_name: Option<String>,
    pub format: Format,
    /// The standard length in bytes. 0 means that each value starts with its own length.
    pub length: usize,
    /// The width of that length, which counts itself: 1, or 2 for LA, or 4 for LB.
    pub prefix_bytes: usize,
    /// Digits after the decimal point, from the DDM.
    pub scale: u8,
    /// `DT=E(mask)`, or the DDM's format D or T.
    pub mask: Option<Mask>,
    /// MU
    pub multiple: Option<Occurs>,
    /// NU: empty values are not stored.
    pub null_suppressed: bool,
    /// NC: the value has a null indicator.
    pub null_indicator: bool,
    /// NN
    pub not_null: bool,
    /// NB
    pub keeps_blanks: bool,
    /// NV: the bytes are not text in the host's encoding.
    pub unconverted: bool,
    /// HF: a binary value is big-endian on every machine.
    pub high_order_first: bool,
    /// TZ
    pub utc: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A
    Alpha,
    /// W
    Wide,
    /// B
    Binary,
    /// F
    Fixed,
    /// G
    Float,
    /// P
    Packed,
    /// U
    Unpacked,
}

/// How often an MU field or a periodic group repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occurs {
    /// Each record says so.
    Counted,
    /// `MU(n)` or `PE(n)`
    Times(usize),
}

/// What a number means as a date or a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    /// YYYYMMDD
    Date,
    /// HHMMSS
    Time,
    /// YYYYMMDDHHMMSS
    DateTime,
    /// YYYYMMDDHHMMSS and six digits of microseconds
    Timestamp,
    /// Days since 0000-01-02
    NatDate,
    /// Tenths of a second since 0000-01-02
    NatTime,
    /// Seconds since 1970
    UnixTime,
    /// Microseconds since 1970
    XTimestamp,
}

/// Each mask with the bytes that it needs in the formats B, F, P and U. 0: that format cannot hold it.
const MASKS: [(&str, Mask, [usize; 4]); 8] = [
    ("DATE", Mask::Date, [4, 4, 5, 8]),
    ("TIME", Mask::Time, [3, 4, 4, 6]),
    ("DATETIME", Mask::DateTime, [6, 8, 8, 14]),
    ("TIMESTAMP", Mask::Timestamp, [0, 0, 11, 20]),
    ("NATDATE", Mask::NatDate, [3, 4, 4, 7]),
    ("NATTIME", Mask::NatTime, [6, 8, 7, 13]),
    ("UNIXTIME", Mask::UnixTime, [5, 8, 6, 12]),
    ("XTIMESTAMP", Mask::XTimestamp, [8, 8, 10, 18]),
];

const FORMATS: [(&str, Format); 7] = [
    ("A", Format::Alpha),
    ("W", Format::Wide),
    ("B", Format::Binary),
    ("F", Format::Fixed),
    ("G", Format::Float),
    ("P", Format::Packed),
    ("U", Format::Unpacked),
];

impl Format {
    fn from_letter(letter: &str) -> Option<Self> {
        FORMATS
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(letter))
            .map(|&(_, format)| format)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Alpha | Self::Wide)
    }
}

pub(super) enum Entry {
    Field(Field),
    Group {
        name: String,
        periodic: Option<Occurs>,
    },
}

impl Entry {
    /// Gives the level and the entry.
    pub fn parse(text: &str) -> Result<(usize, Self), String> {
        // Items are told by their place, since a field may be named like an option.
        let mut items = text.split(',').map(str::trim);
        let level_text = items.next().unwrap_or_default();
        let level = number(level_text)
            .filter(|level| (1..=MAX_LEVEL).contains(level))
            .ok_or_else(|| {
                format!(
                    "{} is not a level from 1 to {MAX_LEVEL}; a definition reads like 1,AA,8,A",
                    excerpt(level_text)
                )
            })?;
        let name = short_name(items.next().unwrap_or_default())?;
        let entry = Self::from_items(&name, items).map_err(|cause| format!("{name}: {cause}"))?;
        Ok((level, entry))
    }

    fn from_items<'a>(name: &str, items: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let mut items = items.filter(|item| !item.is_empty()).peekable();
        let Some(&first) = items.peek() else {
            return Ok(Self::Group {
                name: name.to_owned(),
                periodic: None,
            });
        };
        if let Some(occurs) = repetition("PE", &normal_option(first))? {
            if let Some(extra) = items.nth(1) {
                return Err(format!(
                    "a periodic group takes nothing after PE, but has {}",
                    excerpt(extra)
                ));
            }
            return Ok(Self::Group {
                name: name.to_owned(),
                periodic: Some(occurs),
            });
        }
        let length = match Format::from_letter(first) {
            Some(_) => 0,
            None => items
                .next()
                .and_then(number)
                .ok_or_else(|| format!("{} is not a length in bytes", excerpt(first)))?,
        };
        let letter = items
            .next()
            .ok_or("a format (A, B, F, G, P, U or W) must follow the length")?;
        let format = Format::from_letter(letter).ok_or_else(|| {
            format!(
                "{} is none of the formats A, B, F, G, P, U and W",
                excerpt(letter)
            )
        })?;
        let mut field = Field::new(name, length, format);
        for option in items {
            field.set_option(&normal_option(option))?;
        }
        field.check()?;
        Ok(Self::Field(field))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Field(Field { name, .. }) | Self::Group { name, .. } => name,
        }
    }
}

impl Field {
    fn new(name: &str, length: usize, format: Format) -> Self {
        Self {
            name: name.to_owned(),
            long_name: None,
            format,
            length,
            prefix_bytes: 1,
            scale: 0,
            mask: None,
            multiple: None,
            null_suppressed: false,
            null_indicator: false,
            not_null: false,
            keeps_blanks: false,
            unconverted: false,
            high_order_first: false,
            utc: false,
        }
    }

    /// The most bytes that a value can have.
    pub fn max_length(&self) -> usize {
        match (self.length, self.prefix_bytes) {
            (0, 4) => i32::MAX as usize,
            (0, _) => self.max_standard_length(),
            (length, _) => length,
        }
    }

    fn max_standard_length(&self) -> usize {
        match self.format {
            Format::Alpha | Format::Wide if self.prefix_bytes > 1 => MAX_LONG_FIELD_BYTES,
            Format::Alpha | Format::Wide => 253,
            Format::Binary => 126,
            Format::Fixed | Format::Float => 8,
            Format::Packed => 15,
            Format::Unpacked => 29,
        }
    }

    fn set_option(&mut self, option: &str) -> Result<(), String> {
        match option {
            "NU" => self.null_suppressed = true,
            "NC" => self.null_indicator = true,
            "NN" => self.not_null = true,
            "NB" => self.keeps_blanks = true,
            "NV" => self.unconverted = true,
            "HF" => self.high_order_first = true,
            "TZ" => self.utc = true,
            "LA" if self.prefix_bytes != 4 => self.prefix_bytes = 2,
            "LB" | "L4" if self.prefix_bytes != 2 => self.prefix_bytes = 4,
            "LA" | "LB" | "L4" => return Err("a field is either LA or LB, not both".into()),
            // These concern indexes, storage and who fills the field, not the record's bytes.
            "DE" | "UQ" | "XI" | "FI" | "CR" | "TR" => {}
            "SY=TIME" | "SY=SESSIONID" | "SY=OPUSER" | "SY=SESSIONUSER" | "SY=JOBNAME"
            | "SY=SECUID" => {}
            "PE" => return Err("PE belongs on a group, which has no length and no format".into()),
            _ if option.starts_with("DT=") => self.set_mask(option)?,
            _ => {
                let occurs = repetition("MU", option)?;
                self.multiple = Some(
                    occurs.ok_or_else(|| format!("{} is not a field option", excerpt(option)))?,
                );
            }
        }
        Ok(())
    }

    fn set_mask(&mut self, option: &str) -> Result<(), String> {
        let wanted = option
            .strip_prefix("DT=E(")
            .and_then(|rest| rest.strip_suffix(')'));
        let Some(&(name, mask, lengths)) = MASKS.iter().find(|(name, ..)| Some(*name) == wanted)
        else {
            let names = MASKS.map(|(name, ..)| name).join(", ");
            return Err(format!(
                "{} is not DT=E(mask) with one of the masks {names}",
                excerpt(option)
            ));
        };
        let formats = [
            Format::Binary,
            Format::Fixed,
            Format::Packed,
            Format::Unpacked,
        ];
        let needed = formats
            .iter()
            .position(|&format| format == self.format)
            .map_or(0, |at| lengths[at]);
        if needed == 0 {
            return Err(format!(
                "this format cannot hold the mask {name}; P and U can"
            ));
        }
        if self.max_length() < needed {
            return Err(format!(
                "the mask {name} needs {needed} bytes in this format"
            ));
        }
        if self
            .mask
            .replace(mask)
            .is_some_and(|earlier| earlier != mask)
        {
            return Err("a field has one date or time mask, not two".into());
        }
        Ok(())
    }

    fn check(&self) -> Result<(), String> {
        let (length, most) = (self.length, self.max_standard_length());
        match self.format {
            Format::Fixed if ![1, 2, 4, 8].contains(&length) => {
                Err(format!("format F has 1, 2, 4 or 8 bytes, not {length}"))
            }
            Format::Float if ![4, 8].contains(&length) => {
                Err(format!("format G has 4 or 8 bytes, not {length}"))
            }
            _ if length > most => Err(format!(
                "this format has at most {most} bytes, not {length}"
            )),
            format if self.prefix_bytes > 1 && !format.is_text() => {
                Err("LA and LB are for the formats A and W".into())
            }
            _ if self.not_null && !self.null_indicator => Err("NN needs NC".into()),
            _ => Ok(()),
        }
    }
}

fn normal_option(option: &str) -> String {
    option
        .split_whitespace()
        .collect::<String>()
        .to_ascii_uppercase()
}

/// Reads `keyword` or `keyword(n)`. `None`: the option is another.
fn repetition(keyword: &str, option: &str) -> Result<Option<Occurs>, String> {
    match option.strip_prefix(keyword) {
        Some("") => Ok(Some(Occurs::Counted)),
        Some(count) if count.starts_with('(') => count[1..]
            .strip_suffix(')')
            .and_then(number)
            .filter(|&count| count <= MAX_OCCURRENCES)
            .map(|count| Some(Occurs::Times(count)))
            .ok_or_else(|| {
                format!(
                    "{} needs a count of at most {MAX_OCCURRENCES}",
                    excerpt(option)
                )
            }),
        _ => Ok(None),
    }
}
