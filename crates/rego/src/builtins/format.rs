//! `sprintf`, with Go's verbs. Where the template and the values do not fit, the text says so, and the call is not undefined.

use std::borrow::Cow;

use num_bigint::{BigInt, Sign};
use tollgate_value::go::DoubleText;
use tollgate_value::{Quoted, Value};

use super::collections::array;
use super::{Builtin, builtin};
use crate::values::{Heap, Outcome, Stop, as_int, is_number, number_text};

/// Go takes no larger width or precision.
const MAX_WIDTH: usize = 1_000_000;
/// A double has no digits past this many.
const MAX_PRECISION: usize = 1_100;

pub(super) const ALL: &[Builtin] = &[builtin("sprintf", |heap, [template, values, ..]| {
    let template = heap.text(template)?;
    sprintf(heap, template, array(values)?).and_then(|text| heap.string(&text))
})];

/// An operand is a value as OPA hands it to Go.
enum Operand<'a> {
    /// The flag tells that it does not fit 64 bits.
    Integer(BigInt, bool),
    Float(f64),
    Text(Cow<'a, str>),
}

impl<'a> Operand<'a> {
    fn new(heap: &mut Heap<'a>, value: &Value<'a>) -> Outcome<Self> {
        let Ok(text) = number_text(value) else { return heap.shown(value).map(Self::Text) };
        heap.work(text.len() * (1 + text.len() / 256))?;
        Ok(match (text.parse(), text.parse::<f64>()) {
            (Ok(integer), _) => Self::Integer(integer, as_int(value).is_err()),
            (_, Ok(float)) if float.is_finite() => Self::Float(float),
            _ => Self::Text(text),
        })
    }

    fn type_name(&self) -> &'static str {
        match self {
            Self::Integer(_, false) => "int",
            Self::Integer(_, true) => "*big.Int",
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
        }
    }
}

/// This is what stands between a `%` and its verb.
#[derive(Clone, Copy, Default)]
struct Layout<'t> {
    flags: &'t str,
    is_left: bool,
    width: usize,
    precision: Option<usize>,
}

