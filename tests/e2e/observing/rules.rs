//! The alerts.

use std::process::Command;

use serde_json::Value;

use super::{path, read};
use crate::assert_contains;

/// The items of the lists at `inner` in the items of the list at `outer`.
fn nested(file: &str, outer: &str, inner: &str) -> Vec<Value> {
    let document =
        tollgate_policy::files::parse(file, format!("apiVersion: v1\nkind: File\n{}", read(file)).as_bytes());
    let items = document.unwrap()[0].json[outer].as_array().unwrap().clone();
    items.iter().flat_map(|item| item[inner].as_array().unwrap().clone()).collect()
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_rules_and_passes_their_tests() {
    for [command, file] in [["check", "dashboards/rules.yaml"], ["test", "dashboards/rules.test.yaml"]] {
        let output = Command::new("promtool").args([command, "rules", &path(file)]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }
}

#[test]
fn every_alert_is_tested_firing_and_quiet_and_has_a_runbook_entry() {
    let checks = nested("dashboards/rules.test.yaml", "tests", "alert_rule_test");
    let (runbook, rules) = (read("docs/runbook.md"), nested("dashboards/rules.yaml", "groups", "rules"));
    let alerts: Vec<_> = rules.iter().filter_map(|rule| Some((rule["alert"].as_str()?, rule))).collect();
    assert_eq!(alerts.len(), runbook.matches("\n### ").count());
    for (name, rule) in alerts {
        for is_quiet in [true, false] {
            let shows = |check: &Value| check["alertname"] == name && check["exp_alerts"][0].is_null() == is_quiet;
            assert!(checks.iter().any(shows), "{name} has no test in which quiet is {is_quiet}");
        }
        assert_eq!(rule["annotations"]["runbook_url"], format!("docs/runbook.md#{}", name.to_lowercase()));
        assert_contains(&runbook, &format!("\n### {name}\n"));
    }
}
