//! The types of the built-in functions. `signatures.txt` has a line for each, and a test holds it to `opa capabilities`.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::types::Type;

#[derive(Clone, Default)]
pub(crate) struct Signature {
    pub parameters: Vec<Type>,
    pub result: Type,
    pub is_deprecated: bool,
}

pub(crate) fn of(name: &str) -> Option<&'static Signature> {
    static ALL: LazyLock<HashMap<&str, Signature>> = LazyLock::new(|| {
        let lines = include_str!("signatures.txt").lines().filter_map(|line| line.split_once('('));
        lines.map(|(name, rest)| (name, Reader(rest).signature())).collect()
    });
    ALL.get(name)
}

/// A reader holds the rest of a line.
struct Reader(&'static str);

impl Reader {
    fn eat(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn word(&mut self) -> &'static str {
        let word;
        (word, self.0) = self.0.split_at(self.0.find(|c: char| !c.is_ascii_lowercase()).unwrap_or(self.0.len()));
        word
    }

    fn list(&mut self, end: &str, mut item: impl FnMut(&mut Self)) {
        while !self.eat(end) && !self.0.is_empty() {
            item(self);
            self.eat(", ");
        }
    }

    fn signature(mut self) -> Signature {
        let mut parameters = Vec::new();
        self.list(") ", |it| parameters.push(it.union()));
        Signature { parameters, result: self.union(), is_deprecated: self.eat(" deprecated") }
    }

    fn union(&mut self) -> Type {
        let mut choices = vec![self.choice()];
        while self.eat("|") {
            choices.push(self.choice());
        }
        Type::union(choices).unwrap_or_default()
    }

    fn choice(&mut self) -> Type {
        let name = self.word();
        let (mut items, mut further, mut fields, mut entries) = (Vec::new(), None, Vec::new(), None);
        if self.eat("[") {
            self.list("]", |it| match Reader(it.0).word() {
                "" if it.eat("...") => further = Some(it.union().into()),
                field if it.eat(&format!("{field}=")) => fields.push(((Type::String, field.to_owned()), it.union())),
                _ => match (it.union(), it.eat(": ")) {
                    (key, true) => entries = Some([key, it.union()].into()),
                    (item, false) => items.push(item),
                },
            });
        }
        match name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "number" => Type::Number,
            "string" => Type::String,
            "array" => Type::Array(items.into(), further),
            "set" => Type::Set(items.pop().unwrap_or_default().into()),
            "object" => Type::Object(fields.into(), entries),
            _ => Type::Any,
        }
    }
}
