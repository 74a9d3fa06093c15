//! What an FDT does not say about a record's bytes. The host states it, and it travels to the
//! consumer as attributes of the table.

use super::excerpt;

const ATTRIBUTE_PREFIX: &str = "fdt.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordOptions {
    /// Of A fields.
    pub encoding: Encoding,
    /// Of W fields.
    pub wide_encoding: WideEncoding,
    /// Of B, F and G values, counts, lengths and null indicators.
    pub byte_order: ByteOrder,
    /// The width of an MU or PE count: 1, 2 or 4.
    pub count_bytes: usize,
    pub null_indicator: NullIndicator,
    pub empty_groups: EmptyGroups,
    /// Bytes to pass over before the first field, such as an unload record's length and ISN.
    pub header_bytes: usize,
    /// Every B field is big-endian, as if it had HF.
    pub binary_high_first: bool,
    /// G fields are IBM hexadecimal floats and not IEEE.
    pub ibm_floats: bool,
    /// `MU(n)` and `PE(n)` have a count in the record all the same.
    pub always_counted: bool,
    /// Masks and Natural's D and T are ignored, for files whose dates are not all valid.
    pub dates_as_numbers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    Little,
    Big,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WideEncoding {
    Utf8,
    /// In the record's byte order.
    Utf16,
}

/// Where an NC field's two-byte indicator stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NullIndicator {
    Before,
    After,
    Absent,
}

/// When a lone empty occurrence stands for none, as the mainframe writes an empty MU or PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EmptyGroups {
    /// Where Adabas cannot have stored it: its fields are all NU, or NULL.
    Suppressed,
    Always,
    Never,
}

/// A text encoding that the consumer is known to decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(&'static str);

impl Encoding {
    pub const UTF_8: Self = Self("utf-8");

    /// Each encoding's name, and then its other names.
    #[rustfmt::skip]
    const NAMES: &[&[&str]] = &[
        &["utf-8"], &["us-ascii", "ascii"],
        &["iso-8859-1", "latin1"], &["iso-8859-2", "latin2"], &["iso-8859-3", "latin3"], &["iso-8859-4", "latin4"],
        &["iso-8859-5"], &["iso-8859-6"], &["iso-8859-7"], &["iso-8859-8"], &["iso-8859-9", "latin5"],
        &["iso-8859-10", "latin6"], &["iso-8859-13", "latin7"], &["iso-8859-14", "latin8"],
        &["iso-8859-15", "latin9"], &["iso-8859-16", "latin10"],
        &["windows-874", "cp874"], &["windows-1250", "cp1250"], &["windows-1251", "cp1251"],
        &["windows-1252", "cp1252"], &["windows-1253", "cp1253"], &["windows-1254", "cp1254"],
        &["windows-1255", "cp1255"], &["windows-1256", "cp1256"], &["windows-1257", "cp1257"],
        &["windows-1258", "cp1258"], &["koi8-r"], &["koi8-u"], &["ibm866", "cp866"],
    ];

    /// Letter case and punctuation do not matter: `Latin-1` and `ISO8859_1` are the same.
    pub fn named(name: &str) -> Result<Self, String> {
        let letters = |name: &'_ str| name.replace(['-', '_', ' '], "").to_ascii_lowercase();
        let wanted = letters(name);
        match Self::NAMES
            .iter()
            .find(|names| names.iter().any(|known| letters(known) == wanted))
        {
            Some(names) => Ok(Self(names[0])),
            None => Err(format!(
                "the encoding {} is not known; EBCDIC text must be converted by the host, and the others are {}",
                excerpt(name),
                Self::all().map(Self::name).collect::<Vec<_>>().join(", ")
            )),
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::NAMES.iter().map(|names| Self(names[0]))
    }

    /// The IANA name, in lower case.
    pub fn name(self) -> &'static str {
        self.0
    }
}

impl ByteOrder {
    pub const NATIVE: Self = if cfg!(target_endian = "big") {
        Self::Big
    } else {
        Self::Little
    };
}

