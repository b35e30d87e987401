//! The CEL functions that only Kyverno's ValidatingPolicy and MutatingPolicy have, one library a file.

mod calls;
mod documents;
mod generator;
mod hash;
mod jmespath;
mod math;
mod random;
mod signatures;
mod time;
mod transform;
mod x509;

use tollgate_cel::{Environment, Function};
use tollgate_engine::Lookup;

const ALL: [&[Function]; 7] = [
    documents::FUNCTIONS,
    hash::FUNCTIONS,
    math::FUNCTIONS,
    random::FUNCTIONS,
    time::FUNCTIONS,
    transform::FUNCTIONS,
    x509::FUNCTIONS,
];

pub(crate) const LOOKUPS: &[&[Lookup]] = &[calls::FUNCTIONS, generator::FUNCTIONS, signatures::FUNCTIONS];

pub(crate) fn add_to(environment: &mut Environment) {
    environment.use_kyverno();
    ALL.into_iter().for_each(|functions| environment.add_functions(functions));
}
