//! SARIF 2.1.0, with a result for each finding.

use std::collections::BTreeSet;
use std::io::{self, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Row, Summary, Writer, split};
use crate::Grade;

const HEAD: &str =
    "{\"$schema\":\"https://json.schemastore.org/sarif-2.1.0.json\",\"version\":\"2.1.0\",\"runs\":[{\"results\":[\n";
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

#[derive(Default)]
pub(super) struct Sarif {
    /// Those that a result has named.
    rules: BTreeSet<String>,
}

impl Writer for Sarif {
    fn row(&mut self, out: &mut dyn Write, row: &Row) -> io::Result<()> {
        let location = match split(&row.location) {
            ("", _) => json!({"logicalLocations": [{"fullyQualifiedName": row.subject, "kind": "resource"}]}),
            (file, line) => {
                let scheme = if file.starts_with('/') { "file://" } else { "" };
                let uri = format!("{scheme}{}", utf8_percent_encode(file.trim_start_matches("./"), IN_A_PATH));
                json!({"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line.unwrap_or(1).max(1)}}})
            }
        };
        for note in &row.notes {
            let level = match note.level {
                _ if !note.is_finding() => continue,
                "deny" | "error" => "error",
                _ => "warning",
            };
            let names = [&row.subject].into_iter().chain(&note.part).filter(|name| !name.is_empty());
            let text = String::from_iter(names.map(|name| format!("{name}: "))) + &note.message;
            let mut result =
                json!({"ruleId": note.rule, "level": level, "message": {"text": text}, "locations": [location]});
            for (name, value) in [("severity", note.severity), ("category", note.category.as_deref())] {
                value.into_iter().for_each(|value| result["properties"][name] = value.into());
            }
            write!(out, "{}{result}", if self.rules.is_empty() { HEAD } else { ",\n" })?;
            self.rules.insert(note.rule.clone());
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
        let rules: Value =
            self.rules.iter().map(|rule| json!({"id": rule, "shortDescription": {"text": rule}})).collect();
        let tool = json!({"driver": {"name": "tollgate", "version": env!("CARGO_PKG_VERSION"), "rules": rules}});
        let invocation = json!({"executionSuccessful": summary.total(Grade::Error..) == 0});
        let start = if self.rules.is_empty() { HEAD } else { "\n" };
        writeln!(out, "{start}],\"tool\":{tool},\"invocations\":[{invocation}]}}]}}")
    }
}
