//! Holds the Rego of other people's ConstraintTemplates to `opa eval`. `opa` must be on the PATH.
//!
//!     cargo run -p tollgate-rego --example templates -- CHECKOUT...
//!
//! Each template runs with the parameters of its constraints, on objects from all of the checkouts. Two thirds of the
//! objects have seeded random changes. It fails if any set of violations differs.
#![allow(clippy::unwrap_used)]

#[path = "../tests/opa/judge.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod judge;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

use fastrand::Rng;
use judge::{Answer, Question, compact, evaluate};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};
use tollgate_rego::{Program, syntax};
use tollgate_value::{Document, with_parser_stack};

const OBJECTS: usize = 300;
const MAX_CONSTRAINTS: usize = 3;

/// A file that is not plain YAML, such as a chart's template, is left out.
fn documents(path: &Path) -> Vec<Json> {
    if path.is_dir() {
        let paths = BTreeSet::from_iter(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        return paths.iter().flat_map(|path| documents(path)).collect();
    }
    let read = path.extension().filter(|it| *it == "yaml" || *it == "yml");
    let read = read.and_then(|_| tollgate_policy::files::read(&[path.into()]).ok());
    read.into_iter().flatten().map(|document| document.json).collect()
}

/// Removes or replaces one part of a value.
fn change(random: &mut Rng, value: &mut Json) {
    let goes_deeper = random.usize(..6) > 0;
    match value {
        Json::Object(fields) if let Some(name) = random.choice(fields.keys()).cloned() => match goes_deeper {
            true => change(random, &mut fields[&name]),
            false => drop(fields.remove(&name)),
        },
        Json::Array(items) if goes_deeper && let Some(at) = random.choice(0..items.len()) => {
            change(random, &mut items[at])
        }
        _ => {
            *value = random
                .choice(json!([null, true, false, 0, 1.5, "", "*", "1Gi", [], {}]).as_array().unwrap())
                .unwrap()
                .clone()
        }
    }
}

fn review(random: &mut Rng, original: &Json) -> Json {
    let (api_version, mut object) = (original["apiVersion"].as_str().unwrap_or_default(), original.clone());
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    (0..random.choice([0, 1, 3]).unwrap()).for_each(|_| change(random, &mut object));
    let (operation, metadata) = (random.choice(["CREATE", "CREATE", "UPDATE", "DELETE"]), &original["metadata"]);
    json!({"kind": {"group": group, "version": version, "kind": original["kind"]}, "operation": operation,
        "name": metadata["name"], "namespace": metadata["namespace"].as_str().unwrap_or("default"), "object": object,
        "oldObject": (operation != Some("CREATE")).then_some(original), "userInfo": {"username": "user", "groups": ["users"]}})
}

fn inventory<'a>(objects: impl Iterator<Item = &'a Json>) -> Json {
    let mut all = json!({});
    for object in objects {
        let [api_version, kind, name, namespace] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"]
            .map(|path| object.pointer(path).and_then(Json::as_str).unwrap_or_default());
        let place = if namespace.is_empty() { &mut all["cluster"] } else { &mut all["namespace"][namespace] };
        place[api_version][kind][name] = object.clone();
    }
    json!({"inventory": all})
}

/// Gives OPA's answer to each input. It asks once for all of them, and again for each half if any fails.
fn ask_opa(question: Question<'_>, inputs: &[Json], is_v1: bool) -> Vec<Answer> {
    let input = json!(inputs).to_string();
    match (Question { input: Some(&input), ..question }).ask_opa(is_v1) {
        Answer::Value(all) => {
            let all = serde_json::from_str::<Vec<Vec<&RawValue>>>(&all).unwrap();
            all.iter().map(|found| found.first().map_or(Answer::Undefined, |it| Answer::Value(compact(it)))).collect()
        }
        Answer::Failed(_) if inputs.len() > 1 => {
            inputs.chunks(inputs.len().div_ceil(2)).flat_map(|half| ask_opa(question, half, is_v1)).collect()
        }
        other => vec![other; inputs.len()],
    }
}

