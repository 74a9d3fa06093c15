//! Aligned columns in colour. All text enters as a [`Cell`], which makes it printable.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use terminal::measure_text_width;

use crate::console::printable;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const QUIET: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BUSY: Style = AnsiColor::Cyan.on_default();
pub const HELD: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// A longer cell pushes its own row aside, and not all the others.
const WIDEST_COLUMN: usize = 64;

pub struct Cell {
    text: String,
    style: Style,
    is_figure: bool,
}

pub fn styled(style: Style, text: impl Display) -> Cell {
    Cell {
        text: printable(text),
        style,
        is_figure: false,
    }
}

pub fn text(text: impl Display) -> Cell {
    styled(PLAIN, text)
}

/// Its column is aligned to the right.
pub fn figure(figure: impl Display) -> Cell {
    Cell {
        is_figure: true,
        ..text(figure)
    }
}

impl Display for Cell {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { text, style, .. } = self;
        write!(out, "{style}{text}{style:#}")
    }
}

/// Each row has a cell for every heading, and lines of its own beneath it.
pub struct Grid {
    rows: Vec<(Vec<Cell>, Vec<Cell>)>,
}

impl Grid {
    pub fn new(headings: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let heading = |name: &str| styled(QUIET, name.replace('_', " ").to_uppercase());
        let headings = headings.into_iter().map(|name| heading(name.as_ref()));
        Self {
            rows: vec![(headings.collect(), Vec::new())],
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push((cells.into_iter().collect(), Vec::new()));
    }

    /// Beneath the last row.
    pub fn notes(&mut self, style: Style, notes: impl IntoIterator<Item: Display>) {
        let (_, own) = self.rows.last_mut().expect("there are the headings");
        own.extend(notes.into_iter().map(|note| styled(style, note)));
    }

    /// After a blank line. Without rows it is nothing, and a column without text is left out.
    pub fn write(self, lines: &mut Vec<String>) {
        let [(headings, _), body @ ..] = self.rows.as_slice() else {
            return;
        };
        let columns: Vec<_> = (0..headings.len())
            .filter(|&column| body.iter().any(|row| !row.0[column].text.is_empty()))
            .map(|column| {
                let cells = || self.rows.iter().map(|row| &row.0[column]);
                let widths = cells().map(|cell| measure_text_width(&cell.text));
                let width = widths.filter(|&width| width <= WIDEST_COLUMN).max();
                let is_right = cells().any(|cell| cell.is_figure);
                (column, width.unwrap_or(0), is_right)
            })
            .collect();
        if columns.is_empty() {
            return;
        }
        lines.push(String::new());
        for (cells, notes) in &self.rows {
            let mut line = String::new();
            for &(column, width, is_right) in &columns {
                let cell = &cells[column];
                let gap = " ".repeat(width.saturating_sub(measure_text_width(&cell.text)));
                line += &match is_right {
                    _ if cell.text.is_empty() => format!("{gap}  "),
                    true => format!("{gap}{cell}  "),
                    false => format!("{cell}{gap}  "),
                };
            }
            lines.push(line.trim_end().to_owned());
            lines.extend(notes.iter().map(|note| format!("    {note}")));
        }
    }
}
