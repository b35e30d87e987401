//! A ClusterPolicy's rules that have `generate`, or `mutate` with `targets`.

use serde::Deserialize;
use serde_json::{Value as Json, json};
use tollgate_policy::load::{Draft, TaskDraft};
use tollgate_policy::{Error, FieldError, Generation, KindName, Targets, Task, Work};

use super::{Maker, each, everything, only_at_admission, unwatchable};
use crate::load::cluster_policy::{add_step, context_entries};
use crate::load::filters::{Filters, parse};
use crate::load::{confine, refused};
use crate::outside::api;
use crate::rule::{self, Field};

/// Only the request that wrote an object has these variables.
const OF_ADMISSION: [&str; 6] = [
    "request.userInfo",
    "request.roles",
    "request.clusterRoles",
    "request.oldObject",
    "serviceAccountName",
    "serviceAccountNamespace",
];

/// Gives a rule's `generate` without the empty maps that programs in Go write for absent fields, or null if that is all it has.
pub(in crate::load) fn generate_of(rule: &Json) -> Json {
    let tidy = |entry: &mut Json| {
        let is_blank = |name: &str, value: &Json| matches!(name, "clone" | "cloneList") && *value == json!({});
        entry.as_object_mut().into_iter().for_each(|fields| fields.retain(|name, value| !is_blank(name, value)));
    };
    let mut generate = rule["generate"].clone();
    tidy(&mut generate);
    generate.get_mut("foreach").and_then(Json::as_array_mut).into_iter().flatten().for_each(tidy);
    if generate == json!({}) { Json::Null } else { generate }
}

pub(in crate::load) fn is_task(rule: &Json) -> bool {
    !generate_of(rule).is_null() || each(&rule["mutate"]["targets"]).next().is_some()
}

/// Lists the JMESPath in a part of a rule.
fn expressions<'j>(json: &'j Json, is_expression: bool, found: &mut Vec<&'j str>) {
    match json {
        Json::String(text) if is_expression => found.push(text),
        Json::String(text) => {
            let variables = text.split_once("{{").and_then(|(_, rest)| rest.rsplit_once("}}"));
            found.extend(variables.map(|(inner, _)| inner));
        }
        Json::Array(items) => items.iter().for_each(|item| expressions(item, false, found)),
        Json::Object(fields) => {
            for (name, value) in fields {
                found.extend(name.contains("{{").then_some(&**name));
                expressions(value, matches!(&**name, "jmesPath" | "list"), found);
            }
        }
        _ => {}
    }
}

/// Finds the first of some variables or functions that a part of a rule uses.
fn first_used<'n>(json: &Json, names: &[&'n str]) -> Option<&'n str> {
    let mut found = Vec::new();
    expressions(json, false, &mut found);
    names.iter().copied().find(|name| found.iter().any(|text| rule::names(text, name)))
}

/// A kind that a variable gives could be any.
fn kind_of(written: &Json) -> KindName {
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| written[field].as_str().unwrap_or_default());
    match (api_version.contains("{{"), kind.contains("{{")) {
        (_, true) => KindName::any(),
        (is_unknown, false) => KindName::in_version(if is_unknown { "*" } else { api_version }, kind),
    }
}

