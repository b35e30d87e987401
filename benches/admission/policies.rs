//! A set of policies to measure, and what the engine makes of a review when it has all the time it needs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::{Value, json};
use tempfile::TempDir;
use tollgate_engine::{AdmissionReview, Compiled, Engine, Outcome, Request};
use tollgate_policy::{DEFAULT_POOL, Phase, files};
use tollgate_rig::fixtures::{namespace, validating};
use tollgate_sources::DIALECTS;

use crate::pods::NAMESPACE;

pub struct Policies {
    pub name: String,
    pub paths: Vec<PathBuf>,
    pub documents: Vec<Value>,
    pub engine: Engine,
    _added: TempDir,
}

impl Policies {
    /// Policies that act on stored objects are left out, since `serve` refuses them without a cluster.
    pub fn read(path: &Path) -> Result<Self, String> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let all = Self::load(&name, vec![path.to_owned()], Vec::new())?;
        if all.engine.tasks().is_empty() {
            return Ok(all);
        }
        let has_task = |document: &&Value| {
            let mut tasks = all.engine.tasks().iter().map(|it| &it.task);
            tasks.any(|task| document["kind"] == *task.kind && document["metadata"]["name"] == *task.name)
        };
        let (left_out, kept): (Vec<_>, Vec<_>) = all.documents.iter().partition(has_task);
        println!("- {name}: policies that are left out, since they act on stored objects: {}", left_out.len());
        Self::load(&name, Vec::new(), kept.into_iter().cloned().collect())
    }

    pub fn of(name: &str, documents: Vec<Value>) -> Self {
        Self::load(name, Vec::new(), documents).unwrap()
    }

    pub fn with(&self, name: &str, added: Vec<Value>) -> Self {
        Self::load(name, self.paths.clone(), added).unwrap()
    }

    pub fn trivial() -> Self {
        Self::of("trivial", vec![validating("trivial", "object.metadata.name != ''", json!({}))])
    }

    fn load(name: &str, mut paths: Vec<PathBuf>, mut added: Vec<Value>) -> Result<Self, String> {
        let read = |paths: &[PathBuf]| files::read(paths).map_err(|error| error.to_string());
        let is_home = |it: &Value| it["kind"] == "Namespace" && it["metadata"]["name"] == NAMESPACE;
        if !read(&paths)?.iter().map(|document| &document.json).chain(&added).any(is_home) {
            added.push(namespace(NAMESPACE, json!({})));
        }
        let folder = TempDir::new().unwrap();
        paths.push(folder.path().join("added.yaml"));
        std::fs::write(&paths[paths.len() - 1], added.iter().map(|it| format!("---\n{it}\n")).collect::<String>())
            .unwrap();
        let all = read(&paths)?;
        let documents = all.iter().map(|document| document.json.clone()).collect();
        let engine = Engine::new(DIALECTS, DIALECTS.loader().load(all).map_err(|error| error.to_string())?, None);
        match engine.problems().first() {
            Some(problem) => Err(problem.to_string()),
            None => Ok(Self { name: name.to_owned(), paths, documents, engine, _added: folder }),
        }
    }

    fn bound(&self) -> impl Iterator<Item = &Compiled> {
        self.engine.policies().iter().filter(|compiled| !compiled.policy.bindings.is_empty())
    }

    pub fn title(&self) -> String {
        format!("{} ({})", self.name, self.bound().count())
    }

    pub fn pools(&self) -> BTreeSet<&str> {
        self.bound().map(|compiled| &*compiled.policy.spec.pool).chain([DEFAULT_POOL]).collect()
    }

    pub fn flags(&self) -> Vec<String> {
        self.paths.iter().map(|path| format!("--policies={}", path.display())).collect()
    }

    pub fn validate(&self, review: &Bytes) -> Outcome {
        let ids: Vec<_> = self.bound().map(|compiled| compiled.id).collect();
        evaluate(&self.engine, &ids, Phase::Validate, review)
    }
}

pub fn evaluate(engine: &Engine, policies: &[u64], phase: Phase, review: &Bytes) -> Outcome {
    let (review, deadline) = (AdmissionReview::new(review.clone()), Instant::now() + Duration::from_secs(60));
    engine.evaluate(&Request { also: policies, ..Request::new(phase, &review, deadline) }).unwrap()
}
