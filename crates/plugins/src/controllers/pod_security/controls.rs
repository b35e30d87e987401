//! The controls of the Pod Security Standards, up to v1.37.

use std::borrow::Cow;
use std::collections::BTreeSet;

use tollgate_value::{Quoted, Value};

use super::levels::{Level, Standard};
use crate::objects::{Fields, pods};

/// A reason, and its details.
pub(super) type Violation = (&'static str, String);

type Control = fn(&Pod<'_>) -> Option<Violation>;

const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const HARMLESS_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
/// Each with the version from which it is allowed.
const SYSCTLS: [(&str, u64); 14] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
    ("net.ipv4.tcp_notsent_lowat", 37),
    ("net.ipv4.tcp_slow_start_after_idle", 37),
];
const SELINUX_TYPES: [(&str, u64); 5] =
    [("", 0), ("container_t", 0), ("container_init_t", 0), ("container_kvm_t", 0), ("container_engine_t", 31)];

/// `object` is a pod or a pod template, and `cluster` the attached cluster's minor version. The order is kube-apiserver's.
pub(super) fn violations(object: Value<'_>, standard: Standard, cluster: Option<u64>) -> Vec<Violation> {
    let (level, minor) = (standard.level, standard.minor_in(cluster));
    if level == Level::Privileged {
        return Vec::new();
    }
    let (spec, is_strict) = (object.get("spec"), level == Level::Restricted);
    let part = |whole| Part { name: Value::text(&whole, "name"), whole, context: whole.get("securityContext") };
    let pod = Pod { object, own: part(spec), containers: pods::containers(spec).map(part).collect(), minor };
    let strict_since = |first| is_strict && minor >= first;
    // Windows has no use for Linux's settings.
    let strict_on_linux = |first| strict_since(first) && (minor < 25 || spec.get("os").text("name") != "windows");
    // In a user namespace, root is nobody on the node.
    let is_isolated = minor >= 35 && matches!(spec.get("hostUsers"), Value::Bool(false));
    let controls: [(bool, Control); 20] = [
        (true, app_armor),
        (!strict_since(22), added_capabilities),
        (true, host_namespaces),
        (!is_strict, host_paths),
        (true, host_ports),
        (minor >= 34, probe_hosts),
        (true, privileged),
        (!strict_since(35) && !is_isolated, proc_mount),
        (true, se_linux),
        (minor < 19, seccomp_annotations),
        (minor >= 19 && !is_strict, unconfined_seccomp),
        (true, sysctls),
        (true, host_process),
        (strict_on_linux(8), privilege_escalation),
        (strict_on_linux(22), kept_capabilities),
        (strict_since(35), proc_mount),
        (is_strict, volume_types),
        (is_strict && !is_isolated, non_root),
        (strict_since(23) && !is_isolated, root_user),
        (strict_on_linux(19), required_seccomp),
    ];
    controls.into_iter().filter(|(applies, _)| *applies).filter_map(|(_, control)| control(&pod)).collect()
}

struct Pod<'a> {
    object: Value<'a>,
    own: Part<'a>,
    containers: Vec<Part<'a>>,
    minor: u64,
}

/// The pod's spec, or a container.
struct Part<'a> {
    name: &'a str,
    whole: Value<'a>,
    context: Value<'a>,
}

/// Who breaks a rule, and with which values.
#[derive(Default)]
struct Offence<'a> {
    by_pod: bool,
    containers: Vec<&'a str>,
    values: BTreeSet<Cow<'a, str>>,
}

