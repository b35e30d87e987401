//! Rewrites a pattern from Go's dialect to that of `regex-syntax`.
//!
//! In Go, `\d`, `\s`, `\w` and `\b` are ASCII, `\Q..\E` quotes, octal escapes exist, and a stray `{` or an `&&` in a
//! class is literal. What Go refuses is refused here too, since it would otherwise mean something else.

use std::fmt::Write;

type Problem = &'static str;

const BAD_ESCAPE: Problem = "invalid escape sequence";
const MAX_REPEAT: u32 = 1000;

enum Atom {
    Character(char),
    /// In the target syntax, valid both inside and outside brackets.
    Class(String),
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    keeps_groups: bool,
}

pub(super) fn translate(pattern: &str, keeps_groups: bool) -> Result<String, Problem> {
    let mut translator = Translator { rest: pattern, out: String::with_capacity(2 * pattern.len()), keeps_groups };
    translator.pattern()?;
    Ok(translator.out)
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let c = chars.next();
        self.rest = chars.as_str();
        c
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// The text before `end`. Both are consumed.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(before)
    }

    fn emit(&mut self, atom: Atom) {
        match atom {
            Atom::Character(c) if c.is_alphanumeric() => self.out.push(c),
            Atom::Character(c) => drop(write!(self.out, "\\x{{{:x}}}", u32::from(c))),
            Atom::Class(class) => self.out.push_str(&class),
        }
    }

    fn pattern(&mut self) -> Result<(), Problem> {
        let (mut open, mut after_repeat) = (0u32, false);
        while let Some(c) = self.next() {
            let repeat = match c {
                '*' | '+' | '?' => Some(c.to_string()),
                '{' => self.counted()?,
                _ => None,
            };
            if std::mem::replace(&mut after_repeat, repeat.is_some()) && repeat.is_some() {
                return Err("invalid nested repetition operator");
            }
            match (c, repeat) {
                (_, Some(repeat)) => {
                    let lazy = if self.eat("?") { "?" } else { "" };
                    self.out.extend([&repeat, lazy]);
                }
                ('(', _) => open += u32::from(self.group()?),
                (')', _) => {
                    open = open.checked_sub(1).ok_or("unexpected )")?;
                    self.out.push(c);
                }
                ('|' | '^' | '$' | '.', _) => self.out.push(c),
                ('[', _) => self.class()?,
                ('\\', _) => self.outer_escape()?,
                _ => self.emit(Atom::Character(c)),
            }
        }
        if open > 0 { Err("missing closing )") } else { Ok(()) }
    }

    /// `{n}`, `{n,}` or `{n,m}`. Anything else leaves the brace a literal.
    fn counted(&mut self) -> Result<Option<String>, Problem> {
        let length = self.rest.bytes().take_while(|b| b.is_ascii_digit() || *b == b',').count();
        let (body, rest) = self.rest.split_at(length);
        let (min, max) = body.split_once(',').unwrap_or((body, ""));
        let is_number =
            |text: &str| text == "0" || (text.starts_with(|c| ('1'..='9').contains(&c)) && !text.contains(','));
        let (Some(rest), true) = (rest.strip_prefix('}'), is_number(min) && (max.is_empty() || is_number(max))) else {
            return Ok(None);
        };
        if [min, max].iter().any(|n| !n.is_empty() && !n.parse::<u32>().is_ok_and(|n| n <= MAX_REPEAT)) {
            return Err("invalid repeat count");
        }
        self.rest = rest;
        Ok(Some(format!("{{{body}}}")))
    }

    /// Whether a group was opened, as opposed to flags being set.
    fn group(&mut self) -> Result<bool, Problem> {
        const UNSUPPORTED: Problem = "invalid or unsupported Perl syntax";
        if self.eat("?P<") || self.eat("?<") {
            let is_name =
                |name: &&str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            let name = self.until(">").filter(is_name).ok_or("invalid named capture")?;
            if self.keeps_groups {
                self.out.extend(["(?P<", name, ">"]);
                return Ok(true);
            }
        } else if self.eat("?") {
            let (flags, rest) = self.rest.split_at(self.rest.find(|c| !"imsU-".contains(c)).ok_or(UNSUPPORTED)?);
            self.rest = rest;
            let end = self.next().filter(|end| matches!(end, ':' | ')')).ok_or(UNSUPPORTED)?;
            // A flag may be repeated, and being cleared wins over being set.
            let (set, cleared) = flags.split_once('-').unwrap_or((flags, ""));
            if cleared.contains('-') || flags.ends_with('-') {
                return Err(UNSUPPORTED);
            }
            let set: String = "imsU".chars().filter(|flag| set.contains(*flag) && !cleared.contains(*flag)).collect();
            let cleared: String = "imsU".chars().filter(|flag| cleared.contains(*flag)).collect();
            if (flags, end) != ("", ')') {
                let _ = write!(self.out, "(?{set}{}{cleared}{end}", if cleared.is_empty() { "" } else { "-" });
            }
            return Ok(end == ':');
        }
        self.out.push_str(if self.keeps_groups { "(" } else { "(?:" });
        Ok(true)
    }

    fn class(&mut self) -> Result<(), Problem> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        let mut first = true;
        while std::mem::take(&mut first) || !self.eat("]") {
            if self.rest.starts_with("[:")
                && let Some(end) = self.rest[2..].find(":]")
            {
                const NAMES: &str =
                    "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
                let (class, rest) = self.rest.split_at(end + 4);
                let name = &class[2..end + 2];
                if !NAMES.split(' ').any(|known| known == name.strip_prefix('^').unwrap_or(name)) {
                    return Err("invalid character class range");
                }
                self.out.push_str(class);
                self.rest = rest;
                continue;
            }
            let low = self.member()?;
            let is_range = matches!(low, Atom::Character(_)) && !self.rest.starts_with("-]") && self.eat("-");
            self.emit(low);
            if is_range {
                let high @ Atom::Character(_) = self.member()? else { return Err(BAD_ESCAPE) };
                self.out.push('-');
                self.emit(high);
            }
        }
        self.out.push(']');
        Ok(())
    }

    fn member(&mut self) -> Result<Atom, Problem> {
        match self.next().ok_or("missing closing ]")? {
            '\\' => self.escape(),
            c => Ok(Atom::Character(c)),
        }
    }

    /// An escape outside a class.
    fn outer_escape(&mut self) -> Result<(), Problem> {
        let assertions = [("A", r"\A"), ("z", r"\z"), ("b", r"(?-u:\b)"), ("B", r"(?-u:\B)")];
        if let Some((_, assertion)) = assertions.iter().find(|(letter, _)| self.eat(letter)) {
            self.out.push_str(assertion);
        } else if self.eat("Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            quoted.chars().for_each(|c| self.emit(Atom::Character(c)));
        } else {
            self.escape().map(|atom| self.emit(atom))?;
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<Atom, Problem> {
        let is_octal = |c: char| c.is_digit(8);
        let before = self.rest;
        let c = self.next().ok_or("trailing backslash at end of expression")?;
        let class = |members: &str| Atom::Class(format!("[{}{members}]", if c.is_uppercase() { "^" } else { "" }));
        let code = |digits: &str, radix| {
            let code = u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
            code.and_then(char::from_u32).map(Atom::Character).ok_or(BAD_ESCAPE)
        };
        match c {
            'd' | 'D' => Ok(class("0-9")),
            's' | 'S' => Ok(class(r"\t\n\f\r ")),
            'w' | 'W' => Ok(class("0-9A-Za-z_")),
            'p' | 'P' => {
                let name =
                    if self.eat("{") { self.until("}").map(str::to_owned) } else { self.next().map(String::from) };
                let name = name.ok_or("invalid character class range")?;
                let letter = if (c == 'P') == name.starts_with('^') { 'p' } else { 'P' };
                Ok(Atom::Class(format!("\\{letter}{{{}}}", name.strip_prefix('^').unwrap_or(&name))))
            }
            'x' if self.eat("{") => code(self.until("}").ok_or(BAD_ESCAPE)?, 16),
            'x' => {
                let (digits, rest) = self.rest.split_at_checked(2).ok_or(BAD_ESCAPE)?;
                self.rest = rest;
                code(digits, 16)
            }
            '0'..='7' if c == '0' || self.rest.starts_with(is_octal) => {
                let (digits, rest) = before.split_at(before.chars().take(3).take_while(|c| is_octal(*c)).count());
                self.rest = rest;
                code(digits, 8)
            }
            _ if let Some(i) = "afnrtv".find(c) => Ok(Atom::Character(char::from(b"\x07\x0c\n\r\t\x0b"[i]))),
            _ if c.is_ascii() && !c.is_ascii_alphanumeric() => Ok(Atom::Character(c)),
            _ => Err(BAD_ESCAPE),
        }
    }
}
