//! The one list of dialects.

use tollgate_engine::Dialects;

/// These are all the kinds of policy that tollgate runs beside its own and the native ones.
pub const DIALECTS: Dialects =
    Dialects(&[&tollgate_plugins::Plugins, &tollgate_gatekeeper::Gatekeeper, &tollgate_kyverno::Kyverno]);