/// Gives tollgate's answers, and OPA's.
fn answers(sources: &[&str], parameters: &Json, inputs: &[Json], data: &str) -> [Vec<Answer>; 2] {
    let ours = Program::new(sources, Some(Document::from_json(parameters).value()));
    let ours = inputs.iter().map(|input| match ours.as_ref().map(|it| evaluate(it, Some(&input.to_string()), data)) {
        Err(error) => Answer::Refused(error.to_string()),
        Ok(Err(error)) => Answer::Failed(error.to_string()),
        Ok(Ok(json)) => json.map_or(Answer::Undefined, Answer::Value),
    });
    let (package, is_v1) = syntax::parse(0, sources[0]).map(|it| (it.package, it.is_v1)).unwrap_or_default();
    let path = String::from_iter(package.iter().map(|part| format!("[{part:?}]")));
    let asker = format!(
        "package asker\nimport rego.v1\nall := [[v | v := data{path}.violation with input as i] | some i in input]"
    );
    let modules = &[sources, &[&asker]].concat();
    let question = Question { modules, path: &["asker", "all"], input: None, data };
    let needs_v1 = is_v1 && matches!(ask_opa(question, &inputs[..1], false)[0], Answer::Refused(_));
    [ours.collect(), ask_opa(question, inputs, needs_v1)]
}

fn main() -> ExitCode {
    let checkouts = Vec::from_iter(std::env::args().skip(1).map(|path| (documents(Path::new(&path)), path)));
    let is_object = |it: &&Json| {
        it["apiVersion"].as_str().is_some_and(|it| !it.contains("gatekeeper.sh")) && it["metadata"]["name"].is_string()
    };
    let objects = Vec::from_iter(checkouts.iter().flat_map(|(documents, _)| documents).filter(is_object));
    let (random, mut wrong) = (&mut Rng::with_seed(1), 0);
    let data = inventory(random.choose_multiple(objects.iter().copied(), 100).into_iter()).to_string();
    for (documents, path) in &checkouts {
        let ([mut templates, mut results, mut violating, mut refused], mut seen) = ([0; 4], BTreeSet::new());
        for template in documents.iter().filter(|it| it["kind"] == "ConstraintTemplate") {
            let target = &template["spec"]["targets"][0];
            let in_code = target["code"].as_array().into_iter().flatten().find(|it| it["engine"] == "Rego");
            let code = in_code.map_or(target, |it| &it["source"]);
            let libraries = code["libs"].as_array().into_iter().flatten();
            let sources = Vec::from_iter([&code["rego"]].into_iter().chain(libraries).map_while(Json::as_str));
            if sources.is_empty() || !seen.insert(sources.clone()) {
                continue;
            }
            templates += 1;
            let constraints =
                documents.iter().filter(|it| it["kind"] == template["spec"]["crd"]["spec"]["names"]["kind"]);
            let mut specs = Vec::from_iter(constraints.map(|it| it["spec"].clone()).take(MAX_CONSTRAINTS));
            specs.resize(specs.len().max(1), Json::Null);
            for spec in specs {
                let kinds = spec["match"]["kinds"].to_string();
                let matching = Vec::from_iter(objects.iter().filter(|it| kinds.contains(&it["kind"].to_string())));
                let parameters = Some(&spec["parameters"]).filter(|it| !it.is_null()).cloned().unwrap_or(json!({}));
                let inputs = Vec::from_iter((0..OBJECTS).map(|_| {
                    let object = random.choice(&matching).copied().filter(|_| random.usize(..4) > 0);
                    let object = object.or(random.choice(&objects)).unwrap();
                    json!({"parameters": parameters, "review": review(random, object)})
                }));
                let [ours, theirs] = with_parser_stack(|| answers(&sources, &parameters, &inputs, &data));
                if let Answer::Refused(cause) = &ours[0] {
                    println!("{} is refused: {}", template["metadata"]["name"], cause.lines().next().unwrap());
                    refused += 1;
                    if cause.contains("is not supported, since") {
                        continue;
                    }
                }
                results += OBJECTS;
                violating += theirs.iter().filter(|it| matches!(it, Answer::Value(json) if json != "[]")).count();
                if let Some(at) = (0..OBJECTS).find(|at| ours[*at] != theirs[*at]) {
                    let name = &template["metadata"]["name"];
                    println!("{name} differs on {}\n  ours: {}\n  OPA:  {}", inputs[at], ours[at], theirs[at]);
                    wrong += 1;
                }
            }
        }
        println!(
            "{path}: {templates} templates, {refused} refusals, {results} results of which {violating} have violations"
        );
    }
    println!("{wrong} constraints differ.");
    ExitCode::from(u8::from(wrong > 0))
}
