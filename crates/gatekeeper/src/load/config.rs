//! `Config` and `SyncSet`: the namespaces to leave out, and the kinds in `data.inventory`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use tollgate_policy::{Document, Error, decode};

#[derive(Default)]
pub(super) struct Config {
    /// Each `apiVersion` and kind.
    pub synced: Vec<(String, String)>,
    exclusions: Vec<Exclusion>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigSpec {
    sync: Sync,
    gvks: Vec<Gvk>,
    r#match: Vec<Exclusion>,
    #[serde(rename = "validation")]
    _validation: IgnoredAny,
    #[serde(rename = "readiness")]
    _readiness: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Sync {
    sync_only: Vec<Gvk>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Gvk {
    #[serde(default)]
    group: String,
    version: String,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Exclusion {
    processes: Vec<String>,
    excluded_namespaces: Vec<String>,
}

pub(super) fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") }
}

impl Config {
    pub fn add(&mut self, document: &Document) -> Result<(), Error> {
        if !matches!(document.kind(), "Config" | "SyncSet") {
            return Err(document.unsupported("kind", "this kind"));
        }
        let ConfigSpec { sync, gvks, r#match, .. } = decode::<Option<ConfigSpec>>(document)?.spec.unwrap_or_default();
        self.synced
            .extend(sync.sync_only.into_iter().chain(gvks).map(|it| (api_version(&it.group, &it.version), it.kind)));
        self.exclusions.extend(r#match);
        Ok(())
    }

    /// The patterns of the namespaces that `webhook`, `mutation-webhook`, `audit` or `sync` leaves out.
    pub fn excluded(&self, process: &str) -> impl Iterator<Item = String> {
        let applying =
            self.exclusions.iter().filter(move |it| it.processes.iter().any(|own| own == process || own == "*"));
        applying.flat_map(|it| it.excluded_namespaces.clone())
    }
}
