//! Which rights tollgate's processes need for a policy, whether they have them, and how to grant them.

use hyper::Method;
use serde_json::{Value as Json, json};

use crate::{Api, Error};

/// A need is a reason for which a process reads a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Workers watch a policy's params, and what it looks up.
    Params,
    Count,
    Audit,
    /// Reports watch what an audit lists.
    Report,
}

impl Need {
    pub fn verbs(self) -> &'static [&'static str] {
        match self {
            Self::Audit => &["list"],
            Self::Report => &["list", "watch"],
            Self::Params | Self::Count => &["get", "list", "watch"],
        }
    }

    /// Says that the right is missing, and gives the rule to add. `resource` has the form `plural[.group]`.
    pub fn unmet(self, resource: &str) -> String {
        let (who, value) = match self {
            Self::Params => ("workers may not read", "params"),
            Self::Count => ("the controller may not count", "counted"),
            Self::Audit => ("the controller may not audit", "audited"),
            Self::Report => ("the controller may not report on", "audited"),
        };
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let verbs = self.verbs().join(", ");
        format!(
            "{who} {resource}; add {{apiGroups: [{group:?}], resources: [{plural}]}} to the chart's rbac.{value}, \
             which grants {verbs}"
        )
    }
}

/// Tells whether the text of an [`Error`] is kube-apiserver's refusal for lack of a right.
pub fn is_forbidden(cause: &str) -> bool {
    cause.contains(" is forbidden: User ")
}

impl Api {
    /// Tells whether a user, or without one this process, may do something to `plural[.group]` in all namespaces.
    pub async fn allows(&self, user: Option<&str>, verb: &str, resource: &str) -> Result<bool, Error> {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let user = user.map(|user| {
            let mut groups = vec!["system:authenticated".to_owned()];
            if let Some((namespace, _)) = user.strip_prefix("system:serviceaccount:").and_then(|it| it.split_once(':'))
            {
                groups.extend(["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")]);
            }
            json!({"username": user, "groups": groups})
        });
        self.decides(user.as_ref(), json!({"verb": verb, "group": group, "resource": plural})).await
    }

    /// Asks about the `resourceAttributes` of an access review, for the `userInfo` of a request or else for this process.
    pub async fn decides(&self, user: Option<&Json>, attributes: Json) -> Result<bool, Error> {
        let mut spec = user.map_or(
            json!({}),
            |it| json!({"user": it["username"], "uid": it["uid"], "groups": it["groups"], "extra": it["extra"]}),
        );
        spec["resourceAttributes"] = attributes;
        let path =
            format!("/apis/authorization.k8s.io/v1/{}subjectaccessreviews", if user.is_some() { "" } else { "self" });
        let answer = self.write_and_read(Method::POST, &path, &json!({"spec": spec})).await?;
        Ok(serde_json::from_slice::<Json>(&answer).or(Err(Error::Malformed))?["status"]["allowed"] == true)
    }
}
