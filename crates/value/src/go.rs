//! Scalars as Go prints them, which is how Kubernetes' and OPA's messages have them.

use std::fmt::{self, Write};

use jiff::civil::DateTime;

use crate::Timestamp;

/// This prints a string as Go's `%q` does.
pub struct Quoted<'a>(pub &'a str);

fn is_printable(c: char) -> bool {
    // After another character, Rust escapes just the ones that Go does not print.
    let mut pair = [b'a', 0, 0, 0, 0];
    let length = 1 + c.encode_utf8(&mut pair[1..]).len();
    str::from_utf8(&pair[..length]).is_ok_and(|pair| pair.escape_debug().nth(1) == Some(c))
}

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match ("\x07\x08\x0c\n\r\t\x0b\\\"".find(c), u32::from(c)) {
                (Some(i), _) => write!(f, "\\{}", char::from(b"abfnrtv\\\""[i])),
                (_, 0x20..0x7f) => f.write_char(c),
                (_, code @ ..0x80) => write!(f, "\\x{code:02x}"),
                _ if is_printable(c) => f.write_char(c),
                (_, code @ ..0x1_0000) => write!(f, "\\u{code:04x}"),
                (_, code) => write!(f, "\\U{code:08x}"),
            }?;
        }
        f.write_char('"')
    }
}

/// This prints a double as Go's `%g` does.
pub struct DoubleText(pub f64);

impl fmt::Display for DoubleText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if (1e-4..1e6).contains(&self.0.abs()) {
            return write!(f, "{}", self.0);
        }
        let shortest = format!("{:e}", self.0);
        // Of two forms that are equally short and near, Go takes the even one.
        let places = shortest.split(['.', 'e']).nth(1).filter(|_| shortest.contains('.')).map_or(0, str::len);
        let even = format!("{:.places$e}", self.0);
        let scientific = if even.parse() == Ok(self.0) { even } else { shortest };
        match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
            Some((_, -4..6)) => write!(f, "{}", self.0),
            Some((digits, power)) => write!(f, "{digits}e{power:+03}"),
            None if self.0.is_nan() => f.write_str("NaN"),
            None => f.write_str(if self.0 > 0.0 { "+Inf" } else { "-Inf" }),
        }
    }
}

/// This prints a number of nanoseconds as seconds.
pub struct DurationText(pub i64);

impl fmt::Display for DurationText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", (self.0 / 1_000_000_000) as f64 + (self.0 % 1_000_000_000) as f64 / 1e9)
    }
}

/// This prints a timestamp in the form of RFC 3339.
pub struct Rfc3339(pub Timestamp);

impl fmt::Display for Rfc3339 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.wall_clock(self.0.offset), self.0.offset / 60) {
            (Some(clock), minutes) if minutes != 0 => {
                write!(
                    f,
                    "{clock}{}{:02}:{:02}",
                    if minutes < 0 { '-' } else { '+' },
                    minutes.abs() / 60,
                    minutes.abs() % 60
                )
            }
            _ => write!(f, "{}Z", self.0.wall_clock(0).unwrap_or(DateTime::MAX)),
        }
    }
}
