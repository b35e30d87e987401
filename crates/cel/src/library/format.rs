//! `string.format`, as version 2 of cel-go's strings library prints in the en-US locale.

use tollgate_value::Quoted;
use tollgate_value::Value::{self, *};

use super::{Function, convert, method, overloads};
use crate::error::Eval;
use crate::{Frame, types};

pub(super) const FUNCTIONS: &[Function] = &[method(
    "format",
    "string, list -> string",
    overloads! { frame => [String(template), List(values)] => format(frame, template, values) },
)];

const MAX_PRECISION: usize = 1000;

/// The result, as pieces that are joined at the end.
struct Printer<'f, 'a> {
    frame: &'f mut Frame<'a>,
    pieces: bumpalo::collections::Vec<'a, &'a str>,
}

enum Piece<'a> {
    Text(&'a str),
    /// A verb and a precision.
    Clause(char, usize),
}

/// Takes the next piece off a template, if it has a `%`. `missing` is the position that a clause would print, if there
/// is no such value.
fn take<'a>(template: &mut &'a str, missing: Option<usize>) -> Result<Option<Piece<'a>>, std::string::String> {
    let clause = match template.find('%') {
        None => return Ok(None),
        Some(0) if template.starts_with("%%") => {
            *template = &template[2..];
            return Ok(Some(Piece::Text("%")));
        }
        Some(0) => &template[1..],
        Some(start) => {
            let text;
            (text, *template) = template.split_at(start);
            return Ok(Some(Piece::Text(text)));
        }
    };
    if let Some(position) = missing {
        return Err(format!("index {position} out of range"));
    }
    let unparsed = |problem: &str| format!("could not parse formatting clause: {problem}");
    let (precision, rest) = match clause.strip_prefix('.') {
        None => (6, clause),
        Some(rest) => {
            let bad = |problem| unparsed(&format!("error while parsing precision: {problem}"));
            let end = rest
                .find(|c: char| !c.is_ascii_digit())
                .ok_or_else(|| bad("could not find end of precision specifier"))?;
            let precision = rest[..end].parse::<usize>().map_err(|_| {
                bad("error while converting precision to integer: strconv.Atoi: parsing \"\": invalid syntax")
            })?;
            (precision.min(MAX_PRECISION), &rest[end..])
        }
    };
    let verb = rest.chars().next().ok_or("unexpected end of string")?;
    *template = &rest[verb.len_utf8()..];
    if "sdfebxXo".contains(verb) {
        Ok(Some(Piece::Clause(verb, precision)))
    } else {
        Err(unparsed(&format!("unrecognized formatting clause \"{verb}\"")))
    }
}

/// The types that a verb prints, with none for `%s`, and what is said of any other.
fn limits(verb: char) -> (&'static [&'static str], &'static str) {
    match verb {
        'd' => (&["int", "uint"], "decimal clause can only be used on integers"),
        'o' => (&["int", "uint"], "octal clause can only be used on integers"),
        'b' => (&["int", "uint", "bool"], "only integers and bools can be formatted as binary"),
        'f' => (&["double", "string"], "fixed-point clause can only be used on doubles"),
        'e' => (&["double", "string"], "scientific clause can only be used on doubles"),
        'x' | 'X' => {
            (&["int", "uint", "string", "bytes"], "only integers, byte buffers, and strings can be formatted as hex")
        }
        _ => (
            &[],
            "string clause can only be used on strings, bools, bytes, ints, doubles, maps, lists, types, durations, and timestamps",
        ),
    }
}

