//! Mutations that change their own result. kube-apiserver calls a webhook again after another has changed the object, so
//! each must be safe to run twice, whatever its `reinvocationPolicy`.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use json_patch::Patch;
use serde_json::json;
use tollgate_cel::{Selection, Step, Tracer};
use tollgate_engine::{Engine, Inspection, Outcome, bare_namespace};
use tollgate_policy::load::Set;
use tollgate_policy::matching::{MatchResources, Operation};
use tollgate_policy::selector::{Operator, Selector};
use tollgate_policy::{Document, Origin, Phase, Policy, ReinvocationPolicy, files};
use tollgate_sources::DIALECTS;

use super::Flaw;
use crate::report::shown_path;
use tollgate_lint::resources::Catalogue;
use tollgate_manifest::{Intent, Kind, Write};

const DEFINITION: &str = "CustomResourceDefinition";
const BUDGET: Duration = Duration::from_secs(2);

static OWN_SAMPLES: LazyLock<Vec<Document>> =
    LazyLock::new(|| files::parse("samples", include_bytes!("samples.yaml")).unwrap_or_default());

/// The state in the files, indexed so that each policy's trial gets only what the policy can read.
pub(super) struct State<'a>(HashMap<[&'a str; 2], Vec<&'a Document>>);

impl<'a> State<'a> {
    pub fn new(objects: &'a [Document]) -> Self {
        // By kind and name. The empty name has all of a kind, and definitions are also under their group.
        let mut index = HashMap::<_, Vec<_>>::new();
        for object in objects {
            let group = object.json["spec"]["group"].as_str().filter(|_| object.kind() == DEFINITION);
            for name in ["", object.name()].into_iter().chain(group) {
                index.entry([object.kind(), name]).or_default().push(object);
            }
        }
        Self(index)
    }

    fn read_by(&self, Policy { spec, bindings, .. }: &Policy) -> Vec<Document> {
        let param = bindings.first().and_then(|it| it.param_ref.as_ref()).map_or("", |it| &it.name);
        let kinds: Vec<_> = spec.kinds().collect();
        let matched = spec.constraints.resource_rules.iter().flat_map(|rule| &rule.api_groups).map(String::as_str);
        let groups = matched.chain(kinds.iter().map(|it| it.group_version().0)).filter(|group| !group.is_empty());
        let keys = groups
            .map(|group| [DEFINITION, if group == "*" { "" } else { group }])
            .chain(spec.param_kind.iter().map(|it| [&*it.kind, param]))
            .chain(spec.reads.iter().map(|it| [&*it.kind, ""]));
        keys.flat_map(|key| self.0.get(&key).into_iter().flatten().map(|it| (*it).clone()).collect::<Vec<_>>())
            .collect()
    }
}

/// `samples` are the objects of the test suites, which are the likeliest to meet the policy's conditions.
pub(super) async fn repeats(
    policy: &Policy,
    state: &State<'_>,
    catalogue: &Catalogue,
    samples: &[Document],
) -> Option<Flaw> {
    if !policy.spec.acts_in(Phase::Mutate) {
        return None;
    }
    let state = state.read_by(policy);
    let engine = |conditions: &[usize]| {
        let policies = vec![isolated(policy, conditions)];
        Engine::new(DIALECTS, Set { policies, objects: state.clone(), ..Set::default() }, None)
    };
    let all: Vec<_> = (0..policy.spec.conditions.len()).collect();
    let (whole, unconditional, alone) =
        (engine(&all), engine(&[]), all.iter().map(|i| engine(&[*i])).collect::<Vec<_>>());
    let selected =
        Vec::from_iter(policy.spec.conditions.iter().map(|it| Tracer::default().trace(&it.expression, None)));
    for write in writes(policy, catalogue, samples) {
        let Some(patch) = patch(&run(&unconditional, &write).await?) else { continue };
        // A condition that the sample does not meet is dropped, unless it may be what stops the second run.
        let mut met = Vec::new();
        for (i, engine) in alone.iter().enumerate() {
            if run(engine, &write).await?.patch.is_some() || selected[i].iter().any(|it| is_touched(it, &patch)) {
                met.push(i);
            }
        }
        let partial = (met != all).then(|| engine(&met));
        let (engine, mut write) = (partial.as_ref().unwrap_or(&whole), write);
        if self::patch(&run(engine, &write).await?).is_none_or(|patch| write.patch(&patch).is_err()) {
            continue;
        }
        let again = run(engine, &write).await?;
        let what = match self::patch(&again) {
            Some(patch) => {
                let is_private = write.has_private_parts() || engine.may_have_copied_secret(&again);
                format!("changes {} again", shown_path(patch.first()?, is_private))
            }
            None if !again.allowed() => "fails".to_owned(),
            None => continue,
        };
        let message = format!(
            "the mutations are not idempotent: on a {} that they have changed, a second run {what}",
            write.kind.kind
        );
        return Some(Flaw { check: "not-idempotent", field: "spec.mutations".into(), message });
    }
    None
}

