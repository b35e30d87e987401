//! `tollgate audit`: the stored objects that break a policy.

use std::io;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tollgate_audit::{Judged, Progress};
use tollgate_cluster::Api;
use tollgate_engine::{Engine, Verdict};
use tollgate_sources::Sources;

use crate::report::{Identity, Note, Report, Row};
use crate::{Error, Format, Grade, load, notice, reported, suggestion};

/// This is a run of `tollgate audit` or of `tollgate compare`.
pub struct Audit {
    /// They must have a cluster.
    pub sources: Sources,
    /// The names of the policies to run. With none, all run.
    pub policies: Vec<String>,
    pub namespace: Option<String>,
    pub exempt_namespaces: Vec<String>,
    pub budget: Duration,
    pub format: Format,
}

impl Audit {
    pub(crate) async fn load(&self) -> Result<(Api, Engine), Error> {
        let api = self.sources.cluster.clone().ok_or_else(|| Error::Usage("an audit needs a cluster".into()))?;
        let engine = load(self.sources.clone()).await?.engine;
        let names = || engine.policies().iter().map(|compiled| compiled.policy.name.as_str());
        if let Some(name) = self.policies.iter().find(|name| !names().any(|known| known == *name)) {
            return Err(Error::Usage(format!("there is no policy {name:?}{}", suggestion(name, names()))));
        }
        if let Some(name) = &self.namespace
            && api.namespace(name).await.is_ok_and(|found| found.is_none())
        {
            return Err(Error::Usage(format!("the cluster has no namespace {name:?}")));
        }
        Ok((api, engine))
    }

    pub(crate) fn pass<'a>(
        &'a self,
        api: &'a Api,
        engine: &'a Engine,
        policies: &'a [String],
    ) -> tollgate_audit::Audit<'a> {
        let (namespace, exempt_namespaces) = (self.namespace.as_deref(), &self.exempt_namespaces);
        tollgate_audit::Audit { api, engine, policies, namespace, exempt_namespaces, budget: self.budget }
    }

    pub async fn run(self) -> Result<Grade, Error> {
        if let Some((api, namespace)) = self.sources.cluster.as_ref().zip(self.sources.home.as_ref()) {
            let has_own_policies = !self.sources.paths.is_empty() || !self.sources.plugins.is_empty();
            let reports = if has_own_policies { Vec::new() } else { reported::read(api, namespace).await? };
            if !reports.is_empty() {
                return reported::show(&self, &reports);
            }
            notice(
                "you may not read the cluster's policies and exceptions, so only the namespace's own and those of --policies are used",
            );
        }
        let (api, engine) = self.load().await?;
        let audit = self.pass(&api, &engine, &self.policies);
        // It is drawn only if standard error is a terminal.
        let style = ProgressStyle::with_template("{msg} [{wide_bar}] {human_pos}/{human_len}");
        let bar = ProgressBar::new(0)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "));
        let (mut report, mut written) = (Report::new(self.format, "audit", "object", false), Ok(()));
        let counts = audit
            .run(&mut |progress| {
                written = tell(progress, &engine, &mut report, &bar);
                written.is_ok()
            })
            .await;
        bar.finish_and_clear();
        written?;
        let mut passed_over = Vec::new();
        for (compiled, counts) in engine.policies().iter().zip(counts?) {
            match counts {
                Some(it) => {
                    let figures = [
                        ("objects", it.objects),
                        ("violations", it.violations),
                        ("errors", it.errors),
                        ("excepted", it.excepted),
                    ];
                    report.add_policy(&compiled.key, figures.into());
                }
                None if self.policies.is_empty() || self.policies.contains(&compiled.policy.name) => {
                    passed_over.push(&*compiled.key)
                }
                None => {}
            }
        }
        if !passed_over.is_empty() {
            notice(&format!("these validate no stored object, and were not audited: {}", passed_over.join(", ")));
        }
        Ok(report.finish()?)
    }
}

fn tell(progress: Progress<'_>, engine: &Engine, report: &mut Report, bar: &ProgressBar) -> io::Result<()> {
    let row = match progress {
        Progress::Page { resource, left } => {
            bar.set_length(bar.position() + left);
            bar.set_message(crate::printable(resource).into_owned());
            return Ok(());
        }
        Progress::Object(judged) => {
            bar.inc(1);
            if judged.remarks.is_empty() {
                report.count(Grade::Pass, "passed");
                return Ok(());
            }
            let Judged { api_version, kind, namespace, name, verdicts, remarks, .. } = judged;
            let [api_version, kind, namespace, name] = [api_version, kind, namespace, name].map(String::clone);
            let notes = remarks.iter().map(|remark| Note::of(remark.clone(), engine)).collect();
            row(
                Identity { api_version, kind, namespace, name },
                verdicts.iter().map(|(_, verdict)| *verdict).max(),
                notes,
            )
        }
        Progress::Unlisted { resource, error } => {
            let notes = vec![Note::new("error", "cluster", error.to_string())];
            Row { subject: resource.to_owned(), verdict: "unlisted", grade: Grade::Error, notes, ..Row::default() }
        }
    };
    if bar.is_hidden() { report.add(&row) } else { bar.suspend(|| report.add(&row).and_then(|()| report.flush())) }
}

pub(crate) fn row(identity: Identity, worst: Option<Verdict>, notes: Vec<Note>) -> Row {
    let (verdict, grade) = match worst {
        Some(Verdict::Error | Verdict::Timeout) => ("undecided", Grade::Error),
        Some(Verdict::Audit | Verdict::Warn | Verdict::Deny) => ("violating", Grade::Fail),
        _ => ("passed", Grade::Pass),
    };
    Row { subject: identity.subject(), identity: Some(identity), verdict, grade, notes, ..Row::default() }
}
