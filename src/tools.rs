//! Puts each tool together with its flags.

use anyhow::{Result, ensure};
use tollgate_cluster::Api;
use tollgate_controller::webhooks::Exemptions;
use tollgate_sources::{Sources, StateWanted};
use tollgate_tools::audit::Audit;
use tollgate_tools::check::Check;
use tollgate_tools::convert::Convert;
use tollgate_tools::installed::Installed;
use tollgate_tools::lint::Lint;
use tollgate_tools::plan::Plan;
use tollgate_tools::replay::{self, Replay};
use tollgate_tools::suite::Test;
use tollgate_tools::{Grade, User};

use crate::cli::adoption::Adoption;
use crate::cli::tools::{Policies, Tool};
use crate::runtime::STACK_BYTES;
use crate::{cli, roles};

pub fn run(tool: Tool) -> Result<Grade> {
    // The watches go on beside the evaluation, which has a thread of its own for the size of its stack.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?;
    let handle = runtime.handle().clone();
    let result = runtime.block_on(runtime.spawn_blocking(move || handle.block_on(start(tool))));
    runtime.shutdown_background();
    result?
}

async fn start(tool: Tool) -> Result<Grade> {
    Ok(match tool {
        Tool::Check(flags) => {
            let check = Check {
                sources: sources(&flags.policies, false, None).await?,
                paths: flags.paths,
                old: flags.old,
                operation: flags.operation,
                subresource: flags.subresource.unwrap_or_default(),
                user: User::new(&flags.user, &flags.group),
                namespace: flags.namespace,
                namespace_labels: flags.assumed.namespace_labels.map(|labels| labels.0),
                budget: flags.policies.budget.budget,
                explains: flags.explain,
                format: flags.output.output,
            };
            check.run().await?
        }
        Tool::Test(flags) => {
            let (budget, format) = (flags.budget.budget, flags.output.output);
            Test { paths: flags.paths, policies: flags.policies, budget, format }.run().await?
        }
        Tool::Lint(flags) => {
            Lint { paths: [flags.paths, flags.policies].concat(), format: flags.output.output }.run().await?
        }
        Tool::Convert { paths, policies, audit } => {
            Convert { paths: [paths, policies].concat(), audits: audit }.run()?
        }
        Tool::Audit(flags) => audit(flags.namespace.clone(), flags).await?.run().await?,
        Tool::Plan(flags) => {
            let (sources, controller) = sources_and_controller(&flags.policies, true, None).await?;
            let plan = Plan {
                sources,
                policies: flags.policy,
                exempt_namespaces: [flags.exempt_namespaces, exempt_namespaces(&controller)].concat(),
                budget: flags.policies.budget.budget,
                format: flags.output,
            };
            plan.run().await?
        }
        Tool::Compare(flags) => audit(None, flags).await?.compare().await?,
        Tool::Replay(flags) => {
            let replay = Replay {
                sources: sources(&flags.policies, false, None).await?,
                paths: flags.paths,
                namespace_labels: flags.assumed.namespace_labels.map(|labels| labels.0),
                budget: flags.policies.budget.budget,
                format: flags.output,
            };
            replay.run().await?
        }
        Tool::Recording { paths } => replay::print(&paths).map(|()| Grade::Pass)?,
    })
}

async fn audit(home: Option<String>, flags: cli::tools::Audit) -> Result<Audit> {
    Ok(Audit {
        sources: sources(&flags.policies, true, home).await?,
        policies: flags.policy,
        namespace: flags.namespace,
        exempt_namespaces: flags.exempt_namespaces,
        budget: flags.policies.budget.budget,
        format: flags.output,
    })
}

/// Gives the namespaces that an installed controller with these arguments leaves out. The chart writes each as `--name=value`.
fn exempt_namespaces(arguments: &[String]) -> Vec<String> {
    let values = |flag| arguments.iter().filter_map(move |it| it.strip_prefix(flag)).flat_map(|it| it.split(','));
    let Some((own, _)) = values("--webhook-service=").find_map(|it| it.split_once('/')) else { return Vec::new() };
    let disabled = Vec::from_iter(values("--disable-exemptions=").filter_map(|it| it.parse().ok()));
    let more = Vec::from_iter(values("--exempt-namespaces=").map(str::to_owned));
    Exemptions::new(&disabled, &more, Some(own), "").namespaces()
}

async fn sources(flags: &Policies, needs_cluster: bool, home: Option<String>) -> Result<Sources> {
    Ok(sources_and_controller(flags, needs_cluster, home).await?.0)
}

/// With a cluster, a tool also takes the files of the tollgate that is installed there, and adopts what that does. It
/// keeps to `home` if its user may not read the policies and the Namespaces. The list has the installed controller's arguments.
async fn sources_and_controller(
    flags: &Policies,
    needs_cluster: bool,
    mut home: Option<String>,
) -> Result<(Sources, Vec<String>)> {
    let cluster = match &flags.kubeconfig {
        _ if flags.in_cluster => Some(Api::in_cluster()),
        None if !needs_cluster && flags.context.is_none() => None,
        path => Some(Api::from_context(path.as_deref(), flags.context.clone()).await),
    };
    let cluster = cluster.transpose()?;
    ensure!(cluster.is_some() || flags.adoption.adopt.is_empty(), "--adopt needs --kubeconfig or --context");
    if let Some(api) = cluster.as_ref().filter(|_| home.is_some()) {
        let may_list = async |resource| api.allows(None, "list", resource).await != Ok(false);
        if may_list("admissionpolicies.tollgate.dev").await && may_list("namespaces").await {
            home = None;
        }
    }
    let installed = match cluster.as_ref().filter(|_| home.is_none()) {
        Some(api) => Installed::find(api).await?,
        None => Installed::default(),
    };
    let adoption =
        if flags.adoption.adopt.is_empty() { Adoption::among(&installed.arguments)? } else { flags.adoption.clone() };
    let sources = Sources {
        adoption: adoption.adoption(false),
        installed: installed.documents,
        controller: None,
        home,
        paths: flags.policies.clone(),
        plugins: roles::plugin_flags(&flags.plugins).load()?.0,
        cluster,
        lookups: flags.lookups.settings(flags.offline.offline),
        state: StateWanted::All,
        with_backends: false,
        refuses_tasks: false,
        strict: true,
    };
    Ok((sources, installed.arguments))
}
