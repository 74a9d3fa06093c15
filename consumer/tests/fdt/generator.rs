//! Random FDTs, options and records.

use fastrand::Rng;
use tapline::fdt::{ByteOrder, EmptyGroups, Encoding, NullIndicator, RecordOptions, WideEncoding};

use crate::encoder::{binary, days_in_month, natural_days, packed, unpacked};
use crate::mirror::{Mirror, file};

/// Each mask, with its standard length in the formats B, F, P and U.
const MASKS: [(&str, [usize; 4]); 8] = [
    ("DATE", [4, 4, 5, 8]),
    ("TIME", [3, 4, 4, 6]),
    ("DATETIME", [6, 8, 8, 14]),
    ("TIMESTAMP", [0, 0, 11, 20]),
    ("NATDATE", [3, 4, 4, 7]),
    ("NATTIME", [6, 8, 7, 13]),
    ("UNIXTIME", [5, 8, 6, 12]),
    ("XTIMESTAMP", [8, 8, 10, 18]),
];

pub struct Field {
    pub name: String,
    format: char,
    length: usize,
    /// The width of the length prefix; 0 for a standard length.
    prefix: usize,
    scale: usize,
    mask: Option<&'static str>,
    nullable: bool,
    keeps_blanks: bool,
    high_first: bool,
}

pub enum Node {
    Field(Field),
    Multiple(Field),
    Periodic(String, Vec<Node>),
}

/// A node's content in one record.
#[derive(Clone)]
pub enum Content {
    Value { bytes: Vec<u8>, shown: String },
    Occurrences(Vec<Vec<Content>>),
}