impl Layout<'_> {
    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    /// Zeros go between the `prefix` and the text.
    fn pad(&self, prefix: &str, text: &str, may_have_zeros: bool) -> String {
        let missing = self.width.saturating_sub(prefix.len() + text.chars().count());
        match (self.is_left, may_have_zeros && self.has('0')) {
            (true, _) => [prefix, text, &" ".repeat(missing)].concat(),
            (_, true) => [prefix, &"0".repeat(missing), text].concat(),
            _ => [&" ".repeat(missing), prefix, text].concat(),
        }
    }

    fn sign(&self, is_negative: bool, verb: char) -> &'static str {
        let positive = if self.has('+') && verb != 'v' { "+" } else { ["", " "][usize::from(self.has(' '))] };
        if is_negative { "-" } else { positive }
    }

    fn integer(&self, number: &BigInt, is_big: bool, verb: char) -> Option<String> {
        let character = || u32::try_from(number).ok().and_then(char::from_u32).unwrap_or('\u{fffd}').to_string();
        let (radix, marker) = match verb {
            'd' | 'v' => (10, ""),
            's' if is_big => (10, ""),
            'b' => (2, "0b"),
            'o' => (8, "0"),
            'O' => (8, "0o"),
            'x' => (16, "0x"),
            'X' => (16, "0X"),
            _ if is_big => return Some(format!("%!{verb}(big.Int={number})")),
            'c' => return Some(self.pad("", &character(), true)),
            'q' => {
                let quoted = self.quoted(&character()).replace("\\\"", "\"").replace('\'', "\\'");
                return Some(self.pad("", &format!("'{}'", &quoted[1..quoted.len() - 1]), true));
            }
            'U' => return Some(self.pad("", &format!("U+{:04X}", i64::try_from(number).ok()?), false)),
            _ => return None,
        };
        let digits = if self.precision == Some(0) && number.bits() == 0 {
            String::new()
        } else {
            number.magnitude().to_str_radix(radix)
        };
        let digits = "0".repeat(self.precision.unwrap_or(0).saturating_sub(digits.len())) + &digits;
        let has_marker = verb == 'O' || (self.has('#') && !(verb == 'o' && digits.starts_with('0')));
        let prefix = [self.sign(number.sign() == Sign::Minus, verb), if has_marker { marker } else { "" }].concat();
        // Go does not count a marker toward the width that it fills with zeros.
        let extra = if has_marker && !is_big && self.has('0') && !self.is_left && self.precision.is_none() {
            marker.len()
        } else {
            0
        };
        let layout = Self { width: self.width + extra, ..*self };
        Some(layout.pad(&prefix, &if verb == 'X' { digits.to_uppercase() } else { digits }, self.precision.is_none()))
    }

    fn float(&self, number: f64, verb: char) -> Outcome<Option<String>> {
        let (size, places) = (number.abs(), self.precision.unwrap_or(6));
        if matches!(verb, 'b' | 'x' | 'X') || places > MAX_PRECISION {
            return Err(Stop::Unreadable);
        }
        let scientific = |places: usize| {
            let text = format!("{size:.places$e}");
            let (digits, power) = text.split_once('e').unwrap_or_default();
            (digits.to_owned(), power.parse::<i32>().unwrap_or(0))
        };
        let text = match (verb, self.precision) {
            ('f' | 'F', _) => format!("{size:.places$}"),
            ('e' | 'E', _) => {
                Some(scientific(places)).map(|(digits, power)| format!("{digits}e{power:+03}")).unwrap_or_default()
            }
            ('g' | 'G' | 'v', None) => DoubleText(size).to_string(),
            ('g' | 'G' | 'v', Some(precision)) => {
                let (digits, power) = scientific(precision.max(1) - 1);
                let digits =
                    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
                let decimals = (digits.replace('.', "").len() as i32 - 1 - power).max(0) as usize;
                if (-4..precision.max(1) as i32).contains(&power) {
                    format!("{size:.decimals$}")
                } else {
                    format!("{digits}e{power:+03}")
                }
            }
            _ => return Ok(None),
        };
        let text = if verb.is_ascii_uppercase() { text.to_uppercase() } else { text };
        Ok(Some(self.pad(self.sign(number.is_sign_negative(), verb), &text, true)))
    }

    /// The flag `+` asks for ASCII.
    fn quoted(&self, text: &str) -> String {
        let shown = |c: char| match u32::from(c) {
            code @ 0x80..0x1_0000 if self.has('+') => format!("\\u{code:04x}"),
            code @ 0x1_0000.. if self.has('+') => format!("\\U{code:08x}"),
            _ => c.into(),
        };
        Quoted(text).to_string().chars().map(shown).collect()
    }

    fn text(&self, whole: &str, verb: char) -> Option<String> {
        let most = self.precision.unwrap_or(usize::MAX);
        let text = &whole[..whole.char_indices().nth(most).map_or(whole.len(), |(at, _)| at)];
        let shown = match verb {
            'q' if self.has('#') && !text.contains(|c: char| c == '`' || (c.is_ascii_control() && c != '\t')) => {
                format!("`{text}`")
            }
            'q' => self.quoted(text),
            'v' if self.has('#') => Quoted(text).to_string(),
            's' | 'v' => text.to_owned(),
            'x' | 'X' => {
                let (marker, gap) = (if self.has('#') { "0x" } else { "" }, if self.has(' ') { " " } else { "" });
                let each = |(at, byte)| {
                    format!(
                        "{}{byte:02x}",
                        if at == 0 {
                            marker.into()
                        } else if gap.is_empty() {
                            String::new()
                        } else {
                            [gap, marker].concat()
                        }
                    )
                };
                let digits: String = whole.bytes().take(most).enumerate().map(each).collect();
                if verb == 'X' { digits.to_uppercase() } else { digits }
            }
            _ => return None,
        };
        Some(self.pad("", &shown, true))
    }

    fn show(&self, operand: &Operand<'_>, verb: char) -> Outcome<String> {
        let shown = match operand {
            _ if verb == 'T' => self.text(operand.type_name(), 's'),
            Operand::Integer(..) if verb == 'U' && self.has('#') => return Err(Stop::Unreadable),
            Operand::Float(_) if verb != 'v' && self.has('#') => return Err(Stop::Unreadable),
            Operand::Integer(number, is_big) => self.integer(number, *is_big, verb),
            Operand::Float(number) => self.float(*number, verb)?,
            Operand::Text(text) => self.text(text, verb),
        };
        let plain = match operand {
            Operand::Integer(..) => 'd',
            Operand::Float(_) => 'g',
            Operand::Text(_) => 's',
        };
        shown.map_or_else(|| Ok(format!("%!{verb}({}={})", operand.type_name(), self.show(operand, plain)?)), Ok)
    }
}

/// A printer holds the rest of the template, and the position of the next value.
struct Printer<'t, 'a> {
    rest: &'t str,
    values: &'t [Value<'a>],
    next: usize,
    is_reordered: bool,
    has_bad_index: bool,
    out: String,
}