impl<'a> Pod<'a> {
    /// `bad` gives what a part has that it must not. The pod's own settings are looked at only `with_pod`.
    fn offence<I: IntoIterator<Item: Into<Cow<'a, str>>>>(
        &self,
        with_pod: bool,
        bad: impl Fn(&Part<'a>) -> I,
    ) -> Option<Offence<'a>> {
        let mut values = BTreeSet::new();
        let mut offends = |part: &&Part<'a>| bad(part).into_iter().map(|value| values.insert(value.into())).count() > 0;
        let by_pod = with_pod && offends(&&self.own);
        let containers: Vec<_> = self.containers.iter().filter(offends).map(|part| part.name).collect();
        (by_pod || !containers.is_empty()).then_some(Offence { by_pod, containers, values })
    }

    /// The parts with such a security context, in words.
    fn those(&self, with_pod: bool, is_bad: impl Fn(Value<'a>) -> bool) -> Option<String> {
        self.offence(with_pod, |part| is_bad(part.context).then_some("")).map(|offence| offence.who())
    }

    /// Those that choose a profile other than the runtime's or one on the node.
    fn unconfined(&self, field: &str) -> Option<Offence<'a>> {
        self.offence(true, |part| {
            part.context
                .has(field)
                .then(|| part.context.get(field).text("type"))
                .filter(|it| !matches!(*it, "RuntimeDefault" | "Localhost"))
        })
    }

    /// The containers that leave a setting to a pod which lacks it.
    fn without(&self, field: &str) -> Option<String> {
        self.those(false, |context| !context.has(field) && !self.own.context.has(field))
    }

    fn allows(&self, list: &[(&str, u64)], name: &str) -> bool {
        list.iter().any(|(listed, since)| *listed == name && self.minor >= *since)
    }

    /// Each as `key="value"`, sorted.
    fn annotations(&self, is_bad: impl Fn(&str, &str) -> bool) -> Vec<String> {
        let all = self
            .object
            .at("metadata.annotations")
            .fields()
            .map(|(key, value)| (key, value.as_str().unwrap_or_default()));
        let bad: BTreeSet<_> = all
            .filter(|(key, value)| is_bad(key, value))
            .map(|(key, value)| format!("{key}={}", Quoted(value)))
            .collect();
        bad.into_iter().collect()
    }
}

fn plural(word: &str, count: usize) -> String {
    format!("{word}{}", if count == 1 { "" } else { "s" })
}

fn quoted(items: impl IntoIterator<Item: AsRef<str>>) -> String {
    items.into_iter().map(|item| format!("\"{}\"", item.as_ref())).collect::<Vec<_>>().join(", ")
}

fn named(sort: &str, names: &[&str]) -> String {
    format!("{} {}", plural(sort, names.len()), quoted(names))
}

/// Such as `volumes "a", "b" use restricted volume type`.
fn using(sort: &str, names: &[&str], thing: &str, things: usize) -> String {
    format!("{} {} {}", named(sort, names), if names.len() == 1 { "uses" } else { "use" }, plural(thing, things))
}

impl Offence<'_> {
    fn who(&self) -> String {
        let containers = (!self.containers.is_empty()).then(|| named("container", &self.containers));
        self.by_pod.then(|| "pod".to_owned()).into_iter().chain(containers).collect::<Vec<_>>().join(" and ")
    }

    fn must_not_set(&self, field: &str) -> String {
        format!("{} must not set securityContext.{field} to {}", self.who(), quoted(&self.values))
    }
}

fn app_armor(pod: &Pod<'_>) -> Option<Violation> {
    let annotations = pod.annotations(|key, value| {
        key.starts_with("container.apparmor.security.beta.kubernetes.io/")
            && !matches!(value, "" | "runtime/default")
            && !value.starts_with("localhost/")
    });
    let offence = pod.unconfined("appArmorProfile").or((!annotations.is_empty()).then(Offence::default))?;
    let who =
        [offence.who(), if annotations.is_empty() { String::new() } else { plural("annotation", annotations.len()) }];
    let who = who.into_iter().filter(|who| !who.is_empty()).collect::<Vec<_>>().join(" and ");
    let values: Vec<_> = offence.values.into_iter().map(Cow::into_owned).chain(annotations).collect();
    let reason = if values.len() == 1 { "forbidden AppArmor profile" } else { "forbidden AppArmor profiles" };
    Some((reason, format!("{who} must not set AppArmor profile type to {}", quoted(values))))
}

fn adds_beyond(pod: &Pod<'_>, allowed: &[&str]) -> Option<String> {
    let offence = pod.offence(false, |part| {
        part.context.get("capabilities").get("add").texts().filter(|name| !allowed.contains(name))
    })?;
    Some(format!("{} must not include {} in securityContext.capabilities.add", offence.who(), quoted(&offence.values)))
}

