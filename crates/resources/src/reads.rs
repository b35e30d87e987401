//! Evaluating a task, and reading what it looks up with the rights of its site.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use serde_json::Value as Json;
use tollgate_cluster::Served;
use tollgate_engine::outside::Question;
use tollgate_engine::{Acted, Compiled, Fact, Failure, Found, Occasion, Read, Want};
use tollgate_policy::{KindName, ParamKind};
use tollgate_value::footprint;

use crate::place::Place;
use crate::run::{Run, Site, Visit};

const PATIENCE: Duration = Duration::from_secs(10);

/// Between two rounds of visits, a task keeps this many answers, of this size in all.
const MAX_KEPT: usize = 256;
const MAX_KEPT_BYTES: usize = 16 << 20;

/// An answer comes with its size.
type Answer = Shared<BoxFuture<'static, Result<(Found, usize), Failure>>>;

/// These are the objects that one task has looked up, so that a source is read once for all of its copies.
#[derive(Clone, Default)]
pub struct Reads(Arc<Mutex<HashMap<Place, Answer>>>);

/// This is what one evaluation has read.
#[derive(Default)]
struct Log {
    places: Vec<Place>,
    missing: Vec<Place>,
}

impl Reads {
    /// Call this when the object in a place has changed.
    pub fn forget(&self, place: &Place) {
        let kept = &mut *self.0.lock();
        place.and_wider().iter().for_each(|place| drop(kept.remove(place)));
    }

    /// Keeps only the answers about kinds whose changes will be told.
    pub fn keep_only(&self, is_watched: impl Fn(&Served) -> bool) {
        let (kept, mut bytes) = (&mut *self.0.lock(), 0);
        kept.retain(|place, answer| {
            let Some(Ok((_, size))) = answer.peek() else { return false };
            bytes += size.max(&(MAX_KEPT_BYTES / MAX_KEPT));
            bytes <= MAX_KEPT_BYTES && is_watched(&place.served)
        });
    }

    async fn objects(
        self,
        site: Arc<Site>,
        kind: ParamKind,
        [namespace, name]: [Option<String>; 2],
        log: &Mutex<Log>,
    ) -> Result<Found, Failure> {
        let served =
            site.kinds.one(&KindName::in_version(&kind.api_version, &kind.kind)).await.map_err(Failure::error)?;
        if (served.namespaced && namespace.as_deref() == Some("")) || name.as_deref() == Some("") {
            return Err(Failure::error(format!("a lookup of a {} needs a namespace and a name", kind.kind)));
        }
        let place = Place::new(&served, namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default());
        log.lock().places.push(place.clone());
        let fetch = async move {
            let objects =
                site.api.objects(&kind, namespace.as_deref(), name.as_deref()).await.map_err(Failure::error)?;
            let bytes = objects.iter().map(|it| footprint(&it.value(), usize::MAX)).sum();
            Ok((Found::all(objects), bytes))
        };
        let answer = self.0.lock().entry(place.clone()).or_insert_with(|| fetch.boxed().shared()).clone();
        let (found, _) = answer.await?;
        log.lock().missing.extend((found.objects.values().is_empty() && !place.name.is_empty()).then_some(place));
        Ok(found)
    }
}

/// Gives the objects that a path of kube-apiserver reads.
async fn place_of(site: &Site, path: &str) -> Option<Place> {
    let parts = Vec::from_iter(path.split('?').next()?.split('/').skip(1));
    let (api_version, rest) = match &parts[..] {
        ["api", version, rest @ ..] => ((*version).to_owned(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return None,
    };
    let (namespace, rest) = match rest {
        ["namespaces", namespace, inner @ ..] if !inner.is_empty() => (*namespace, inner),
        _ => ("", rest),
    };
    let served = site.kinds.one(&KindName::in_version(&api_version, rest.first()?)).await.ok()?;
    Some(Place::new(&served, namespace, rest.get(1).unwrap_or(&"")))
}

impl Run<'_> {
    /// Also gives the objects that were asked for by name and do not exist.
    pub(crate) async fn evaluate(&self, compiled: &Compiled, review: &Json, visit: &mut Visit) -> (Acted, Vec<Place>) {
        let log = Arc::<Mutex<Log>>::default();
        let occasion =
            Occasion { compiled, review: review.to_string().into(), namespace: None, budget: self.site.budget };
        let acted = self.engine.act(occasion, |want| self.read(want, log.clone())).await;
        let Log { places, missing } = std::mem::take(&mut *log.lock());
        visit.interests.extend(places);
        (acted, missing)
    }

    fn read(&self, want: Want, log: Arc<Mutex<Log>>) -> Read {
        let (site, reads) = (self.site.clone(), self.reads.clone());
        match want {
            Want::Objects { kind, namespace, name } => {
                Box::pin(async move { Some(Fact::Objects(reads.objects(site, kind, [namespace, name], &log).await)) })
            }
            Want::Outside(question) => {
                let path = if let Question::Api(call) = &question { Some(call.path.clone()) } else { None };
                let answer = match site.outside.as_ref().filter(|_| path.is_some()) {
                    Some(outside) => outside.ask(question, PATIENCE).map(|answer| answer.map(Fact::Answer)).boxed(),
                    None => self.engine.read(Want::Outside(question), PATIENCE),
                };
                Box::pin(async move {
                    let place = place_of(&site, &path.unwrap_or_default()).await;
                    log.lock().places.extend(place);
                    answer.await
                })
            }
            want => self.engine.read(want, PATIENCE),
        }
    }
}
