//! What a name stands for: a declared variable, a rule, an import, or a variable that is simply used.

pub(super) use crate::syntax::{Step, head, path, steps, string, variable};
use foldhash::HashMap;
use regorus::unstable::{Expr, Module};

use super::{Rewritten, problem};

/// In every name that is made up.
pub(super) const MARK: &str = "v__";
/// Those of Rego v1 that v0 lets be names.
const NEWER_KEYWORDS: [&str; 4] = ["contains", "every", "if", "in"];
const KEYWORDS: [&str; 11] =
    ["as", "default", "else", "false", "import", "not", "null", "package", "some", "true", "with"];

pub(super) enum Meaning {
    Local(String),
    /// It starts with `data` or `input`.
    Path(Vec<String>),
}

pub(super) struct Names {
    pub package: Vec<String>,
    globals: HashMap<String, Vec<String>>,
    /// The declared variables in scope with their new names, outermost first.
    pub locals: Vec<(String, String)>,
    /// The new names that are sure to have a value wherever they are used.
    pub bound: Vec<String>,
    /// The new names of the variables that are not declared.
    pub used: HashMap<String, String>,
    /// Some variable is named `input`.
    pub hides_input: bool,
    count: usize,
}

pub(super) fn field(name: &str) -> String {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && !KEYWORDS.contains(&name) && !NEWER_KEYWORDS.contains(&name) {
        format!(".{name}")
    } else {
        format!("[{}]", serde_json::json!(name))
    }
}

/// The name of a package or a rule.
pub(super) fn spelt(name: &str) -> String {
    if NEWER_KEYWORDS.contains(&name) || name.starts_with('_') { format!("{MARK}r_{name}") } else { name.to_owned() }
}

/// The text of a path into the modules, given without `data`.
pub(super) fn in_data(path: &[String]) -> String {
    path.iter().fold("data".to_owned(), |text, name| text + &field(&spelt(name)))
}

/// Gives the names in a message as they were written.
pub(super) fn restore(message: &str) -> String {
    let mut parts = message.split(MARK);
    parts.next().into_iter().chain(parts.map(|rest| rest.split_once('_').map_or(rest, |(_, name)| name))).collect()
}

pub(super) fn arities(modules: &[Module]) -> HashMap<String, usize> {
    let rules = modules.iter().flat_map(|module| module.policy.iter().map(move |rule| (module, head(rule))));
    rules.map(|(module, (name, arity))| (in_data(&[path(&module.package.refr), path(name)].concat()), arity)).collect()
}

impl Names {
    pub fn new(module: &Module, all: &[Module]) -> Rewritten<Self> {
        let package = path(&module.package.refr);
        let mut globals: HashMap<_, _> =
            ["data", "input"].into_iter().map(|it| (it.to_owned(), vec![it.to_owned()])).collect();
        for rule in all.iter().filter(|it| path(&it.package.refr) == package).flat_map(|it| &it.policy) {
            for name in path(head(rule).0).into_iter().take(1) {
                globals.insert(name.clone(), [&["data".to_owned()], &package[..], &[name]].concat());
            }
        }
        for import in &module.imports {
            let target = path(&import.refr);
            match &target.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["future", "keywords", "not"] => {
                    return Err(problem(&import.span, "future.keywords.not is not supported"));
                }
                [last @ ("data" | "input")] | ["data" | "input", .., last] => {
                    globals.insert(import.r#as.as_ref().map_or(*last, |it| it.text()).to_owned(), target.clone());
                }
                _ => {}
            }
        }
        Ok(Self {
            package,
            globals,
            locals: Vec::new(),
            bound: Vec::new(),
            used: HashMap::default(),
            hides_input: false,
            count: 0,
        })
    }

    /// The path of a rule of this package.
    pub fn rule(&self, name: &str) -> Option<String> {
        self.globals.get(name).map(|path| in_data(&path[1..]))
    }

    pub fn global(&self, name: &str) -> Option<&[String]> {
        self.globals.get(name).map(Vec::as_slice)
    }

    pub fn meaning(&mut self, name: &str) -> Meaning {
        match (self.locals.iter().rfind(|(own, _)| own == name), self.globals.get(name)) {
            _ if name == "_" => Meaning::Local(name.to_owned()),
            (Some((_, new)), _) => {
                self.hides_input |= name == "input";
                Meaning::Local(new.clone())
            }
            (None, Some(path)) => Meaning::Path(path.clone()),
            (None, None) => {
                let new = self.fresh(name);
                Meaning::Local(self.used.entry(name.to_owned()).or_insert(new).clone())
            }
        }
    }

    /// regorus orders the statements of a body by the names of their variables, so those follow the text.
    pub fn fresh(&mut self, name: &str) -> String {
        self.count += 1;
        format!("{MARK}{:06}_{name}", self.count)
    }

    pub fn declare(&mut self, name: &str) -> String {
        let new = self.fresh(name);
        self.locals.push((name.to_owned(), new.clone()));
        new
    }

    /// Declares the variables of a pattern, unless they have been since there were `outer` in scope.
    pub fn declare_all(&mut self, pattern: &Expr, outer: usize) {
        match pattern {
            Expr::Array { items, .. } => items.iter().for_each(|item| self.declare_all(item, outer)),
            Expr::Object { fields, .. } => fields.iter().for_each(|(.., value)| self.declare_all(value, outer)),
            _ if let Some(name) = variable(pattern)
                && self.locals[outer..].iter().all(|(own, _)| own != name) =>
            {
                let new = self.declare(name);
                self.bound.push(new);
            }
            _ => {}
        }
    }
}
