//! Holds our results to OPA's. `cases.txt` has the input, and then modules without their first line.
#![allow(clippy::unwrap_used)]

mod memory;
mod programs;
mod texts;

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};
use tollgate_rego::{Error, Program, Value};

const LIBRARY: &str = "package lib.text\nimport rego.v1\nshout(x) := upper(x)\nlimit := 3\nnames contains c.name if some c in input.containers";

/// `TOLLGATE_SEED` picks another seed.
fn random() -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("TOLLGATE_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// How many inputs to generate.
fn scale(count: usize) -> usize {
    if std::env::var_os("TOLLGATE_TEST_FULL").is_some() { 15 * count } else { count }
}

fn ours(module: &str, input: &Json) -> Result<Json, String> {
    let input = tollgate_rego::convert(tollgate_value::Document::from_json(input).value());
    let program = tollgate_value::with_parser_stack(|| Program::new(&[module, LIBRARY], Some(&input["parameters"])));
    let program = program.map_err(|it| it.to_string())?;
    let result = program.evaluate(input.clone(), input["inventory"].clone(), Instant::now() + Duration::from_secs(60));
    result.map(|value| if value == Value::Undefined { Json::Null } else { json!(value) }).map_err(|it| it.to_string())
}

fn theirs(module: &str, is_v1: bool, input: &Json) -> Result<Json, String> {
    let dir = tempfile::tempdir().unwrap();
    let data = json!({"inventory": input["inventory"]}).to_string();
    for (name, text) in [("t.rego", module), ("lib.rego", LIBRARY), ("data.json", &data), ("input", &input.to_string())]
    {
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    let mut command = Command::new("opa");
    command
        .current_dir(&dir)
        .args(["eval", "-d", ".", "-i", "input", "data.t.violation"])
        .args((!is_v1).then_some("--v0-compatible"));
    let output = command.output().unwrap();
    let mut output: Json = serde_json::from_slice(&output.stdout).or(Err(String::from_utf8_lossy(&output.stderr)))?;
    match output.get("errors") {
        Some(errors) => Err(errors[0]["message"].to_string()),
        None => Ok(output["result"][0]["expressions"][0]["value"].take()),
    }
}

/// A line `=== v0` or `=== v1` starts a group, whose cases have empty lines between them. A case that starts with `?` is a
/// list of bodies, one a line, which may bind `x`; one that starts with `=` is a list of terms.
fn cases(text: &str) -> Vec<(String, bool)> {
    let mut all = Vec::new();
    for group in text.split("\n=== ").skip(1) {
        let (version, cases) = group.split_once('\n').unwrap();
        let head = if version == "v1" { "violation contains x if" } else { "violation[x]" };
        for case in cases.trim().split("\n\n") {
            let (shared, lines) = case.split_once("?\n").or(case.split_once("=\n")).unwrap_or((case, ""));
            let before = if case.contains("?\n") { "" } else { "x := " };
            let rules = lines.lines().map(|line| format!("{shared}{head} {{ {before}{line}\n}}"));
            all.extend(
                rules
                    .chain(lines.is_empty().then(|| case.to_owned()))
                    .map(|it| (format!("package t\n{it}\n"), version == "v1")),
            );
        }
    }
    all
}

#[test]
#[ignore = "needs opa"]
fn every_case_gives_what_opa_gives() {
    let text = include_str!("cases.txt");
    let (input, mut differences): (Json, _) = (text.split("\n=== ").next().unwrap().parse().unwrap(), Vec::new());
    for (module, is_v1) in cases(text) {
        let theirs = theirs(&module, is_v1, &input);
        // A rule like this one takes the whole module to the interpreter.
        for more in ["", "interpreted[\"a\"] := 1"] {
            let ours = ours(&format!("{module}{more}"), &input);
            // OPA finds type errors ahead. A case that has one tests nothing.
            if ours.as_ref().ok() != theirs.as_ref().ok() || theirs.is_err() != module.contains("# fails") {
                let [ours, theirs] =
                    [ours, theirs.clone()].map(|result| result.map_or_else(|error| error, |it| it.to_string()));
                differences
                    .push(format!("{} {more}\n  ours: {ours}\n  OPA:  {theirs}", module.trim_end_matches(['}', '\n'])));
            }
        }
    }
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
}

fn compile(body: &str) -> Result<Program, String> {
    let module = format!("package t\n\nviolation[{{\"msg\": \"no\"}}] {{\n  true\n  {body}\n}}");
    tollgate_value::with_parser_stack(|| Program::new(&[&module], None)).map_err(|error| error.to_string())
}

#[test]
fn what_cannot_run_is_refused_with_its_line_and_its_cause() {
    for (body, cause) in [
        ("http.send({})", "http.send is not supported, since a policy may not use the network"),
        ("external_data({})", "network"),
        ("io.jwt.decode(input.a)", "io.jwt.decode is not defined, or not supported"),
        ("count(1, 2, 3)", "takes 1 arguments"),
        ("unbound > 1", "unbound"),
        ("x := data", "`data` must be followed"),
        ("x := )", ""),
    ] {
        let error = compile(body).err().unwrap();
        assert!(error.starts_with("line 5: ") && error.contains(cause) && !error.contains("v__"), "{error}");
    }
}

#[test]
fn a_runaway_is_an_error_and_never_a_pass() {
    let endless = "r := numbers.range(1, 5000); not count([1 | r[_] + r[_] + r[_] < 0]) == 1";
    for with in ["", "; true with input as 1"] {
        let run = |body: &str, millis| {
            let deadline = Instant::now() + Duration::from_millis(millis);
            compile(&format!("{body}{with}")).unwrap().messages(Value::Null, Value::Undefined, deadline)
        };
        assert_eq!(run(endless, 20).unwrap_err().to_string(), Error::Deadline.to_string());
        for call in [
            "numbers.range(1, 1e12)",
            "bits.lsh(1, 1e9)",
            r#"json.unmarshal("1e400")"#,
            r#"yaml.unmarshal("- [a: b:]")"#,
            r#"yaml.is_valid("a: 1\na: 2")"#,
        ] {
            assert!(
                matches!(run(call, 60_000), Err(Error::Failed(_) | Error::Memory | Error::Unreadable(_))),
                "{call}"
            );
        }
        assert_eq!(run("numbers.range(1, 10)", 60_000).unwrap(), ["no"]);
    }
}