impl Default for RecordOptions {
    fn default() -> Self {
        Self {
            encoding: Encoding::UTF_8,
            wide_encoding: WideEncoding::Utf8,
            byte_order: ByteOrder::NATIVE,
            count_bytes: 1,
            null_indicator: NullIndicator::Before,
            empty_groups: EmptyGroups::Suppressed,
            header_bytes: 0,
            binary_high_first: false,
            ibm_floats: false,
            always_counted: false,
            dates_as_numbers: false,
        }
    }
}

impl RecordOptions {
    /// The byte order, since the consumer's machine may have another, and all that is not the default.
    pub fn to_attributes(mut self) -> Vec<(String, String)> {
        let mut defaults = Self::default();
        (self.settings().into_iter().zip(defaults.settings()))
            .filter(|((name, value), (_, default))| {
                *name == "byte_order" || value.print() != default.print()
            })
            .map(|((name, value), _)| (format!("{ATTRIBUTE_PREFIX}{name}"), value.print()))
            .collect()
    }

    /// An option that this version does not know is refused, since it would change the values.
    pub fn from_attributes(attributes: &[(String, String)]) -> Result<Self, String> {
        let mut options = Self::default();
        for (attribute, text) in attributes {
            let Some(wanted) = attribute.strip_prefix(ATTRIBUTE_PREFIX) else {
                continue;
            };
            let (_, value) = (options
                .settings()
                .into_iter()
                .find(|(name, _)| *name == wanted))
            .ok_or_else(|| format!("the option {} needs a newer tapline", excerpt(attribute)))?;
            value
                .parse(text)
                .ok_or_else(|| format!("the option {wanted} cannot be {}", excerpt(text)))?;
        }
        options.check()?;
        Ok(options)
    }

    pub fn check(&self) -> Result<(), String> {
        match self.count_bytes {
            1 | 2 | 4 => Ok(()),
            other => Err(format!("count_bytes is 1, 2 or 4, not {other}")),
        }
    }

    /// These names and their values' words are part of the journal's format.
    fn settings(&mut self) -> [(&'static str, &mut dyn Setting); 11] {
        [
            ("encoding", &mut self.encoding),
            ("wide_encoding", &mut self.wide_encoding),
            ("byte_order", &mut self.byte_order),
            ("count_bytes", &mut self.count_bytes),
            ("null_indicator", &mut self.null_indicator),
            ("empty_groups", &mut self.empty_groups),
            ("header_bytes", &mut self.header_bytes),
            ("binary_high_first", &mut self.binary_high_first),
            ("ibm_floats", &mut self.ibm_floats),
            ("always_counted", &mut self.always_counted),
            ("dates_as_numbers", &mut self.dates_as_numbers),
        ]
    }
}

trait Setting {
    fn print(&self) -> String;
    fn parse(&mut self, text: &str) -> Option<()>;
}

macro_rules! setting_of_words {
    ($type:ty: $($word:literal = $value:tt $(:: $variant:ident)?),+) => {
        impl Setting for $type {
            fn print(&self) -> String {
                match self { $($value $(:: $variant)? => $word,)+ }.to_owned()
            }

            fn parse(&mut self, text: &str) -> Option<()> {
                *self = match text { $($word => $value $(:: $variant)?,)+ _ => return None };
                Some(())
            }
        }
    };
}

setting_of_words!(bool: "no" = false, "yes" = true);
setting_of_words!(ByteOrder: "little" = Self::Little, "big" = Self::Big);
setting_of_words!(WideEncoding: "utf-8" = Self::Utf8, "utf-16" = Self::Utf16);
setting_of_words!(NullIndicator: "before" = Self::Before, "after" = Self::After, "absent" = Self::Absent);
setting_of_words!(EmptyGroups: "suppressed" = Self::Suppressed, "always" = Self::Always, "never" = Self::Never);

impl Setting for usize {
    fn print(&self) -> String {
        self.to_string()
    }

    fn parse(&mut self, text: &str) -> Option<()> {
        super::number(text).map(|number| *self = number)
    }
}

impl Setting for Encoding {
    fn print(&self) -> String {
        self.0.to_owned()
    }

    fn parse(&mut self, text: &str) -> Option<()> {
        Self::named(text).ok().map(|encoding| *self = encoding)
    }
}
