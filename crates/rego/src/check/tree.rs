//! Where packages and rules stand under `data`.

use std::collections::BTreeMap;

use tollgate_value::{Arena, Value};

use super::Located;
use crate::syntax::{self, Kind, Mistake, Module};
use crate::values::number_text;

pub(crate) type NodeId = usize;
pub(crate) const ROOT: NodeId = 0;

pub(crate) struct Tree<'a> {
    pub nodes: Vec<Node<'a>>,
}

/// A node is a path of scalars. A rule is at the node of its head's longest such path.
#[derive(Default)]
pub(crate) struct Node<'a> {
    pub path: Vec<Value<'a>>,
    pub parent: NodeId,
    /// The flag tells a string from a scalar of another type with the same text.
    children: BTreeMap<(bool, String), NodeId>,
    /// These are positions among the rules of all modules.
    pub rules: Vec<usize>,
    /// Only a function has parameters.
    pub parameters: usize,
    /// Its rules have keys that are not scalars, so they may add to any place below it.
    pub is_open: bool,
}

/// Gives the value of a term that is a scalar.
pub(super) fn scalar<'a>(arena: &'a Arena, term: &syntax::Term) -> Option<Value<'a>> {
    Some(match &term.kind {
        Kind::Null => Value::Null,
        Kind::Bool(flag) => Value::Bool(*flag),
        Kind::String(text) => Value::String(arena.alloc_str(text)),
        Kind::Number(text)
            if text != "-0"
                && let Ok(number) = text.parse() =>
        {
            Value::Int(number)
        }
        Kind::Number(text) => Value::Decimal(arena.alloc_str(text)),
        _ => return None,
    })
}

fn name(key: &Value<'_>) -> Option<(bool, String)> {
    Some(match key {
        Value::String(text) => (true, (*text).to_owned()),
        Value::Null => (false, "null".into()),
        Value::Bool(flag) => (false, flag.to_string()),
        _ => (false, number_text(key).ok()?.into_owned()),
    })
}

impl<'a> Tree<'a> {
    pub fn new(arena: &'a Arena, modules: &[Module]) -> Result<Self, Located> {
        let (mut tree, mut all) = (Self { nodes: vec![Node::default()] }, Vec::new());
        let text = |text: &String| Value::String(arena.alloc_str(text));
        for (position, module) in modules.iter().enumerate() {
            let package = module.package.iter().map(text).fold(ROOT, |node, key| tree.add(node, key));
            for rule in &module.rules {
                let keys = Vec::from_iter(rule.keys.iter().map_while(|key| scalar(arena, key)));
                let is_open = keys.len() < rule.keys.len();
                let id = [text(&rule.name)].into_iter().chain(keys).fold(package, |node, key| tree.add(node, key));
                let node = &mut tree.nodes[id];
                (node.parameters, node.is_open) = (rule.parameters.len(), is_open);
                node.rules.push(all.len());
                all.push((position, rule, is_open));
            }
        }
        for (id, node) in tree.nodes.iter().enumerate() {
            let rules = || node.rules.iter().map(|rule| all[*rule]);
            let refusal = |(module, rule, _): (usize, &syntax::Rule, bool), problem: &str| {
                Err((module, Mistake::new(rule.at, format!("{} {problem}", tree.describe(id)))))
            };
            let form = |(_, rule, is_open): (_, &syntax::Rule, _)| (rule.is_member, rule.parameters.len(), is_open);
            if let Some(other) = rules().find(|rule| Some(form(*rule)) != rules().next().map(form)) {
                return refusal(other, "has conflicting rules, which differ in their kind or their parameters");
            } else if let Some(second) = rules().filter(|(_, rule, _)| rule.is_default).nth(1) {
                return refusal(second, "has more than one default rule");
            } else if let Some(first) = rules().next().filter(|_| !node.is_open && !node.children.is_empty()) {
                return refusal(first, "conflicts with a rule or a package below it");
            }
        }
        Ok(tree)
    }

    fn add(&mut self, parent: NodeId, key: Value<'a>) -> NodeId {
        let fresh = self.nodes.len();
        let id = *self.nodes[parent].children.entry(name(&key).unwrap_or_default()).or_insert(fresh);
        if id == fresh {
            self.nodes.push(Node { path: [&self.nodes[parent].path[..], &[key]].concat(), parent, ..Node::default() });
        }
        id
    }

    pub fn child(&self, node: NodeId, key: &Value<'_>) -> Option<NodeId> {
        self.nodes[node].children.get(&name(key)?).copied()
    }

    pub fn children(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.nodes[node].children.values().copied()
    }

    pub fn find(&self, path: &[Value<'_>]) -> Option<NodeId> {
        path.iter().try_fold(ROOT, |node, key| self.child(node, key))
    }

    /// Gives the node, and all below it.
    pub fn subtree(&self, node: NodeId) -> Vec<NodeId> {
        let (mut all, mut next) = (vec![node], 0);
        while let Some(node) = all.get(next) {
            all.extend(self.children(*node));
            next += 1;
        }
        all
    }

    pub fn describe(&self, node: NodeId) -> String {
        let parts = self.nodes[node].path.iter().filter_map(name);
        parts.fold("data".into(), |path, (_, part)| format!("{path}.{part:.64}"))
    }
}
