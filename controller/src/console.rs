//! All that the command prints. Reports go to standard output, as text or as JSON; warnings, errors
//! and the progress bar go to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use serde_json::json;
pub use tapline_consumer::{cited, shell_word};

use crate::failure::{Failure, Kind, Result};

#[derive(Clone)]
pub struct Console {
    json: bool,
    /// Draws only where standard error is a terminal.
    bar: ProgressBar,
    has_left_stdout: Arc<AtomicBool>,
}

impl Console {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            bar: ProgressBar::no_length().with_style(style("{msg}")),
            has_left_stdout: Arc::default(),
        }
    }

    /// Leaves standard output to events. Reports under `--json` go to standard error from now on,
    /// and the others nowhere.
    pub fn leave_stdout(&self) {
        self.has_left_stdout.store(true, Ordering::Relaxed);
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
    }

    fn reports(&self) -> Box<dyn Write> {
        match self.has_left_stdout.load(Ordering::Relaxed) {
            false => Box::new(io::stdout().lock()),
            true if self.json => Box::new(io::stderr().lock()),
            true => Box::new(io::sink()),
        }
    }

    /// Prints the libraries' warnings too.
    pub fn receive_log(&self) {
        log::set_logger(Box::leak(Box::new(self.clone()))).expect("no other logger is set");
        log::set_max_level(log::LevelFilter::Warn);
    }

    pub fn wants_json(&self) -> bool {
        self.json
    }

    /// Prints `data` under `--json`, and otherwise `lines`.
    pub fn report(
        &self,
        data: &impl Serialize,
        lines: impl IntoIterator<Item: Display>,
    ) -> Result<()> {
        let written = self.bar.suspend(|| {
            let mut out = self.reports();
            if self.json {
                write_json(&mut out, data)
            } else {
                lines
                    .into_iter()
                    .try_for_each(|line| writeln!(out, "{}", printable(line)))
            }
        });
        output_result(written)
    }

    pub fn tell(&self, event: &tapline_consumer::Event) {
        if event.is_warning() && !self.wants_json() {
            self.warn(event);
        } else {
            // Replication matters more than its log. The closing report meets the same failure.
            let _ = self.report(event, [event]);
        }
    }

    pub fn warn(&self, text: impl Display) {
        self.aside(format_args!("warning: {text}"));
    }

    pub fn failure(&self, failure: &Failure) {
        for failure in [failure].into_iter().chain(&failure.others) {
            self.aside(format_args!("error: {}", failure.message));
            if let Some(next_step) = &failure.next_step {
                self.aside(format_args!("  try: {next_step}"));
            }
        }
        // Abandoned work may be in the middle of a line, or blocked on a full pipe.
        if self.json && failure.kind != Kind::Interrupted {
            // The failure has been told already, and may be this very output's.
            let _ = write_json(
                &mut self.reports(),
                &json!({"event": "error", "error": failure}),
            );
        }
    }

    fn aside(&self, line: impl Display) {
        // There is nowhere to report a failure of standard error.
        let _ = self
            .bar
            .suspend(|| writeln!(io::stderr(), "{}", printable(line)));
    }

    /// Shows a bar where `total` is known, and otherwise a spinner.
    pub fn progress(&self, text: impl Display, done: u64, total: Option<u64>) {
        if self.bar.is_hidden() {
            return;
        }
        self.bar.set_style(style(match total {
            Some(_) => "[{bar:24}] {percent:>3}% {wide_msg}",
            None => "{spinner} {wide_msg}",
        }));
        self.bar.update(|state| {
            state.set_len(total.unwrap_or(0).max(done));
            state.set_pos(done);
        });
        self.bar.set_message(printable(text));
    }

    /// Takes the bar off the screen, until the next call of [`Self::progress`].
    pub fn clear_progress(&self) {
        self.bar.set_style(style("{msg}"));
        self.bar.set_message("");
        self.bar.force_draw();
    }
}

impl log::Log for Console {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.warn(record.args());
    }

    fn flush(&self) {}
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .expect("the template is valid")
        .progress_chars("=> ")
}

pub fn write_json(out: &mut impl Write, data: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, data)?;
    writeln!(out)
}

/// A reader that has seen enough (`| head`) is no failure. Output that is lost otherwise is one.
pub fn output_result(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::io("write to standard output", &error))
        }
        _ => Ok(()),
    }
}

/// Names come from the source, and must not be able to drive the terminal or forge a line.
pub fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for character in text.to_string().chars() {
        let reverses_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reverses_text {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// "1 row", "12,000 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
