//! The request that `tollgate serve` offers to try.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;

/// It has every field that kube-apiserver sends with a creation, since policies count on them.
const REVIEW: &str = r#"{
  "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
  "request": {"uid": "1", "operation": "CREATE", "namespace": "shop", "name": "web",
    "kind": {"group": "", "version": "v1", "kind": "Pod"},
    "requestKind": {"group": "", "version": "v1", "kind": "Pod"},
    "resource": {"group": "", "version": "v1", "resource": "pods"},
    "requestResource": {"group": "", "version": "v1", "resource": "pods"},
    "userInfo": {"username": "developer", "groups": ["system:authenticated"]},
    "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions"}, "dryRun": false, "oldObject": null,
    "object": {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "namespace": "shop"},
      "spec": {"containers": [{"name": "web", "image": "nginx:latest"}]}}}}"#;

/// Prints to standard output, apart from the logs, and only for a server that is this machine's alone.
pub fn print(address: SocketAddr, tls_dir: &Path) {
    if address.ip().is_loopback() {
        let authority = tls_dir.join(tollgate_serve::tls::AUTHORITY).display().to_string().replace('\'', r"'\''");
        let _ = writeln!(
            std::io::stdout(),
            "tollgate is ready. Try this in another terminal, and then with /mutate:\n\n\
             curl --cacert '{authority}' https://{address}/validate -H 'Content-Type: application/json' -d '{REVIEW}'\n"
        );
    }
}
