//! From the names that policies give kinds to the resources that the cluster serves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tollgate_cluster::{Api, Error, Served};
use tollgate_policy::{KindName, built_in};

const LIFETIME: Duration = Duration::from_secs(60);
const MAX_KNOWN: usize = 1024;

type Found = Vec<Arc<Served>>;

/// This asks discovery, and remembers for a while what it has found.
pub struct Kinds {
    api: Api,
    known: Mutex<HashMap<KindName, (Instant, Found)>>,
}

impl Kinds {
    pub fn new(api: Api) -> Self {
        Self { api, known: Mutex::default() }
    }

    /// Gives the resource in each API group that has it, and fails if none has. A built-in kind is meant before others.
    pub async fn all(&self, name: &KindName) -> Result<Found, String> {
        if let Some((_, found)) = self.known.lock().get(name).filter(|(since, _)| since.elapsed() < LIFETIME) {
            return Ok(found.clone());
        }
        let found =
            self.discover(name).await.map_err(|error| format!("cannot find out where {name} is served: {error}"))?;
        if found.is_empty() {
            return Err(format!("the cluster does not serve {name}"));
        }
        let known = &mut *self.known.lock();
        if known.len() == MAX_KNOWN {
            known.clear();
        }
        known.insert(name.clone(), (Instant::now(), found.clone()));
        Ok(found)
    }

    /// Like [`Kinds::all`], for a name that must not be ambiguous.
    pub async fn one(&self, name: &KindName) -> Result<Arc<Served>, String> {
        match &self.all(name).await?[..] {
            [only] => Ok(only.clone()),
            _ => Err(format!("several API groups have the kind {name}; give its apiVersion")),
        }
    }

    async fn discover(&self, name: &KindName) -> Result<Found, Error> {
        if name.is_wildcard() {
            return Ok(Vec::new());
        }
        let mut usual = built_in::kinds().filter(|(group, kind)| name.covers(group, kind, &built_in::plural(kind)));
        let group = usual.next().map_or(&*name.group, |(group, _)| group);
        let (mut found, mut failure) = (Found::new(), None);
        for api_version in self.api.api_versions().await? {
            let (own_group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
            let is_found = found.iter().any(|it| it.group_version().0 == own_group);
            if is_found || !["*", own_group].contains(&group) || !["*", version].contains(&&*name.version) {
                continue;
            }
            match self.api.stored_resources(&api_version).await {
                Ok(all) => {
                    found.extend(all.into_iter().find(|it| name.covers(own_group, &it.kind, &it.plural)).map(Arc::new))
                }
                // An aggregated API that is down must not hide a kind of another group.
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| found.is_empty()).map_or(Ok(found), Err)
    }
}