impl<'t, 'a> Printer<'t, 'a> {
    fn eat(&mut self, sign: char) -> bool {
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    /// Reads a `[position]` if one comes next.
    fn index(&mut self) -> bool {
        if !self.eat('[') {
            return false;
        }
        let (position, rest) = self.rest.split_once(']').filter(|_| self.rest != "]").unwrap_or(("", self.rest));
        (self.rest, self.is_reordered) = (rest, true);
        let position = position.parse::<usize>().ok().filter(|_| !position.starts_with('+'));
        match position.filter(|it| (1..=self.values.len()).contains(it)) {
            Some(position) => self.next = position - 1,
            None => self.has_bad_index = true,
        }
        position.is_some()
    }

    /// Reads a width or a precision, which may be a `*` that takes the next value.
    fn number(&mut self, complaint: &str, is_indexed: &mut bool) -> Option<i64> {
        if self.eat('*') {
            let number = self.values.get(self.next).inspect(|_| self.next += 1).and_then(|value| as_int(value).ok());
            let number =
                number.filter(|it| it.unsigned_abs() <= MAX_WIDTH as u64 && (*it >= 0 || complaint.contains("WIDTH")));
            self.out += if number.is_none() { complaint } else { "" };
            *is_indexed = false;
            return number;
        }
        let (digits, rest) =
            self.rest.split_at(self.rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(self.rest.len()));
        let number = digits.parse().ok().filter(|number| *number <= 10 * MAX_WIDTH as i64);
        self.rest = if number.is_none() && !digits.is_empty() { "" } else { rest };
        number
    }

    fn layout(&mut self) -> Layout<'t> {
        let flags;
        (flags, self.rest) = self.rest.split_at(self.rest.find(|c| !"+-# 0".contains(c)).unwrap_or(self.rest.len()));
        let mut is_indexed = self.index();
        let width = self.number("%!(BADWIDTH)", &mut is_indexed);
        self.has_bad_index |= is_indexed && (width.is_some() || self.rest.len() > 1 && self.rest.starts_with('.'));
        let mut precision = None;
        if self.rest.len() > 1 && self.eat('.') {
            is_indexed = self.index();
            let is_given = !self.rest.starts_with('*');
            precision = self.number("%!(BADPREC)", &mut is_indexed).or(is_given.then_some(0)).map(|it| it as usize);
        }
        if !is_indexed {
            self.index();
        }
        let width = width.unwrap_or(0);
        Layout { flags, is_left: flags.contains('-') || width < 0, width: width.unsigned_abs() as usize, precision }
    }

    /// Writes what follows a `%`.
    fn directive(&mut self, heap: &mut Heap<'a>) -> Outcome<()> {
        // Nearly every directive is one of these.
        if let (Some(rest), Some(value)) = (self.rest.strip_prefix(['v', 's']), self.values.get(self.next))
            && (!is_number(value) || (matches!(value, Value::Int(_)) && self.rest.starts_with('v')))
        {
            (self.rest, self.next) = (rest, self.next + 1);
            return match heap.text(value) {
                Err(Stop::Undefined) => heap.write_rego(&mut self.out, value),
                text => heap.append(&mut self.out, text?),
            };
        }
        self.has_bad_index = false;
        let layout = self.layout();
        let Some(verb) = self.rest.chars().next() else { return heap.append(&mut self.out, "%!(NOVERB)") };
        self.rest = &self.rest[verb.len_utf8()..];
        let text = match self.values.get(self.next) {
            _ if verb == '%' => "%".into(),
            _ if self.has_bad_index => format!("%!{verb}(BADINDEX)"),
            None => format!("%!{verb}(MISSING)"),
            Some(value) => {
                let operand = Operand::new(heap, value)?;
                let length = if let Operand::Text(text) = &operand { text.len() } else { 0 };
                heap.room(self.out.len() + 16 * length + 4 * (layout.width + layout.precision.unwrap_or(0)))?;
                self.next += 1;
                layout.show(&operand, verb)?
            }
        };
        heap.append(&mut self.out, &text)
    }
}

pub(super) fn sprintf<'a>(heap: &mut Heap<'a>, template: &str, values: &[Value<'a>]) -> Outcome<String> {
    let out = String::with_capacity(256);
    let mut printer = Printer { rest: template, values, next: 0, is_reordered: false, has_bad_index: false, out };
    while let Some((plain, rest)) = printer.rest.split_once('%') {
        heap.work(2)?;
        heap.append(&mut printer.out, plain)?;
        printer.rest = rest;
        printer.directive(heap)?;
    }
    let Printer { rest, next, is_reordered, mut out, .. } = printer;
    heap.append(&mut out, rest)?;
    if !is_reordered && next < values.len() {
        for (position, value) in values[next..].iter().enumerate() {
            let operand = Operand::new(heap, value)?;
            let start = if position == 0 { "%!(EXTRA " } else { ", " };
            heap.append(
                &mut out,
                &format!("{start}{}={}", operand.type_name(), Layout::default().show(&operand, 'v')?),
            )?;
        }
        out.push(')');
    }
    Ok(out)
}
