//! `GeneratingPolicy`, `DeletingPolicy`, and a `MutatingPolicy` with `mutateExisting`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tollgate_cel::syntax::{EntryExpr, Expr, IdedExpr, Syntax, string};
use tollgate_foreign::cel::quote;
use tollgate_policy::load::{Draft, TaskDraft};
use tollgate_policy::{Document, Error, Generation, KindName, Phase, Targets, Task, Work, decode};

use super::{Maker, each, everything, only_at_admission, unwatchable, watched};
use crate::load::cel_policy::Switch;
use crate::load::{calls, cel_exception, confine};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GeneratingSpec {
    match_constraints: Json,
    #[serde(default)]
    match_conditions: Json,
    #[serde(default)]
    variables: Json,
    generate: Vec<Entry>,
    #[serde(default)]
    evaluation: Evaluation,
    #[serde(default)]
    use_server_side_apply: bool,
    #[serde(default, rename = "webhookConfiguration")]
    _webhook: IgnoredAny,
    #[serde(default, rename = "auditAnnotations")]
    _annotations: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    expression: Option<String>,
    template: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Evaluation {
    admission: Switch,
    generate_existing: Switch,
    synchronize: Switch,
    orphan_downstream_on_policy_delete: Switch,
    skip_background_requests: Option<bool>,
    use_server_side_apply: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DeletingSpec {
    schedule: String,
    match_constraints: Json,
    #[serde(default)]
    conditions: Json,
    #[serde(default)]
    variables: Json,
    deletion_propagation_policy: Option<String>,
}

pub(in crate::load) fn mutates_stored_objects(document: &Document) -> bool {
    document.kind().contains("Mutating") && document.json["spec"]["evaluation"]["mutateExisting"]["enabled"] == true
}

fn strings(list: &Json) -> impl Iterator<Item = &str> {
    each(list).filter_map(Json::as_str)
}

fn kinds_in(constraints: &Json) -> Vec<KindName> {
    let mut kinds = Vec::new();
    for rule in each(&constraints["resourceRules"]) {
        let version = strings(&rule["apiVersions"]).next().filter(|_| each(&rule["apiVersions"]).count() == 1);
        for (group, resource) in
            strings(&rule["apiGroups"]).flat_map(|group| strings(&rule["resources"]).map(move |it| (group, it)))
        {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            kinds.push(KindName::new([group, version.unwrap_or("*"), resource, subresource]));
        }
    }
    kinds
}

/// Nobody writes an object that is looked at as it is stored, so no operation may keep a rule from it.
fn for_any_operation(mut constraints: Json) -> Json {
    for list in ["resourceRules", "excludeResourceRules"] {
        let rules = constraints.get_mut(list).and_then(Json::as_array_mut).into_iter().flatten();
        rules.filter(|rule| rule.is_object()).for_each(|rule| rule["operations"] = json!(["*"]));
    }
    constraints
}

/// Gives a string literal, with or without `dyn()` around it.
fn literal(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Call(call) if call.func_name == "dyn" => string(call.args.first()?),
        _ => string(node),
    }
}

/// This is what the expressions of a draft show of themselves.
#[derive(Default)]
struct Survey {
    words: Vec<String>,
    /// These are the kinds of the maps that look like whole objects.
    spelt: Vec<KindName>,
    /// These are the kinds that are asked for by `resource.Get` and its like.
    asked: Vec<KindName>,
}

impl Survey {
    fn of(draft: &mut Draft) -> Self {
        let mut survey = Self::default();
        for (_, source) in draft.expressions() {
            let Ok(syntax) = Syntax::parse(source) else { continue };
            survey.words.extend(syntax.words());
            syntax.walk(|visit| survey.look_at(visit.node()));
        }
        survey
    }

    fn look_at(&mut self, node: &IdedExpr) {
        let named = |api_version: Option<&str>, name: Option<&str>| {
            KindName::in_version(api_version.unwrap_or("*"), name.unwrap_or("*"))
        };
        match &node.expr {
            Expr::Map(map) => {
                let field = |name| {
                    map.entries.iter().find_map(|it| match &it.expr {
                        EntryExpr::MapEntry(entry) if literal(&entry.key) == Some(name) => Some(&entry.value),
                        _ => None,
                    })
                };
                if let [Some(api_version), Some(kind), Some(_)] = ["apiVersion", "kind", "metadata"].map(field) {
                    self.spelt.push(named(literal(api_version), literal(kind)));
                }
            }
            Expr::Call(call) if matches!(call.target.as_deref(), Some(IdedExpr { expr: Expr::Ident(name), .. }) if name == "resource") =>
            {
                let [api_version, resource] = [0, 1].map(|position| call.args.get(position).and_then(string));
                self.asked.push(named(api_version, resource));
            }
            _ => {}
        }
    }

    fn has(&self, word: &str) -> bool {
        self.words.iter().any(|own| own.trim_start_matches('.') == word)
    }
}

impl Maker<'_> {
    /// Completes a draft, and adds what it uses to the task. It also gives the kinds of the objects that the draft can
    /// come by.
    fn in_cel(&self, mut spec: Json, task: &mut Task, has_exceptions: bool) -> Result<(Draft, Survey), Error> {
        spec["dialect"] = json!("Kyverno");
        let mut draft = Draft::new(self.document, spec)?;
        self.home.into_iter().for_each(|namespace| confine(&mut draft, namespace));
        let resolve =
            |draft: &mut Draft| calls::resolve(self.document, draft, self.home, self.global_entries, self.resources);
        resolve(&mut draft)?;
        let mut survey = Survey::of(&mut draft);
        survey.asked.extend(watched(&draft));
        task.reads.extend(survey.asked.iter().cloned());
        task.is_unpredictable |= survey.has("random") || survey.has("now");
        if let Some(word) = ["userInfo", "oldObject", "authorizer"].into_iter().find(|word| survey.has(word)) {
            task.refusal.get_or_insert_with(|| only_at_admission("spec", &format!("{word} in an expression")));
        }

        // Only a policy that generates can use an exception's values. Any other exception spares the object.
        let own = self.exceptions.iter().filter(|it| has_exceptions && it.names(self.document));
        let (with_values, whole): (Vec<_>, Vec<_>) = own.partition(|it| it.has_values() && task.generation().is_some());
        cel_exception::apply(&whole, self.document, Phase::Mutate, None, &mut draft)?;
        cel_exception::apply(&with_values, self.document, Phase::Validate, None, &mut draft)?;
        resolve(&mut draft)?;
        Ok((draft, survey))
    }

    fn watch(&self, constraints: &Json, task: &mut Task) {
        task.triggers = kinds_in(constraints);
        let operations =
            Vec::from_iter(each(&constraints["resourceRules"]).flat_map(|rule| strings(&rule["operations"])));
        task.refusal = unwatchable("spec.matchConstraints", &task.triggers, &operations);
    }

    pub(super) fn generating(&self) -> Result<TaskDraft, Error> {
        let written = decode::<GeneratingSpec>(self.document)?.spec;
        let (evaluation, is_on) = (&written.evaluation, |switch: &Switch| switch.enabled == Some(true));
        let validation = |(i, entry): (usize, &Entry)| match entry {
            // Kyverno ignores the result.
            Entry { expression: Some(source), template: None } => {
                Ok(json!({"expression": format!("[{source}\n].size() == 1")}))
            }
            Entry { template: Some(_), .. } => {
                Err(self.document.unsupported(&format!("spec.generate[{i}].template"), "templates"))
            }
            _ => Err(self.document.error(&format!("spec.generate[{i}].expression"), "is missing")),
        };
        let validations = written.generate.iter().enumerate().map(validation).collect::<Result<Vec<_>, _>>()?;
        if validations.is_empty() {
            return Err(self.document.error("spec.generate", "must have at least one entry"));
        }
        if evaluation.admission.enabled == Some(false) && !is_on(&evaluation.generate_existing) {
            return Err(self
                .document
                .error("spec.evaluation", "has neither admission nor generateExisting, so it would never act"));
        }
        let generation = Generation {
            synchronizes: is_on(&evaluation.synchronize),
            outlive_policy: is_on(&evaluation.orphan_downstream_on_policy_delete),
            are_applied: written.use_server_side_apply || evaluation.use_server_side_apply,
            prunes: true,
        };
        let mut task = self.task("", Work::Generate(generation));
        task.includes_existing = is_on(&evaluation.generate_existing);
        task.ignores_own_writes = evaluation.skip_background_requests != Some(false);
        self.watch(&written.match_constraints, &mut task);
        let spec = json!({"matchConstraints": written.match_constraints, "matchConditions": written.match_conditions,
            "variables": written.variables, "validations": validations});
        let (draft, Survey { spelt, asked, .. }) = self.in_cel(spec, &mut task, true)?;
        task.writes = [spelt, asked].concat();
        // The objects come from somewhere else, such as the trigger or a text.
        task.writes.extend(task.writes.is_empty().then(KindName::any));
        Ok(TaskDraft { task, draft, mutations: Vec::new() })
    }

    pub(super) fn deleting(&self) -> Result<TaskDraft, Error> {
        let written = decode::<DeletingSpec>(self.document)?.spec;
        let mut task = self.deletion(&written.schedule, written.deletion_propagation_policy)?;
        let constraints = for_any_operation(written.match_constraints);
        self.watch(&constraints, &mut task);
        let spec = json!({"matchConstraints": constraints, "matchConditions": written.conditions,
            "variables": written.variables, "validations": [{"expression": "true"}]});
        let (draft, _) = self.in_cel(spec, &mut task, true)?;
        Ok(TaskDraft { task, draft, mutations: Vec::new() })
    }

    /// The policy's other fields have been checked for admission.
    pub(super) fn mutating(&self) -> Result<Option<TaskDraft>, Error> {
        if !mutates_stored_objects(self.document) {
            return Ok(None);
        }
        let (spec, mut of_targets) = (self.spec(), self.spec()["targetMatchConstraints"].clone());
        let expression = of_targets.as_object_mut().and_then(|fields| fields.remove("expression"));
        let (target_kinds, expression) = (kinds_in(&of_targets), expression.as_ref().and_then(Json::as_str));
        let (targets, constraints, validation) = match expression.filter(|it| !it.is_empty()) {
            Some(source) => {
                let subresource = quote(target_kinds.first().map_or("", |it| &it.subresource));
                (Targets::Named, everything(), format!("tollgate.targets({source}\n, {subresource})"))
            }
            None if target_kinds.is_empty() => (Targets::Trigger, everything(), "true".into()),
            None => (Targets::Matching, for_any_operation(of_targets), "true".into()),
        };
        let (mut task, is_own) =
            (self.task("", Work::Mutate { targets, is_uniform: false }), targets == Targets::Trigger);
        task.includes_existing = true;
        task.ignores_own_writes = spec["evaluation"]["skipBackgroundRequests"] != false;
        let of_triggers =
            if is_own { for_any_operation(spec["matchConstraints"].clone()) } else { spec["matchConstraints"].clone() };
        self.watch(&of_triggers, &mut task);

        let first = json!({"matchConstraints": of_triggers, "matchConditions": spec["matchConditions"],
            "variables": spec["variables"], "validations": [{"expression": validation}]});
        let second = json!({"matchConstraints": constraints, "matchConditions": spec["targetMatchConditions"],
            "variables": spec["variables"], "mutations": spec["mutations"]});
        let (draft, of_first) = self.in_cel(first, &mut task, is_own)?;
        let (mutation, of_second) = self.in_cel(second, &mut task, !is_own)?;
        task.work = Work::Mutate { targets, is_uniform: targets == Targets::Matching && !of_second.has("request") };
        task.writes = match targets {
            Targets::Trigger => task.triggers.clone(),
            Targets::Matching => target_kinds,
            Targets::Named => {
                let subresource = target_kinds.first().map(|it| it.subresource.clone()).unwrap_or_default();
                let kinds = of_first.asked.into_iter().chain(task.triggers.clone());
                kinds.map(|kind| KindName { subresource: subresource.clone(), ..kind }).collect()
            }
        };
        if targets == Targets::Matching {
            let named = Vec::from_iter(task.writes.iter().filter(|it| it.is_wildcard()).cloned());
            task.refusal = task.refusal.or(unwatchable("spec.targetMatchConstraints", &named, &[]));
        }
        Ok(Some(TaskDraft { task, draft, mutations: vec![mutation] }))
    }
}
