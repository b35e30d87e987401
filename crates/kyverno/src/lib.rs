//! This crate runs Kyverno's policies. It does no I/O.
//!
//! `load` rewrites each of Kyverno's policies as one AdmissionPolicy. One that comes from a ValidatingPolicy or a MutatingPolicy
//! has the dialect `Kyverno`, and one from a ClusterPolicy has `KyvernoClusterPolicy` and a part for each rule. `evaluate`
//! runs their CEL as Kyverno does, and `rule` runs the rules that are in patterns and JMESPath. Both put their
//! questions for other servers together in `outside`. What generates, changes or deletes stored objects becomes a task.

mod adoption;
mod evaluate;
mod libraries;
mod load;
mod outside;
mod rule;

use tollgate_cel::Environment;
use tollgate_engine::{Cause, Compiler, Conventions, Dialect, Evaluator, Violation, Wording};
use tollgate_foreign::existing;
use tollgate_policy::{CustomStep, DialectName, FieldError, Policy, Step};

pub use self::adoption::KyvernoAdopter;
use self::evaluate::Family;

/// This is the dialect of Kyverno.
pub struct Kyverno;

const SHARED: Conventions = Conventions {
    extend_cel: Environment::use_kyverno,
    // In Kyverno, `failurePolicy` is mostly about a webhook that does not answer.
    step_errors_are_violations: true,
    filtered_out: "Kyverno's filters leave the request out, or the policy is switched off at admission",
    ..tollgate_foreign::CONVENTIONS
};

const OF_CEL_POLICIES: Conventions = Conventions {
    extend_cel: libraries::add_to,
    lookups: libraries::LOOKUPS,
    conditions_see_variables: true,
    undoes_failed_mutations: true,
    excuses: |turn, scratch, report| {
        existing::excuses_deletion(turn, report) || existing::excuses_update(turn, scratch, report)
    },
    word: word_for_cel_policy,
    ..SHARED
};

const OF_CLUSTER_POLICIES: Conventions = Conventions {
    // The match conditions are the rule's preconditions.
    condition_errors_are_violations: true,
    undoes_failed_mutations: true,
    word: |policy, violation| {
        Wording::whole(format!("Policy {} failed: {}", policy.name, violation.message), violation.reason)
    },
    ..SHARED
};

fn word_for_cel_policy(policy: &Policy, violation: &Violation) -> Wording {
    let result = if violation.cause == Some(Cause::Error) { "error" } else { "failed" };
    Wording::whole(format!("Policy {} {result}: {}", policy.family(), violation.message), violation.reason)
}

impl Dialect for Kyverno {
    fn conventions(&self, name: DialectName) -> Option<&'static Conventions> {
        Family::of(name).map(|family| match family {
            Family::CelPolicy => &OF_CEL_POLICIES,
            Family::ClusterPolicy => &OF_CLUSTER_POLICIES,
        })
    }

    fn compile(&self, step: &Step, compiler: &mut Compiler<'_>) -> Result<Option<Box<dyn Evaluator>>, FieldError> {
        if let Step::Custom(step @ CustomStep { evaluator: CustomStep::KYVERNO, .. }) = step {
            return Ok(Some(Box::new(rule::Rule::new(step, compiler)?)));
        }
        let Some(family) = Family::of(compiler.policy.spec.dialect) else { return Ok(None) };
        let (evaluator, uses) = (evaluate::compile(family, step, compiler)?, &mut compiler.uses);
        let has = |word: &str| uses.words.contains(word);
        if has("generator") && (has(".Apply") || has(".apply")) && compiler.policy.spec.task.is_none() {
            return Err(FieldError::new("spec", "only a GeneratingPolicy can use generator.Apply"));
        }
        let asks_cluster = has(".globalContext") || (has("resource") && (has(".Get") || has(".List")));
        uses.secrets |= asks_cluster && uses.mentions("secrets");
        Ok(evaluator)
    }
}
