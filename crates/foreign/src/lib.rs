//! This crate has what the crates for other policy engines share. It does no I/O.
//!
//! [`cel`] writes the match conditions that stand for another engine's filters, and [`resources`] turns the kinds that it
//! matches by into rules. [`existing`] lets an object that is older than a policy be scaled down and deleted.

pub mod cel;
pub mod existing;
pub mod resources;

use tollgate_engine::Conventions;

/// These are all the versions that Gatekeeper's and Kyverno's kinds have had.
pub const VERSIONS: &[&str] = &["v1", "v1alpha1", "v1alpha2", "v1beta1", "v2", "v2alpha1", "v2beta1"];

/// Gatekeeper's and Kyverno's conventions both start from these.
pub const CONVENTIONS: Conventions = Conventions {
    conditions_see_namespace: true,
    // They count violations, whether or not the messages differ.
    keeps_repeated_denials: true,
    excuses: existing::excuses_update,
    skips_mutations: existing::skips_mutations,
    ..Conventions::KUBERNETES
};
