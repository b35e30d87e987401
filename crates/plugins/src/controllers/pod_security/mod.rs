//! PodSecurity: pods are held to the standard that their namespace's labels name, and workloads are warned of it.

mod controls;
mod levels;

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use tollgate_engine::{Failure, Want};
use tollgate_policy::built_in::BuiltInKind;
use tollgate_policy::{FieldError, Reason};
use tollgate_value::{Quoted, Value};

use self::controls::violations;
use self::levels::{LABELS, MODES, Standard, Standards};
use super::Plugin;
use crate::call::{Admission, Call, Rejection};
use crate::config::Config;
use crate::objects::{Fields, aggregate};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PodSecurityConfiguration {
    defaults: BTreeMap<String, Option<String>>,
    exemptions: Exemptions,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Exemptions {
    usernames: Option<Vec<String>>,
    namespaces: Option<Vec<String>>,
    runtime_classes: Option<Vec<String>>,
}

fn lists(names: &Option<Vec<String>>, name: &str) -> bool {
    names.iter().flatten().any(|listed| listed == name)
}

struct PodSecurity {
    defaults: Standards,
    exemptions: Exemptions,
}

pub(super) fn new(config: &Config<'_>) -> Result<Box<dyn Plugin>, FieldError> {
    let PodSecurityConfiguration { defaults: written, exemptions } =
        config.decode("pod-security.admission.config.k8s.io", &["PodSecurityConfiguration"])?;
    let mut defaults = [Standard::NONE; 3];
    for (key, text) in written {
        let error = |problem| config.error(&format!("defaults.{key}"), problem);
        let (name, part) = key.strip_suffix("-version").map_or((&*key, 0), |name| (name, 1));
        let mode = MODES.iter().position(|mode| *mode == name);
        let mode =
            mode.ok_or_else(|| error("unknown field; expected enforce, audit or warn, or one of those with -version"))?;
        text.iter()
            .filter(|text| !text.is_empty())
            .try_for_each(|text| defaults[mode].set(part, text))
            .map_err(error)?;
    }
    for (field, names) in [
        ("usernames", &exemptions.usernames),
        ("namespaces", &exemptions.namespaces),
        ("runtimeClasses", &exemptions.runtime_classes),
    ] {
        let is_name = |name: &str| {
            field == "usernames" || name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        };
        if let Some(i) = names.iter().flatten().position(|name| name.is_empty() || !is_name(name)) {
            return Err(
                config.error(&format!("exemptions.{field}[{i}]"), "must be a whole name; there are no wildcards")
            );
        }
    }
    Ok(Box::new(PodSecurity { defaults, exemptions }))
}

impl Plugin for PodSecurity {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        match call.request.resource.resource {
            "namespaces" => self.check_namespace(call),
            "pods" => self.check_pod(call, call.object, true),
            "podtemplates" => self.check_pod(call, call.object.get("template"), false),
            "cronjobs" => self.check_pod(call, call.spec().at("jobTemplate.spec.template"), false),
            _ => self.check_pod(call, call.spec().get("template"), false),
        }
    }
}

/// Nothing else that an update can change bears on the controls.
fn changes_images(new: Value<'_>, old: Value<'_>) -> bool {
    let differs = |list| {
        new.get(list).items().iter().map(|it| it.text("image")).ne(old
            .get(list)
            .items()
            .iter()
            .map(|it| it.text("image")))
    };
    let had: HashMap<_, _> =
        old.get("ephemeralContainers").items().iter().map(|it| (it.text("name"), it.text("image"))).collect();
    differs("containers")
        || differs("initContainers")
        || new.get("ephemeralContainers").items().iter().any(|it| had.get(it.text("name")) != Some(&it.text("image")))
}

/// `PodSecurity "<standard>": <violations>`, if there are any.
fn complaint(pod: Value<'_>, standard: Standard, cluster: Option<u64>) -> Option<String> {
    let found: Vec<_> = violations(pod, standard, cluster)
        .into_iter()
        .map(|(reason, details)| format!("{reason} ({details})"))
        .collect();
    (!found.is_empty()).then(|| format!("PodSecurity \"{standard}\": {}", found.join(", ")))
}

impl PodSecurity {
    fn has_exempt_runtime(&self, pod: Value<'_>) -> bool {
        lists(&self.exemptions.runtime_classes, pod.get("spec").text("runtimeClassName"))
    }