impl Maker<'_> {
    pub(super) fn of_rules(&self) -> Result<Vec<TaskDraft>, Error> {
        let own = each(&self.spec()["rules"]).enumerate().filter(|(_, rule)| is_task(rule));
        own.map(|(i, rule)| self.of_rule(&format!("spec.rules[{i}]"), rule)).collect()
    }

    /// Gives a draft that runs a step, and adds what its `context` asks kube-apiserver for to the task's `reads`.
    pub(super) fn with_step(&self, field: &str, mut step: Json, task: &mut Task) -> Result<Draft, Error> {
        step["namespace"] = self.home.into();
        step.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        rule::check(&Field { json: &step, name: field.into() }).map_err(|refusal| refused(self.document, refusal))?;
        let mut entries = Vec::new();
        context_entries(&step, &mut entries);
        let calls = entries.into_iter().map(|entry| &entry["apiCall"]);
        task.reads.extend(calls.filter_map(|call| call["urlPath"].as_str()).map(api::kind_in));
        let mut draft =
            Draft::new(self.document, json!({"dialect": "KyvernoClusterPolicy", "matchConstraints": everything()}))?;
        self.home.into_iter().for_each(|namespace| confine(&mut draft, namespace));
        add_step(&mut draft, step, self.global_entries, self.resources)
            .map_err(|problem| self.document.error(&format!("{field}.context"), problem))?;
        Ok(draft)
    }

    /// Gives the draft the `match` and `exclude` of `written`, and the task its triggers.
    pub(super) fn select(&self, field: &str, written: &Json, draft: &mut Draft, task: &mut Task) -> Result<(), Error> {
        let [wanted, excluded] = ["match", "exclude"].map(|name| {
            let filters = Option::<Filters>::deserialize(&written[name]);
            filters
                .map(Option::unwrap_or_default)
                .map_err(|error| self.document.error(&format!("{field}.{name}"), error))
        });
        let (wanted, excluded, field) = (wanted?, excluded?, format!("{field}.match"));
        wanted
            .apply(&excluded, vec!["CREATE", "UPDATE"], draft, self.resources)
            .map_err(|problem| self.document.error(&field, problem))?;
        task.triggers.extend(wanted.kinds().map(|kind| KindName::new(parse(kind))));
        if task.triggers.is_empty() {
            return Err(self.document.error(&field, "must name kinds"));
        }
        let of_users = (wanted.names_users() || excluded.names_users())
            .then(|| only_at_admission(&field, "subjects, roles or clusterRoles in match or exclude"));
        task.refusal = of_users.or_else(|| unwatchable(&field, &task.triggers, &wanted.operations()));
        Ok(())
    }

    fn of_rule(&self, field: &str, rule: &Json) -> Result<TaskDraft, Error> {
        let (generate, others) = (generate_of(rule), ["validate", "verifyImages", "celPreconditions"].into_iter());
        let mut others = others.chain((!generate.is_null()).then_some("mutate"));
        if let Some(name) = others.find(|name| !rule[name].is_null() && rule[name] != json!({})) {
            return Err(self.document.error(&format!("{field}.{name}"), "cannot be used beside generate or targets"));
        }
        let mut step: Json =
            ["name", "context", "preconditions"].map(|name| (name, rule[name].clone())).into_iter().collect();
        let (mut task, mutations) = match &generate {
            Json::Null => {
                step["targets"] = rule["mutate"]["targets"].clone();
                self.mutation(field, rule)?
            }
            generate => {
                step["generate"] = generate.clone();
                (self.generation(rule, generate), Vec::new())
            }
        };
        let mut draft = self.with_step(field, step, &mut task)?;
        self.select(field, rule, &mut draft, &mut task)?;
        let conditions = &self.spec()["webhookConfiguration"]["matchConditions"];
        each(conditions).for_each(|condition| draft.push("matchConditions", condition.clone()));

        task.ignores_own_writes = rule["skipBackgroundRequests"] != false;
        task.is_unpredictable = first_used(rule, &["random", "time_now", "time_now_utc", "time_since"]).is_some();
        let in_conditions = ["userInfo", "oldObject"].into_iter().find(|word| conditions.to_string().contains(word));
        let variable = first_used(rule, &OF_ADMISSION).or(in_conditions);
        let is_one_of_many =
            self.spec()["applyRules"] == "One" && each(&self.spec()["rules"]).filter(|it| is_task(it)).count() > 1;
        let of_order =
            || FieldError::new("spec.applyRules", "tollgate does not support One with several rules of this sort");
        task.refusal = task
            .refusal
            .or(variable.map(|name| only_at_admission(field, &format!("the variable {name}"))))
            .or(is_one_of_many.then(of_order));
        Ok(TaskDraft { task, draft, mutations })
    }

    fn generation(&self, rule: &Json, generate: &Json) -> Task {
        let spec = self.spec();
        let generation = Generation {
            synchronizes: generate["synchronize"] == true,
            outlive_policy: generate["orphanDownstreamOnPolicyDelete"] == true,
            are_applied: spec["useServerSideApply"] == true,
            prunes: false,
        };
        let mut task = self.task(rule["name"].as_str().unwrap_or_default(), Work::Generate(generation));
        let existing =
            [&generate["generateExisting"], &spec["generateExisting"], &spec["generateExistingOnPolicyUpdate"]];
        task.includes_existing = existing.into_iter().find_map(Json::as_bool).unwrap_or(false);
        for entry in each(&generate["foreach"]).chain([generate]).filter(|it| it["foreach"].is_null()) {
            let listed = each(&entry["cloneList"]["kinds"]).filter_map(Json::as_str).map(|written| {
                let (api_version, kind) = written.rsplit_once('/').unwrap_or(("v1", written));
                kind_of(&json!({"apiVersion": api_version, "kind": kind}))
            });
            let kinds = Vec::from_iter(listed.chain(entry["cloneList"].is_null().then(|| kind_of(entry))));
            task.reads.extend(kinds.iter().filter(|_| entry["data"].is_null()).cloned());
            task.writes.extend(kinds);
        }
        task
    }

    /// Each entry of `targets` has a mutation of its own, which sees the rule's context and then the entry's.
    fn mutation(&self, field: &str, rule: &Json) -> Result<(Task, Vec<Draft>), Error> {
        let mut patch = rule["mutate"].clone();
        let is_uniform = first_used(&json!([rule["context"], patch]), &["request", "images"]).is_none();
        let work = Work::Mutate { targets: Targets::Named, is_uniform };
        let mut task = self.task(rule["name"].as_str().unwrap_or_default(), work);
        let existing = [&patch, self.spec()].into_iter().find_map(|it| it["mutateExistingOnPolicyUpdate"].as_bool());
        task.includes_existing = existing.unwrap_or(false);
        let (targets, mut mutations) = (patch["targets"].take(), Vec::new());
        patch.as_object_mut().map(|fields| fields.remove("targets"));
        for target in each(&targets) {
            task.writes.push(kind_of(target));
            let context = Vec::from_iter(each(&rule["context"]).chain(each(&target["context"])));
            let step = json!({"name": rule["name"], "context": context, "preconditions": target["preconditions"],
                "mutate": patch, "seesTarget": true});
            mutations.push(self.with_step(field, step, &mut task)?);
        }
        Ok((task, mutations))
    }
}
