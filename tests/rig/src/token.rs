//! Finding the webhook token, for tests that call a registered tollgate directly.

use crate::Cluster;

impl Cluster {
    /// Waits until tollgate has registered its webhooks, and gives the token in their path. It is empty if they have none.
    pub async fn webhook_token(&self) -> String {
        let mut token = None;
        crate::eventually("the webhooks are registered", async || {
            let stored =
                self.get("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/tollgate").await.json();
            let client = &stored["webhooks"][0]["clientConfig"];
            let last =
                client["url"].as_str().or(client["service"]["path"].as_str()).and_then(|path| path.rsplit('/').next());
            token = last.map(|last| if matches!(last, "validate" | "check") { "" } else { last }.to_owned());
            token.is_some()
        })
        .await;
        token.unwrap()
    }
}
