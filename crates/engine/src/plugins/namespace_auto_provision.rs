//! NamespaceAutoProvision, the one plugin with a side effect. Creating a namespace twice does no harm.

use super::{Call, Plugin, Ruling};
use crate::Want;

pub(super) struct NamespaceAutoProvision;

impl Plugin for NamespaceAutoProvision {
    fn mutate(&self, call: &mut Call<'_>) -> Ruling {
        if call.has_cluster() && !call.is_dry_run() && call.namespace()?.is_none() {
            call.read(Want::Provision(call.request.namespace.to_owned()), "cannot create the namespace")?;
        }
        Ok(())
    }
}
