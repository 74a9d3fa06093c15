//! Reads the small text files that people write, however their editors have saved them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytesize::ByteSize;

pub struct Text {
    pub text: String,
    /// Where the first byte stood that is not of the encoding. U+FFFD has taken its place.
    pub malformed_at: Option<usize>,
}

/// UTF-8, or UTF-16 after a byte order mark.
pub fn read(path: &Path, most_bytes: usize) -> io::Result<Text> {
    let (mut bytes, limit) = (Vec::new(), ByteSize(most_bytes as u64));
    if File::open(path)?
        .take(limit.0 + 1)
        .read_to_end(&mut bytes)?
        > most_bytes
    {
        let cause = format!("it is larger than the limit of {limit:.0}");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    Ok(Text {
        malformed_at: text.find('\u{fffd}').filter(|_| is_malformed),
        text: text.into_owned(),
    })
}
