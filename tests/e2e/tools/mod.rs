//! The tools for policy authors.

mod audit;
mod check;
mod defaults;
mod exceptions;
mod files;
mod folders;
mod formats;
mod library;
mod lint;
mod recording;
mod replay;
mod scope;
mod secrets;
mod spellings;
mod suites;
mod tutorial;

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tollgate_rig::Site;
use tollgate_rig::fixtures::with;

use crate::assert_contains;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Debug, PartialEq)]
pub struct Run {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Run {
    /// Asserts the exit code, and that each of `parts` was printed.
    #[track_caller]
    pub fn gives(&self, code: i32, parts: &[&str]) -> &Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        parts.iter().for_each(|part| assert_contains(&format!("{}{}", self.out, self.err), part));
        self
    }

    #[track_caller]
    pub fn lacks(&self, part: &str) -> &Self {
        assert!(!self.out.contains(part) && !self.err.contains(part), "{part:?} is in {}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {}{}", self.out, self.err))
    }
}

/// A tool, to be run in the site's folder and with its policies. `line` is split at spaces.
pub fn tool(site: &Site, line: &str) -> Command {
    let words: Vec<_> = line.split(' ').collect();
    let mut command = site.command(words[0], &words[1..]);
    command.current_dir(site.path("")).env("TOLLGATE_POLICIES", "policies").env_remove("CLICOLOR_FORCE");
    command
}

pub fn feed(command: &mut Command, input: impl AsRef<[u8]> + Send) -> Run {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // The tool may refuse the input before its end.
        scope.spawn(move || stdin.write_all(input.as_ref()).is_ok());
        child.wait_with_output().unwrap()
    });
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: output.status.code().unwrap(), out, err }
}

pub fn run(site: &Site, line: &str) -> Run {
    feed(&mut tool(site, line), "")
}

/// One line for each.
pub fn stream(documents: &[Value]) -> String {
    documents.iter().map(|document| format!("---\n{document}\n")).collect()
}

pub fn save(site: &Site, name: &str, text: impl AsRef<[u8]>) {
    std::fs::create_dir_all(site.path(name).parent().unwrap()).unwrap();
    std::fs::write(site.path(name), text).unwrap();
}

pub fn check(site: &Site, flags: &str, documents: &[Value]) -> Run {
    feed(&mut tool(site, format!("check - {flags}").trim_end()), stream(documents))
}

pub fn library_names() -> BTreeSet<String> {
    let entries = std::fs::read_dir(format!("{ROOT}/deploy/library")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

pub fn library(name: &str) -> Value {
    tollgate_policy::files::read(&[format!("{ROOT}/deploy/library/{name}/policy.yaml").into()]).unwrap().remove(0).json
}

pub fn deployment(name: &str, replicas: u32, pod: &Value) -> Value {
    let labels = json!({"app": name});
    let template = with(json!({"metadata": {"labels": labels}}), json!({"spec": pod["spec"]}));
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": "default"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}})
}

fn on(group: &str, operations: &[&str], resources: &[&str]) -> Value {
    json!({"matchConstraints": {"resourceRules": [tollgate_rig::fixtures::rule(group, operations, resources)]}})
}

pub fn secret(name: &str, plain: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "default"}, "stringData": {"key": plain}})
}