    /// A template is never refused.
    fn check_pod(&self, call: &mut Call<'_>, pod: Value<'_>, is_pod: bool) -> Admission {
        let exemptions = [
            ("namespace", lists(&self.exemptions.namespaces, call.request.namespace)),
            ("user", lists(&self.exemptions.usernames, call.user().text("username"))),
            ("runtimeClass", self.has_exempt_runtime(pod)),
        ];
        if let Some((why, _)) = exemptions.into_iter().find(|(_, holds)| *holds) {
            call.annotate("exempt", why);
            return Ok(());
        }
        if pod.is_null() || (is_pod && !call.is_create() && !changes_images(call.spec(), call.old.get("spec"))) {
            return Ok(());
        }
        let namespace = call
            .namespace()?
            .ok_or_else(|| Failure::error(format!("namespaces {} not found", Quoted(call.request.namespace))))?;
        let ([enforce, audit, warn], errors) = levels::read(namespace.at("metadata.labels"), self.defaults);
        aggregate(errors)
            .iter()
            .for_each(|errors| call.annotate("error", &format!("Failed to parse policy: {errors}")));
        let cluster = call.turn.review.state.minor_version();
        let enforced = if is_pod { complaint(pod, enforce, cluster) } else { None };
        let judge =
            |standard| if is_pod && standard == enforce { enforced.clone() } else { complaint(pod, standard, cluster) };
        if is_pod {
            call.annotate("enforce-policy", &enforce.to_string());
        }
        judge(audit).iter().for_each(|text| call.annotate("audit-violations", &format!("would violate {text}")));
        if let Some(text) = &enforced {
            return call.forbid(format_args!("violates {text}"));
        }
        judge(warn).iter().for_each(|text| call.warn(&format!("would violate {text}")));
        Ok(())
    }

    fn check_namespace(&self, call: &mut Call<'_>) -> Admission {
        let (name, labels) = (call.object.name(), call.object.at("metadata.labels"));
        let ((new, errors), (old, old_errors)) =
            (levels::read(labels, self.defaults), levels::read(call.old.at("metadata.labels"), self.defaults));
        // Labels that were wrong before the plugin was on may stay.
        if let Some(errors) = (errors != old_errors).then(|| aggregate(errors)).flatten() {
            return Err(Rejection::refused(
                Reason::Invalid,
                format_args!("Namespace {} is invalid: {errors}", Quoted(name)),
            ));
        }
        let may_tighten = !new[0].is_none() && (new[0].minor != old[0].minor || new[0].level > old[0].level);
        if !lists(&self.exemptions.namespaces, name) {
            return if may_tighten && !call.is_create() {
                self.warn_of_existing_pods(call, name, new[0])
            } else {
                Ok(())
            };
        }
        let is_default =
            new.iter().zip(self.defaults).all(|(own, default)| *own == default || (own.is_none() && default.is_none()));
        if (may_tighten || call.is_create()) && !is_default && !new.iter().all(|standard| standard.is_none()) {
            let labelled =
                (0..3).filter(|mode| !new[*mode].is_none() && LABELS[*mode].iter().any(|key| labels.has(key)));
            let ignored = labelled.map(|mode| format!("{}={}", MODES[mode], new[mode])).collect::<Vec<_>>().join(", ");
            call.warn(&format!(
                "namespace {} is exempt from Pod Security, and the policy ({ignored}) will be ignored",
                Quoted(name)
            ));
        }
        Ok(())
    }

    fn warn_of_existing_pods(&self, call: &mut Call<'_>, namespace: &str, standard: Standard) -> Admission {
        let listed = match call.has_cluster() {
            true => call.read(Want::Pods(namespace.to_owned()), "").map(|found| (found.objects.values(), found.more)),
            false => call.turn.review.objects(BuiltInKind::POD.into(), Some(namespace), None).map(|pods| (pods, 0)),
        };
        let Ok((pods, more)) = listed else {
            call.warn("failed to list pods while checking new PodSecurity enforce level");
            return Ok(());
        };
        let cluster = call.turn.review.state.minor_version();
        // By their reasons: the first pod by name, and how many others.
        let mut offenders = HashMap::<String, (&str, usize)>::new();
        for pod in pods.iter().copied().filter(|pod| !self.has_exempt_runtime(*pod)) {
            call.check_clock()?;
            let reasons: Vec<_> = violations(pod, standard, cluster).into_iter().map(|(reason, _)| reason).collect();
            if !reasons.is_empty() {
                offenders
                    .entry(reasons.join(", "))
                    .and_modify(|it| *it = (it.0.min(pod.name()), it.1 + 1))
                    .or_insert((pod.name(), 0));
            }
        }
        if more > 0 {
            call.warn(&format!(
                "new PodSecurity enforce level only checked against the first {} of {} existing pods",
                pods.len(),
                pods.len() + more
            ));
        }
        if !offenders.is_empty() {
            call.warn(&format!(
                "existing pods in namespace {} violate the new PodSecurity enforce level \"{standard}\"",
                Quoted(namespace)
            ));
        }
        let lines = offenders.into_iter().map(|(reasons, (name, others))| match others {
            0 => format!("{name}: {reasons}"),
            1 => format!("{name} (and 1 other pod): {reasons}"),
            _ => format!("{name} (and {others} other pods): {reasons}"),
        });
        lines.collect::<std::collections::BTreeSet<_>>().iter().for_each(|line| call.warn(line));
        Ok(())
    }
}
