//! This crate judges the objects that a cluster already holds, for `tollgate audit` and for the controller. It only reads.
//!
//! `plan` finds the resources that the policies are about, and [`Audit::run`] lists each a page at a time.

mod plan;

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tollgate_cluster::rights::Need;
use tollgate_cluster::{Api, Error, Pages};
use tollgate_engine::{Engine, Inspection, Remark, Verdict};
use tollgate_policy::matching::Operation;
use tollgate_policy::{AUDIT_UID, Phase};

pub use self::plan::{Plan, Target};

/// Who the objects seem to come from.
const USER: &str = "system:tollgate:audit";

/// An audit is one pass over the stored objects that some policies are about.
pub struct Audit<'a> {
    pub api: &'a Api,
    pub engine: &'a Engine,
    /// The names of the policies to run. With none, all run.
    pub policies: &'a [String],
    /// Without one, all namespaces and the objects outside them.
    pub namespace: Option<&'a str>,
    pub exempt_namespaces: &'a [String],
    /// For one object.
    pub budget: Duration,
}

/// This tells an audit's caller how far it has come, or what it has just judged.
pub enum Progress<'a> {
    /// A page of a resource has arrived. With it, there are about this many objects left.
    Page {
        resource: &'a str,
        left: u64,
    },
    Object(&'a Judged),
    /// Some or all of a resource's objects are missing from the counts.
    Unlisted {
        resource: &'a str,
        error: &'a Error,
    },
}

/// This is one stored object, with what each policy made of it.
pub struct Judged {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Of each policy that applied, by its position.
    pub verdicts: Vec<(usize, Verdict)>,
    pub remarks: Vec<Remark>,
    /// A policy lacked time or an answer, so another try could end otherwise.
    pub is_unsettled: bool,
}

/// These counts say what one policy made of the objects that it applied to.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub objects: u64,
    pub violations: u64,
    /// This counts what the policy said of the objects that violate it.
    pub messages: u64,
    pub errors: u64,
    pub excepted: u64,
    /// The resources that it is about and that could not be listed, each with why.
    pub unlisted: Vec<String>,
}

