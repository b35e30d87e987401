//! Seeded random programs, in which `input` and `data` are first read on paths that may not run.

use fastrand::Rng;
use serde_json::json;

use crate::{ours, random, scale, theirs};

/// A generator writes one program. Its rules and functions call only earlier ones.
struct Generator {
    random: Rng,
    /// The variables in scope.
    variables: Vec<String>,
    declared: usize,
    /// Each earlier rule as a term, with `{}` for an argument.
    rules: Vec<String>,
}

impl Generator {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.random.usize(..choices.len())].to_owned()
    }

    fn declare(&mut self) -> String {
        self.declared += 1;
        self.variables.push(format!("x{}", self.declared));
        format!("x{}", self.declared)
    }

    fn collection(&mut self, depth: usize) -> String {
        match self.random.usize(..if depth == 0 { 2 } else { 4 }) {
            0 => self.pick(&[
                "input.none",
                "input.list",
                "input.mixed",
                "input.s",
                "input.missing",
                "input.map",
                "data.inventory.list",
            ]),
            1 => self.pick(&["nothing", "numbers", "nothing"]),
            _ => {
                let outer = self.variables.len();
                let (body, head) = (self.body(depth - 1), self.term(0));
                self.variables.truncate(outer);
                if self.random.bool() { format!("[({head}) | {body}]") } else { format!("{{({head}) | {body}}}") }
            }
        }
    }

    fn term(&mut self, depth: usize) -> String {
        match self.random.usize(..if depth == 0 { 5 } else { 10 }) {
            0 | 1 if !self.variables.is_empty() => self.random.choice(&self.variables).unwrap().clone(),
            0..=2 => self.pick(&["input.n", "input.yes", "input.no", "input.missing", "input.s", "input.map.a"]),
            3 => self.pick(&["data.inventory.n", "data.inventory.missing", "data.lib.text.limit", "data.absent"]),
            4 => self.pick(&["same(1)", "same(2)", "same(false)"]),
            5 | 6 if !self.rules.is_empty() => {
                let rule = self.random.choice(&self.rules).unwrap().clone();
                rule.replace("{}", &self.term(depth - 1))
            }
            5..=7 => format!("count({})", self.collection(depth)),
            8 => format!(
                "(same({}) {} same({}))",
                self.term(0),
                self.pick(&["+", "-", "*", "%", "|", "in"]),
                self.term(0)
            ),
            _ => format!("[{}]", self.term(depth - 1)),
        }
    }

    fn statement(&mut self, depth: usize) -> String {
        let comparison = self.pick(&["==", "!=", "!=", "<"]);
        match self.random.usize(..if depth == 0 { 7 } else { 8 }) {
            0 => format!("same({})", self.term(depth)),
            1 => format!("not same({})", self.term(depth)),
            2 => format!("{}same({}) {comparison} same({})", self.pick(&["", "not "]), self.term(depth), self.term(0)),
            3 => format!("not {}", self.pick(&["input.no", "input.missing", "input.yes", "data.inventory.missing"])),
            4 => format!("{1} := {0}; same({1}) != 9", self.term(depth), self.declare()),
            5 => format!("some {1} in same({0}); same({1}) != 9", self.collection(depth), self.declare()),
            6 => format!("{1} := {0}[_]; same({1}) != 9", self.collection(0), self.declare()),
            _ => {
                let (domain, outer) = (self.collection(0), self.variables.len());
                let item = self.declare();
                let text = format!("every {item} in {domain} {{ same({item}) != 9; {} }}", self.body(depth - 1));
                self.variables.truncate(outer);
                text
            }
        }
    }

    fn body(&mut self, depth: usize) -> String {
        (0..self.random.usize(1..4)).map(|_| self.statement(depth)).collect::<Vec<_>>().join("; ")
    }

    /// A value and its body, such as `x1 if { x1 := input.n }`.
    fn branch(&mut self, is_function: bool) -> String {
        self.variables = if is_function { vec!["argument".into()] } else { Vec::new() };
        let body = self.body(2);
        format!("{} if {{ {body} }}", if self.random.usize(..3) == 0 { "true".into() } else { self.term(1) })
    }

    fn program(&mut self) -> String {
        let mut text =
            "package t\nsame(x) := x\nnothing := json.unmarshal(\"[]\")\nnumbers := json.unmarshal(\"[1, 2]\")\n"
                .to_owned();
        for name in ["a", "b", "c"] {
            let (head, call) = match self.random.usize(..3) {
                0 => (format!("{name} :="), name.to_owned()),
                1 => (format!("{name}(argument) :="), format!("{name}({{}})")),
                _ => (format!("{name} contains"), format!("count({name})")),
            };
            for _ in 0..self.random.usize(1..4) {
                text += &format!("{head} {}", self.branch(head.contains('(')));
                while head.ends_with(":=") && self.random.usize(..3) == 0 {
                    text += &format!(" else := {}", self.branch(head.contains('(')));
                }
                text += "\n";
            }
            text += &format!("violation contains [\"{name}\", {}] if true\n", call.replace("{}", "input.n"));
            self.rules.push(call);
        }
        text + &format!("violation contains {}\n", self.branch(false))
    }
}

#[test]
#[ignore = "needs opa"]
fn generated_programs_give_what_opa_gives() {
    let input = json!({
        "n": 3, "yes": true, "no": false, "s": "abc", "none": [], "list": [3, 1], "mixed": [1, "a", false, 2], "map": {"a": 1},
        "inventory": {"n": 2, "list": [2]},
    });
    let (mut random, mut differences, mut compared) = (random(), Vec::new(), 0);
    let count = scale(80);
    for _ in 0..count {
        let module =
            Generator { random: random.fork(), variables: Vec::new(), declared: 0, rules: Vec::new() }.program();
        // A program with a type error or a conflict says nothing of these paths.
        let Ok(theirs) = theirs(&module, true, &input) else { continue };
        compared += 1;
        for more in ["", "interpreted[\"a\"] := 1"] {
            let ours = ours(&format!("{module}{more}"), &input);
            if ours.as_ref() != Ok(&theirs) {
                differences.push(format!(
                    "{module}{more}\n  ours: {}\n  OPA:  {theirs}",
                    ours.map_or_else(|it| it, |it| it.to_string())
                ));
            }
        }
    }
    differences.sort_by_key(String::len);
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(6)].join("\n\n")
    );
    assert!(compared > count / 3, "OPA ran only {compared} programs");
}
