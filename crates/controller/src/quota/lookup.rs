//! Finding out, past every cache, what the cluster has under the names of the ledger's entries.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use tollgate_cluster::{Error, Event, within};
use tollgate_engine::counting::{check_name, identity};
use tollgate_ledger::{SHORTENED_BYTES, stored_name};

use super::Cluster;
use super::census::{entry_of, split};

const CONCURRENT_READS: usize = 8;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

/// An object's uid and version, or `None` if there is no such object.
pub(super) type Found = Result<Option<(String, u64)>, Error>;

/// The uids and versions of a resource's objects with long names, by both the whole and the shortened name of the entry.
type LongNames = HashMap<String, (String, u64)>;

/// Gives one answer for each entry, in the same order.
pub(super) async fn look_up(cluster: &dyn Cluster, entries: &[&str]) -> Vec<Found> {
    // A long name has been shortened, or may not fit in a URL, so only a list can show whether its object exists.
    let needs_list = |entry: &str| entry.len() >= SHORTENED_BYTES && can_exist(entry);
    let resources: BTreeSet<_> =
        entries.iter().filter(|entry| needs_list(entry)).map(|entry| split(entry)[1]).collect();
    let mut lists = HashMap::new();
    for resource in resources {
        lists.insert(resource, within(LIST_TIMEOUT, list_long_names(cluster, resource)).await);
    }
    let reads = entries.iter().map(|entry| {
        let [namespace, resource, name] = split(entry);
        let list = lists.get(resource).filter(|_| needs_list(entry));
        async move {
            match list {
                Some(list) => list.as_ref().map(|objects| objects.get(*entry).cloned()).map_err(Error::clone),
                None if can_exist(entry) => cluster.read(resource, namespace, name).await,
                None => Ok(None),
            }
        }
        .boxed()
    });
    stream::iter(reads.collect::<Vec<_>>()).buffered(CONCURRENT_READS).collect().await
}

/// kube-apiserver answers a read of any other name with an error, and not with "not found".
fn can_exist(entry: &str) -> bool {
    let [namespace, resource, name] = split(entry);
    check_name(namespace, resource, name).is_ok()
}

async fn list_long_names(cluster: &dyn Cluster, resource: &str) -> Result<LongNames, Error> {
    let (mut events, mut objects) = (cluster.watch(resource, false), LongNames::new());
    loop {
        match events.next().await.ok_or(Error::Malformed)? {
            Event::Listing { .. } => objects.clear(),
            Event::Object(object) => {
                let (entry, (uid, version)) = (entry_of(resource, object.value()), identity(object.value()));
                if entry.len() >= SHORTENED_BYTES {
                    objects.insert(stored_name(&entry).into_owned(), (uid.to_owned(), version));
                    objects.insert(entry, (uid.to_owned(), version));
                }
            }
            Event::Listed | Event::NotServed => return Ok(objects),
            Event::Failed(cause) => return Err(Error::Transport(cause)),
            _ => {}
        }
    }
}
