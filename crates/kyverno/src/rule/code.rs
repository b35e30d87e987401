//! A rule as it is kept between requests.

use self_cell::{MutBorrow, self_cell};
use tollgate_value::edit::Size;
use tollgate_value::{Arena, json};

use super::conditions::Conditions;
use super::context::ContextEntry;
use super::each::Reader;
use super::exception::Exception;
use super::generate::{Generator, Target};
use super::mutate::Mutation;
use super::read::{Field, Read};
use super::validate::Validation;
use super::validate::pod_security::Standard;
use super::verify::Verification;

/// A rule may have this many bytes as JSON, with its exceptions.
const MAX_RULE_BYTES: usize = 1 << 20;

/// Its maps and lists may be nested this deep.
const MAX_RULE_DEPTH: usize = 64;

/// Only the step of a task may have these fields.
pub(super) const OF_TASKS: [&str; 3] = ["generate", "targets", "seesTarget"];

self_cell! {
    pub(super) struct Owned {
        owner: MutBorrow<Arena>,
        #[covariant]
        dependent: Code,
    }
}

/// This is a rule with all of its expressions and patterns parsed.
pub(super) struct Code<'a> {
    pub name: &'a str,
    pub context: &'a [ContextEntry<'a>],
    pub preconditions: Conditions<'a>,
    pub exceptions: &'a [Exception<'a>],
    pub body: Body<'a>,
    pub allows_existing_violations: bool,
    /// The object is the variable `target`.
    pub sees_target: bool,
}

pub(super) enum Body<'a> {
    Validation(Validation<'a>),
    PodSecurity(Standard<'a>),
    Mutation(Mutation<'a>),
    /// The step validates, or with `mutate: {pinDigests: true}` it pins.
    Images(Verification<'a>),
    Generation(&'a [Generator<'a>]),
    Targets(&'a [Target<'a>]),
    /// The policy's validations in CEL follow.
    None,
}

pub(super) fn parse(field: &Field<'_>) -> Read<Owned> {
    Owned::try_new(MutBorrow::new(Arena::new()), |arena| Code::new(arena.borrow_mut(), field))
}

impl<'a> Code<'a> {
    fn new(arena: &'a Arena, field: &Field<'_>) -> Read<Self> {
        field.allow(&[
            "name",
            "namespace",
            "context",
            "preconditions",
            "validate",
            "mutate",
            "verifyImages",
            "imageExtractors",
            "globalContext",
            "request",
            "exceptions",
            OF_TASKS[0],
            OF_TASKS[1],
            OF_TASKS[2],
        ])?;
        let text = field.json.to_string();
        if text.len() > MAX_RULE_BYTES {
            return field.invalid(format!("has more than {MAX_RULE_BYTES} bytes"));
        }
        if Size::of(json::borrow(&Arena::new(), field.json)).depth > MAX_RULE_DEPTH {
            return field.invalid(format!("is nested more than {MAX_RULE_DEPTH} levels deep"));
        }
        let [name, home] = ["name", "namespace"].map(|it| field.get(it).text().map(|text| &*arena.alloc_str(text)));
        let (home, global_entries) =
            (Some(home?).filter(|it| !it.is_empty()), json::copy(arena, field.get("globalContext").json));
        let (name, reader) = (name?, Reader { arena, home, global_entries, loops: 0 });
        let own = ContextEntry::list(reader, &field.get("context"))?;
        let context = Vec::from_iter(ContextEntry::built_in(&text).chain(own.iter().copied()));
        let validate = field.get("validate");
        let body = match (validate.clone().given(), field.get("mutate").given()) {
            (Some(_), Some(_)) => return field.invalid("must not have both validate and mutate"),
            (None, _) if field.get("verifyImages").given().is_some() => {
                field.get("mutate").allow(&["pinDigests"])?;
                Body::Images(Verification::new(reader, field)?)
            }
            (Some(_), _) if field.get("verifyImages").given().is_some() => {
                return field.invalid("must not have both validate and verifyImages");
            }
            (None, Some(mutate)) => Body::Mutation(Mutation::new(reader, &mutate)?),
            (None, None) if let Some(generate) = field.get("generate").given() => {
                Body::Generation(Generator::list(reader, &generate)?)
            }
            (None, None) if let Some(targets) = field.get("targets").given() => Body::Targets(Target::list(
                reader,
                &Field { name: field.get("mutate").get("targets").name, ..targets },
            )?),
            (None, None) => Body::None,
            (Some(_), None) => {
                validate.refuse(&[("manifests", "the signatures of manifests"), ("assert", "assertion trees")])?;
                let checks = ["pattern", "anyPattern", "deny", "foreach", "podSecurity"];
                // The last three belong to a ClusterPolicy, and are taken out when it is converted.
                let others = ["message", "allowExistingViolations", "failureAction", "failureActionOverrides", "cel"];
                validate.allow(&[&checks[..], &others].concat())?;
                if let Some(field) = others[2..].iter().find_map(|name| validate.get(name).given()) {
                    return field.invalid("cannot be used in an AdmissionPolicy");
                }
                match validate.one_of(&checks)? {
                    ("podSecurity", standard) => Body::PodSecurity(Standard::new(arena, &standard)?),
                    _ => Body::Validation(Validation::new(reader, name, &validate)?),
                }
            }
        };
        Ok(Self {
            name,
            context: arena.alloc_slice_copy(&context),
            preconditions: Conditions::new(arena, &field.get("preconditions"))?,
            exceptions: arena.alloc_slice_copy(&field.get("exceptions").each(|it| Exception::new(arena, &it))?),
            body,
            sees_target: field.json["seesTarget"] == true,
            allows_existing_violations: validate
                .get("allowExistingViolations")
                .flag()?
                .unwrap_or(field.json["verifyImages"].is_null()),
        })
    }
}