pub struct Generator {
    pub random: Rng,
    pub options: RecordOptions,
    names: u8,
    pub fdt: String,
    ddm: String,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let options = RecordOptions {
            encoding: Encoding::named(random.choice(["utf-8", "latin1"]).unwrap()).unwrap(),
            wide_encoding: random
                .choice([WideEncoding::Utf8, WideEncoding::Utf16])
                .unwrap(),
            byte_order: random.choice([ByteOrder::Little, ByteOrder::Big]).unwrap(),
            count_bytes: random.choice([1, 2, 4]).unwrap(),
            null_indicator: random
                .choice([NullIndicator::Before, NullIndicator::After])
                .unwrap(),
            empty_groups: EmptyGroups::Never,
            ..RecordOptions::default()
        };
        Self {
            random,
            options,
            names: 0,
            fdt: String::new(),
            ddm: String::new(),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn nodes(&mut self, level: usize) -> Vec<Node> {
        (0..self.random.usize(1..7))
            .map(|_| self.node(level))
            .collect()
    }

    fn node(&mut self, level: usize) -> Node {
        let name = format!("{}{}", char::from(b'f' + self.names / 10), self.names % 10);
        self.names += 1;
        match self.random.usize(..6) {
            0 if level == 1 => {
                self.fdt += &format!("1,{name},PE\n");
                Node::Periodic(name, self.nodes(2))
            }
            1 => Node::Multiple(self.field(level, name, ",MU")),
            _ => Node::Field(self.field(level, name, "")),
        }
    }

    fn field(&mut self, level: usize, name: String, multiple: &str) -> Field {
        let format = self.pick(&['A', 'W', 'B', 'F', 'G', 'P', 'U']);
        let (mask, lengths) = self.pick(&MASKS);
        let mask_length = "BFPU"
            .find(format)
            .map(|at| lengths[at])
            .filter(|&length| length > 0 && self.random.usize(..3) == 0);
        let length = mask_length.unwrap_or_else(|| match format {
            'A' | 'W' => 2 * self.random.usize(1..=20),
            'B' => self.random.usize(1..=12),
            'F' => self.pick(&[1, 2, 4, 8]),
            'G' => self.pick(&[4, 8]),
            'P' => self.random.usize(1..=15),
            _ => self.random.usize(1..=29),
        });
        let decimal = "PU".contains(format);
        let text = "AW".contains(format);
        let field = Field {
            name,
            format,
            length,
            prefix: if text {
                self.pick(&[0, 0, 0, 1, 2, 4])
            } else {
                usize::from(decimal && self.random.usize(..5) == 0)
            },
            scale: if decimal && mask_length.is_none() {
                self.pick(&[0, 0, 2, 7])
            } else {
                0
            },
            mask: mask_length.map(|_| mask),
            nullable: self.random.usize(..4) == 0,
            keeps_blanks: text && self.random.bool(),
            high_first: format == 'B' && self.random.bool(),
        };
        let name = &field.name;
        self.fdt += &format!(
            "{level},{name},{},{format}{multiple}",
            if field.prefix > 0 { 0 } else { length }
        );
        for (option, chosen) in [
            (",NC", field.nullable),
            (",NU,NB", field.keeps_blanks),
            (",HF", field.high_first),
            (",LA", field.prefix == 2),
            (",LB", field.prefix == 4),
            (&format!(",DT=E({mask})"), field.mask.is_some()),
        ] {
            self.fdt += if chosen { option } else { "" };
        }
        self.fdt += "\n";
        if field.scale > 0 {
            self.ddm += &format!("{level} {name} {name} P 1.{}\n", field.scale);
        }
        field
    }

    /// Contents for the nodes, of which most are those of `earlier`.
    pub fn contents(&mut self, nodes: &[Node], earlier: Option<&Vec<Content>>) -> Vec<Content> {
        let content = |(at, node): (usize, &Node)| {
            let earlier = earlier.map(|contents| &contents[at]);
            if let Some(earlier) = earlier.filter(|_| self.random.usize(..3) > 0) {
                return earlier.clone();
            }
            let old = |at: usize| match earlier {
                Some(Content::Occurrences(occurrences)) => occurrences.get(at),
                _ => None,
            };
            let count = self.random.usize(..4);
            match node {
                Node::Field(field) => self.value(field),
                Node::Multiple(field) => Content::Occurrences(
                    (0..count)
                        .map(|at| {
                            old(at)
                                .filter(|_| self.random.bool())
                                .cloned()
                                .unwrap_or_else(|| vec![self.value(field)])
                        })
                        .collect(),
                ),
                Node::Periodic(_, nodes) => Content::Occurrences(
                    (0..count).map(|at| self.contents(nodes, old(at))).collect(),
                ),
            }
        };
        nodes.iter().enumerate().map(content).collect()
    }

    fn value(&mut self, field: &Field) -> Content {
        let (mut bytes, mut shown) = match field.format {
            'A' | 'W' => self.text(field),
            'G' => {
                let real = (self.random.f64() - 0.5) * 1e6;
                let (bits, real) = if field.length == 4 {
                    ((real as f32).to_bits().into(), f64::from(real as f32))
                } else {
                    (real.to_bits(), real)
                };
                (self.binary(bits.into(), field.length), format!("{real:?}"))
            }
            'B' if field.length > 8 => {
                let high_first: Vec<u8> = (0..field.length).map(|_| self.random.u8(..)).collect();
                let number = high_first
                    .iter()
                    .fold(0, |number, &byte| number * 256 + i128::from(byte));
                (self.number(field, number), format!("{high_first:02x?}"))
            }
            _ => {
                let (number, shown) = match field.mask {
                    Some(mask) => self.moment(mask, field.format != 'B'),
                    None => self.amount(field),
                };
                (self.number(field, number), shown)
            }
        };
        if field.prefix > 0 {
            bytes.splice(
                ..0,
                self.binary((bytes.len() + field.prefix) as i128, field.prefix),
            );
        }
        if field.nullable {
            let null = self.random.bool();
            let at = if self.options.null_indicator == NullIndicator::Before {
                0
            } else {
                bytes.len()
            };
            bytes.splice(at..at, self.binary(-i128::from(null), 2));
            shown = if null { "NULL".into() } else { shown };
        }
        Content::Value { bytes, shown }
    }

    fn text(&mut self, field: &Field) -> (Vec<u8>, String) {
        let latin1 = field.format == 'A' && self.options.encoding != Encoding::UTF_8;
        let utf16 = field.format == 'W' && self.options.wide_encoding == WideEncoding::Utf16;
        let alphabet = [
            ' ', ' ', 'a', 'Z', '0', '\'', '\0', 'ß', 'ÿ', '†', 'я', '😀',
        ];
        let (mut bytes, mut text) = (Vec::new(), String::new());
        let characters = self.random.usize(..=field.length);
        while text.chars().count() < characters || (field.prefix == 0 && bytes.len() < field.length)
        {
            let fits = text.chars().count() < characters && bytes.len() + 4 <= field.length;
            let character = if fits {
                self.pick(&alphabet[..if latin1 { 9 } else { 12 }])
            } else {
                ' '
            };
            if bytes.len() == field.length {
                break;
            } else if latin1 {
                bytes.push(character as u8);
            } else if utf16 {
                bytes.extend(
                    character
                        .to_string()
                        .encode_utf16()
                        .flat_map(|unit| self.binary(unit.into(), 2)),
                );
            } else {
                bytes.extend(character.to_string().bytes());
            }
            text.push(character);
        }
        (
            bytes,
            format!(
                "'{}'",
                if field.keeps_blanks {
                    &text
                } else {
                    text.trim_end_matches(' ')
                }
            ),
        )
    }

    fn amount(&mut self, field: &Field) -> (i128, String) {
        let bits = 8 * field.length as u32;
        let largest = |digits: usize| 10i128.pow(digits as u32) - 1;
        let (low, high) = match field.format {
            'B' => (0, (1 << bits) - 1),
            'F' => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
            'P' => (
                -largest(2 * field.length - 1),
                largest(2 * field.length - 1),
            ),
            _ => (-largest(field.length), largest(field.length)),
        };
        let any = self.random.i128(low..=high);
        let number = self.pick(&[any, any, any % 100, low, high, 0]);
        let mut shown = format!("{:0>width$}", number.abs(), width = field.scale + 1);
        if field.scale > 0 {
            shown.insert(shown.len() - field.scale, '.');
        }
        (
            number,
            format!("{}{shown}", if number < 0 { "-" } else { "" }),
        )
    }

    fn moment(&mut self, mask: &str, signed: bool) -> (i128, String) {
        // The standard lengths of the Unix masks are a digit short of the year 9999 in some formats.
        let years = if mask.contains('X') {
            (if signed { 1 } else { 1970 })..=5000
        } else {
            1..=9999
        };
        let (year, month) = (self.random.i64(years), self.random.i64(1..=12));
        let day = self.random.i64(1..=days_in_month(year, month));
        let [hour, minute, second, micro] =
            [24, 60, 60, 1_000_000].map(|end| self.random.i64(0..end));
        let (date, time) = (
            format!("{year:04}-{month:02}-{day:02}"),
            format!("{hour:02}:{minute:02}:{second:02}"),
        );
        let stamp = |micro: i64| format!("{date} {time}.{micro:06}");
        let digits = |text: &str| {
            text.replace(['-', ':', ' ', '.'], "")
                .parse::<i128>()
                .unwrap()
        };
        let seconds = natural_days(year, month, day) * 86_400 + hour * 3600 + minute * 60 + second;
        let unix = seconds - natural_days(1970, 1, 1) * 86_400;
        match mask {
            "DATE" => (digits(&date), date),
            "TIME" => (digits(&time), time),
            "DATETIME" => (digits(&format!("{date}{time}")), stamp(0)),
            "TIMESTAMP" => (digits(&stamp(micro)), stamp(micro)),
            "NATDATE" => (natural_days(year, month, day).into(), date),
            "NATTIME" => (
                (seconds * 10 + micro / 100_000).into(),
                stamp(micro - micro % 100_000),
            ),
            "UNIXTIME" => (unix.into(), stamp(0)),
            _ => ((unix * 1_000_000 + micro).into(), stamp(micro)),
        }
    }

    fn number(&mut self, field: &Field, number: i128) -> Vec<u8> {
        let negative = number < 0 || (number == 0 && self.random.bool());
        let sign = if negative {
            self.pick(&[0xb, 0xd])
        } else {
            self.pick(&[0xa, 0xc, 0xe, 0xf])
        };
        let digits = number.abs().to_string();
        match field.format {
            'P' => packed(&digits, sign, field.length),
            'U' if self.random.bool() => unpacked(&digits, 0xf, sign, field.length),
            'U' => unpacked(&digits, 3, if negative { 7 } else { 3 }, field.length),
            _ if field.high_first => binary(number, field.length, true),
            _ => self.binary(number, field.length),
        }
    }

    fn binary(&self, number: i128, length: usize) -> Vec<u8> {
        binary(number, length, self.options.byte_order == ByteOrder::Big)
    }

    pub fn encode(&self, contents: &[Content]) -> Vec<u8> {
        let bytes = |content: &Content| match content {
            Content::Value { bytes, .. } => bytes.clone(),
            Content::Occurrences(all) => {
                let count = self.binary(all.len() as i128, self.options.count_bytes);
                count
                    .into_iter()
                    .chain(all.iter().flat_map(|occurrence| self.encode(occurrence)))
                    .collect()
            }
        };
        contents.iter().flat_map(bytes).collect()
    }

    pub fn mirror(&self) -> Mirror {
        Mirror::new(&file(
            &self.fdt,
            Some(self.ddm.as_str()).filter(|ddm| !ddm.is_empty()),
            self.options,
        ))
    }
}
