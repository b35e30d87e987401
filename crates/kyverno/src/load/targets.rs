//! The kinds that a ClusterPolicy's rules match, so that one which cannot exist is reported.

use serde_json::Value as Json;
use tollgate_policy::load::targets::{Target, is_version};

fn each(list: &Json) -> impl Iterator<Item = (usize, &Json)> {
    list.as_array().into_iter().flatten().enumerate()
}

pub(super) fn of_rules(spec: &Json) -> Vec<Target<'_>> {
    let mut targets = Vec::new();
    for (i, rule) in each(&spec["rules"]) {
        let nested =
            ["any", "all"].map(|list| each(&rule["match"][list]).map(move |(j, it)| (format!(".{list}[{j}]"), it)));
        for (place, filter) in nested.into_iter().flatten().chain([(String::new(), &rule["match"])]) {
            let kinds = each(&filter["resources"]["kinds"]).filter_map(|(j, kind)| Some((j, kind.as_str()?)));
            targets.extend(
                kinds.map(|(j, kind)| target(format!("spec.rules[{i}].match{place}.resources.kinds[{j}]"), kind)),
            );
        }
    }
    targets
}

/// Kyverno writes `Kind`, `version/Kind` or `group/version/Kind`, and after any of them a subresource.
fn target(field: String, written: &str) -> Target<'_> {
    let (groups, name) = match written.split('/').collect::<Vec<_>>()[..] {
        [group, version, kind, ..] if is_version(version) || version == "*" => (vec![group], kind),
        [version, kind, ..] if is_version(version) || version == "*" => (Vec::new(), kind),
        [kind, ..] => (Vec::new(), kind),
        [] => (Vec::new(), written),
    };
    Target { field, groups, versions: Vec::new(), name, is_kind: true }
}
