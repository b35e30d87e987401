//! This crate finds the names in a policy that Kubernetes does not have. It does no I/O.
//!
//! `tollgate lint` reports them, workers warn of them when a policy is applied, and the controller shows them in its
//! status. [`resources`] looks at the rules, and [`fields`] at what the expressions select according to a [`trace`].

pub mod fields;
pub mod resources;
mod trace;

use tollgate_engine::{Compiled, Engine};
use tollgate_policy::spelling::suggestion;
use tollgate_value::with_parser_stack;

use self::resources::Catalogue;
pub use self::trace::{Traced, trace};

/// A flaw is a warning about one policy.
pub struct Flaw {
    pub check: &'static str,
    pub field: String,
    pub message: String,
}

/// Names the fields that a policy selects and that none of its built-in kinds has. A mistake that several parts
/// repeat is named once.
pub fn unknown_fields(engine: &Engine, compiled: &Compiled) -> Vec<String> {
    const MAX_NAMED: usize = 5;
    static BUILT_IN: std::sync::LazyLock<Catalogue> = std::sync::LazyLock::new(|| Catalogue::new(&[]));
    if compiled.is_broken() || compiled.policy.excused.iter().any(|check| check == fields::CHECK) {
        return Vec::new();
    }
    let of_unit = |unit: &Compiled| fields::misspelt(&unit.policy, &trace(&unit.policy), &BUILT_IN, engine);
    let mut flaws: Vec<_> = with_parser_stack(|| compiled.units().iter().flat_map(of_unit).collect());
    let mut seen = std::collections::HashSet::new();
    flaws.retain(|flaw| seen.insert(flaw.message.rsplit(" has no field ").next().map(str::to_owned)));
    flaws.into_iter().take(MAX_NAMED).map(|flaw| format!("{}: {}", flaw.field, flaw.message)).collect()
}
