//! What is wrong at a place in a configuration, in words that hold none of its values.

use std::ops::Range;

use crate::console::cited;

pub struct Problem {
    pub span: Range<usize>,
    pub message: String,
    pub next_step: Option<String>,
}

/// Keys that are known under another name in other tools, or on the command line.
const SYNONYMS: [(&str, &str); 9] = [
    ("filter", "where"),
    ("condition", "where"),
    ("type", "kind"),
    ("mode", "kind"),
    ("replace", "create"),
    ("uri", "url"),
    ("dsn", "url"),
    ("from", "source"),
    ("to", "targets"),
];
const LISTED_NAMES: usize = 20;
const LONGEST_NAME: usize = 64;

impl Problem {
    pub fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self {
            span,
            message: message.into(),
            next_step: None,
        }
    }

    pub fn with_next_step(self, next_step: impl Into<String>) -> Self {
        Self {
            next_step: Some(next_step.into()),
            ..self
        }
    }

    pub(super) fn of_syntax(error: &toml::de::Error, text: &str) -> Self {
        let span = error.span().unwrap_or_default();
        let start = text.get(..span.start).and_then(|text| text.rfind('\n'));
        let line = text[start.map_or(0, |at| at + 1)..].split('\n').next();
        let line = line.unwrap_or_default();
        let next_step = if line.contains(['“', '”', '‘', '’', '„']) {
            "replace the curly quotation marks with straight ones"
        } else if line.chars().any(|c| c.is_whitespace() && !c.is_ascii()) {
            "replace the no-break or other special space with a plain one"
        } else if line.trim_start().starts_with("```") {
            "remove the lines of backticks that were copied with it"
        } else if line.contains('\0') {
            "save the file as UTF-8"
        } else if line.trim_end().contains('\r') {
            "save the file with LF or CRLF line ends"
        } else if error.message().contains("duplicate") {
            "remove one of the two; several mappings of a table are written [[requests.R.table.T]]"
        } else if error.message().contains("escape") {
            "put text that has backslashes in 'single quotes'"
        } else {
            "write each line as [section], key = \"text\" or # comment"
        };
        Self::new(span, format!("this is not TOML: {}", error.message())).with_next_step(next_step)
    }

    /// Rewords serde's messages, which quote the value.
    pub(super) fn of_shape(error: &toml::de::Error) -> Self {
        let (span, message) = (error.span().unwrap_or_default(), error.message());
        let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
        let choices = || expected.split('`').skip(1).step_by(2);
        let after = |start| found.strip_prefix(start)?.strip_suffix('`');
        if let Some(key) = after("unknown field `") {
            Self::new(span, format!("unknown key {}", shown(key)))
                .with_next_step(suggestion(key, choices()))
        } else if let Some(value) = after("unknown variant `") {
            Self::new(span, format!("unknown value {}", shown(value)))
                .with_next_step(suggestion(value, choices()))
        } else if let Some(key) = after("missing field `") {
            Self::new(span, format!("this section lacks the key {}", cited(key)))
                .with_next_step(format!("add a line that begins {key} = "))
        } else if message.starts_with("invalid ") && !expected.is_empty() {
            Self::new(span, "this key cannot have such a value")
                .with_next_step(format!("give it {}", plainly(expected)))
        } else {
            Self::new(span, message).with_next_step("correct the value")
        }
    }
}

fn plainly(expected: &str) -> &str {
    match expected {
        "a sequence" => "a list, such as [\"a\", \"b\"]",
        "a string" | "path string" => "text in quotes",
        "a boolean" => "true or false, without quotes",
        "usize" | "u64" | "u32" | "u16" => "a whole number, without quotes",
        "a nonzero usize" => "a whole number from 1, without quotes",
        _ if expected == "a map" || expected.starts_with("struct ") => {
            "a section, or a table such as { key = \"value\" }"
        }
        _ => expected,
    }
}

/// A name in quotes. Anything else may be a URL with a password, put in the wrong place.
pub fn shown(name: &str) -> String {
    let is_plain = |c: char| !c.is_ascii_punctuation() || "_-.'".contains(c);
    match is_name(name) && name.chars().all(is_plain) {
        true => cited(name),
        false => "(not shown, since it may be a secret)".to_owned(),
    }
}

/// It must not pass for a URL or an option, nor look like another name.
pub fn is_name(text: &str) -> bool {
    (1..=LONGEST_NAME).contains(&text.chars().count())
        && !text.contains(|c: char| c == ':' || c.is_control())
        && !text.starts_with('-')
        && text.trim() == text
}

/// The known name that was most likely meant, or else a list of them.
pub fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let given: String = given.to_lowercase().chars().take(LONGEST_NAME).collect();
    let likeness = |name: &str| match SYNONYMS.contains(&(&given, name)) {
        true => 1.0,
        false => strsim::jaro_winkler(&given, &name.to_lowercase()),
    };
    let nearest = known.iter().map(|name| (likeness(name), name));
    match nearest.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness > 0.8 => {
            format!("did you mean {name}?", name = cited(name))
        }
        Some(_) if known.len() > LISTED_NAMES => {
            format!("choose among {}, ...", known[..LISTED_NAMES].join(", "))
        }
        Some(_) => format!("choose among {}", known.join(", ")),
        None => "there is none; add it to the configuration".to_owned(),
    }
}
