//! Random expressions, and objects for them, from `grammar.txt` and `texts.txt`.

use std::collections::HashMap;

use fastrand::Rng;
use serde_json::{Value, json};

type Sections = HashMap<&'static str, Vec<&'static str>>;

/// The sorts whose values can be printed.
const PRINTABLE: [&str; 14] = [
    "bool",
    "bool",
    "bool",
    "int",
    "int",
    "uint",
    "double",
    "string",
    "string",
    "duration",
    "timestamp",
    "ints",
    "strings",
    "any",
];

fn sections(file: &'static str) -> Sections {
    let blocks = file.split("\n\n[").skip(1).map(|block| block.split_once("]\n").unwrap());
    blocks.map(|(name, lines)| (name, lines.lines().collect())).collect()
}

/// The text before the next `<...>`, what that holds, and the rest. An operator has a space or `=` after its `<`.
fn next_gap(line: &str) -> Option<(&str, &str, &str)> {
    let start = line.match_indices('<').map(|(at, _)| at).find(|at| !line[at + 1..].starts_with([' ', '=']))?;
    let (gap, rest) = line[start + 1..].split_once('>')?;
    Some((&line[..start], gap, rest))
}

pub struct Generator {
    rng: Rng,
    grammar: Sections,
    texts: Sections,
    /// The texts that the expression under way reads from its object.
    given: Vec<String>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let (grammar, texts) = (sections(include_str!("grammar.txt")), sections(include_str!("texts.txt")));
        Self { rng: Rng::with_seed(seed), grammar, texts, given: Vec::new() }
    }

    /// An expression, and the `spec` of its object.
    pub fn next(&mut self) -> (String, Value) {
        let (sort, depth) = (self.rng.choice(PRINTABLE).unwrap(), self.rng.usize(1..=4));
        let expression = self.expression(sort, depth, "");
        let ints: Vec<_> = (0..self.rng.usize(..5)).map(|_| self.int()).collect();
        let strings: Vec<_> = (0..self.rng.usize(..4)).map(|_| self.text("word")).collect();
        let keys: Vec<_> = ["a", "b", "é"].into_iter().filter(|_| self.rng.bool()).collect();
        let counts: Value = keys.into_iter().map(|key| (key, self.int())).collect();
        let spec = json!({"flag": self.rng.bool(), "int": self.int(), "double": self.double(), "string": self.text("word"), "ints": ints,
            "strings": strings, "counts": counts, "any": self.json(2), "texts": std::mem::take(&mut self.given)});
        (expression, spec)
    }

    fn int(&mut self) -> i64 {
        if self.rng.u8(..12) == 0 { self.rng.i64(..) >> self.rng.u8(..40) } else { self.rng.i64(-2..6) }
    }

    /// Never a whole one, which a webhook cannot tell from an integer.
    fn double(&mut self) -> f64 {
        f64::from(self.rng.i32(-9..9999)) + 0.001 * f64::from(self.rng.u16(1..1000))
    }

    fn json(&mut self, depth: usize) -> Value {
        match self.rng.u8(..if depth == 0 { 5 } else { 9 }) {
            0 => Value::Null,
            1 => self.rng.bool().into(),
            2 => self.int().into(),
            3 => self.double().into(),
            4 => self.text("word").into(),
            5 | 6 => (0..self.rng.usize(..4)).map(|_| self.json(depth - 1)).collect(),
            _ => ["a", "b"][..self.rng.usize(..3)].iter().map(|key| (*key, self.json(depth - 1))).collect(),
        }
    }

    fn text(&mut self, sort: &str) -> String {
        let alphabet: Vec<_> = self.texts[sort].concat().chars().collect();
        let mut text: Vec<_> = self.rng.choice(&self.texts[sort]).unwrap().chars().collect();
        for _ in 0..self.rng.usize(..7).saturating_sub(3) {
            let start = self.rng.usize(..=text.len());
            let end = text.len().min(start + self.rng.usize(..2));
            text.splice(start..end, self.rng.choice(&alphabet).copied().filter(|_| self.rng.u8(..3) > 0));
        }
        text.into_iter().collect()
    }

    /// `scope` has the names of the loop variables.
    fn expression(&mut self, sort: &str, depth: usize, scope: &str) -> String {
        match (sort, self.rng.u8(..24)) {
            ("int", ..10) if scope.contains('i') => return "i".into(),
            ("string", ..10) if scope.contains('s') => return "s".into(),
            (_, 23) if depth > 0 => return self.expression("any", depth - 1, scope),
            _ => {}
        }
        let ends = |line: &&&str| {
            !std::iter::successors(next_gap(line), |gap| next_gap(gap.2)).any(|gap| !gap.1.starts_with('\''))
        };
        let lines: Vec<_> = self.grammar[sort].iter().filter(|line| depth > 0 || ends(line)).collect();
        let (mut line, mut written) = (*self.rng.choice(lines).unwrap(), String::new());
        while let Some((before, gap, rest)) = next_gap(line) {
            let filling =
                match (gap.strip_prefix('\'').map(|sort| self.text(sort)), gap.split_once(' ').unwrap_or((gap, ""))) {
                    (Some(text), _) if self.rng.u8(..4) == 0 => json!(text).to_string(),
                    (Some(text), _) => {
                        self.given.push(text);
                        format!("object.spec.texts[{}]", self.given.len() - 1)
                    }
                    (None, (sort, names)) => {
                        let depth = depth - 1 - usize::from(depth > 1 && self.rng.bool());
                        self.expression(sort, depth, &format!("{scope}{names}"))
                    }
                };
            written.extend([before, &filling]);
            line = rest;
        }
        written + line
    }
}
