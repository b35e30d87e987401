//! The requests that Kyverno keeps from all of its policies at admission. Its ConfigMap lists them, and without one among
//! the files, the defaults of its chart apply.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use tollgate_foreign::cel::{self, all, any, fits, fits_one, not};
use tollgate_foreign::resources::Resources;
use tollgate_policy::load::{Draft, Warning};
use tollgate_policy::{Document, Error, built_in};

use super::filters::{Filters, parse};

/// The chart's `resourceFilters`, without those on the objects and the namespace of Kyverno's own installation.
const DEFAULT_FILTERS: &str = "[*/*,kube-system,*] [*/*,kube-public,*] [*/*,kube-node-lease,*] \
    [Event,*,*] [Node,*,*] [Node/?*,*,*] [APIService,*,*] [APIService/?*,*,*] [Binding,*,*] [Pod/binding,*,*] \
    [TokenReview,*,*] [SubjectAccessReview,*,*] [SelfSubjectAccessReview,*,*] [ReplicaSet,*,*] [ReplicaSet/?*,*,*] \
    [EphemeralReport,*,*] [ClusterEphemeralReport,*,*]";
const DEFAULT_EXCLUDED_GROUP: &str = "system:nodes";

const EVERY_KIND: [&str; 4] = ["*"; 4];

/// The configuration says which requests no policy sees.
pub(super) struct Configuration {
    /// CEL that is true for a request that `resourceFilters` names.
    is_filtered: String,
    /// The resources that are filtered in every namespace.
    hidden_resources: Vec<String>,
    excluded_users: Filters,
    /// The users that are written with `!`, who are judged even if they are also excluded.
    included_users: Filters,
}

/// One entry of `resourceFilters`. Every part is a pattern.
struct ResourceFilter<'a> {
    /// The group, version, kind and subresource.
    kind: [&'a str; 4],
    namespace: &'a str,
    name: &'a str,
}

impl<'a> ResourceFilter<'a> {
    /// Reads entries such as `[Kind,namespace,name]`.
    fn list(text: &'a str) -> Vec<Self> {
        let entries = text.split('[').skip(1).filter_map(|it| it.split_once(']'));
        let read = |(entry, _): (&'a str, &str)| {
            let mut parts = entry.split(',');
            let [kind, namespace, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
            Self { kind: parse(kind), namespace, name }
        };
        entries.map(read).collect()
    }

    fn covers_its_namespace(&self) -> bool {
        self.kind == EVERY_KIND && self.name == "*"
    }
}

/// Entries that differ only in their namespace or their kind share a term, since every policy asks this of every request.
fn condition(filters: &[ResourceFilter<'_>]) -> String {
    let namespaces: Vec<_> = filters.iter().filter(|it| it.covers_its_namespace()).map(|it| it.namespace).collect();
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for filter in filters.iter().filter(|it| !namespaces.contains(&it.namespace)) {
        let [group, version, kind, subresource] = filter.kind;
        kinds.entry([subresource, group, version, filter.namespace, filter.name]).or_default().push(kind);
    }
    let own_namespace = cel::namespace_name(true);
    let terms = kinds.into_iter().map(|([subresource, group, version, namespace, name], kinds)| {
        // A request to a subresource has another kind than its parent, which is told by its resource.
        let resource = |kind: &&str| if kind.ends_with('*') { kind.to_lowercase() } else { built_in::plural(kind) };
        let is_of_kind = match subresource {
            "" => fits_one("request.kind.kind", &kinds),
            _ => fits_one("request.resource.resource", &kinds.iter().map(resource).collect::<Vec<_>>()),
        };
        all([
            is_of_kind,
            fits("request.?subResource.orValue('')", subresource),
            fits("request.resource.group", group),
            fits("request.resource.version", version),
            fits(&own_namespace, namespace),
            fits("request.?name.orValue('')", name),
        ])
    });
    any((!namespaces.is_empty()).then(|| fits_one(&own_namespace, &namespaces)).into_iter().chain(terms))
}

/// The users that the `exclude` keys name with a `!` in front, or those that they name without one.
fn users(data: &Json, are_negated: bool) -> Filters {
    let names = |key: &str| {
        let all = data[key].as_str().unwrap_or_default().split(',').map(str::trim);
        let own = all.filter(|it| it.starts_with('!') == are_negated).map(|it| it.trim_start_matches('!').trim());
        own.filter(|it| !it.is_empty()).map(str::to_owned).collect()
    };
    Filters::of_users(
        names("excludeUsernames"),
        names("excludeGroups"),
        names("excludeRoles"),
        names("excludeClusterRoles"),
    )
}

impl Configuration {
    pub fn among(documents: &[Document]) -> Result<Self, Error> {
        let mut found = documents.iter().filter(|it| {
            (it.api_version(), it.kind()) == ("v1", "ConfigMap")
                && it.name().contains("kyverno")
                && it.json["data"]["resourceFilters"].is_string()
        });
        let defaults = json!({"resourceFilters": DEFAULT_FILTERS, "excludeGroups": DEFAULT_EXCLUDED_GROUP});
        let data = found.next().map_or(&defaults, |it| &it.json["data"]);
        if let Some(second) = found.find(|it| it.json["data"] != *data) {
            return Err(second.error("data", "the files have another ConfigMap with Kyverno's filters; keep only one"));
        }
        let filters = ResourceFilter::list(data["resourceFilters"].as_str().unwrap_or_default());
        let hidden =
            filters.iter().filter(|it| matches!((it.kind, it.namespace, it.name), (["*", "*", _, ""], "*", "*")));
        Ok(Self {
            is_filtered: condition(&filters),
            hidden_resources: hidden.map(|it| built_in::plural(it.kind[2])).collect(),
            excluded_users: users(data, false),
            included_users: users(data, true),
        })
    }

    /// Gives the draft its `admissionCondition`, unless it is switched off at admission.
    pub fn apply(&self, draft: &mut Draft) {
        if !draft.spec["admissionCondition"].is_null() {
            return;
        }
        let [is_excluded, is_included] =
            [&self.excluded_users, &self.included_users].map(|users| users.condition(draft, Resources(&[])));
        let condition = not(&any([self.is_filtered.clone(), all([is_excluded, not(&is_included)])]));
        draft.spec["admissionCondition"] = json!(Some(condition).filter(|it| it != "true"));
    }

    /// Keeps a task from the objects that the filters name.
    pub fn spare(&self, draft: &mut Draft) {
        draft.spec["admissionCondition"] = json!(Some(not(&self.is_filtered)).filter(|it| it != "true"));
    }

    /// Warns of a policy that the filters leave with nothing to judge at admission.
    pub fn warning(&self, document: &Document, draft: &Draft) -> Option<Warning> {
        let specs = draft.spec["parts"].as_array().into_iter().flatten().chain([&draft.spec]);
        let rules = specs.filter_map(|it| it["matchConstraints"]["resourceRules"].as_array()).flatten();
        let resources: Vec<_> = rules.filter_map(|rule| rule["resources"].as_array()).flatten().collect();
        let is_idle = !resources.is_empty()
            && resources.iter().all(|resource| self.hidden_resources.iter().any(|hidden| *resource == hidden))
            && draft.spec["admissionCondition"].is_null();
        let problem = "Kyverno's resourceFilters leave out everything that this policy matches, so it does not run at \
            admission; to change the filters, add Kyverno's ConfigMap to the files, or name it in --kyverno-config";
        is_idle.then(|| Warning::unused(document.error("spec", problem)))
    }
}