impl Audit<'_> {
    /// Gives the counts in the order of the engine's policies, with `None` for one that no stored object can meet. It ends
    /// early if `watcher` returns false.
    pub async fn run(&self, watcher: &mut dyn FnMut(Progress<'_>) -> bool) -> Result<Vec<Option<Counts>>, Error> {
        let plan = self.plan().await?;
        let mut counts = vec![None::<Counts>; self.engine.policies().len()];
        let mut failures = plan.undiscovered;
        for target in plan.targets {
            let policies: Vec<_> = target.policies.iter().map(|(position, _)| *position).collect();
            policies.iter().for_each(|position| _ = counts[*position].get_or_insert_default());
            match self.judge_all(&target, &mut counts, watcher).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => failures.push((target.resource().to_string(), policies, error)),
            }
        }
        for (resource, policies, error) in failures {
            watcher(Progress::Unlisted { resource: &resource, error: &error });
            let problem =
                if error.has_code(403) { Need::Audit.unmet(&resource) } else { format!("{resource}: {error}") };
            for position in policies {
                counts[position].get_or_insert_default().unlisted.push(problem.clone());
            }
        }
        Ok(counts)
    }

    async fn judge_all(
        &self,
        target: &Target,
        counts: &mut [Option<Counts>],
        watcher: &mut dyn FnMut(Progress<'_>) -> bool,
    ) -> Result<bool, Error> {
        let path = self.namespace.map_or_else(|| target.served.collection(), |name| target.served.collection_in(name));
        let (mut pages, resource) = (Pages::new(self.api, path), target.resource().to_string());
        while let Some(page) = pages.next().await? {
            watcher(Progress::Page { resource: &resource, left: page.items.len() as u64 + page.left });
            for item in page.items {
                let Some(judged) = self.judge(target, item.get()).await? else { continue };
                for (position, verdict) in &judged.verdicts {
                    let counts = counts[*position].get_or_insert_default();
                    counts.objects += 1;
                    match verdict {
                        Verdict::Audit | Verdict::Warn | Verdict::Deny => {
                            counts.violations += 1;
                            counts.messages += judged.remarks.iter().filter(|it| it.policy == *position).count() as u64;
                        }
                        Verdict::Error | Verdict::Timeout => counts.errors += 1,
                        Verdict::Excepted => counts.excepted += 1,
                        Verdict::Allow | Verdict::Mutate => {}
                    }
                }
                if !watcher(Progress::Object(&judged)) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The object is judged as if it were being created; or, by a policy on updates alone, written back unchanged. An exempt
    /// object gives `None`.
    pub async fn judge(&self, target: &Target, item: &str) -> Result<Option<Judged>, Error> {
        #[derive(Deserialize)]
        struct Head {
            kind: Option<String>,
            metadata: Metadata,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Metadata {
            name: String,
            namespace: String,
        }
        let Head { kind: own_kind, metadata: Metadata { name, namespace } } =
            serde_json::from_str(item).or(Err(Error::Malformed))?;
        let (resource, api_version, kind) = (target.resource(), &target.served.api_version, &target.served.kind);
        let scope = if resource.to_string() == "namespaces" { &name } else { &namespace };
        if self.exempt_namespaces.contains(scope) {
            return Ok(None);
        }
        // The items of a built-in list have no type of their own.
        let object = match own_kind {
            Some(_) => item.to_owned(),
            None => format!(r#"{{"apiVersion":{},"kind":{},{}"#, json!(api_version), json!(kind), &item[1..]),
        };
        let (mut verdicts, mut remarks, mut is_unsettled) = (Vec::new(), Vec::new(), false);
        for (operation, old_object) in [(Operation::Create, "null"), (Operation::Update, &object)] {
            let positions = target.policies.iter().filter(|(_, own)| *own == operation).map(|(position, _)| *position);
            let ids: Vec<_> = positions.clone().map(|position| self.engine.policies()[position].id).collect();
            if ids.is_empty() {
                continue;
            }
            let as_kind = json!({"group": resource.group, "version": resource.version, "kind": kind});
            let as_resource =
                json!({"group": resource.group, "version": resource.version, "resource": resource.resource});
            let mut request = json!({"uid": AUDIT_UID, "operation": operation.as_str(), "name": name, "dryRun": false,
                "kind": as_kind, "requestKind": as_kind, "resource": as_resource, "requestResource": as_resource,
                "userInfo": {"username": USER, "groups": ["system:authenticated"]}});
            if !scope.is_empty() {
                request["namespace"] = json!(scope);
            }
            let review =
                format!(r#"{{"request":{{"object":{object},"oldObject":{old_object},{}}}"#, &request.to_string()[1..]);
            let inspection = Inspection {
                phase: Phase::Validate,
                review: review.as_bytes(),
                policies: &ids,
                namespace: None,
                budget: self.budget,
                explains: false,
            };
            let result = async {
                let outcome = self.engine.inspect(inspection).await?.outcome;
                remarks.extend(self.engine.remarks(inspection, &outcome, resource.to_string() == "secrets").await?);
                verdicts.extend(outcome.reports.iter().map(|report| (report.policy, report.verdict)));
                is_unsettled |= !outcome.wanted.is_empty()
                    || outcome.reports.iter().any(|it| it.verdict == Verdict::Timeout || it.has_outage());
                Ok::<_, tollgate_engine::InvalidReview>(())
            };
            // One object that nests too deep must not hide the others.
            if let Err(error) = result.await {
                verdicts.extend(positions.clone().map(|position| (position, Verdict::Error)));
                remarks.extend(positions.map(|policy| Remark {
                    rule: None,
                    policy,
                    verdict: Verdict::Error,
                    message: error.to_string(),
                }));
            }
        }
        Ok(Some(Judged {
            api_version: api_version.clone(),
            kind: kind.clone(),
            namespace,
            name,
            verdicts,
            remarks,
            is_unsettled,
        }))
    }
}
