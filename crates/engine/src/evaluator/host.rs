//! Answers what a policy's expressions ask of the cluster.

use serde_json::{Value as Json, json};
use tollgate_cel::{Access, Decision, Error, Eval, Frame, Host, Target, Unanswered};
use tollgate_value::Value;

use super::Turn;
use crate::failure::Failure;
use crate::state::Want;

/// The longest question, with the user's groups and extras.
const MAX_QUESTION_BYTES: usize = 256 << 10;

impl Host for Turn<'_> {
    fn request_target(&self) -> Target<'_> {
        let request = &self.review.attributes;
        Target::Resource {
            group: request.requested.group,
            resource: request.requested.resource,
            subresource: request.subresource,
            namespace: request.namespace,
            name: request.name,
            field_selector: "",
            label_selector: "",
        }
    }

    fn authorize(&self, access: &Access<'_>) -> Result<Decision, Unanswered> {
        self.decide(access, |_| true).map_err(|failure| Unanswered(failure.message))
    }

    fn objects(
        &self,
        position: usize,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<&[Value<'_>], Unanswered> {
        let kind = self.spec().reads[position].as_kind();
        self.reach(&kind, namespace)
            .and_then(|namespace| self.review.objects(kind, namespace, name))
            .map_err(|failure| Unanswered(failure.message))
    }

    fn call<'a>(&'a self, name: &str, frame: &mut Frame<'a>, operands: &[Value<'a>]) -> Eval<'a> {
        let lookup = self.compiled.conventions().all_lookups().find(|lookup| lookup.function.name() == name);
        (lookup.ok_or(Error::NO_OVERLOAD)?.body)(self, frame, operands)
    }
}

impl Turn<'_> {
    /// Tells whether someone may do something. A decision from an earlier review counts only if it `may_be_old`.
    pub fn decide(&self, access: &Access<'_>, may_be_old: fn(&Decision) -> bool) -> Result<Decision, Failure> {
        let Some(live) = &self.review.state.live else {
            self.review.want(Want::Access(String::new()), None);
            return Err(Failure::error("authorizer needs a cluster to ask: pass --kubeconfig or --in-cluster"));
        };
        access.service_account.iter().try_for_each(|[namespace, _]| self.check_reach(Some(namespace)))?;
        let question = self.question(access).filter(|question| question.len() <= MAX_QUESTION_BYTES);
        let question = question.ok_or_else(|| Failure::error("the authorization check is too large"))?;
        let known = self.review.facts.and_then(|facts| facts.decision(&question));
        known.or_else(|| live.decisions.lock().get(&question).filter(may_be_old).map(Ok)).unwrap_or_else(|| {
            self.review.want(Want::Access(question), self.spec().timeout);
            Err(Failure::error("the authorization check got no answer in time"))
        })
    }

    /// The spec of a SubjectAccessReview.
    fn question(&self, Access { service_account, verb, target }: &Access<'_>) -> Option<String> {
        let mut spec = match service_account {
            Some([namespace, name]) => json!({
                "user": format!("system:serviceaccount:{namespace}:{name}"),
                "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
            }),
            None => {
                let user =
                    tollgate_value::json::write(self.review.request.get("userInfo"), &mut (16 * MAX_QUESTION_BYTES))
                        .ok()?;
                json!({"user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"]})
            }
        };
        let selector = |text: &str| if text.is_empty() { Json::Null } else { json!({"rawSelector": text}) };
        match *target {
            Target::Path(path) => spec["nonResourceAttributes"] = json!({"path": path, "verb": verb}),
            Target::Resource { group, resource, subresource, namespace, name, field_selector, label_selector } => {
                spec["resourceAttributes"] = json!({
                    "verb": verb, "group": group, "version": "*", "resource": resource, "subresource": subresource, "namespace": namespace,
                    "name": name, "fieldSelector": selector(field_selector), "labelSelector": selector(label_selector),
                })
            }
        }
        Some(spec.to_string())
    }
}