/// Finds what is wrong with a template for values of these types, and the position of the value at fault.
pub(crate) fn check(mut template: &str, values: &[types::Type]) -> Result<(), (usize, std::string::String)> {
    let mut used = 0;
    while let Some(piece) =
        take(&mut template, (used == values.len()).then_some(used)).map_err(|cause| (usize::MAX, cause))?
    {
        let Piece::Clause(verb, _) = piece else { continue };
        let ((printed, complaint), given) = (limits(verb), &values[used]);
        if !printed.is_empty() && !printed.iter().any(|name| types::Type::Named(name).accepts(given)) {
            return Err((used, format!("error during formatting: {complaint}, was given {given}")));
        }
        used += 1;
    }
    if used < values.len() {
        return Err((
            used,
            format!("too many arguments supplied to string.format (expected {used}, got {})", values.len()),
        ));
    }
    Ok(())
}

fn format<'a>(frame: &mut Frame<'a>, mut template: &'a str, values: &[Value<'a>]) -> Eval<'a> {
    let (mut printer, mut used) = (Printer { pieces: frame.buffer(8)?, frame }, 0);
    while let Some(piece) = printer.frame.or_error(take(&mut template, (used == values.len()).then_some(used)))? {
        match piece {
            Piece::Text(text) => printer.push(text)?,
            Piece::Clause(verb, precision) => {
                printer.clause(verb, precision, values[used])?;
                used += 1;
            }
        }
    }
    printer.push(template)?;
    let mut joined = printer.frame.text(printer.pieces.iter().map(|piece| piece.len()).sum())?;
    printer.pieces.iter().for_each(|piece| joined.push_str(piece));
    Ok(String(joined.into_bump_str()))
}

