//! Rewords a consumer's advice for those who operate it through the controller.

use tapline_consumer::ErrorKind;

use crate::config::Key;
use crate::console::shell_word;
use crate::failure::{Failure, Kind};

/// The ways in which a consumer advises `--replace`, the longer before the shorter.
const REPLACE_PHRASES: [&str; 5] = [
    "pass --replace to reload it",
    "run this again with --replace",
    "run this with --replace",
    "this with --replace",
    "pass --replace",
];

impl Failure {
    /// Says which consumer's it is.
    pub fn of(mut self, key: &Key) -> Self {
        self.message = format!("{key}: {}", self.message);
        self.for_controller(key)
    }

    /// A consumer's advice names the options of `tapline replicate`, which the controller lacks.
    pub fn for_controller(self, key: &Key) -> Self {
        let advice = self.next_step.as_deref().unwrap_or_default();
        let reload = format!(
            "tapline reload --source {} --target {}",
            shell_word(&key.source),
            shell_word(&key.target)
        );
        let advice = match self.kind {
            Kind::Consumer(ErrorKind::Occupied) if advice.contains("--replace") => {
                "set create = \"replace\" in the request to \
                overwrite its rows, or leave it out of `tables`, or give the request a `prefix`"
                    .to_owned()
            }
            Kind::Consumer(ErrorKind::SourceRewound) => {
                format!("save what you need from the target, then: {reload}")
            }
            Kind::Consumer(ErrorKind::Gap) if advice.contains("a new slot") => format!(
                "save what you need from the target, give the source's URL to tapline capture \
                 remove, then: {reload}"
            ),
            Kind::Consumer(ErrorKind::Mismatch) if advice.contains("pass --replace") => {
                advice.replace("pass --replace", "set create = \"replace\"")
            }
            _ if advice.is_empty() => return self,
            _ => (REPLACE_PHRASES.iter()).fold(advice.to_owned(), |advice, phrase| {
                advice.replace(phrase, &format!("run `{reload}`"))
            }),
        };
        self.with_next_step(advice.replace("--tables", "`tables`"))
    }
}
