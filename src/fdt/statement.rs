//! Finds the definitions in an FDT text, in either dialect, and drops all that surrounds them.

use super::derived::Syntax;
use super::{ParseError, excerpt, lines};

pub(super) enum Statement<'a> {
    /// `level,name[,length,format][,option]...`
    Field(&'a str),
    Derived(Syntax, &'a str),
}

/// Calls `visit` with each definition and the line on which it starts.
pub(super) fn for_each(
    text: &str,
    mut visit: impl FnMut(usize, Statement<'_>) -> Result<(), ParseError>,
) -> Result<(), ParseError> {
    let mut unfinished: Option<(usize, Syntax, String)> = None;
    let mut at_start = true;
    for (number, line) in lines(text) {
        // `//` and `/*` are the job control around mainframe statements.
        if [";", "*", "//", "/*"]
            .iter()
            .any(|mark| line.starts_with(mark))
        {
            continue;
        }
        if std::mem::take(&mut at_start) && line.ends_with(':') && !line.contains([',', '=']) {
            continue; // A title.
        }
        let fail = |cause| ParseError::in_fdt(number, cause);
        for piece in pieces(line).map_err(fail)? {
            let (start, syntax, mut text) = match (unfinished.take(), piece) {
                (Some(so_far), Piece::Bare(_) | Piece::Continuation(_)) => so_far,
                (Some((start, ..)), _) => return Err(never_finished(start)),
                (None, Piece::Field(text)) => {
                    visit(number, Statement::Field(text))?;
                    continue;
                }
                (None, Piece::Derived(syntax, _)) => (number, syntax, String::new()),
                (None, Piece::Bare(text)) if text.contains('=') => {
                    (number, Syntax::Assignment, String::new())
                }
                (None, Piece::Bare(text) | Piece::Continuation(text)) => {
                    return Err(fail(format!(
                        "{} is not a definition such as 1,AA,8,A; start a title or a comment with a semicolon",
                        excerpt(text)
                    )));
                }
            };
            text.push_str(piece.text().trim_end_matches('-'));
            if piece.text().ends_with([',', '-']) {
                unfinished = Some((start, syntax, text));
            } else {
                visit(start, Statement::Derived(syntax, &text))?;
            }
        }
    }
    unfinished.map_or(Ok(()), |(start, ..)| Err(never_finished(start)))
}

fn never_finished(line: usize) -> ParseError {
    ParseError::in_fdt(
        line,
        "the descriptor ends in a comma or a hyphen, but no line continues it",
    )
}

#[derive(Clone, Copy)]
enum Piece<'a> {
    Field(&'a str),
    Derived(Syntax, &'a str),
    /// Linux text that does not start with a level: a derived descriptor, or more of one.
    Bare(&'a str),
    /// Quoted text with no keyword: more of a mainframe descriptor.
    Continuation(&'a str),
}

impl<'a> Piece<'a> {
    fn text(self) -> &'a str {
        let (Self::Field(text)
        | Self::Derived(_, text)
        | Self::Bare(text)
        | Self::Continuation(text)) = self;
        text
    }
}

fn pieces(line: &str) -> Result<Vec<Piece<'_>>, String> {
    let parameters = line
        .split_once(char::is_whitespace)
        .filter(|(utility, _)| utility.eq_ignore_ascii_case("ADACMP"))
        .map(|(_, parameters)| parameters.trim_start());
    let is_statement = |text: &str| {
        let mut words = text.split(|c: char| !c.is_ascii_alphanumeric());
        text.starts_with('\'') || words.next().and_then(keyword).is_some()
    };
    match parameters {
        // The utility's own parameters, such as COMPRESS, define nothing.
        Some(parameters) if !is_statement(parameters) && !parameters.contains("='") => {
            Ok(Vec::new())
        }
        Some(parameters) => mainframe_pieces(parameters),
        None if is_statement(line) => mainframe_pieces(line),
        None => Ok(linux_pieces(line)),
    }
}

/// The administration REST interface joins definitions with `%`.
fn linux_pieces(line: &str) -> Vec<Piece<'_>> {
    let outside_quotes = |wanted: char| {
        let mut in_quotes = false;
        move |c: char| {
            in_quotes ^= c == '\'';
            c == wanted && !in_quotes
        }
    };
    let code = line.split(outside_quotes(';')).next().unwrap_or_default();
    code.split(outside_quotes('%'))
        .map(str::trim)
        .filter(|text| !text.is_empty())
        .map(
            |text| match text.starts_with(|c: char| c.is_ascii_digit()) {
                true => Piece::Field(text),
                false => Piece::Bare(text),
            },
        )
        .collect()
}

/// `KEYWORD='text'`, perhaps several with commas between, and then a comment after a blank.
fn mainframe_pieces(mut rest: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    loop {
        let mut parts = rest.splitn(3, '\'');
        let (Some(head), Some(text), Some(tail)) = (parts.next(), parts.next(), parts.next())
        else {
            return Err(
                "the definition must stand between two apostrophes, as in FNDEF='1,AA,8,A'".into(),
            );
        };
        let piece = match head.trim_end().strip_suffix('=').and_then(keyword) {
            Some(piece) => piece(text.trim()),
            None if head.is_empty() => Piece::Continuation(text.trim()),
            None => {
                return Err(format!(
                    "{} is none of FNDEF=, COLDE=, HYPDE=, PHONDE=, SUBDE=, SUBFN=, SUPDE= and SUPFN=",
                    excerpt(head)
                ));
            }
        };
        pieces.push(piece);
        rest = tail.strip_prefix(',').unwrap_or(tail);
        if rest.is_empty() || rest.starts_with(|c: char| c.is_whitespace() || c == ';') {
            return Ok(pieces);
        }
        if !tail.starts_with(',') {
            return Err("a blank must come between the closing apostrophe and a comment".into());
        }
    }
}

fn keyword(word: &str) -> Option<fn(&str) -> Piece<'_>> {
    Some(match word.trim().to_ascii_uppercase().as_str() {
        "FNDEF" => |text| Piece::Field(text),
        "SUBDE" | "SUBFN" | "SUPDE" | "SUPFN" => |text| Piece::Derived(Syntax::Assignment, text),
        "COLDE" | "HYPDE" => |text| Piece::Derived(Syntax::Exit, text),
        "PHONDE" => |text| Piece::Derived(Syntax::Phonetic, text),
        _ => return None,
    })
}
