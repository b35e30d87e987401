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
        (POD.replace("  hostNetwork", "  # note\u{2028}  hostNetwork"), ":5", "takes for a line break"),
        (POD.replace("hostNetwork: true", "hostNetwork: \"true\""), ":5", "true or false"),
        (POD.replace("image: a", "image: 1.10"), ":6", "put it in quotes"),
        (POD.replace("image: a", "image: *a"), ":6", ""),
        (POD.replace("  hostNetwork", "\thostNetwork"), ":5", ""),
        (POD.replace("kind: Pod\n", ""), ":1", "kind"),
        (POD.replace("kind: Pod", "kind: pod"), ":2", "Pod"),
        (POD.replace("{name: web}", "{}"), ":3", "metadata.name"),
        (POD.replace("{name: web}", "{name: {{ .Release.Name }}}"), ":3", ""),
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

#[test]
fn a_key_with_two_values_has_the_last_in_a_manifest_and_is_an_error_in_a_policy() {
    let site = guarded();
    for fields in ["hostNetwork: false\n  hostNetwork: true", "hostNetwork: false\n  <<: {hostNetwork: true}"] {
        save(&site, "pod.yaml", POD.replace("hostNetwork: true", fields));
        run(&site, "check pod.yaml").gives(1, &["pod.yaml:6: the key \"hostNetwork\" is given twice", "1 denied"]);
    }
    site.write("state.yaml", format!("{POD}  hostNetwork: true\n"));
    run(&site, "check pod.yaml").gives(1, &[]);
    site.write("state.yaml", format!("{POD}  hostNetwork: false\n"));
    run(&site, "check pod.yaml").gives(2, &["state.yaml:8", "twice"]);
}

#[test]
fn an_unreadable_document_leaves_none_of_the_others_unjudged() {
    let (site, line) =
        (guarded(), tollgate_policy::files::parse("", POD.as_bytes()).unwrap().remove(0).json.to_string());
    let broken: [&[u8]; 5] = [b"a: [", b"a: 'Namespace", b"just words", b"a: caf\xe9", b"a: *b"];
    let around = |middle: &&[u8]| [POD.as_bytes(), b"---\n", middle, b"\n---\n", POD.as_bytes()].concat();
    let others = [
        format!("{line}\n{{\"kind\": \n{line}\n").into_bytes(),
        format!("{{apiVersion: v1, kind: List, items: [{line}, 7, {line}]}}").into_bytes(),
    ];
    for bytes in broken.iter().map(around).chain(others) {
        save(&site, "pods.yaml", &bytes);
        for result in [run(&site, "check pods.yaml"), feed(&mut tool(&site, "check -"), &bytes)] {
            result.gives(2, &["2 denied, 1 unreadable"]);
        }
    }
}

#[test]
fn files_that_were_joined_with_their_byte_order_marks_are_all_judged() {
    let joined = format!("\u{feff}{POD}\u{feff}---\n{POD}---\n# Source: a.yaml\n\u{feff}{POD}");
    feed(&mut tool(&guarded(), "check -"), joined).gives(1, &["3 objects: 3 denied"]);
}

#[test]
fn the_items_of_any_kind_are_judged() {
    let wrapped =
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\nitems:\n- {}", POD.replace('\n', "\n  "));
    feed(&mut tool(&guarded(), "check -"), wrapped).gives(1, &["<stdin>:4: kubectl takes", "1 object: 1 denied"]);
}

#[test]
fn hidden_manifests_are_judged_and_the_hidden_files_of_other_tools_are_not() {
    let site = guarded();
    ["apps/.a.yaml", "apps/.old/b.yml", "apps/.json"].iter().for_each(|name| save(&site, name, POD));
    save(&site, "apps/.github/workflows/ci.yaml", "on: push\njobs: {}");
    save(&site, "apps/.vscode/settings.json", "// Editor settings\n{\"a\": [}");
    save(&site, "apps/kustomization.yaml", "resources: [.a.yaml]");
    run(&site, "check apps").gives(1, &["3 objects: 3 denied"]);
    save(&site, "apps/.broken.yaml", format!("{POD}status: ["));
    run(&site, "check apps").gives(2, &[".broken.yaml:", "3 denied, 1 unreadable"]);
}
