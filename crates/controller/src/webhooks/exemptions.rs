//! The requests that never reach tollgate, so that a cluster can start and be mended while it is down.

use std::str::FromStr;

use tollgate_policy::definitions;
use tollgate_policy::matching::{Operation, Rule};

use super::pattern::{Pattern, join, list};

/// An exemption is a group of requests that kube-apiserver is told not to send to tollgate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exemption {
    OwnNamespace,
    KubeSystem,
    Apiserver,
    Leases,
    Nodes,
    Reviews,
    OwnObjects,
}

const NAMES: [(Exemption, &str); 7] = [
    (Exemption::OwnNamespace, "own-namespace"),
    (Exemption::KubeSystem, "kube-system"),
    (Exemption::Apiserver, "apiserver"),
    (Exemption::Leases, "leases"),
    (Exemption::Nodes, "nodes"),
    (Exemption::Reviews, "reviews"),
    (Exemption::OwnObjects, "own-objects"),
];

/// This error says that a text names no [`Exemption`].
#[derive(Debug, thiserror::Error)]
#[error("expected one of {}", NAMES.map(|(_, name)| name).join(", "))]
pub struct UnknownExemption;

impl FromStr for Exemption {
    type Err = UnknownExemption;

    fn from_str(text: &str) -> Result<Self, UnknownExemption> {
        NAMES.iter().find(|(_, name)| *name == text).map(|(exemption, _)| *exemption).ok_or(UnknownExemption)
    }
}

/// These are the exemptions in force.
#[derive(Clone)]
pub struct Exemptions(pub(super) Vec<Exempted>);

/// A request is exempt if any part matches it.
#[derive(Clone, Default)]
pub(super) struct Exempted {
    pub name: &'static str,
    pub namespaces: Vec<String>,
    pub patterns: Vec<Pattern>,
    user: Option<&'static str>,
}

pub(super) fn patterns(group: &str, resources: &[&str], names: &[String]) -> Vec<Pattern> {
    let (api_groups, api_versions, resources) =
        (vec![group.into()], vec!["*".into()], resources.iter().map(|name| (*name).to_owned()).collect());
    Pattern::of(&[Rule {
        api_groups,
        api_versions,
        operations: vec![Operation::All],
        resources,
        resource_names: names.to_vec(),
        ..Rule::default()
    }])
}

impl Exemptions {
    /// `instance` names tollgate's cluster-scoped objects. They are exempt by their whole names, since a prefix would let
    /// anyone name a role binding past the policies.
    pub fn new(
        disabled: &[Exemption],
        more_namespaces: &[String],
        own_namespace: Option<&str>,
        instance: &str,
    ) -> Self {
        let of = |(exemption, name): (Exemption, &'static str)| {
            let mut exempted = Exempted { name, ..Exempted::default() };
            match exemption {
                Exemption::OwnNamespace => exempted.namespaces.extend(own_namespace.map(str::to_owned)),
                Exemption::KubeSystem => exempted.namespaces.push("kube-system".into()),
                Exemption::Apiserver => exempted.user = Some("system:apiserver"),
                Exemption::Leases => {
                    exempted.patterns = patterns("coordination.k8s.io", &["leases", "leasecandidates"], &[])
                }
                Exemption::Nodes => {
                    let requests = patterns("certificates.k8s.io", &["certificatesigningrequests/*"], &[]);
                    exempted.patterns = [
                        patterns("", &["nodes", "nodes/status"], &[]),
                        patterns("storage.k8s.io", &["csinodes"], &[]),
                        requests,
                    ]
                    .concat();
                }
                Exemption::Reviews => {
                    exempted.patterns = ["authentication.k8s.io", "authorization.k8s.io"]
                        .map(|group| patterns(group, &["*/*"], &[]))
                        .concat()
                }
                Exemption::OwnObjects => {
                    let roles = ["controller", "worker"].map(|role| format!("{instance}-{role}"));
                    let of_people = ["approver", "auditor", "edit", "view"].map(|role| format!("{instance}-{role}"));
                    exempted.patterns = [
                        patterns("tollgate.dev", &["*/*"], &[]),
                        patterns(
                            "apiextensions.k8s.io",
                            &["customresourcedefinitions/*"],
                            &Vec::from_iter(definitions::plurals().map(|plural| format!("{plural}.tollgate.dev"))),
                        ),
                        patterns("rbac.authorization.k8s.io", &["clusterroles", "clusterrolebindings"], &roles),
                        patterns("rbac.authorization.k8s.io", &["clusterroles"], &of_people),
                        patterns("scheduling.k8s.io", &["priorityclasses"], &[instance.to_owned()]),
                    ]
                    .concat();
                }
            }
            exempted
        };
        let more = Exempted { name: "namespaces", namespaces: more_namespaces.to_vec(), ..Exempted::default() };
        let all = NAMES.into_iter().filter(|(exemption, _)| !disabled.contains(exemption)).map(of).chain([more]);
        Self(all.filter(|it| !it.namespaces.is_empty() || !it.patterns.is_empty() || it.user.is_some()).collect())
    }

    pub fn namespaces(&self) -> Vec<String> {
        self.0.iter().flat_map(|exempted| exempted.namespaces.clone()).collect()
    }
}

impl Exempted {
    /// True for the exempt requests among those that `wanted` matches. `None` if there are none.
    pub fn condition(&self, wanted: &[&Pattern]) -> Option<String> {
        let patterns = self
            .patterns
            .iter()
            .filter(|pattern| wanted.iter().any(|wanted| wanted.and(pattern).is_some()))
            .map(Pattern::strict_condition);
        let namespaces = (!self.namespaces.is_empty())
            .then(|| format!("has(request.namespace) && request.namespace in {}", list(&self.namespaces)));
        let user =
            self.user.map(|user| format!("has(request.userInfo.username) && request.userInfo.username == \"{user}\""));
        Some(Vec::from_iter(patterns.chain(namespaces).chain(user)))
            .filter(|terms| !terms.is_empty())
            .map(|terms| join("||", terms))
    }
}
