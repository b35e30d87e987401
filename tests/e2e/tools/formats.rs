//! The forms of a report, colour, and completions.

use quick_xml::events::Event;
use serde_json::json;
use tollgate_rig::Site;
use tollgate_rig::fixtures::*;

use super::{feed, run, save, stream, tool};
use crate::{assert_contains, site};

/// Three pods, which are allowed, warned of and denied; and a file that does not parse.
fn mixed() -> Site {
    let quoting = json!({"validations": [{"expression": "object.metadata.name != 'c'", "messageExpression": "object.metadata.annotations.note"}]});
    let site = site(&[
        policy("strict", quoting),
        validating("gentle", "object.metadata.name != 'b'", json!({"validationActions": ["Warn"]})),
    ]);
    let noted = with(pod("c"), json!({"metadata": {"annotations": {"note": "</failure>&\"\u{1b}[2J"}}}));
    save(&site, "my apps/pods.yaml", stream(&[pod("a"), pod("b"), noted]));
    save(&site, "my apps/z.yaml", "a: [");
    site
}

fn report(site: &Site, format: &str) -> super::Run {
    let result = feed(tool(site, &format!("check -o {format}")).arg("my apps"), "");
    result.gives(2, &[]).lacks("\u{1b}");
    result
}

#[test]
fn json_has_a_row_for_each_object() {
    let report = report(&mixed(), "json").json();
    assert_eq!(
        (&report["version"], &report["summary"]),
        (&json!(1), &json!({"allowed": 2, "denied": 1, "unreadable": 1}))
    );
    let warned = report["results"].as_array().unwrap().iter().find(|row| row["name"] == "b").unwrap();
    let finding = json!({"level": "warn", "rule": "AdmissionPolicy/gentle", "message": "gentle says no"});
    assert_eq!(
        *warned,
        json!({"file": "my apps/pods.yaml", "line": 4, "subject": "Pod default/b", "apiVersion": "v1", "kind": "Pod",
        "namespace": "default", "name": "b", "verdict": "allowed", "findings": [finding]})
    );
}

#[test]
fn junit_is_well_formed_whatever_a_message_has() {
    let text = report(&mixed(), "junit").out;
    let (mut reader, mut names) = (quick_xml::Reader::from_str(&text), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => {
                assert!(tag.attributes().all(|attribute| attribute.is_ok()));
                names.push(format!("{:?}", tag.name()));
            }
            Event::Eof => break,
            _ => {}
        }
    }
    let count = |name: &str| names.iter().filter(|it| it.contains(name)).count();
    assert_eq!(["testcase", "failure", "error", "system-out"].map(count), [4, 1, 1, 1]);
    assert_contains(&text, r#"tests="4" failures="1" errors="1""#);
}

#[test]
fn sarif_has_a_located_result_for_each_finding_and_is_whole_without_any() {
    let site = mixed();
    let sarif = &report(&site, "sarif").json()["runs"][0];
    let results = sarif["results"].as_array().unwrap();
    let denial = results.iter().find(|it| it["ruleId"] == "AdmissionPolicy/strict").unwrap();
    let place = json!({"artifactLocation": {"uri": "my%20apps/pods.yaml"}, "region": {"startLine": 6}});
    assert_eq!(
        (results.len(), &denial["level"], &denial["locations"][0]["physicalLocation"]),
        (3, &json!("error"), &place)
    );
    assert_eq!(sarif["tool"]["driver"]["rules"].as_array().unwrap().len(), 3);
    assert_eq!(sarif["invocations"][0]["executionSuccessful"], false);
    assert_eq!(super::check(&site, "-o sarif", &[pod("a")]).gives(0, &[]).json()["runs"][0]["results"], json!([]));
}

#[test]
fn text_has_colour_only_when_it_is_wanted() {
    let site = mixed();
    assert_contains(&report(&site, "text").out, "\\u{1b}[2J");
    let forced = |no_color| {
        feed(tool(&site, "check -").env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color), stream(&[pod("b")]))
    };
    forced("").gives(0, &["\u{1b}[33m"]);
    forced("1").gives(0, &["gentle"]).lacks("\u{1b}");
}

#[test]
fn completions_know_the_commands_and_flags() {
    let site = site(&[]);
    for shell in ["bash", "zsh", "fish", "powershell"] {
        run(&site, &format!("completions {shell}")).gives(0, &["replay", "namespace-labels"]);
    }
    let script = run(&site, "completions bash").out
        + "COMP_WORDS=(tollgate check --expl); COMP_CWORD=2; _tollgate tollgate --expl check; echo $COMPREPLY";
    assert_eq!(feed(&mut std::process::Command::new("bash"), script).out, "--explain\n");
}
