//! Ordering rules so that each comes after those that it uses. Rego has no recursion.

use super::goals::{Callee, Kind, Replacement, Root, Term};
use super::tree::{NodeId, ROOT, Tree};
use super::{Checked, Located};
use crate::syntax::{MAX_NESTING, Mistake};

#[derive(Clone, Copy)]
enum Mark {
    New,
    Open,
    /// This has the length of the longest chain of rules that starts at the node.
    Done(usize),
}

/// Finds the nodes whose rules a reference may need. A key that is not a scalar may be any.
fn reached(tree: &Tree<'_>, node: NodeId, keys: &[Term<'_>], found: &mut Vec<NodeId>) {
    let [key, rest @ ..] = keys else { return found.extend(tree.subtree(node)) };
    found.push(node);
    match key.as_scalar() {
        Some(key) => tree.child(node, &key).into_iter().for_each(|child| reached(tree, child, rest, found)),
        None => tree.children(node).for_each(|child| reached(tree, child, rest, found)),
    }
}

struct Search<'c, 'a> {
    checked: &'c Checked<'a>,
    marks: Vec<Mark>,
    order: Vec<NodeId>,
}

pub(super) fn order(checked: &Checked<'_>) -> Result<Vec<NodeId>, Located> {
    let mut search = Search { checked, marks: vec![Mark::New; checked.tree.nodes.len()], order: Vec::new() };
    (0..search.marks.len()).try_for_each(|node| search.visit(node, 0).map(drop))?;
    Ok(search.order)
}

impl Search<'_, '_> {
    fn visit(&mut self, node: NodeId, depth: usize) -> Result<usize, Located> {
        if let Mark::Done(length) = self.marks[node] {
            return Ok(length);
        }
        let (Checked { tree, rules }, mut longest) = (self.checked, 0);
        self.marks[node] = Mark::Open;
        for rule in tree.nodes[node].rules.iter().map(|rule| &rules[*rule]) {
            let mut goals = Vec::new();
            rule.visit(&mut |goal| goals.push(goal));
            for goal in goals {
                let (mut used, refusal) = (Vec::new(), |message| Err((rule.module, Mistake::new(goal.at, message))));
                match &goal.kind {
                    Kind::Lookup { root: Root::Data, keys, .. } => reached(tree, ROOT, keys, &mut used),
                    Kind::Call { callee: Callee::Function(node), .. } => used.push(*node),
                    Kind::With(overrides, _) => used.extend(overrides.iter().filter_map(|it| match it.replacement {
                        Replacement::Function(Callee::Function(node)) => Some(node),
                        _ => None,
                    })),
                    _ => {}
                }
                for other in used.into_iter().filter(|other| !tree.nodes[*other].rules.is_empty()) {
                    if matches!(self.marks[other], Mark::Open) {
                        return refusal(format!("rule {} is recursive", tree.describe(other)));
                    }
                    longest = longest.max(1 + if depth < MAX_NESTING { self.visit(other, depth + 1)? } else { depth });
                    if longest > MAX_NESTING {
                        return refusal(format!("rules use each other more than {MAX_NESTING} levels deep"));
                    }
                }
            }
        }
        self.marks[node] = Mark::Done(longest);
        self.order.push(node);
        Ok(longest)
    }
}
