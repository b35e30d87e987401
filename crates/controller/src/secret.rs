//! Reading and writing the Secrets that the controller keeps.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};
use tollgate_cluster::{Api, Error, escape};

/// A Secret as it should be, beside what is stored.
pub(crate) struct Secret {
    path: String,
    stored: Json,
    pub json: Json,
}

impl Secret {
    /// Gives an empty one if it does not exist. `instance` names the service account that will own it.
    pub async fn read(api: &Api, namespace: &str, name: &str, instance: &str) -> Result<Self, Error> {
        let path = format!("/api/v1/namespaces/{}/secrets/{}", escape(namespace), escape(name));
        if let Some(stored) = api.get(&path).await? {
            return Ok(Self { path, json: stored.clone(), stored });
        }
        // The controller's service account owns the Secrets, so that they go when tollgate is removed.
        let account =
            format!("/api/v1/namespaces/{}/serviceaccounts/{}-controller", escape(namespace), escape(instance));
        let owner = |account: Json| {
            let metadata = &account["metadata"];
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": metadata["name"], "uid": metadata["uid"]})
        };
        let owners: Json = api.get(&account).await.ok().flatten().map(owner).into_iter().collect();
        let metadata =
            json!({"name": name, "ownerReferences": owners, "labels": {"app.kubernetes.io/managed-by": "tollgate"}});
        Ok(Self { path, stored: Json::Null, json: json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}) })
    }

    /// Gives an empty text for a key that it lacks.
    pub fn text(&self, key: &str) -> String {
        let bytes = self.json["data"][key].as_str().and_then(|text| STANDARD.decode(text).ok());
        bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default()
    }

    pub fn set(&mut self, key: &str, text: &str) {
        self.json["data"][key] = STANDARD.encode(text).into();
    }

    pub fn is_changed(&self) -> bool {
        self.json != self.stored
    }

    /// Writes it if it has changed, and tells whether it had.
    pub async fn save(&self, api: &Api) -> Result<bool, Error> {
        if self.is_changed() { api.save(&self.path, &self.json).await.map(|()| true) } else { Ok(false) }
    }
}
