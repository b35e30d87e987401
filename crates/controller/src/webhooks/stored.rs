//! What the two webhook configurations in the cluster say.

use serde_json::Value as Json;

/// On the validating configuration, the webhook token's keyring, if no Secret has it.
const KEYRING: &str = "tollgate.dev/webhook-token";

/// These are the mutating and the validating configuration, each if it exists.
pub(crate) struct Configurations(pub(super) [Option<Json>; 2]);

impl Configurations {
    pub fn has_validating(&self) -> bool {
        self.0[1].is_some()
    }

    pub fn keyring(&self) -> Option<&str> {
        self.0[1].as_ref()?["metadata"]["annotations"][KEYRING].as_str()
    }

    /// Gives the distinct tokens that the entries' paths end in. An entry without a token gives an empty one.
    pub fn tokens(&self) -> Vec<String> {
        let entries = self.0.iter().flatten().filter_map(|stored| stored["webhooks"].as_array()).flatten();
        let mut tokens: Vec<_> = entries.map(|entry| token_of(&entry["clientConfig"]).to_owned()).collect();
        // The newest comes first.
        tokens.sort_by(|a, b| b.cmp(a));
        tokens.dedup();
        tokens
    }
}

pub(super) fn set_keyring(configuration: &mut Json, keyring: Option<&str>) {
    let annotations = &mut configuration["metadata"]["annotations"];
    if let Some(keyring) = keyring {
        annotations[KEYRING] = keyring.into();
    } else if let Some(annotations) = annotations.as_object_mut() {
        annotations.remove(KEYRING);
    }
}

fn token_of(client: &Json) -> &str {
    let path = client["url"].as_str().or(client["service"]["path"].as_str()).unwrap_or_default();
    path.rsplit('/').next().filter(|last| tollgate_serve::token::serial(last).is_some()).unwrap_or_default()
}
