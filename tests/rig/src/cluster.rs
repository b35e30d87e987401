//! A throw-away control plane: etcd and kube-apiserver.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use base64::Engine;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::with;
use crate::{Authority, Client, Process, Protocol, Reply, Site, Tollgate, eventually, free_port};

/// The name that a webhook's certificate must have.
const SERVICE: &str = "tollgate.default.svc";

pub struct Cluster {
    pub apiserver: Process,
    apiserver_command: Command,
    pub etcd: Process,
    etcd_command: Command,
    etcd_address: SocketAddr,
    pub address: SocketAddr,
    dir: TempDir,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_with(&["--unsafe-no-fsync"], &[]).await
    }

    pub async fn start_with(etcd_flags: &[&str], apiserver_flags: &[&str]) -> Self {
        let dir = TempDir::new().unwrap();
        let [client, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd_command = Command::new("etcd");
        let etcd = Process::start(etcd_command.current_dir(&dir).args(etcd_flags).args([
            &format!("--listen-client-urls={client}"),
            &format!("--advertise-client-urls={client}"),
            &format!("--listen-peer-urls={peer}"),
            &format!("--initial-advertise-peer-urls={peer}"),
            &format!("--initial-cluster=default={peer}"),
        ]));
        // That is its address for pods.
        Authority::new("cluster").issue(dir.path(), "10.96.0.1");
        let signing_key = rcgen::KeyPair::generate().unwrap();
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "verbs": ["create"], "namespaces": ["audited"]}]});
        for (name, text) in [
            ("sa.key", signing_key.serialize_pem()),
            ("sa.pub", signing_key.public_key_pem()),
            ("tokens.csv", "admin,admin,admin,system:masters\nlimited,limited,limited\n".into()),
            ("audit.json", audit.to_string()),
        ] {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let version = Command::new("kube-apiserver").arg("--version").output().unwrap().stdout;
        let newer = [
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ];
        let is_emulating = apiserver_flags.iter().any(|flag| flag.starts_with("--emulated-version"));
        let devices = (!is_emulating).then_some("--feature-gates=DRAExtendedResource=true");
        let newer = newer.into_iter().chain(devices).filter(|_| version[..] >= b"Kubernetes v1.34"[..]);
        // Without a controller manager, nothing creates service accounts.
        let without_node = Some("--disable-admission-plugins=ServiceAccount")
            .filter(|_| !apiserver_flags.iter().any(|flag| flag.contains("-admission-plugins=")));
        let mut apiserver_command = Command::new("kube-apiserver");
        let apiserver = Process::start(
            apiserver_command
                .current_dir(&dir)
                .args([
                    &format!("--etcd-servers={client}"),
                    &format!("--secure-port={}", address.port()),
                    "--bind-address=127.0.0.1",
                    "--advertise-address=127.0.0.1",
                    "--endpoint-reconciler-type=none",
                    "--tls-cert-file=tls.crt",
                    "--tls-private-key-file=tls.key",
                    "--token-auth-file=tokens.csv",
                    "--authorization-mode=RBAC",
                    "--service-account-key-file=sa.pub",
                    "--service-account-signing-key-file=sa.key",
                    "--service-account-issuer=https://kubernetes.default.svc",
                    "--service-cluster-ip-range=10.96.0.0/16",
                    "--audit-policy-file=audit.json",
                    "--audit-log-path=audit.log",
                ])
                .args(newer)
                .args(without_node)
                .args(apiserver_flags),
        );
        let etcd_address = client["http://".len()..].parse().unwrap();
        let mut cluster = Self { apiserver, apiserver_command, etcd, etcd_command, etcd_address, address, dir };
        cluster.wait_until_ready().await;
        cluster
    }

    async fn wait_until_ready(&mut self) {
        eventually("kube-apiserver is ready", async || {
            self.apiserver.assert_running();
            Client::tls(self.address, self.dir.path(), Protocol::Http1).await.is_ok()
                && self.get("/readyz").await.status == 200
                && self.get("/api/v1/namespaces/default").await.status == 200
        })
        .await;
    }

    pub async fn restart_apiserver(&mut self) {
        self.apiserver.kill();
        self.apiserver = Process::start(&mut self.apiserver_command);
        self.wait_until_ready().await;
    }

    /// Saves a snapshot of etcd for [`Cluster::restore_etcd`].
    pub fn back_up_etcd(&self) {
        self.etcdctl(&[&format!("--endpoints={}", self.etcd_address), "snapshot", "save", "snapshot.db"]);
    }

    /// Replaces etcd's data with the snapshot, and leaves kube-apiserver as it is.
    pub async fn restore_etcd(&mut self) {
        self.etcd.kill();
        std::fs::remove_dir_all(self.path("default.etcd")).unwrap();
        let flags = self.etcd_command.get_args().filter_map(|flag| flag.to_str());
        let membership = flags.filter(|flag| flag.starts_with("--initial-"));
        self.etcdctl(&["snapshot", "restore", "snapshot.db"].into_iter().chain(membership).collect::<Vec<_>>());
        self.etcd = Process::start(&mut self.etcd_command);
        eventually("etcd answers", async || self.etcd_call("range", json!({"key": "AA=="})).await.is_some()).await;
    }

    fn etcdctl(&self, arguments: &[&str]) {
        let output = Command::new("etcdctl").current_dir(&self.dir).args(arguments).output().unwrap();
        assert!(output.status.success(), "etcdctl {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    }

    async fn etcd_call(&self, call: &str, body: Value) -> Option<Value> {
        let mut client = Client::plain(self.etcd_address).await.ok()?;
        let reply = client.post(&format!("/v3/kv/{call}"), body.to_string()).await.ok()?;
        (reply.status == 200).then(|| reply.json())
    }

    /// Gives the size of the current values of all keys under a prefix, which ends in a slash.
    pub async fn stored_bytes(&self, prefix: &str) -> usize {
        let base64 = base64::engine::general_purpose::STANDARD;
        let range_end = base64.encode(format!("{}0", prefix.trim_end_matches('/')));
        let (mut key, mut bytes) = (prefix.as_bytes().to_vec(), 0);
        // etcd's HTTP gateway takes replies of up to 4 MiB.
        loop {
            let range = json!({"key": base64.encode(&key), "range_end": range_end, "limit": 3});
            let reply = self.etcd_call("range", range).await.unwrap();
            let Some(pairs) = reply["kvs"].as_array() else { return bytes };
            for pair in pairs {
                let field = |name: &str| base64.decode(pair[name].as_str().unwrap()).unwrap();
                (key, bytes) = ([field("key"), vec![0]].concat(), bytes + field("value").len());
            }
        }
    }

    /// Writes a key that Kubernetes does not use until etcd has passed `revision`, and gives the revision then.
    pub async fn advance_etcd_past(&self, revision: u64) -> u64 {
        loop {
            let reply = self.etcd_call("put", json!({"key": "AQ=="})).await.unwrap();
            let reached = reply["header"]["revision"].as_str().unwrap().parse().unwrap();
            if reached > revision {
                return reached;
            }
        }
    }

    pub async fn restart_apiserver_with(&mut self, flag: &str) {
        self.apiserver_command.arg(flag);
        self.restart_apiserver().await;
    }

    /// The `--kubeconfig=` flag for `admin`, or for `limited`, who may do only what [`Cluster::grant`] allows.
    pub fn kubeconfig(&self, user: &str) -> String {
        self.write_kubeconfig(user, json!({"token": user}))
    }

    /// The `--kubeconfig=` flag with which `admin` impersonates a user.
    pub fn kubeconfig_as(&self, user: &str) -> String {
        self.write_kubeconfig(user, json!({"token": "admin", "as": user}))
    }

    /// The `--kubeconfig=` flag with a token of a service account.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> String {
        self.write_kubeconfig(
            account,
            json!({"token": self.kubectl(&["create", "token", "-n", namespace, account]).trim()}),
        )
    }

    fn write_kubeconfig(&self, user: &str, credentials: Value) -> String {
        let server = json!({"server": format!("https://{}", self.address), "certificate-authority": "ca.crt"});
        let config = json!({"apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}], "users": [{"name": user, "user": credentials}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}]});
        let path = self.path(&format!("{user}.kubeconfig"));
        if !path.exists() {
            std::fs::write(&path, config.to_string()).unwrap();
        }
        format!("--kubeconfig={}", path.display())
    }

    pub async fn grant(&self, verbs: &[&str], group: &str, resources: &[&str]) {
        let name = format!("{}-{}", verbs[0], resources[0].replace(['/', '*'], "x"));
        let object = |kind, fields| {
            with(
                json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}}),
                fields,
            )
        };
        self.create(&object(
            "ClusterRole",
            json!({"rules": [{"verbs": verbs, "apiGroups": [group], "resources": resources}]}),
        ))
        .await;
        let binding = json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": "limited"}]});
        self.create(&object("ClusterRoleBinding", binding)).await;
    }

    /// Gives what it printed.
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let mut command = Command::new("kubectl");
        let output = command
            .arg(self.kubeconfig("admin"))
            .arg("--cache-dir")
            .arg(self.path("cache"))
            .args(arguments)
            .output()
            .unwrap();
        assert!(output.status.success(), "kubectl {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Applies what `tollgate crds` prints.
    pub async fn install_kinds(&self, site: &Site) {
        let path = site.path("crds.yaml");
        std::fs::write(&path, site.command("crds", &[]).output().unwrap().stdout).unwrap();
        let count = self.kubectl(&["apply", "--validate=strict", "-f", path.to_str().unwrap()]).lines().count();
        eventually("the kinds are served", async || {
            let served = self.get("/apis/tollgate.dev/v1").await;
            // A subresource has no singular name.
            served.text().matches("\"singularName\"").count() - served.text().matches("\"singularName\":\"\"").count()
                == count
        })
        .await;
    }

    /// Runs the controller that counts for native ResourceQuotas.
    pub fn start_quota_controller(&self) -> Process {
        let flags = [
            "--controllers=resourcequota-controller",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ];
        Process::start(Command::new("kube-controller-manager").arg(self.kubeconfig("admin")).args(flags))
    }

    /// Creates the objects over this many connections at once, and gives the replies in no order.
    pub async fn try_create_all(&self, objects: &[Value], connections: usize) -> Vec<Reply> {
        let clients = join_all((0..connections).map(|_| self.client())).await;
        let senders = clients.into_iter().enumerate().map(async |(first, mut client)| {
            let mut replies = Vec::new();
            for object in objects.iter().skip(first).step_by(connections) {
                replies.push(Self::send_on(&mut client, "POST", &Self::collection(object), object).await);
            }
            replies
        });
        join_all(senders).await.into_iter().flatten().collect()
    }

    pub async fn create_all(&self, objects: &[Value]) {
        self.try_create_all(objects, 8)
            .await
            .iter()
            .for_each(|reply| assert_eq!(reply.status, 201, "{}", reply.text()));
    }

    /// Waits until the stored form of `object` has `value` at a JSON pointer, and gives it.
    pub async fn wait_for(&self, object: &Value, pointer: &str, value: impl Into<Value>) -> Value {
        let (value, start) = (value.into(), Instant::now());
        loop {
            // A kube-apiserver that has just started may answer with an error in plain text.
            let reply = self.get(&Self::location(object)).await;
            let stored = if reply.status == 200 { reply.json() } else { json!({"status": reply.text()}) };
            if stored.pointer(pointer) == Some(&value) {
                return stored;
            }
            assert!(start.elapsed().as_secs() < 60, "{pointer} is not {value}; the status is {}", stored["status"]);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub async fn client(&self) -> Client {
        Client::tls(self.address, self.dir.path(), Protocol::Http1).await.unwrap()
    }

    /// A `PATCH` is a merge patch.
    pub async fn send_on(client: &mut Client, method: &str, path: &str, body: &Value) -> Reply {
        let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        client
            .send(method, path, &[("authorization", "Bearer admin"), ("content-type", media_type)], body)
            .await
            .unwrap()
    }

    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Reply {
        Self::send_on(&mut self.client().await, method, path, body).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &Value::Null).await
    }

    /// The path under which objects like this one are created.
    pub fn collection(object: &Value) -> String {
        let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap().to_lowercase());
        // Gatekeeper's constraints and mutators have no plural.
        let is_invariant = ["constraints.", "mutations."].iter().any(|start| version.starts_with(start));
        let plural = match kind.strip_suffix('y') {
            _ if is_invariant => kind,
            Some(stem) => format!("{stem}ies"),
            None if kind == "endpoints" => kind,
            None if kind.ends_with('s') => format!("{kind}es"),
            None => format!("{kind}s"),
        };
        let namespace =
            object["metadata"]["namespace"].as_str().map_or(String::new(), |name| format!("/namespaces/{name}"));
        format!("/{}/{version}{namespace}/{plural}", if version.contains('/') { "apis" } else { "api" })
    }

    pub fn location(object: &Value) -> String {
        format!("{}/{}", Self::collection(object), object["metadata"]["name"].as_str().unwrap())
    }

    pub async fn try_create(&self, object: &Value) -> Reply {
        self.send("POST", &Self::collection(object), object).await
    }

    pub async fn dry_run(&self, object: &Value) -> Reply {
        self.send("POST", &format!("{}?dryRun=All", Self::collection(object)), object).await
    }

    /// Returns the stored object.
    pub async fn create(&self, object: &Value) -> Value {
        let reply = self.try_create(object).await;
        assert_eq!(reply.status, 201, "{}", reply.text());
        reply.json()
    }

    /// Writes a cluster-scoped object straight to etcd, so that kube-apiserver uses it without having validated it.
    pub async fn store(&self, object: &Value) {
        let location = Self::location(object);
        let key = format!("/registry/{}", location.splitn(5, '/').last().unwrap());
        let [key, value] = [key, object.to_string()].map(|text| base64::engine::general_purpose::STANDARD.encode(text));
        self.etcd_call("put", json!({"key": key, "value": value})).await.unwrap();
    }

    /// Creates a CustomResourceDefinition, and waits until it is served and its schema published.
    pub async fn define(&self, definition: &Value) {
        self.create(definition).await;
        let (spec, text) = (&definition["spec"], |value: &Value| value.as_str().unwrap().to_owned());
        let path = format!("/openapi/v3/apis/{}/{}", text(&spec["group"]), text(&spec["versions"][0]["name"]));
        eventually("the kind is published", async || {
            self.get(&path).await.text().contains(&spec["names"]["kind"].to_string())
        })
        .await;
    }

    /// Gives `site` certificates that this apiserver will accept from a webhook.
    pub fn certify(site: &Site) {
        Authority::new("webhook").issue(&site.tls(), SERVICE);
    }

    /// Registers both webhooks for `rules`, and waits until they are called. They go through a Service, because the
    /// apiserver then speaks HTTP/1.1 as it does in production; to a loopback URL it would speak HTTP/2.
    /// `overrides` is merged into each webhook, with `PHASE` standing for `mutate` or `validate`.
    pub async fn register(&self, name: &str, gateway: &Tollgate, rules: Value, overrides: Value) {
        self.register_all(name, std::slice::from_ref(gateway), rules, overrides).await;
    }

    /// For gateways behind one address, which `overrides` gives.
    pub async fn register_all(&self, name: &str, gateways: &[Tollgate], mut rules: Value, overrides: Value) {
        let gateway = &gateways[0];
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "tollgate", "namespace": "default"},
            "spec": {"type": "ExternalName", "externalName": "localhost"}});
        assert!(matches!(self.try_create(&service).await.status, 201 | 409));
        let probe = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "probe", "namespace": "default"}});
        let probe_rule = json!({"apiGroups": ["coordination.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["leases"]});
        rules.as_array_mut().unwrap().push(probe_rule);
        let bundle =
            base64::engine::general_purpose::STANDARD.encode(std::fs::read(gateway.tls.join("ca.crt")).unwrap());
        for (kind, phase) in
            [("MutatingWebhookConfiguration", "mutate"), ("ValidatingWebhookConfiguration", "validate")]
        {
            let service = json!({"namespace": "default", "name": "tollgate", "port": gateway.address.port(), "path": format!("/{phase}")});
            let webhook = json!({
                "name": format!("{phase}.tollgate.dev"), "rules": rules, "sideEffects": "NoneOnDryRun", "failurePolicy": "Fail",
                "admissionReviewVersions": ["v1"], "clientConfig": {"caBundle": bundle, "service": service},
            });
            let webhook = with(webhook, overrides.to_string().replace("PHASE", phase).parse().unwrap());
            let configuration = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind,
                "metadata": {"name": name}, "webhooks": [webhook]});
            self.create(&configuration).await;
            let label = format!("phase=\"{phase}\"");
            eventually("the webhook is called", async || {
                let reply = self.dry_run(&probe).await;
                assert!(reply.status == 201 || reply.text().contains("denied the request"), "{}", reply.text());
                let labels = [label.as_str()];
                let counts =
                    join_all(gateways.iter().map(|gateway| gateway.metric("tollgate_requests_total", &labels))).await;
                counts.into_iter().any(|count| count > Some(0.0))
            })
            .await;
        }
    }

    /// The audit events of creates in the namespace `audited`.
    pub fn audit_events(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(self.path("audit.log")).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
