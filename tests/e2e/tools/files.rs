//! Manifests as people save them, and as they should not.

use serde_json::json;
use tollgate_rig::Site;
use tollgate_rig::fixtures::*;

use super::{feed, run, save, tool};
use crate::site;

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  hostNetwork: true
  containers: [{name: app, image: a}]
  volumes: [{name: keys, secret: {secretName: k, defaultMode: 420}}]
";

fn guarded() -> Site {
    site(&[validating(
        "host",
        "!(object.spec.hostNetwork && object.spec.volumes[0].secret.defaultMode == 420)",
        json!({}),
    )])
}

#[test]
fn every_way_of_saving_gives_the_same_verdict_from_a_file_and_from_a_pipe() {
    let (site, as_json) = (guarded(), tollgate_policy::files::parse("", POD.as_bytes()).unwrap().remove(0).json);
    let utf16 = |order: fn(u16) -> [u8; 2]| format!("\u{feff}{POD}").encode_utf16().flat_map(order).collect();
    let variants: [Vec<u8>; 13] = [
        POD.into(),
        format!("\u{feff}{POD}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        POD.replace('\n', "\r\n").into(),
        POD.trim_end().into(),
        format!("# Source: a\n---\n---\n# nothing\n--- # the pod\n{POD}...\n---\n").into(),
        POD.replace("true", "yes").replace("420", "0644").into(),
        POD.replace("{name: web}", "&m {name: web}").replace("{name: app,", "{<<: *m,").into(),
        format!("apiVersion: v1\nitems:\n- {}\nkind: List\n", POD.replace('\n', "\n  ")).into(),
        as_json.to_string().into(),
        format!("{as_json:#}").replace("  ", "\t").into(),
        json!({"apiVersion": "v1", "kind": "List", "items": [as_json]}).to_string().into(),
    ];
    for bytes in variants {
        save(&site, "pod.yaml", &bytes);
        for result in [run(&site, "check pod.yaml"), feed(&mut tool(&site, "check -"), &bytes)] {
            result.gives(1, &["host says no", "1 object: 1 denied"]);
        }
    }
}

#[test]
fn a_long_list_is_judged_item_by_item_with_their_lines() {
    let site = guarded();
    let item = |i| format!("- {}\n", POD.replace("web", &format!("web-{i}")).trim_end().replace('\n', "\n  "));
    let items: String = (0..12_000).map(item).collect();
    feed(&mut tool(&site, "check -"), format!("apiVersion: v1\nitems:\n{items}kind: List\n"))
        .gives(1, &["<stdin>:83996: denied: Pod default/web-11999", "12000 objects: 12000 denied"]);
}

#[test]
fn what_is_broken_or_ambiguous_is_exit_2_with_its_line() {
    let site = guarded();
    let bomb: String =
        (1..30).map(|i| format!("a{i}: &a{i} [{}]\n", vec![format!("*a{}", i - 1); 9].join(", "))).collect();
    for (text, line, cause) in [
        (POD.replace("  hostNetwork: true\n", "  hostNetwork: true\n  hostNetwork: false\n"), ":6", "twice"),
        (POD.replace("hostNetwork: true", "hostNetwork: \"true\""), ":5", "true or false"),
        (POD.replace("image: a", "image: 1.10"), ":6", "put it in quotes"),
        (POD.replace("image: a", "image: *a"), ":6", ""),
        (POD.replace("  hostNetwork", "\thostNetwork"), ":5", ""),
        (POD.replace("kind: Pod\n", ""), ":1", "kind"),
        (POD.replace("kind: Pod", "kind: pod"), ":2", "Pod"),
        (POD.replace("{name: web}", "{}"), ":3", "metadata.name"),
        (POD.replace("{name: web}", "{name: {{ .Release.Name }}}"), ":3", ""),
        (format!("{POD}{POD}"), ":8", "twice"),
        ("just words\n".into(), ":1", ""),
        (format!("{POD}a0: &a0 [x]\n{bomb}"), ":", "alias"),
        (format!("{POD}deep: {}", "[".repeat(100_000)), ":8", ""),
        (format!("{POD}long: {}\n", "x".repeat(65 << 20)), ":", "64 MiB"),
    ] {
        save(&site, "pod.yaml", &text);
        run(&site, "check pod.yaml").gives(2, &[&format!("pod.yaml{line}"), cause]).lacks(" allowed");
    }
    save(&site, "pod.yaml", [POD.as_bytes(), b"note: caf\xe9\n"].concat());
    run(&site, "check pod.yaml").gives(2, &["pod.yaml:8", "UTF-8"]);
    run(&site, "check /dev/zero").gives(2, &["/dev/zero"]);
}

#[test]
fn one_broken_file_hides_no_other_and_a_misspelt_field_is_named() {
    let site = guarded();
    save(&site, "apps/a.yaml", "{");
    save(&site, "apps/b.yml", POD.replace("image: a", "image: a, securtyContext: {}"));
    save(&site, "apps/README.md", "# {");
    run(&site, "check apps")
        .gives(2, &["apps/a.yaml:", "apps/b.yml:6", "did you mean securityContext?", "1 denied, 1 unreadable"]);
}
