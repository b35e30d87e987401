//! The `Test` of `kyverno test`.

mod format;
mod tasks;
mod values;

use serde_json::{Value as Json, json};
use std::sync::Arc;
use std::time::Duration;
use tollgate_engine::{Cause, Compiled, Engine, Finding, Inspected, Verdict};
use tollgate_policy::{Binding, DialectName, Document, Error, Phase, built_in};
use tollgate_sources::DIALECTS;
use tollgate_value::diff;

use self::format::{Expected, Suite, refuse_unsupported, without_kind_flags};
use self::values::{Values, merge};
use super::answers::{Answers, Entry};
use super::{compile, outcome, verbatim};
use crate::report::{Note, Row, shown_path};
use tollgate_manifest::Write;

/// Bindings that give the user of a `UserInfo` its `roles` and `clusterRoles`.
fn bindings(info: &Json) -> impl Iterator<Item = Json> {
    let roles = ["ClusterRole", "Role"].into_iter().zip(["clusterRoles", "roles"]);
    roles.flat_map(move |(kind, field)| {
        items(&info[field]).filter_map(Json::as_str).map(move |role| {
            let (namespace, name) = role.split_once(':').filter(|_| kind == "Role").unwrap_or(("", role));
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": format!("{kind}Binding"),
                "metadata": {"name": name, "namespace": namespace}, "roleRef": {"kind": kind, "name": name},
                "subjects": [{"kind": "User", "name": info["userInfo"]["username"]}]})
        })
    })
}

struct Run<'a> {
    document: &'a Document,
    policies: Vec<Document>,
    /// These stand in for the cluster's objects.
    stored: Vec<Json>,
    /// These are the suite's `resources` and `targetResources`.
    triggers: Vec<Document>,
    targets: Vec<Document>,
    answers: Arc<Answers>,
    /// This is the latest engine, with the policies that it was made from.
    engine: Option<(Vec<Json>, Engine)>,
    values: Values,
    user: Json,
    budget: Duration,
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

/// One that names no namespace is in `default`.
fn placed(mut document: Document) -> Document {
    let is_namespaced = built_in::is_namespaced(document.group(), document.kind()) != Some(false);
    if is_namespaced && document.namespace().is_empty() && document.json["metadata"].is_object() {
        document.json["metadata"]["namespace"] = json!("default");
    }
    document
}

/// Kyverno compares objects without their empty parts.
fn tidied(value: &Json) -> Json {
    let is_empty = |it: &Json| it.is_null() || *it == json!({}) || *it == json!([]);
    match value {
        Json::Object(fields) => {
            fields.iter().map(|(name, it)| (name, tidied(it))).filter(|(_, it)| !is_empty(it)).collect()
        }
        Json::Array(items) => items.iter().map(tidied).filter(|it| !is_empty(it)).collect(),
        other => other.clone(),
    }
}

