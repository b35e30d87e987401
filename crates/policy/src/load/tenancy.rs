//! Which of the tenants' objects count. That depends on other objects: on their number, and on approvals.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::set::stored;
use crate::Document;
use crate::kinds::exception_request::{Reviewed, reviewed};
use crate::kinds::{OWN_GROUP, tenants};

/// This is the reason of a request that nobody has approved yet.
pub const NOT_APPROVED: &str = "NotApproved";

/// All of these are by `namespace/name`, and have the uid and the generation of a request.
#[derive(Default)]
pub(super) struct Tenancy {
    requests: HashMap<String, (String, i64)>,
    approvals: HashMap<String, Vec<(String, i64)>>,
    /// These policies are past their namespace's limit.
    surplus: HashSet<String>,
}

fn approved(document: &Document) -> Option<(String, (String, i64))> {
    let Reviewed { namespace, name, uid, generation } = reviewed(document).ok()?;
    Some((format!("{namespace}/{name}"), (uid, generation)))
}

impl Tenancy {
    pub fn of<'a>(documents: impl Iterator<Item = &'a Document>) -> Self {
        let (mut tenancy, mut policies) = (Self::default(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for document in documents.filter(|document| document.group() == OWN_GROUP) {
            match document.kind() {
                "ExceptionRequest" => drop(tenancy.requests.insert(tenants::name(document), stored(document))),
                "ExceptionApproval" if let Some((request, version)) = approved(document) => {
                    tenancy.approvals.entry(request).or_default().push(version)
                }
                "NamespacePolicy" => {
                    let age = (document.json["metadata"]["creationTimestamp"].as_str(), document.name());
                    policies.entry(document.namespace()).or_default().insert(age, document);
                }
                _ => {}
            }
        }
        let surplus = policies.values().flat_map(|own| own.values().skip(tenants::MAX_POLICIES));
        Self { surplus: surplus.map(|document| tenants::name(document)).collect(), ..tenancy }
    }

    /// Says why a valid object does nothing, in a word and in a sentence.
    pub fn obstacle(&self, document: &Document) -> Option<(&'static str, String)> {
        let (reason, message) = match document.kind() {
            "NamespacePolicy" if self.surplus.contains(&tenants::name(document)) => {
                let limit = tenants::MAX_POLICIES;
                return Some((
                    "TooMany",
                    format!("only the {limit} oldest NamespacePolicies of a namespace are in force"),
                ));
            }
            "ExceptionRequest" => match (self.approvals.get(&tenants::name(document)), stored(document)) {
                (Some(versions), own) if versions.contains(&own) => return None,
                (Some(_), _) => ("ApprovalOutdated", "only another version of this request was approved"),
                (None, _) => (NOT_APPROVED, "the request does nothing until an ExceptionApproval names it"),
            },
            "ExceptionApproval" => {
                match approved(document).map(|(name, version)| (self.requests.get(&name), version))? {
                    (Some(current), version) if *current == version => return None,
                    (Some(_), _) => {
                        ("ApprovalOutdated", "the request has another uid or generation, so it needs a new review")
                    }
                    (None, _) => ("NoSuchRequest", "there is no ExceptionRequest of this namespace and name"),
                }
            }
            _ => return None,
        };
        Some((reason, message.to_owned()))
    }
}
