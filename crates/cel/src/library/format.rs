//! `string.format`, as version 2 of cel-go's strings library prints in the en-US locale.

use super::{Function, convert, method, overloads, strings};
use crate::Frame;
use crate::error::{Eval, fixed};
use crate::value::Value::{self, *};

pub(super) const FUNCTIONS: &[Function] = &[method(
    "format",
    2..=2,
    overloads! { frame => [String(template), List(values)] => format(frame, template, values) },
)];

const MAX_PRECISION: usize = 1000;

/// The result, as pieces that are joined at the end.
struct Printer<'f, 'a> {
    frame: &'f mut Frame<'a>,
    pieces: bumpalo::collections::Vec<'a, &'a str>,
}

fn format<'a>(frame: &mut Frame<'a>, mut template: &'a str, values: &[Value<'a>]) -> Eval<'a> {
    let mut printer = Printer { pieces: frame.buffer(8)?, frame };
    let mut values = values.iter().enumerate();
    let mut used = 0;
    while let Some((text, clause)) = template.split_once('%') {
        printer.push(text)?;
        let digits = clause.strip_prefix('.').map(|rest| &rest[..rest.bytes().take_while(u8::is_ascii_digit).count()]);
        let precision = digits.map(|digits| digits.parse().ok().filter(|n| *n <= MAX_PRECISION));
        let precision =
            precision.unwrap_or(Some(6)).ok_or(fixed!("could not parse formatting clause: bad precision"))?;
        let mut rest = clause[digits.map_or(0, |digits| 1 + digits.len())..].chars();
        match rest.next().ok_or(fixed!("unexpected end of string"))? {
            '%' if digits.is_none() => printer.push("%")?,
            verb => {
                let missing = || printer.frame.error(format_args!("index {used} out of range"));
                let (i, value) = values.next().ok_or_else(missing)?;
                printer.clause(verb, precision, *value)?;
                used = i + 1;
            }
        }
        template = rest.as_str();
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
            ('s', _) => self.value(value, false),
            ('d', Int(_) | Uint(_)) => self.print(format_args!("{sign}{magnitude}")),
            ('b', Int(_) | Uint(_)) => self.print(format_args!("{sign}{magnitude:b}")),
            ('b', Bool(flag)) => self.push(if flag { "1" } else { "0" }),
            ('o', Int(_) | Uint(_)) => self.print(format_args!("{sign}{magnitude:o}")),
            ('x', Int(_) | Uint(_)) => self.print(format_args!("{sign}{magnitude:x}")),
            ('X', Int(_) | Uint(_)) => self.print(format_args!("{sign}{magnitude:X}")),
            ('x' | 'X', String(text)) => self.clause(verb, precision, Bytes(text.as_bytes())),
            ('x', Bytes(bytes)) => bytes.iter().try_for_each(|byte| self.print(format_args!("{byte:02x}"))),
            ('X', Bytes(bytes)) => bytes.iter().try_for_each(|byte| self.print(format_args!("{byte:02X}"))),
            ('f' | 'e', String("NaN")) => self.push("NaN"),
            ('f' | 'e', String("Infinity") | Double(f64::INFINITY)) => self.push("\u{221e}"),
            ('f' | 'e', String("-Infinity") | Double(f64::NEG_INFINITY)) => self.push("-\u{221e}"),
            ('f', Double(n)) => self.print(format_args!("{}", group_thousands(&format!("{n:.precision$}")))),
            ('e', Double(n)) => self.print(format_args!("{:>precision$}", scientific(n))),
            _ => Err(self
                .frame
                .error(format_args!("error during formatting: %{verb} cannot print a {}", value.type_name()))),
        }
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
                        String(key) => strings::quote(self.frame, key)?,
                        other => convert::string(self.frame, *other)?,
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
                [open, strings::quote(self.frame, text)?, close].into_iter().try_for_each(|piece| self.push(piece))
            }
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
