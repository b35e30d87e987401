//! Two control planes, and how their answers are compared.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Reply, Site, Tollgate, free_port};

use super::{chart_rules, config_flag, grant};

const ON_BY_DEFAULT: &str = "NamespaceLifecycle LimitRanger ServiceAccount TaintNodesByCondition PodSecurity Priority \
    DefaultTolerationSeconds DefaultStorageClass StorageObjectInUseProtection PersistentVolumeClaimResize RuntimeClass \
    CertificateApproval CertificateSigning ClusterTrustBundleAttest CertificateSubjectRestriction DefaultIngressClass ResourceQuota";

/// A request. In its body, `uid-of-<name>` stands for the uid of an object that was stored before.
#[derive(Clone, Debug)]
pub struct Ask {
    method: &'static str,
    path: String,
    body: Value,
    user: &'static str,
}

pub fn post(object: &Value) -> Ask {
    Ask { method: "POST", path: Cluster::collection(object), body: object.clone(), user: "" }
}

/// A merge patch. `subresource` is empty, or starts with a slash.
pub fn patch_of(object: &Value, subresource: &str, changes: Value) -> Ask {
    Ask { method: "PATCH", path: Cluster::location(object) + subresource, body: changes, user: "" }
}

pub fn delete(object: &Value) -> Ask {
    Ask { method: "DELETE", path: Cluster::location(object), body: Value::Null, user: "" }
}

impl Ask {
    pub fn post_to(object: &Value, subresource: &str, body: Value) -> Self {
        Self { method: "POST", ..patch_of(object, subresource, body) }
    }

    /// A name that starts with `system:node:` is in the group of nodes.
    pub fn by(self, user: &'static str) -> Self {
        Self { user, ..self }
    }
}

pub struct Pair {
    pub native: Cluster,
    pub gated: Cluster,
    pub server: Tollgate,
    pub site: Site,
    /// Each name, with its uid on both sides.
    uids: RefCell<Vec<(String, [String; 2])>>,
    wrong: RefCell<Vec<String>>,
}

impl Pair {
    /// Tollgate registers itself, and has only the permissions that the chart gives it for these plugins.
    pub async fn start(plugins: &str, configurations: Value) -> Self {
        let site = crate::site(&[]);
        let (config, enable) = (config_flag(&site, &configurations), format!("--enable-admission-plugins={plugins}"));
        let disable = |on: &str| {
            let off = ON_BY_DEFAULT.split_whitespace().filter(|name| !on.split(',').any(|it| it == *name));
            format!("--disable-admission-plugins={}", off.collect::<Vec<_>>().join(","))
        };
        let common = [
            "--allow-privileged",
            "--feature-gates=ClusterTrustBundle=true,ImageVolume=true",
            "--runtime-config=certificates.k8s.io/v1beta1=true",
        ];
        let (native_off, gated_off) = (disable(plugins), disable(""));
        // kube-apiserver cannot set itself up under AlwaysDeny.
        let is_late = plugins == "AlwaysDeny";
        let native_flags = [&common[..], &[&config, &native_off], &[enable.as_str()][usize::from(is_late)..]].concat();
        let (gated_flags, etcd) = ([&common[..], &[&gated_off]].concat(), ["--unsafe-no-fsync"]);
        let (mut native, gated) =
            tokio::join!(Cluster::start_with(&etcd, &native_flags), Cluster::start_with(&etcd, &gated_flags));
        if is_late {
            native.restart_apiserver_with(&enable).await;
        }
        gated.create_all(&grant("chart", "limited", chart_rules(plugins).into())).await;
        gated.grant(&["get", "create", "update"], "coordination.k8s.io", &["leases"]).await;
        let address = format!("127.0.0.1:{}", free_port());
        let own =
            [gated.kubeconfig("limited"), format!("--listen={address}"), format!("--webhook-url=https://{address}")];
        let exemptions =
            if is_late { "--disable-exemptions=nodes" } else { "--disable-exemptions=nodes,leases,kube-system" };
        let mut server = site
            .start(
                "serve",
                &[
                    &own.each_ref().map(String::as_str)[..],
                    &[&enable, &config, exemptions, "--disable-workload-warnings"],
                ]
                .concat(),
            )
            .await;
        server.token = gated.webhook_token().await;
        Self { native, gated, server, site, uids: RefCell::default(), wrong: RefCell::default() }
    }

    async fn send_to(&self, side: usize, ask: &Ask, is_dry: bool) -> Reply {
        let mut body = if ask.body.is_null() { String::new() } else { ask.body.to_string() };
        for (name, uids) in self.uids.borrow().iter() {
            body = body.replace(&format!("\"uid-of-{name}\""), &format!("\"{}\"", uids[side]));
        }
        let media_type = if ask.method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let mut headers = vec![("authorization", "Bearer admin"), ("content-type", media_type)];
        headers.extend((!ask.user.is_empty()).then_some(("impersonate-user", ask.user)));
        headers.extend(ask.user.starts_with("system:node:").then_some(("impersonate-group", "system:nodes")));
        let path = format!("{}{}", ask.path, if is_dry { "?dryRun=All" } else { "" });
        [&self.native, &self.gated][side].client().await.send(ask.method, &path, &headers, body).await.unwrap()
    }

