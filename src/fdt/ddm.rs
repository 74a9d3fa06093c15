//! Natural's data definition modules: long names, decimal scale and dates for an FDT's fields.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::{
    Fdt, Field, Format, Item, Mask, ParseError, check_size, excerpt, lines, number, short_name,
};

const MAX_LONG_NAME_CHARS: usize = 32;
const MAX_SCALE: usize = 29;

/// A DDM, from a `.NSD` file or a SYSTRANS export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ddm {
    /// The name in its heading.
    pub name: Option<String>,
    pub(super) views: Vec<View>,
}

/// One line of a DDM. A field may have several, under different names and lengths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct View {
    line: usize,
    short_name: String,
    pub long_name: String,
    /// `None` for a group.
    pub value: Option<ValueView>,
    /// Marked as a descriptor of a kind that an FDT text may leave out.
    may_be_derived: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ValueView {
    /// Natural's letter, which is not the FDT's.
    format: char,
    /// Characters, or digits on both sides of the point.
    length: usize,
    pub scale: u8,
}

impl Ddm {
    /// Whether the text is meant as a DDM, be it valid or not.
    pub fn has_heading(text: &str) -> bool {
        lines(text).any(|(_, line)| is_heading(line))
    }

    pub fn parse(text: &str) -> Result<Self, ParseError> {
        check_size(text).map_err(|cause| ParseError::in_ddm(1, cause))?;
        // What stands above the heading is a title.
        let title_lines = lines(text)
            .position(|(_, line)| is_heading(line))
            .unwrap_or(0);
        let mut ddm = Self {
            name: None,
            views: Vec::new(),
        };
        for (number, line) in lines(text).skip(title_lines) {
            let fail = |cause| ParseError::in_ddm(number, cause);
            if is_heading(line) {
                if !ddm.views.is_empty() {
                    return Err(fail(
                        "a second DDM starts here; give only the one for this file".into(),
                    ));
                }
                ddm.name = name_in_heading(line);
            } else if let Some(packed) = line.strip_prefix("*S**") {
                ddm.views
                    .extend(View::parse(number, &unpack(packed)).map_err(fail)?);
            } else {
                ddm.views.extend(View::parse(number, line).map_err(fail)?);
            }
        }
        if ddm.views.is_empty() {
            return Err(ParseError::in_ddm(
                1,
                "no field is listed; a field reads like \"1 AA NAME A 20\"",
            ));
        }
        Ok(ddm)
    }

