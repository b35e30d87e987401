//! Seeded random YAML, which `check` must read as kubectl does.

use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::{on, run, save};
use crate::site;

const DOCUMENTS: usize = 400;
/// Values that can stand after a key or in a flow collection, with spaces between them.
const SCALARS: &str = r#"yes No ON off y N true False ~ null Null 0 -0 +1 0644 0o17 089 0x1F -0b11 1_000 1. .5 1e3 1.10 -1.5e-3
    1e400 1:20 1.2.3 2026-01-01 2026-01-01T00:00:00Z +.nan --.inf _1 ._1 = << web http://a:80/b a#b 'it''s' "it\'s" "\x41\u00e9\t"
    "" '1' größe"#;
const TAGGED: [&str; 5] = ["!!str 12", "!!int '12'", "!!float 1", "!int 12", "!!binary aGk="];
const KEYS: [&str; 10] = ["a", "b", "c", "'a'", "on", "yes", "1", "0x1", "\"<<\"", "!!str <<"];
const SEPARATORS: [&str; 7] = [
    "---\n",
    "--- # next\n",
    "---#next\n",
    "---  \r\n",
    "---\n\u{feff}",
    "...\n---\n",
    "---\n# Source: a/b.yaml\n---\n",
];

fn pick<T>(rng: &mut Rng, all: impl IntoIterator<Item = T>) -> T {
    rng.choice(Vec::from_iter(all)).unwrap()
}

fn flow(rng: &mut Rng, depth: usize) -> String {
    match rng.usize(..if depth == 0 { 4 } else { 7 }) {
        0..3 => pick(rng, SCALARS.split_whitespace()).into(),
        3 => pick(rng, TAGGED.into_iter().chain(["*first", "[cat, -]", "[-, a]"])).into(),
        4 => format!("[{}]", (0..rng.usize(..4)).map(|_| flow(rng, depth - 1)).collect::<Vec<_>>().join(", ")),
        _ => format!("{{{}}}", entries(rng, |rng| flow(rng, depth - 1)).join(", ")),
    }
}

/// Keys repeat, and merge keys come before, between and after them.
fn entries(rng: &mut Rng, mut value: impl FnMut(&mut Rng) -> String) -> Vec<String> {
    let entry = |_| match rng.usize(..5) {
        0 => format!("<<: {}", pick(rng, ["*first", "*second", "[*first, *second]", "[*second, {c: 9}]"])),
        _ => format!("{}: {}", pick(rng, KEYS), value(rng)),
    };
    (0..4).map(entry).collect()
}

fn block(rng: &mut Rng, depth: usize, indent: &str) -> String {
    let inner = format!("{indent}  ");
    let value = |rng: &mut Rng| match rng.usize(..if depth == 0 { 5 } else { 7 }) {
        0..2 => flow(rng, 2) + pick(rng, ["", " # note", "\t"]),
        2 => pick(rng, ["'a'#note", "[a]#note"]).into(),
        3 => format!("{}\n{inner}one\n\n{inner} two\n{inner}# three", pick(rng, ["|", "|-", "|+", ">", ">-"])),
        4 => format!("\"one\n{inner}two\""),
        5 => format!("\n{indent}- {}\n{indent}- {}", flow(rng, 1), flow(rng, 1)),
        _ => format!("\n{}", block(rng, depth - 1, &inner)),
    };
    entries(rng, value).iter().map(|entry| format!("{indent}{entry}")).collect::<Vec<_>>().join("\n")
}

fn document(rng: &mut Rng, i: usize) -> String {
    let head = format!("apiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: w{i}}}\n");
    let anchors = "first: &first {a: 1, b: 1}\nsecond: &second {b: 2, c: 2}\n";
    let text = format!("{head}{anchors}spec:\n{}\n", block(rng, 2, "  "));
    match rng.usize(..8) {
        0 => text.replace('\n', "\r\n"),
        1 => {
            let kind = pick(rng, ["List", "WidgetList", "Widget", "Gadget"]);
            let item = text.trim_end().replace('\n', "\n  ");
            format!("apiVersion: example.com/v1\nkind: {kind}\nmetadata: {{name: outer}}\nitems:\n- {item}\n")
        }
        _ => text,
    }
}

#[test]
#[ignore = "needs kubectl"]
fn every_spelling_gives_the_object_that_kubectl_would_send() {
    let seed = std::env::var("TOLLGATE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    let mut texts: Vec<_> =
        (0..DOCUMENTS).map(|i| pick(&mut rng, SEPARATORS).to_owned() + &document(&mut rng, i)).collect();
    texts[0] = document(&mut rng, 0);
    texts.push("---\napiVersion: example.com/v1\nkind: Widget\nmetadata: {name: last}\nspec: |\n  no line end".into());
    let site = site(&[validating("all", "true", on("*", &["CREATE"], &["*"]))]);
    save(&site, "all.yaml", texts.concat());

    let mut kubectl = Command::new("kubectl");
    kubectl.args(["label", "--local", "--output=json", "seen=yes", "--filename"]).arg(site.path("all.yaml"));
    let output = kubectl.env("KUBECONFIG", "/dev/null").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let theirs: Vec<Value> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect();
    let report = run(&site, "check --explain -o json all.yaml").gives(0, &[]).json();
    let ours = report["results"].as_array().unwrap();
    assert_eq!((ours.len(), theirs.len()), (texts.len(), texts.len()));
    for ((row, theirs), text) in ours.iter().zip(&theirs).zip(&texts) {
        let summary = |object: &Value| json!([object["metadata"]["name"], object["spec"]]);
        assert_eq!(summary(&row["object"]), summary(theirs), "seed {seed}:\n{text}");
    }
}
