//! Checking modules as OPA does when it loads them, and reducing their rules to a few kinds of [`Goal`].
//!
//! `tree` places each rule under `data`. `lower` resolves names and takes expressions apart. `safety` orders each body so
//! that every variable has a value before it is used. `recursion` orders the rules, and `infer` finds type errors.

mod goals;
mod infer;
mod lower;
mod recursion;
mod safety;
mod scopes;
pub(crate) mod signatures;
mod tree;
mod types;

use tollgate_value::Arena;

pub(crate) use self::goals::{
    Branch, Callee, Goal, Kind, Override, Replacement, Root, Rule, Target, Term, Variable, solve,
};
pub(crate) use self::tree::{NodeId, ROOT, Tree};
use crate::syntax::{Mistake, Module};

/// These are the rules of all modules, once they are known to be valid.
pub(crate) struct Checked<'a> {
    pub tree: Tree<'a>,
    pub rules: Vec<Rule<'a>>,
}

/// This is a mistake with the position of its module.
pub(crate) type Located = (usize, Mistake);

pub(crate) fn check<'a>(arena: &'a Arena, modules: &[Module]) -> Result<Checked<'a>, Located> {
    let tree = Tree::new(arena, modules)?;
    let mut rules = Vec::new();
    for (position, module) in modules.iter().enumerate() {
        let globals = scopes::globals(modules, module).map_err(|mistake| (position, mistake))?;
        for rule in &module.rules {
            let context = lower::Context { arena, tree: &tree, globals: &globals, is_v1: module.is_v1 };
            rules.push(lower::rule(context, position, rule).map_err(|mistake| (position, mistake))?);
        }
    }
    let checked = Checked { tree, rules };
    infer::check(&checked, &recursion::order(&checked)?)?;
    Ok(checked)
}