fn added_capabilities(pod: &Pod<'_>) -> Option<Violation> {
    Some(("non-default capabilities", adds_beyond(pod, &DEFAULT_CAPABILITIES)?))
}

fn kept_capabilities(pod: &Pod<'_>) -> Option<Violation> {
    let keeping = pod.those(false, |context| context.get("capabilities").get("drop").texts().all(|name| name != "ALL"));
    let keeping = keeping.map(|who| format!("{who} must set securityContext.capabilities.drop=[\"ALL\"]"));
    let details =
        keeping.into_iter().chain(adds_beyond(pod, &["NET_BIND_SERVICE"])).reduce(|a, b| format!("{a}; {b}"))?;
    Some(("unrestricted capabilities", details))
}

fn host_namespaces(pod: &Pod<'_>) -> Option<Violation> {
    let shared = ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|field| pod.own.whole.is_true(field));
    Some(("host namespaces", shared.map(|field| format!("{field}=true")).reduce(|a, b| format!("{a}, {b}"))?))
}

fn host_paths(pod: &Pod<'_>) -> Option<Violation> {
    let names: Vec<_> = pods::volumes(pod.own.whole)
        .filter(|volume| volume.has("hostPath"))
        .map(|volume| volume.text("name"))
        .collect();
    (!names.is_empty()).then(|| ("hostPath volumes", named("volume", &names)))
}

/// A volume without a source is an `emptyDir`.
fn volume_types(pod: &Pod<'_>) -> Option<Violation> {
    let sorts = pods::volumes(pod.own.whole).filter_map(|volume| {
        let (sort, _) = volume
            .fields()
            .find(|(sort, source)| *sort != "name" && !source.is_null() && !HARMLESS_VOLUMES.contains(sort))?;
        Some((volume.text("name"), sort))
    });
    let (names, sorts): (Vec<_>, BTreeSet<_>) = sorts.unzip();
    (!names.is_empty()).then(|| {
        (
            "restricted volume types",
            format!("{} {}", using("volume", &names, "restricted volume type", sorts.len()), quoted(&sorts)),
        )
    })
}

fn host_ports(pod: &Pod<'_>) -> Option<Violation> {
    let port = |port: &Value<'_>| match port.get("hostPort") {
        Value::Null | Value::Int(0) => None,
        other => Some(other.to_json().unwrap_or_default().to_string()),
    };
    let Offence { containers, values, .. } =
        pod.offence(false, |part| part.whole.get("ports").items().iter().filter_map(port))?;
    Some((
        "hostPort",
        format!("{} {}", using("container", &containers, "hostPort", values.len()), Vec::from_iter(values).join(", ")),
    ))
}

fn probe_hosts(pod: &Pod<'_>) -> Option<Violation> {
    let Offence { mut containers, values, .. } = pod.offence(false, |part| {
        let (probes, hooks) = (["livenessProbe", "readinessProbe", "startupProbe"], part.whole.get("lifecycle"));
        let handlers = probes
            .map(|probe| part.whole.get(probe))
            .into_iter()
            .chain(["postStart", "preStop"].map(|hook| hooks.get(hook)));
        handlers
            .flat_map(|handler| ["httpGet", "tcpSocket"].map(|action| handler.get(action).text("host")))
            .filter(|host| !host.is_empty())
    })?;
    containers.sort_unstable();
    containers.dedup();
    Some((
        "probe or lifecycle host",
        format!("{} {}", using("container", &containers, "probe or lifecycle host", values.len()), quoted(&values)),
    ))
}

fn privileged(pod: &Pod<'_>) -> Option<Violation> {
    let who = pod.those(false, |context| context.is_true("privileged"))?;
    Some(("privileged", format!("{who} must not set securityContext.privileged=true")))
}

fn proc_mount(pod: &Pod<'_>) -> Option<Violation> {
    let offence =
        pod.offence(false, |part| part.context.get("procMount").as_str().filter(|mount| *mount != "Default"))?;
    Some(("procMount", offence.must_not_set("procMount")))
}