impl<'a> Printer<'_, 'a> {
    fn push(&mut self, piece: &'a str) -> Eval<'a, ()> {
        self.frame.push(&mut self.pieces, piece)
    }

    fn print(&mut self, text: std::fmt::Arguments<'_>) -> Eval<'a, ()> {
        self.push(self.frame.print(text))
    }

    fn clause(&mut self, verb: char, precision: usize, value: Value<'a>) -> Eval<'a, ()> {
        let (sign, magnitude) = value.as_whole().map_or(("", 0), |n| (if n < 0 { "-" } else { "" }, n.unsigned_abs()));
        match (verb, value) {
            ('s', _) if !matches!(value, Struct(_) | Optional(_) | Quantity(..) | Opaque(..)) => {
                self.value(value, false)
            }
            ('d', Int(_) | Uint(_)) => self.print(format_args!("{sign}{magnitude}")),
            ('b', Int(_) | Uint(_)) => self.print(format_args!("{sign}{magnitude:b}")),
            ('b', Bool(flag)) => self.push(if flag { "1" } else { "0" }),
            ('o', Int(_) | Uint(_)) => self.print(format_args!("{sign}{magnitude:o}")),
            ('x', Int(_) | Uint(_)) => self.print(format_args!("{sign}{magnitude:x}")),
            ('X', Int(_) | Uint(_)) => self.print(format_args!("{sign}{magnitude:X}")),
            ('x' | 'X', String(text)) => self.clause(verb, precision, Bytes(text.as_bytes())),
            ('x', Bytes(bytes)) => bytes.iter().try_for_each(|byte| self.print(format_args!("{byte:02x}"))),
            ('X', Bytes(bytes)) => bytes.iter().try_for_each(|byte| self.print(format_args!("{byte:02X}"))),
            ('f' | 'e', String("NaN")) => self.clause(verb, precision, Double(f64::NAN)),
            ('f' | 'e', String("Infinity")) => self.clause(verb, precision, Double(f64::INFINITY)),
            ('f' | 'e', String("-Infinity")) => self.clause(verb, precision, Double(f64::NEG_INFINITY)),
            ('f' | 'e', Double(n)) => {
                // A negative zero has no sign.
                let n = n + 0.0;
                let text = match n {
                    f64::INFINITY => "\u{221e}".into(),
                    f64::NEG_INFINITY => "-\u{221e}".into(),
                    _ if verb == 'f' => group_thousands(&format!("{n:.precision$}")),
                    _ => scientific(n),
                };
                // cel-go passes the precision of `%e` as a width.
                self.print(format_args!("{text:>0$}", if verb == 'e' { precision } else { 0 }))
            }
            _ => Err(self.frame.error(format_args!(
                "error during formatting: {}, was given {}",
                limits(verb).1,
                value.type_name()
            ))),
        }
    }

    fn quoted(&mut self, text: &str) -> Eval<'a, &'a str> {
        self.frame.reserve(6 * text.len())?;
        Ok(self.frame.print(format_args!("{}", Quoted(text))))
    }

    /// Inside a list or a map, values are printed as CEL literals.
    fn value(&mut self, value: Value<'a>, nested: bool) -> Eval<'a, ()> {
        match value {
            Null => self.push("null"),
            Type(name) => self.push(name),
            List(items) => self.sequence("[", "]", items, |printer, item| printer.value(*item, true)),
            Map(map) => {
                let mut entries = self.frame.buffer(map.entries().len())?;
                for (key, value) in map.entries() {
                    let key = match key {
                        String(key) => self.quoted(key)?,
                        Bool(_) | Int(_) | Uint(_) => convert::string(self.frame, *key)?,
                        _ => {
                            return Err(self.frame.error(format_args!(
                                "error during formatting: no formatting function for map key of type {}",
                                key.type_name()
                            )));
                        }
                    };
                    entries.push((key, *value));
                }
                entries.sort_by_key(|(key, _)| *key);
                self.sequence("{", "}", &entries, |printer, (key, value)| {
                    printer.push(key)?;
                    printer.push(":")?;
                    printer.value(*value, true)
                })
            }
            Double(n) if nested && n.is_finite() => self.print(format_args!("{n:.6}")),
            String(_) | Bytes(_) | Double(_) | Duration(_) | Timestamp(_) if nested => {
                let (open, close) = match value {
                    Bytes(_) => ("b", ""),
                    Duration(_) => ("duration(", ")"),
                    Timestamp(_) => ("timestamp(", ")"),
                    _ => ("", ""),
                };
                let text = convert::string(self.frame, value)?;
                [open, self.quoted(text)?, close].into_iter().try_for_each(|piece| self.push(piece))
            }
            Struct(_) | Optional(_) | Quantity(..) | Opaque(..) => Err(self
                .frame
                .error(format_args!("error during formatting: no formatting function for {}", value.type_name()))),
            _ => convert::string(self.frame, value).and_then(|text| self.push(text)),
        }
    }

    fn sequence<T>(
        &mut self,
        open: &'a str,
        close: &'a str,
        items: &[T],
        mut each: impl FnMut(&mut Self, &T) -> Eval<'a, ()>,
    ) -> Eval<'a, ()> {
        self.push(open)?;
        self.frame.descend()?;
        let result = items.iter().enumerate().try_for_each(|(i, item)| {
            self.push(if i == 0 { "" } else { ", " })?;
            each(self, item)
        });
        self.frame.ascend(result)?;
        self.push(close)
    }
}

fn group_thousands(number: &str) -> std::string::String {
    let whole = number.find('.').unwrap_or(number.len());
    let mut grouped = std::string::String::new();
    for (i, c) in number.char_indices() {
        if i < whole && (whole - i).is_multiple_of(3) && grouped.ends_with(|c: char| c.is_ascii_digit()) {
            grouped.push(',');
        }
        grouped.push(c);
    }
    grouped
}

fn scientific(n: f64) -> std::string::String {
    const SUPERSCRIPTS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    let text = format!("{n:.6e}");
    let Some((digits, power)) = text.split_once('e') else { return text };
    let (sign, power) = power.strip_prefix('-').map_or(("", power), |power| ("⁻", power));
    let raised =
        format!("{power:0>2}").bytes().map(|b| SUPERSCRIPTS[usize::from(b - b'0')]).collect::<std::string::String>();
    format!("{digits}×10{sign}{raised}")
}
