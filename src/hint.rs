//! The request that `tollgate serve` offers to try.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;

const REVIEW: &str = r#"{
  "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
  "request": {"uid": "1", "operation": "CREATE", "namespace": "shop", "name": "web",
    "resource": {"group": "", "version": "v1", "resource": "pods"},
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