fn patch(outcome: &Outcome) -> Option<Patch> {
    serde_json::from_slice(outcome.patch.as_deref()?).ok()
}

async fn run(engine: &Engine, write: &Write) -> Option<Outcome> {
    let (review, policies) = (write.review(), [engine.policies()[0].id]);
    let namespace = bare_namespace(write.field("namespace"), []).into();
    let inspection = Inspection {
        phase: Phase::Mutate,
        review: &review,
        policies: &policies,
        namespace: Some(&namespace),
        budget: BUDGET,
        explains: false,
    };
    engine.inspect(inspection).await.ok().map(|inspected| inspected.outcome)
}

/// The policy for one run in any namespace, with only some of its conditions.
fn isolated(policy: &Policy, conditions: &[usize]) -> Policy {
    let mut policy = Policy { exceptions: Vec::new(), ..policy.clone() };
    policy.spec.conditions = conditions.iter().map(|i| policy.spec.conditions[*i].clone()).collect();
    (policy.spec.reinvocation_policy, policy.spec.timeout) = (ReinvocationPolicy::Never, None);
    policy.spec.constraints.namespace_selector = Selector::default();
    policy.bindings.truncate(1);
    policy.bindings.iter_mut().for_each(|binding| binding.resources.namespace_selector = Selector::default());
    policy
}

/// Whether the patch may change what is selected. `spec` and `metadata` themselves are on the way to everything.
fn is_touched(Selection { parents, field, .. }: &Selection, patch: &Patch) -> bool {
    parents.iter().filter(|parent| !parent.is_empty() || !matches!(&**field, "spec" | "metadata")).any(|parent| {
        let steps = || {
            parent
                .iter()
                .map(|step| if let Step::Field(name) = step { Some(&**name) } else { None })
                .chain([Some(&**field)])
        };
        patch.iter().any(|operation| {
            operation.path().tokens().zip(steps()).all(|(token, step)| step.is_none_or(|name| token.decoded() == name))
        })
    })
}

fn writes(policy: &Policy, catalogue: &Catalogue, from_suites: &[Document]) -> Vec<Write> {
    let mut writes = Vec::new();
    for rule in &policy.spec.constraints.resource_rules {
        let creates = rule.operations.iter().any(|it| matches!(it, Operation::Create | Operation::All));
        let intent = Intent {
            operation: Some(if creates { Operation::Create } else { Operation::Update }),
            ..Intent::default()
        };
        for resource in rule.resources.iter().filter(|name| !name.contains('/')) {
            let known = catalogue.named(rule, resource).map(|it| Kind {
                resource: it.resource.clone(),
                is_namespaced: it.is_namespaced,
                schema: it.schema.clone(),
                ..Kind::usual(&it.api_version, &it.kind)
            });
            let mut kinds = Vec::from_iter(known);
            if kinds.is_empty() {
                let api_version = format!("{}/{}", rule.api_groups[0], rule.api_versions[0]);
                kinds.push(Kind { resource: resource.clone(), ..Kind::usual(&api_version, "Object") });
            }
            for kind in kinds {
                let skeleton = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "spec": {},
                    "metadata": {"name": "sample", "labels": {"app": "sample"}, "annotations": {"note": "sample"}, "finalizers": ["example.com/sample"]}});
                let skeleton = Document { json: skeleton, origin: Origin::new("sample") };
                let is_of_kind = |it: &&Document| {
                    Kind::usual(it.api_version(), it.kind()).resource == kind.resource && it.group() == kind.group
                        || it.api_version() == kind.api_version() && it.kind() == kind.kind
                };
                let samples = from_suites.iter().chain(&*OWN_SAMPLES).filter(is_of_kind).cloned().chain([skeleton]);
                writes.extend(samples.filter_map(|sample| Write::new(sample, None, kind.clone(), &intent).ok()));
            }
        }
    }
    let filters = [&policy.spec.constraints].into_iter().chain(policy.bindings.first().map(|it| &it.resources));
    filters.for_each(|filter| writes.iter_mut().for_each(|write| label_for(filter, write)));
    writes
}

/// Gives the object the labels that a selector asks for.
fn label_for(MatchResources { object_selector: selector, .. }: &MatchResources, write: &mut Write) {
    let required =
        selector.match_expressions.iter().filter(|it| matches!(it.operator, Operator::In | Operator::Exists));
    let required = required.map(|it| (&it.key, it.values.first().map_or("sample", String::as_str)));
    for (key, value) in selector.match_labels.iter().map(|(key, value)| (key, value.as_str())).chain(required) {
        write.object["metadata"]["labels"][key] = value.into();
    }
}
