//! Writes record bytes from printed values. It shares no code with the decoder.

/// Decimal digits, two to a byte, and then the sign.
pub fn packed(digits: &str, sign: u8, length: usize) -> Vec<u8> {
    hex(&format!(
        "{digits:0>width$}{sign:x}",
        width = 2 * length - 1
    ))
}

/// A digit to a byte under `zone`, but the last under `sign`.
pub fn unpacked(digits: &str, zone: u8, sign: u8, length: usize) -> Vec<u8> {
    let zone_at = |at| if at + 1 == length { sign } else { zone };
    let digits = format!("{digits:0>length$}");
    hex(&digits
        .char_indices()
        .map(|(at, digit)| format!("{:x}{digit}", zone_at(at)))
        .collect::<String>())
}

/// Two's complement.
pub fn binary(number: i128, length: usize, big_endian: bool) -> Vec<u8> {
    match big_endian {
        true => number.to_be_bytes()[16 - length..].to_vec(),
        false => number.to_le_bytes()[..length].to_vec(),
    }
}

pub fn padded(text: &str, length: usize) -> Vec<u8> {
    [text.as_bytes(), &vec![b' '; length - text.len()]].concat()
}

/// A one-byte count, and the occurrences.
pub fn counted(occurrences: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let occurrences: Vec<_> = occurrences.into_iter().collect();
    [vec![occurrences.len() as u8], occurrences.concat()].concat()
}

pub fn hex(text: &str) -> Vec<u8> {
    let text = text.replace(' ', "");
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

pub fn days_in_month(year: i64, month: i64) -> i64 {
    match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Days since 0000-01-02, counted out.
pub fn natural_days(year: i64, month: i64, day: i64) -> i64 {
    let years: i64 = (0..year).map(|year| 337 + days_in_month(year, 2)).sum();
    years
        + (1..month)
            .map(|month| days_in_month(year, month))
            .sum::<i64>()
        + day
        - 2
}
