//! What a tool can read of a cluster with the rights of one namespace.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tollgate_cluster::{Api, Error, Wanted};
use tollgate_engine::{Engine, Live, Table, Unavailable};
use tollgate_policy::definitions::API_VERSION;
use tollgate_policy::{Document, Origin, ParamKind, Policy};

use crate::mirror::essentials;

/// This is a cluster as the users of one namespace see it.
pub(crate) struct Home<'a> {
    pub api: &'a Api,
    pub namespace: &'a str,
}

impl Home<'_> {
    /// Gives `None` unless the cluster has the kind, and its objects are in namespaces.
    async fn list(&self, api_version: &str, kind: &str) -> Result<Option<Vec<tollgate_value::Document>>, Error> {
        let served = self.api.discover(&Wanted::Kind { api_version: api_version.into(), kind: kind.into() }).await?;
        let Some(served) = served.filter(|served| served.namespaced) else { return Ok(None) };
        self.api.list(served, Some(self.namespace)).try_collect().await.map(Some)
    }

    pub async fn policies(&self) -> Result<Vec<Document>, Error> {
        let listed = self.list(API_VERSION, "NamespacePolicy").await?.unwrap_or_default();
        Ok(listed.iter().map(|it| Document { json: essentials(it), origin: Origin::new("the cluster") }).collect())
    }

    /// Gives the kinds that a policy without parts reads, each with whether it reads only here.
    fn reads<'p>(&'p self, policy: &'p Policy) -> impl Iterator<Item = (ParamKind, bool)> + 'p {
        let references = policy.bindings.iter().filter_map(|binding| binding.param_ref.as_ref());
        let has_local_params = references.into_iter().all(|it| ["", self.namespace].contains(&&*it.namespace));
        let of_params = policy.spec.param_kind.clone().map(|kind| (kind, has_local_params));
        of_params.into_iter().chain(policy.spec.reads.iter().map(|read| (read.as_kind(), policy.spec.home.is_some())))
    }

    /// Reads the Namespace, and what the engine's policies need. A policy that reads beyond the namespace cannot judge,
    /// since a part of the objects would give a wrong verdict.
    pub async fn read(&self, engine: &Engine) -> Arc<Live> {
        let (live, mut kinds) = (Arc::<Live>::default(), BTreeMap::new());
        if let Ok(Some(namespace)) = self.api.namespace(self.namespace).await {
            live.namespaces.write().insert(namespace);
        }
        for (kind, is_local) in engine.policies().iter().flat_map(|it| it.units()).flat_map(|it| self.reads(&it.policy))
        {
            *kinds.entry(kind).or_insert(true) &= is_local;
        }
        for (kind, is_local) in kinds {
            let listed = if is_local { self.list(&kind.api_version, &kind.kind).await } else { Ok(None) };
            let table = match listed {
                Ok(Some(objects)) => {
                    let mut table = Table::default();
                    table.namespaced = Some(true);
                    objects.into_iter().for_each(|object| table.insert(object));
                    Ok(table)
                }
                Ok(None) => Err(Unavailable::Unreadable("it cannot be read with the rights of one namespace".into())),
                Err(error) => Err(Unavailable::Unreadable(error.to_string())),
            };
            live.params.write().insert(kind, table);
        }
        let _ = crate::version::follow(self.api.clone(), live.clone()).wait_for(|asked| *asked).await;
        live
    }
}