fn se_linux(pod: &Pod<'_>) -> Option<Violation> {
    let option = |context, name| Value::get(&context, "seLinuxOptions").text(name);
    let bad_type = |context| Some(option(context, "type")).filter(|name| !pod.allows(&SELINUX_TYPES, name));
    let who = pod.those(true, |context| {
        bad_type(context).is_some() || !option(context, "user").is_empty() || !option(context, "role").is_empty()
    })?;
    let types = pod
        .offence(true, |part| bad_type(part.context))
        .map(|it| format!("{} {}", plural("type", it.values.len()), quoted(&it.values)));
    let others = ["user", "role"]
        .into_iter()
        .filter(|name| pod.those(true, |context| !option(context, name).is_empty()).is_some());
    let faults: Vec<_> = types.into_iter().chain(others.map(|name| format!("{name} may not be set"))).collect();
    Some(("seLinuxOptions", format!("{who} set forbidden securityContext.seLinuxOptions: {}", faults.join("; "))))
}

fn seccomp_annotations(pod: &Pod<'_>) -> Option<Violation> {
    let names: BTreeSet<_> = pod.containers.iter().map(|part| part.name).collect();
    let annotations = pod.annotations(|key, value| {
        let container = key.strip_prefix("container.seccomp.security.alpha.kubernetes.io/");
        (key == "seccomp.security.alpha.kubernetes.io/pod" || container.is_some_and(|name| names.contains(name)))
            && !matches!(value, "runtime/default" | "docker/default")
            && !value.starts_with("localhost/")
    });
    (!annotations.is_empty()).then(|| {
        ("seccompProfile", format!("forbidden {} {}", plural("annotation", annotations.len()), annotations.join(", ")))
    })
}

fn unconfined_seccomp(pod: &Pod<'_>) -> Option<Violation> {
    Some(("seccompProfile", pod.unconfined("seccompProfile")?.must_not_set("seccompProfile.type")))
}

fn required_seccomp(pod: &Pod<'_>) -> Option<Violation> {
    unconfined_seccomp(pod).or_else(|| {
        let who = pod.without("seccompProfile")?;
        Some((
            "seccompProfile",
            format!("pod or {who} must set securityContext.seccompProfile.type to \"RuntimeDefault\" or \"Localhost\""),
        ))
    })
}

fn sysctls(pod: &Pod<'_>) -> Option<Violation> {
    let names = pod.own.context.get("sysctls").items().iter().map(|sysctl| sysctl.text("name"));
    let names: Vec<_> = names.filter(|name| !pod.allows(&SYSCTLS, name)).collect();
    (!names.is_empty()).then(|| ("forbidden sysctls", names.join(", ")))
}

fn host_process(pod: &Pod<'_>) -> Option<Violation> {
    let who = pod.those(true, |context| context.get("windowsOptions").is_true("hostProcess"))?;
    Some(("hostProcess", format!("{who} must not set securityContext.windowsOptions.hostProcess=true")))
}

fn privilege_escalation(pod: &Pod<'_>) -> Option<Violation> {
    let who = pod.those(false, |context| !matches!(context.get("allowPrivilegeEscalation"), Value::Bool(false)))?;
    Some((
        "allowPrivilegeEscalation != false",
        format!("{who} must set securityContext.allowPrivilegeEscalation=false"),
    ))
}

fn non_root(pod: &Pod<'_>) -> Option<Violation> {
    let details = match pod.those(true, |context| context.has("runAsNonRoot") && !context.is_true("runAsNonRoot")) {
        Some(who) => format!("{who} must not set securityContext.runAsNonRoot=false"),
        None => format!("pod or {} must set securityContext.runAsNonRoot=true", pod.without("runAsNonRoot")?),
    };
    Some(("runAsNonRoot != true", details))
}

fn root_user(pod: &Pod<'_>) -> Option<Violation> {
    let who = pod.those(true, |context| matches!(context.get("runAsUser"), Value::Int(0)))?;
    Some(("runAsUser=0", format!("{who} must not set runAsUser=0")))
}