pub(super) async fn run(document: &Document, budget: Duration) -> Result<Vec<Row>, Error> {
    refuse_unsupported(document)?;
    let suite: Suite = without_kind_flags(document).decode()?;
    if suite.results.is_empty() {
        return Err(document.error("results", "must have at least one result"));
    }
    let one = |field, path: &Option<String>| {
        Ok::<_, Error>(verbatim::read(document, field, path.as_slice())?.pop().map(|it| it.json))
    };
    let (values, context) = (
        one("variables", &suite.variables)?.unwrap_or(suite.values),
        one("context", &suite.context)?.unwrap_or_default(),
    );
    let mut info = json!({"userInfo": {"username": ""}});
    json_patch::merge(&mut info, &one("userinfo", &suite.userinfo)?.unwrap_or(json!({})));
    let resources: Vec<_> = verbatim::read(document, "resources", &suite.resources)?.into_iter().map(placed).collect();
    let targets =
        Vec::from_iter(verbatim::read(document, "targetResources", &suite.target_resources)?.into_iter().map(placed));
    let sources = Vec::from_iter(suite.results.iter().filter_map(|it| it.clone_source_resource.as_ref()));
    let sources = verbatim::read(document, "results", &sources)?.into_iter().map(placed);
    let paths = [suite.policies, suite.exceptions, suite.param_resources].concat();
    let mut policies = verbatim::read(document, "policies", &paths)?;
    let namespace = |name: &Json, labels: &Json| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
    let implied = resources.iter().map(|it| namespace(&json!(it.namespace()), &json!({})));
    let given = resources
        .iter()
        .filter(|it| matches!(it.kind(), "Namespace" | "CustomResourceDefinition"))
        .map(|it| it.json.clone());
    let labelled = items(&values["namespaceSelector"]).map(|it| namespace(&it["name"], &it["labels"]));
    let stored = verbatim::read(document, "clusterResources", &suite.cluster_resources)?;
    let definitions =
        Vec::from_iter(stored.iter().flat_map(|it| items(&it.json["spec"]["crds"])).filter_map(Json::as_str));
    policies.extend(verbatim::read(document, "clusterResources", &definitions)?);
    let has_cluster = !stored.is_empty();
    // Kyverno does not look at the kind that these give.
    let whole = items(&values["namespaces"])
        .map(|it| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": it["metadata"]}));
    let lists =
        [&context["spec"]["resources"]].into_iter().chain(stored.iter().map(|it| &it.json["spec"]["resources"]));
    let mut stored = Vec::from_iter(
        implied.chain(given).chain(labelled).chain(whole).chain(lists.flat_map(items).cloned()).chain(bindings(&info)),
    );
    let answers = Arc::new(Answers(items(&context["spec"]["images"]).map(Entry::of_context).collect()));
    let has_config_maps = stored.iter().chain(policies.iter().map(|it| &it.json)).any(|it| it["kind"] == "ConfigMap");
    let values = Values { json: values, has_config_maps, has_cluster, has_user: suite.userinfo.is_some() };
    stored.extend(sources.chain(targets.clone()).map(|it| it.json));
    let (triggers, resources) = (resources.clone(), [resources, targets.clone()].concat());
    let (mut run, mut rows) = (
        Run {
            document,
            policies,
            stored,
            triggers,
            targets,
            answers,
            engine: None,
            values,
            user: info["userInfo"].take(),
            budget,
        },
        Vec::new(),
    );
    let title = suite.name.as_deref().unwrap_or(document.name());
    for (i, expected) in suite.results.iter().enumerate() {
        let field = format!("results[{i}]");
        let names: Vec<_> = expected.resources.iter().chain(&expected.resource).collect();
        let has_name =
            |it: &Document, name: &str| name == it.name() || name == format!("{}/{}", it.namespace(), it.name());
        let is_named = |it: &&Document| {
            (names.is_empty() && expected.resource_specs.is_empty())
                || names.iter().any(|name| has_name(it, name))
                || expected.resource_specs.iter().any(|spec| spec.names(it))
        };
        let mut found: Vec<_> = resources.iter().filter(is_named).collect();
        // Kyverno goes by the name alone. The kind tells objects of one name apart.
        let is_of_kind = |it: &Document| expected.kind.as_deref() == Some(it.kind());
        let exact: Vec<_> = found.iter().filter(|it| is_of_kind(it)).map(|it| it.name()).collect();
        found.retain(|it| is_of_kind(it) || !exact.contains(&it.name()));
        if found.is_empty() {
            rows.push(Row::broken(
                document.error(&format!("{field}.resources"), "none of these is among the suite's resources"),
            ));
            continue;
        }
        for name in names.iter().filter(|name| !resources.iter().any(|it| has_name(it, name))) {
            let (subject, problem) =
                (format!("{title}: {}: {name}", expected.policy), "it is not among the suite's resources");
            let row = match expected.fail_on_missing_resources {
                true => outcome(String::new(), String::new(), vec![problem.into()], []),
                false => skipped(problem.into()),
            };
            rows.push(Row { location: document.origin.locate(&field), subject, ..row });
        }
        for resource in found {
            let subject = format!("{title}: {}: {} {}", expected.policy, resource.kind(), resource.name());
            let row = run.run(&field, expected, resource).await?;
            rows.push(Row { location: document.origin.locate(&field), subject, ..row });
        }
    }
    Ok(rows)
}

fn has_rules(compiled: &Compiled) -> bool {
    compiled.policy.spec.dialect == DialectName::KyvernoClusterPolicy
}

fn skipped(reason: String) -> Row {
    Row { verdict: "skipped", notes: vec![Note::new("warning", "expect", reason)], ..Row::default() }
}

/// Gives `pass`, `fail`, `error` or `skip` for the policies, or the rule, that a result is about.
fn result(
    engine: &Engine,
    Inspected { outcome, passes }: &Inspected,
    is_meant: impl Fn(&Compiled) -> bool,
    rule: Option<&str>,
) -> &'static str {
    let is_meant_part = |name: &str| {
        let generated = |prefix| rule.is_some_and(|rule| format!("{prefix}{rule}").chars().take(63).eq(name.chars()));
        rule.is_none_or(|rule| rule == name) || generated("autogen-") || generated("autogen-cronjob-")
    };
    let mut verdicts = Vec::new();
    for report in outcome.reports.iter().filter(|it| is_meant(&engine.policies()[it.policy])) {
        let Compiled { policy, parts, .. } = &engine.policies()[report.policy];
        let mut notes = passes.iter().filter(|(position, _)| *position == report.policy).map(|(_, note)| note);
        // Under `Ignore`, Kyverno skips a ValidatingPolicy whose match conditions err.
        if policy.spec.dialect == DialectName::Kyverno
            && !policy.spec.acts_in(Phase::Mutate)
            && matches!(&report.findings[..], [Finding::FailedOpen(failure)] if failure.cause == Cause::Error)
        {
            continue;
        } else if parts.is_empty() {
            verdicts.extend((report.verdict != Verdict::Allow || notes.next().is_none()).then_some(report.verdict));
        }
        verdicts.extend(notes.filter_map(|note| match note {
            tollgate_engine::Note::Part(name, verdict) if is_meant_part(name) => Some(*verdict),
            _ => None,
        }));
    }
    match verdicts.into_iter().max() {
        None | Some(Verdict::Excepted) => "skip",
        Some(Verdict::Allow | Verdict::Mutate) => "pass",
        Some(Verdict::Audit | Verdict::Warn | Verdict::Deny) => "fail",
        Some(Verdict::Error | Verdict::Timeout) => "error",
    }
}

