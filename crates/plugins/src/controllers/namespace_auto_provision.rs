//! NamespaceAutoProvision, the one plugin with a side effect. Creating a namespace twice does no harm.

use tollgate_engine::Want;

use super::Plugin;
use crate::call::{Admission, Call};

pub(super) struct NamespaceAutoProvision;

impl Plugin for NamespaceAutoProvision {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        if call.has_cluster() && !call.is_dry_run() && call.namespace()?.is_none() {
            call.read(Want::Provision(call.request.namespace.to_owned()), "cannot create the namespace")?;
        }
        Ok(())
    }
}
