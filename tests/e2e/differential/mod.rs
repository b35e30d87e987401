//! The same native policies on two real apiservers: one enforces them itself, and the other calls tollgate.

mod apply;
mod authorizer;
mod expressions;
mod generator;
mod json_patch;
mod random;
mod validation;
mod versions;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Reply, Site, Tollgate, eventually};

use crate::site;

struct Twins {
    native: Cluster,
    gated: Cluster,
    server: Tollgate,
    _site: Site,
}

impl Twins {
    /// Returns the policies that the native side refused. Tollgate has `state` in files, and no cluster.
    async fn start(state: &[Value], policies: &[[Value; 2]]) -> (Self, Vec<usize>) {
        Self::start_as(false, state, policies).await
    }

    /// If tollgate is `attached`, it has only the policies in files.
    async fn start_as(attached: bool, state: &[Value], policies: &[[Value; 2]]) -> (Self, Vec<usize>) {
        let in_files = if attached { Vec::new() } else { [state, &[namespace("default", json!({}))]].concat() };
        let site = site(&[&in_files, policies.as_flattened()].concat());
        Cluster::certify(&site);
        let (native, gated) = tokio::join!(Cluster::start(), Cluster::start());
        for object in state {
            if object["kind"] == "CustomResourceDefinition" {
                tokio::join!(native.define(object), gated.define(object));
            } else {
                tokio::join!(native.create(object), gated.create(object));
            }
        }
        let flags = ["--budget=9s", &gated.kubeconfig("admin")];
        let server = site.start("serve", &flags[..1 + usize::from(attached)]).await;
        let core = rule("", &["*"], &["pods", "namespaces", "services", "configmaps"]);
        let rules = json!([core, rule("apps", &["*"], &["*"]), rule("example.com", &["*"], &["*"])]);
        gated.register("tollgate", &server, rules, json!({})).await;
        let mut refused = Vec::new();
        for (i, [policy, binding]) in policies.iter().enumerate() {
            if native.try_create(policy).await.status == 201 {
                drop(native.create(binding).await)
            } else {
                refused.push(i)
            }
        }
        // Policies take effect in the order of their creation, so these two are the last to.
        for spec in [
            json!({"validations": [{"expression": "false"}]}),
            json!({"mutations": [json_patch("[JSONPatch{op: 'no'}]")]}),
        ] {
            let name = if spec.get("mutations").is_some() { "last-mutation" } else { "last-validation" };
            for document in case(name, spec, json!({})) {
                native.create(&document).await;
            }
            let refuses =
                async || native.dry_run(&for_case(name, pod("p"))).await.json()["message"].to_string().contains(name);
            eventually("the native policies are in force", refuses).await;
        }
        (Self { native, gated, server, _site: site }, refused)
    }

    async fn dry_run(&self, object: &Value) -> (Reply, Reply) {
        tokio::join!(self.native.dry_run(object), self.gated.dry_run(object))
    }

    /// Returns the status code, or how the two answers differ.
    async fn compare(&self, object: &Value) -> Result<u16, String> {
        let (mut native, gated) = self.dry_run(object).await;
        // Native mutation learns of a new kind every five seconds.
        eventually("the native side knows the kind", async || {
            if native.status == 503 {
                native = self.native.dry_run(object).await;
            }
            native.status != 503
        })
        .await;
        let message = |reply: &Reply| reply.json()["message"].as_str().unwrap_or_default().to_owned();
        // What a JSON Patch library says about a bad patch is its own.
        let expected = message(&native).split("JSON Patch: ").next().unwrap().to_owned();
        let stored = |reply: &Reply| {
            with(
                reply.json(),
                json!({"metadata": {"uid": null, "creationTimestamp": null, "managedFields": null}, "spec": {"clusterIP": null, "clusterIPs": null}}),
            )
        };
        let same_body = match native.status {
            201 => stored(&native) == stored(&gated),
            _ => message(&gated).contains(&expected) && native.json()["reason"] == gated.json()["reason"],
        };
        if same_body && (native.status, native.warnings()) == (gated.status, gated.warnings()) {
            return Ok(native.status);
        }
        let show =
            |reply: &Reply| format!("{} {:?} {:.900}", reply.status, reply.warnings(), stored(reply).to_string());
        Err(format!("{}\n native: {}\n gated:  {}", object["metadata"], show(&native), show(&gated)))
    }

    async fn assert_agree(&self, requests: impl IntoIterator<Item = (Value, u16)>) {
        let mut wrong = Vec::new();
        for (object, expected) in requests {
            match self.compare(&object).await {
                Ok(status) if status == expected => {}
                Ok(status) => wrong.push(format!("{}: both gave {status}, not {expected}", object["metadata"])),
                Err(difference) => wrong.push(difference),
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

/// A native policy that applies only to the objects of `for_case`.
fn case(name: &str, spec: Value, binding: Value) -> [Value; 2] {
    native(name, with(spec, json!({"matchConstraints": {"objectSelector": {"matchLabels": {"case": name}}}})), binding)
}

fn for_case(name: &str, object: Value) -> Value {
    labelled(object, json!({"case": name}))
}