    /// Gives the FDT's fields their long names, scales and date formats. Lengths stay the FDT's.
    pub fn describe(&self, fdt: &mut Fdt) -> Result<(), ParseError> {
        self.check_fields_exist(fdt)?;
        let mut views: HashMap<&str, Vec<&View>> = HashMap::new();
        for view in &self.views {
            views.entry(&view.short_name).or_default().push(view);
        }
        let views_of = |name: &str| views.get(name).map_or(&[][..], Vec::as_slice);
        for item in &mut fdt.items {
            match item {
                Item::Field(field) => describe_field(views_of(&field.name), field)?,
                Item::Periodic(group) => {
                    group.long_name = views_of(&group.name)
                        .first()
                        .map(|view| view.long_name.clone());
                    for field in &mut group.fields {
                        describe_field(views_of(&field.name), field)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Another file's DDM would put wrong names and scales on the values.
    fn check_fields_exist(&self, fdt: &Fdt) -> Result<(), ParseError> {
        let fields: HashSet<&String> = fdt
            .fields()
            .map(|field| &field.name)
            .chain(&fdt.derived)
            .collect();
        let mut stored = self
            .views
            .iter()
            .filter(|view| view.value.is_some() && !view.may_be_derived);
        match stored.find(|view| !fields.contains(&view.short_name)) {
            Some(view) => Err(view.disagrees("is not a field of the FDT")),
            None => Ok(()),
        }
    }
}

fn describe_field(views: &[&View], field: &mut Field) -> Result<(), ParseError> {
    let Some(first) = views.first() else {
        return Ok(());
    };
    // The column holds the whole value, so it takes the first of the longest views that fit it:
    // MIDDLE-NAME and not MIDDLE-I.
    let whole = match field.format {
        Format::Packed => field.max_length() * 2 - 1,
        _ => field.max_length(),
    };
    let values = views.iter().filter_map(|view| Some((view, view.value?)));
    let Some((view, value)) = values.min_by_key(|(_, value)| match value.format {
        'D' | 'T' => Reverse(whole),
        _ => Reverse(value.length.min(whole)),
    }) else {
        return Err(first.disagrees("is a group here, but a field in the FDT"));
    };
    field.long_name = Some(view.long_name.clone());
    if field.format.is_text() && "NPIFDT".contains(value.format) {
        return Err(view.disagrees("is a number or a date here, but text in the FDT"));
    }
    // A mask in the FDT says what is stored; Natural's format only says what a program receives.
    if field.mask.is_none() && field.format != Format::Float {
        match value.format {
            'D' => field.mask = Some(Mask::NatDate),
            'T' => field.mask = Some(Mask::NatTime),
            'N' | 'P' => field.scale = value.scale,
            _ => {}
        }
    }
    Ok(())
}

impl View {
    /// Reads `[type] level short-name long-name [format length] [suppression] [descriptor] [remark]`.
    /// It goes by words and not by columns, which editors shift. `None`: the line lists no field.
    fn parse(line: usize, text: &str) -> Result<Option<Self>, String> {
        if lists_no_field(text)? {
            return Ok(None);
        }
        let mut words = text.split_whitespace().peekable();
        let kind = words.next_if(|word| is_letter_of(word, "GMPC"));
        if kind.is_some_and(|kind| is_letter_of(kind, "C")) {
            return Ok(None); // A coupled file.
        }
        let level = words.next().unwrap_or_default();
        if !matches!(number(level), Some(1..=7)) {
            return Err(format!(
                "{} is not a level from 1 to 7; a field reads like \"1 AA NAME A 20\"",
                excerpt(level)
            ));
        }
        let short_name = short_name(words.next().unwrap_or_default())?;
        let long_name = words
            .next()
            .ok_or_else(|| format!("{short_name} has no long name"))?;
        if long_name.chars().count() > MAX_LONG_NAME_CHARS {
            return Err(format!(
                "{} is longer than {MAX_LONG_NAME_CHARS} characters",
                excerpt(long_name)
            ));
        }
        if long_name.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!(
                "{} is not UTF-8; save the DDM as UTF-8",
                excerpt(long_name)
            ));
        }
        // A null indicator, a length or a count: facts about the field, not the field.
        if ["N@", "L@", "C*"]
            .iter()
            .any(|mark| starts_with(long_name, mark))
        {
            return Ok(None);
        }
        let value = match kind {
            Some(kind) if is_letter_of(kind, "GP") => None,
            _ => Some(
                ValueView::parse(&mut words).map_err(|cause| format!("{long_name}: {cause}"))?,
            ),
        };
        let marks: Vec<&str> = words.take(2).take_while(|word| word.len() == 1).collect();
        let may_be_derived = match marks[..] {
            [only] => is_letter_of(only, "SPHU"),
            [_, descriptor] => is_letter_of(descriptor, "SPHUN"),
            _ => false,
        };
        Ok(Some(Self {
            line,
            short_name,
            long_name: long_name.to_owned(),
            value,
            may_be_derived,
        }))
    }

    fn disagrees(&self, how: &str) -> ParseError {
        let Self {
            short_name,
            long_name,
            ..
        } = self;
        ParseError::in_ddm(
            self.line,
            format!("{short_name} ({long_name}) {how}; check that this is the file's DDM"),
        )
    }
}

impl ValueView {
    fn parse<'a>(
        words: &mut std::iter::Peekable<impl Iterator<Item = &'a str>>,
    ) -> Result<Self, String> {
        let word = words.next().ok_or("its format is missing")?;
        let starts_with_digit = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
        // A length that fills its column touches the format.
        let (letter, touching) = word
            .split_at_checked(1)
            .filter(|(letter, rest)| {
                is_letter_of(letter, "ABDFILNPTU") && (rest.is_empty() || starts_with_digit(rest))
            })
            .ok_or_else(|| {
                format!(
                    "{} is none of the formats A, B, D, F, I, L, N, P, T and U",
                    excerpt(word)
                )
            })?;
        let format = char::from(letter.as_bytes()[0].to_ascii_uppercase());
        let size = match Some(touching)
            .filter(starts_with_digit)
            .or_else(|| words.next_if(starts_with_digit))
        {
            Some(size) => size,
            None if "NP".contains(format) => return Err("its length is missing".into()),
            // Dates, logicals and dynamic text may have none.
            None => {
                return Ok(Self {
                    format,
                    length: usize::MAX,
                    scale: 0,
                });
            }
        };
        let (before, after) = size.split_once(['.', ',']).unwrap_or((size, "0"));
        match (number(before), number(after)) {
            (Some(before), Some(scale @ 0..=MAX_SCALE)) => Ok(Self {
                format,
                length: before.saturating_add(scale),
                scale: scale as u8,
            }),
            _ => Err(format!(
                "{} is not a length such as 20 or 7.2",
                excerpt(size)
            )),
        }
    }
}

/// Comments, column headings and a field's further attributes, such as `HD=` and `EM=`.
fn lists_no_field(line: &str) -> Result<bool, String> {
    if starts_with(line, "TYPE:") {
        let kind = line["TYPE:".len()..].trim();
        if !kind.is_empty() && !starts_with(kind, "ADABAS") {
            return Err(format!("this DDM is for {}, not for Adabas", excerpt(kind)));
        }
        return Ok(true);
    }
    let mut words = line.split_whitespace();
    let first = words.next().unwrap_or("*");
    Ok(first.starts_with(['*', '-'])
        || first.contains('=')
        || (is_letter_of(first, "T") && words.next().is_some_and(|word| is_letter_of(word, "L"))))
}

/// Turns a SYSTRANS line, whose columns touch, into the words of a `.NSD` line.
fn unpack(packed: &str) -> String {
    if packed.starts_with('*') || packed.get(2..3) == Some("=") {
        return String::new();
    }
    let mut chars = packed.chars();
    let [
        kind,
        level,
        short,
        long,
        format,
        digits,
        scale,
        suppression,
        descriptor,
    ] = [1, 1, 2, MAX_LONG_NAME_CHARS, 1, 3, 1, 1, 1]
        .map(|width| chars.by_ref().take(width).collect::<String>());
    format!("{kind} {level} {short} {long} {format} {digits}.{scale} {suppression} {descriptor}")
}

fn is_heading(line: &str) -> bool {
    starts_with(line, "DB:") || line.starts_with("*C**")
}

fn name_in_heading(line: &str) -> Option<String> {
    // `*C**` is followed by 32 blanks, a library's name in 8 columns, and the DDM's.
    let rest = if line.starts_with('*') {
        line.get(44..)?
    } else {
        line.split_once('-')?.1
    };
    rest.split_whitespace().next().map(str::to_owned)
}

fn starts_with(text: &str, prefix: &str) -> bool {
    text.get(..prefix.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

fn is_letter_of(word: &str, letters: &str) -> bool {
    matches!(word.as_bytes(), [letter] if letters.as_bytes().contains(&letter.to_ascii_uppercase()))
}