impl Run<'_> {
    /// The suite's values are written into the policies, so an object with values of its own needs another engine.
    fn load_for(&mut self, resource: &Document) -> Result<(Vec<Json>, Engine), Error> {
        let policies = Vec::from_iter(self.policies.iter().map(|it| self.values.rewritten(it.clone(), resource)));
        let written = Vec::from_iter(policies.iter().map(|it| it.json.clone()));
        if let Some(latest) = self.engine.take().filter(|(earlier, _)| *earlier == written) {
            return Ok(latest);
        }
        let mut set = DIALECTS.loader().load(policies)?;
        // Kyverno's CLI has none of its server's filters, and also runs the policies that are switched off at admission.
        set.policies.iter_mut().chain(&mut set.tasks).for_each(|policy| policy.spec.admission_condition = None);
        // It also runs a native policy that has no binding.
        set.policies
            .iter_mut()
            .filter(|it| it.bindings.is_empty())
            .for_each(|it| it.bindings.push(Binding::built_in()));
        let mut engine = compile(set)?.with_outside(self.answers.clone());
        self.stored.iter().for_each(|object| engine.store(object.clone()));
        Ok((written, engine))
    }

    fn request(&self, policy: &str, expected: &Expected, resource: &Document) -> Result<Write, Error> {
        let mut variables = self.values.variables(policy, expected.rule.as_deref().unwrap_or_default(), resource);
        let (given, subresource) =
            (variables.remove("request").unwrap_or(json!({})), self.values.subresource(resource));
        let operation = expected
            .operation
            .as_deref()
            .or(given["operation"].as_str().filter(|it| !it.is_empty()))
            .unwrap_or("CREATE");
        let mut request = verbatim::fields(resource, operation, &self.user);
        subresource.into_iter().chain([given.clone()]).for_each(|fields| merge(&mut request, fields));
        request["operation"] = operation.into();
        resource.check_type()?;
        Write::from_review(Document { json: json!({"request": request}), origin: resource.origin.clone() })
    }

    /// The CLI runs the ClusterPolicies one by one in the order of their files, and then all other policies together.
    fn mutation_rounds(&self, engine: &Engine) -> Vec<Vec<u64>> {
        let mutating = engine.policies().iter().filter(|it| it.policy.spec.acts_in(Phase::Mutate));
        let (mut with_rules, others): (Vec<_>, Vec<_>) = mutating.partition(|it| has_rules(it));
        with_rules.sort_by_key(|it| self.policies.iter().position(|document| document.name() == it.policy.family()));
        with_rules.chunks(1).chain([&others[..]]).map(|round| round.iter().map(|it| it.id).collect()).collect()
    }

    async fn run(&mut self, field: &str, expected: &Expected, resource: &Document) -> Result<Row, Error> {
        let loaded = self.load_for(resource)?;
        let row = self.judge(&loaded.1, field, expected, resource).await;
        self.engine = Some(loaded);
        row
    }

    async fn judge(
        &self,
        engine: &Engine,
        field: &str,
        expected: &Expected,
        resource: &Document,
    ) -> Result<Row, Error> {
        let name = expected.policy.rsplit('/').next().unwrap_or_default();
        let is_meant = |it: &Compiled| it.policy.family() == name;

        let is_rule = |own: &&Binding| expected.rule.as_deref().is_none_or(|rule| own.name.as_deref() == Some(rule));
        let found = engine.policies().iter().filter(|it| is_meant(it)).find_map(|it| match has_rules(it) {
            true => Some((it, it.policy.bindings.iter().find(is_rule)?.phase == Some(Phase::Mutate))),
            false => Some((it, it.policy.spec.acts_in(Phase::Mutate))),
        });
        let is_its_rule = |own: &str| own.is_empty() || expected.rule.as_deref().is_none_or(|rule| rule == own);
        let task = engine.tasks().iter().find(|it| it.task.name == name && is_its_rule(&it.task.rule));
        if let Some(task) = task.filter(|_| found.is_none() || self.targets.iter().any(|it| it.json == resource.json)) {
            return self.judge_task(engine, task, field, expected, resource).await;
        }
        if found.is_some() && (expected.generated_resource.is_some() || !expected.generated_resources.is_empty()) {
            return Err(self.document.error(&format!("{field}.generatedResource"), "the rule generates nothing"));
        }
        let Some((policy, mutates)) = found else {
            // Kyverno passes over a rule that the policy does not have.
            if expected.result != "fail" && engine.policies().iter().any(is_meant) {
                return Ok(skipped("the policy has no such rule".into()));
            }
            return Err(self.document.error(&format!("{field}.policy"), "the suite has no such policy or rule"));
        };
        let mut write = self.request(name, expected, resource)?;
        let (mut judged, mut is_unchanged) = (None, true);
        for ids in self.mutation_rounds(engine) {
            let (inspected, notes) = verbatim::judge(engine, &write, Phase::Mutate, &ids, self.budget).await?;
            write.has_copied_secret |= engine.may_have_copied_secret(&inspected.outcome);
            if let Some(patch) = inspected.outcome.patch.as_ref().and_then(|patch| serde_json::from_slice(patch).ok()) {
                write.patch(&patch).map_err(|problem| Error::new(&resource.origin, problem))?;
            }
            if mutates && ids.contains(&policy.id) {
                (is_unchanged, judged) = (inspected.outcome.patch.is_none(), Some((inspected, notes)));
                break;
            }
        }
        let ids = Vec::from_iter(engine.policies().iter().map(|it| it.id));
        let (inspected, notes) = match judged {
            Some(judged) => judged,
            None => verbatim::judge(engine, &write, Phase::Validate, &ids, self.budget).await?,
        };
        let (result, mut differences) =
            (result(engine, &inspected, is_meant, expected.rule.as_deref().filter(|_| has_rules(policy))), Vec::new());

        // Of a mutation, `fail` says that the object does not come out as in the file.
        let must_differ =
            mutates && expected.patched_resources.is_some() && (&*expected.result, result) == ("fail", "pass");
        // As in Kyverno, an object that the policy is not about passes; but it never counts as having failed.
        match (&*expected.result, result) {
            _ if must_differ => {}
            ("pass", "skip") | ("warn", "fail") => {}
            ("skip", "pass") if mutates && is_unchanged => {}
            ("fail", "error")
                if has_rules(policy)
                    && !inspected
                        .outcome
                        .reports
                        .iter()
                        .any(|it| it.verdict == Verdict::Timeout || it.has_outage()) => {}
            (wanted, found) => {
                differences.extend((wanted != found).then(|| format!("the result is {found}, not {wanted}")))
            }
        }
        let patched =
            verbatim::read(self.document, &format!("{field}.patchedResources"), expected.patched_resources.as_slice())?;
        let is_it = |it: &Document| {
            (it.kind(), it.name(), it.namespace()) == (resource.kind(), resource.name(), resource.namespace())
        };
        match (patched.into_iter().map(placed).find(is_it), &expected.patched_resources) {
            (Some(wanted), _) => {
                let operations = diff::diff_trees(&tidied(&write.object), &tidied(&wanted.json));
                let is_private = write.has_private_parts();
                let differs =
                    operations.iter().map(|it| format!("the patched object differs at {}", shown_path(it, is_private)));
                match must_differ {
                    true => differences.extend(operations.is_empty().then(|| "the result is pass, not fail".into())),
                    false => differences.extend(differs),
                }
            }
            (None, Some(path)) if expected.fail_on_missing_resources => {
                differences.push(format!("{path} does not have this object"))
            }
            // Kyverno passes over such a case too.
            (None, Some(path)) if (must_differ || !is_unchanged) && differences.is_empty() => {
                return Ok(skipped(format!("{path} does not have this object")));
            }
            (None, _) => {}
        }
        Ok(outcome(String::new(), String::new(), differences, notes))
    }
}
