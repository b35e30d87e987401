//! ServiceAccount: a pod has an account that exists, its token, and its pull secrets.

use std::collections::HashSet;

use serde_json::json;
use tollgate_policy::Reason;
use tollgate_policy::built_in::BuiltInKind;
use tollgate_value::{Quoted, Value};
use twox_hash::XxHash3_64;

use super::Plugin;
use crate::call::{Admission, Call, Rejection};
use crate::objects::Fields;
use crate::objects::pods::{MIRROR, projections, refers_to_secrets, volumes};

const VOLUME_PREFIX: &str = "kube-api-access-";
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub(super) struct ServiceAccount;

impl Plugin for ServiceAccount {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        if call.object.annotation(MIRROR).is_some() {
            return check_mirror(call);
        }
        let (spec, name) = (call.spec(), account_name(call).unwrap_or("default"));
        let account = account(call, name)?;
        if spec.text("serviceAccountName") != name {
            call.set(&["spec", "serviceAccountName"], name)?;
        }
        let choice = [spec, account]
            .into_iter()
            .map(|it| it.get("automountServiceAccountToken"))
            .find(|choice| !choice.is_null());
        if !matches!(choice, Some(Value::Bool(false))) {
            mount_token(call)?;
        }
        if spec.get("imagePullSecrets").items().is_empty() && !account.get("imagePullSecrets").items().is_empty() {
            call.set(&["spec", "imagePullSecrets"], account.get("imagePullSecrets").to_json()?)?;
        }
        check_secrets(call, account)
    }

    fn validate(&self, call: &mut Call<'_>) -> Admission {
        match account_name(call) {
            _ if call.is_create() && call.object.annotation(MIRROR).is_some() => check_mirror(call),
            Some(name) => check_secrets(call, account(call, name)?),
            None => call.forbid(format_args!(
                "no service account specified for pod {}/{}",
                call.request.namespace,
                call.object.name()
            )),
        }
    }
}

fn account_name<'a>(call: &Call<'a>) -> Option<&'a str> {
    ["serviceAccountName", "serviceAccount"]
        .into_iter()
        .map(|field| call.spec().text(field))
        .find(|name| !name.is_empty())
}

fn account<'a>(call: &Call<'a>, name: &str) -> Admission<Value<'a>> {
    let namespace = call.request.namespace;
    call.find(BuiltInKind::SERVICE_ACCOUNT, namespace, name)?.map_or_else(
        || {
            call.forbid(format_args!(
                "error looking up service account {namespace}/{name}: serviceaccount {} not found",
                Quoted(name)
            ))
        },
        Ok,
    )
}

fn check_mirror(call: &Call<'_>) -> Admission {
    let offence = match call.spec() {
        _ if account_name(call).is_some() => "reference service accounts",
        spec if refers_to_secrets(spec) => "reference secrets",
        spec if projections(spec).any(|source| source.has("serviceAccountToken")) => {
            "use ServiceAccountToken volume projections"
        }
        _ => return Ok(()),
    };
    call.forbid(format_args!("a mirror pod may not {offence}"))
}

/// Made from the review's uid, so that every worker which is asked gives the same.
fn new_volume_name(call: &Call<'_>) -> String {
    const LETTERS: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
    let hash = XxHash3_64::oneshot(call.turn.review.request.text("uid").as_bytes());
    VOLUME_PREFIX
        .chars()
        .chain((0..5).map(|place| char::from(LETTERS[(hash / 27u64.pow(place) % 27) as usize])))
        .collect()
}

fn mount_token(call: &mut Call<'_>) -> Admission {
    let (spec, mut is_used) = (call.spec(), false);
    let existing = volumes(spec).map(|volume| volume.text("name")).find(|name| name.starts_with(VOLUME_PREFIX));
    let name = existing.map_or_else(|| new_volume_name(call), str::to_owned);
    for list in ["initContainers", "containers"] {
        for (i, container) in spec.get(list).items().iter().enumerate() {
            if container.get("volumeMounts").items().iter().all(|mount| mount.text("mountPath") != MOUNT_PATH) {
                call.append(
                    &["spec", list, &i.to_string(), "volumeMounts"],
                    json!({"name": name, "readOnly": true, "mountPath": MOUNT_PATH}),
                )?;
                is_used = true;
            }
        }
    }
    if is_used && existing.is_none() {
        let sources = json!([
            {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}]}},
        ]);
        call.append(
            &["spec", "volumes"],
            json!({"name": name, "projected": {"defaultMode": 420, "sources": sources}}),
        )?;
    }
    Ok(())
}

/// An account can demand that its pods use only the secrets that it lists.
fn check_secrets(call: &Call<'_>, account: Value<'_>) -> Admission {
    if !matches!(
        account.annotation("kubernetes.io/enforce-mountable-secrets"),
        Some("1" | "t" | "T" | "true" | "True" | "TRUE")
    ) {
        return Ok(());
    }
    let [secrets, pull_secrets]: [HashSet<_>; 2] = ["secrets", "imagePullSecrets"]
        .map(|list| account.get(list).items().iter().map(|secret| secret.text("name")).collect());
    let refuse = |usage: std::fmt::Arguments<'_>, sort: &str| {
        let text =
            format!("{usage} is not allowed because service account {} does not reference that {sort}", account.name());
        if call.is_create() { call.forbid(text) } else { Err(Rejection::refused(Reason::InternalError, text)) }
    };
    let check = |place: std::fmt::Arguments<'_>, reference: Value<'_>, field| match reference.text(field) {
        name if reference.is_null() || secrets.contains(name) => Ok(()),
        name => refuse(format_args!("{place} secret.secretName=\"{name}\""), "secret"),
    };
    let (spec, is_new) = (call.spec(), call.is_create());
    volumes(spec)
        .filter(|_| is_new)
        .try_for_each(|volume| check(format_args!("volume with"), volume.get("secret"), "secretName"))?;
    let lists: &[_] = if is_new {
        &[("initContainers", "init "), ("containers", "")]
    } else {
        &[("ephemeralContainers", "ephemeral ")]
    };
    for (container, sort) in
        lists.iter().flat_map(|(list, sort)| spec.get(list).items().iter().map(move |it| (it, sort)))
    {
        let name = container.text("name");
        for variable in container.get("env").items() {
            check(
                format_args!("{sort}container {name} with envVar {} referencing", variable.text("name")),
                variable.at("valueFrom.secretKeyRef"),
                "name",
            )?;
        }
        for source in container.get("envFrom").items() {
            check(format_args!("{sort}container {name} with envFrom referencing"), source.get("secretRef"), "name")?;
        }
    }
    let mut own = spec.get("imagePullSecrets").items().iter().map(|secret| secret.text("name")).enumerate();
    own.find(|(_, name)| is_new && !pull_secrets.contains(name))
        .map_or(Ok(()), |(i, name)| refuse(format_args!("imagePullSecrets[{i}].name=\"{name}\""), "imagePullSecret"))
}