    /// What must be equal: the status, the warnings, and the object or the message.
    fn essence(&self, side: usize, reply: &Reply) -> Value {
        let mut text = reply.text().to_owned();
        for (name, uids) in self.uids.borrow().iter() {
            text = text.replace(&uids[side], &format!("uid-of-{name}"));
        }
        let mut body: Value = text.parse().unwrap();
        if reply.status >= 400 {
            let message = body["message"].as_str().unwrap();
            let message = message.split_once(" denied the request: ").map_or(message, |(_, rest)| rest);
            // kube-apiserver lists a LimitRange's complaints in no fixed order, and follows one message with a diff.
            let mut parts: Vec<_> =
                message.split(": @@").next().unwrap().split([',', '[', ']']).map(str::trim).collect();
            if message.contains(" per ") {
                parts.sort_unstable();
            }
            let is_terminating = text.contains("\"NamespaceTerminating\"");
            body = json!([parts.join(","), body["reason"].as_str().filter(|_| reply.status != 500), is_terminating]);
        }
        drop_random(&mut body);
        json!([reply.status, reply.warnings(), body])
    }

    /// Gives both replies, or how they differ.
    pub async fn compare(&self, ask: &Ask, is_dry: bool) -> Result<[Reply; 2], String> {
        let (native, gated) = tokio::join!(self.send_to(0, ask, is_dry), self.send_to(1, ask, is_dry));
        match [self.essence(0, &native), self.essence(1, &gated)] {
            [a, b] if a == b => Ok([native, gated]),
            [a, b] => Err(format!("{} {} {}\n  native: {a}\n  gated:  {b}", ask.user, ask.path, ask.body)),
        }
    }

    async fn expect(&self, ask: &Ask, is_dry: bool, status: u16) -> Result<[Reply; 2], String> {
        self.compare(ask, is_dry).await.and_then(|replies| match replies[0].status {
            found if found == status => Ok(replies),
            _ => {
                Err(format!("{} {} {}\n  both, and not {status}: {}", ask.user, ask.path, ask.body, replies[0].text()))
            }
        })
    }

    /// A dry run, which is repeated while either side's caches may lag. Gives the gated side's answer.
    pub async fn check(&self, ask: Ask, status: u16) -> Value {
        let give_up = Instant::now() + Duration::from_secs(10);
        let [_, gated] = loop {
            match self.expect(&ask, true, status).await {
                Ok(replies) => break replies,
                Err(_) if Instant::now() < give_up => tokio::time::sleep(Duration::from_millis(50)).await,
                Err(difference) => {
                    self.wrong.borrow_mut().push(difference);
                    return Value::Null;
                }
            }
        };
        let object = gated.json();
        if status == 201 && ask.body.get("apiVersion").is_some() && ask.path == Cluster::collection(&ask.body) {
            let again = self.server.mutate(&with(create(&object), json!({"request": {"dryRun": true}}))).await;
            assert_eq!(patch(&again), Value::Null, "mutating {object} again");
        }
        object
    }

    pub async fn check_new(&self, cases: impl IntoIterator<Item = (Value, u16)>) {
        for (object, status) in cases {
            self.check(post(&object), status).await;
        }
    }

    /// Once, and for real.
    pub async fn send(&self, ask: Ask, status: u16) {
        match self.expect(&ask, false, status).await {
            Ok(replies) if status == 201 => {
                let [native, gated] = replies.map(|reply| reply.json()["metadata"].take());
                if let [Some(name), Some(native), Some(gated)] =
                    [&native["name"], &native["uid"], &gated["uid"]].map(|it| it.as_str().map(str::to_owned))
                {
                    self.uids.borrow_mut().push((name, [native, gated]));
                }
            }
            Ok(_) => {}
            Err(difference) => self.wrong.borrow_mut().push(difference),
        }
    }

    pub async fn store(&self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.check(post(&object), 201).await;
            self.send(post(&object), 201).await;
        }
    }

    pub fn finish(self) {
        let wrong = self.wrong.take();
        assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong.join("\n"));
    }
}

fn drop_random(value: &mut Value) {
    match value {
        Value::String(text) if text.starts_with("kube-api-access-") => text.truncate(16),
        Value::Array(items) => items.iter_mut().for_each(drop_random),
        Value::Object(fields) => {
            fields.retain(|key, value| {
                let is_own_uid = key == "uid" && !value.to_string().contains("uid-of-");
                let is_random =
                    ["resourceVersion", "managedFields", "clusterIP", "clusterIPs", "token"].contains(&key.as_str());
                !(is_own_uid || is_random || key.ends_with("Time") || key.ends_with("Timestamp"))
            });
            fields.values_mut().for_each(drop_random);
        }
        _ => {}
    }
}
