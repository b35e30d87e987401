//! This crate has the tools for policy authors: [`check`], [`suite`] (for `tollgate test`), [`lint`], [`convert`],
//! [`audit`], [`plan`], [`compare`] and [`replay`].
//!
//! `tollgate_manifest` does to a file's object what kube-apiserver would, and `judge` takes it through mutation, validation and
//! quota on the servers' engine. `report` writes the results. No tool writes to a cluster.

pub mod audit;
pub mod check;
pub mod compare;
pub mod convert;
mod effects;
mod input;
pub mod installed;
mod judge;
mod kinds;
pub mod lint;

pub mod plan;
pub mod replay;
mod report;
mod reported;
pub mod suite;
mod tally;

use tollgate_policy::spelling::{nearest, suggestion};
use tollgate_sources::{Once, Sources};

pub use crate::report::{Format, printable};
pub use tollgate_manifest::User;

/// A grade says how a tool ends. The number is its exit code, and a tool ends with the worst grade that it met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    #[default]
    Pass = 0,
    Fail = 1,
    /// Something could not be judged.
    Error = 2,
}

/// This error says why a tool could not do its job.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Input(#[from] tollgate_policy::Error),
    #[error(transparent)]
    Policies(#[from] tollgate_sources::Error),
    #[error(transparent)]
    Cluster(#[from] tollgate_cluster::Error),
    #[error("cannot write the report: {0}")]
    Output(#[from] std::io::Error),
    #[error("{0}")]
    Usage(String),
}

/// Tells the user of something beside the results.
fn notice(text: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "tollgate: {}", printable(text));
}

/// With no policy in force, everything would pass for the wrong reason.
async fn load(sources: Sources) -> Result<Once, Error> {
    let loaded = sources.once().await?;
    loaded.warnings.iter().for_each(|warning| notice(warning));
    if loaded.engine.tasks().is_empty()
        && loaded.engine.policies().iter().all(|compiled| compiled.policy.bindings.is_empty())
    {
        return Err(Error::Usage("there is no policy in force to judge by; see --policies".into()));
    }
    Ok(loaded)
}
