//! Files as people save them, and mistakes as people make them.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use tollgate_policy::files;
use tollgate_policy::load::Set;
use tollgate_sources::DIALECTS;

const POLICY: &str = "\
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata:
  name: example
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  validations:
    - expression: |
        1 <
        2
      message: größer
";

fn parse(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    let documents = files::parse("f.yaml", bytes.as_ref()).map_err(|error| error.to_string())?;
    Ok(documents.into_iter().map(|document| document.json).collect())
}

fn load(text: &str) -> Result<Set, String> {
    files::parse("f.yaml", text.as_bytes())
        .and_then(|documents| DIALECTS.loader().load(documents))
        .map_err(|error| error.to_string())
}

#[test]
fn encodings_line_ends_and_wrappers_change_nothing() {
    let clean = parse(POLICY).unwrap();
    let utf16 =
        |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{POLICY}").encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let variants = [
        format!("\u{feff}{POLICY}").into_bytes(),
        POLICY.replace('\n', "\r\n").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("---\n# nothing\n---\n{POLICY}...\n---\n").into_bytes(),
        format!("{:#}", clean[0]).replace("  ", "\t").into_bytes(),
        json!({"apiVersion": "v1", "kind": "List", "items": clean}).to_string().into_bytes(),
    ];
    for (i, variant) in variants.iter().enumerate() {
        assert_eq!(parse(variant).as_ref(), Ok(&clean), "variant {i}");
    }
    assert_eq!(parse(format!("{0}\n{0:#}", clean[0])).unwrap(), [clean[0].clone(), clean[0].clone()]);
    assert_eq!(parse(r#"{"a": "\ud83d\ude00\/"}"#).unwrap(), [json!({"a": "😀/"})]);
}

#[test]
fn scalars_have_the_types_that_kubectl_gives_them() {
    let text = "v: [0644, 0o644, 089, 1_000, 0x1F, -7, 1.0, 1.5e3, .5, yes, Off, ~, 2026-01-01, 12:30, 1.2.3, '1', !!str 2, \
                9007199254740993, e3]\non: 1";
    let values = json!([
        420,
        420,
        89,
        1000,
        31,
        -7,
        1,
        1500,
        0.5,
        true,
        false,
        null,
        "2026-01-01",
        "12:30",
        "1.2.3",
        "1",
        "2",
        9007199254740993u64,
        "e3"
    ]);
    assert_eq!(parse(text).unwrap(), [json!({"v": values, "true": 1})]);
}

#[test]
fn anchors_and_merge_keys_are_expanded() {
    let expected = json!({"base": {"a": 1, "b": 2}, "copy": {"a": 1, "b": 3}});
    assert_eq!(parse("base: &x {a: 1, b: 2}\ncopy: {<<: *x, b: 3}").unwrap(), [expected]);
}

#[test]
fn broken_text_is_refused_with_its_line() {
    let bomb =
        (0..30).fold("a0: &a0 [x]\n".to_owned(), |text, i| text + &format!("a{}: &a{0} [*a{i}, *a{i}]\n", i + 1));
    for (text, expected) in [
        (b"a: 1\nb: [1,\nc: }".to_vec(), "f.yaml:"),
        (b"a: 1\na: 2".to_vec(), "f.yaml:2: the key \"a\" is given twice"),
        (b"a: 1\nb: \xff".to_vec(), "f.yaml:2: the text is not UTF-8"),
        (b"a: 1\n\0\nb: 2".to_vec(), "f.yaml:2: the text is not UTF-8"),
        (b"a: 1\n---\njust words".to_vec(), "f.yaml:3: expected a Kubernetes object"),
        (b"a: {{ .Values.a }}".to_vec(), "f.yaml:1: a key must be a string"),
        (format!("a: {}{}", "[".repeat(220), "]".repeat(220)).into_bytes(), "nested more than 200"),
        (bomb.into_bytes(), "aliases expand to more than"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}

#[test]
fn a_mistake_in_a_policy_names_its_line_and_field() {
    for (right, wrong, expected) in [
        ("  validations", "  validation", "f.yaml:12: AdmissionPolicy \"example\": spec.validation: unknown field"),
        ("message:", "mesage:", "f.yaml:16: AdmissionPolicy \"example\": spec.validations[0].mesage: unknown field"),
        (
            "[CREATE]",
            "[create]",
            "f.yaml:10: AdmissionPolicy \"example\": spec.matchConstraints.resourceRules[0].operations[0]: unknown variant",
        ),
        (
            "[pods]",
            "[]",
            "f.yaml:11: AdmissionPolicy \"example\": spec.matchConstraints.resourceRules[0].resources: must not be empty",
        ),
        (
            "  name: example",
            "  name: example\n  lables: {}",
            "f.yaml:5: AdmissionPolicy \"example\": metadata.lables: unknown field",
        ),
        ("name: example", "name: Example", "f.yaml:4: "),
        (
            "kind: AdmissionPolicy",
            "kind: AdmisionPolicy",
            "f.yaml:2: AdmisionPolicy \"example\": kind: unknown in tollgate.dev",
        ),
        (
            "tollgate.dev/v1",
            "tolgate.dev/v1",
            "f.yaml:1: AdmissionPolicy \"example\": apiVersion: must be tollgate.dev/v1",
        ),
        ("tollgate.dev/v1\nkind: AdmissionPolicy", "kyverno.io/v1\nkind: ClusterPolicy", "unknown field"),
        ("kind: AdmissionPolicy\n", "", "f.yaml:1: kind: is missing"),
        (
            "spec:",
            "spec:\n  timeout: '5'",
            "f.yaml:6: AdmissionPolicy \"example\": spec.timeout: \"5\" is not a positive duration",
        ),
        ("spec:", "spec:\n  validationActions: [Deny, Warn]", "must not have both Deny and Warn"),
        ("spec:", "spec:\n  validationActions: []", "must have at least one of"),
    ] {
        let error = load(&POLICY.replace(right, wrong)).unwrap_err();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}

#[test]
fn a_mistake_in_overrides_or_in_a_uniqueness_policy_names_its_field() {
    let quota = |overrides: Value| {
        (
            "ClusterQuota",
            json!({"hard": {"pods": 1}, "partitionBy": "namespaceObject.metadata.name", "overrides": overrides}),
        )
    };
    let unique = |field: &str, value: Value| {
        let mut spec = json!({"resources": ["services"], "keys": "['a']"});
        spec[field] = value;
        ("UniquenessPolicy", spec)
    };
    let one = json!({"partitions": ["a"], "hard": {"pods": 2}});
    for ((kind, spec), expected) in [
        (("ClusterQuota", json!({"hard": {"pods": 1}, "overrides": [one]})), "spec.overrides: names partitions"),
        (quota(json!([one, one])), "spec.overrides[1].partitions: names \"a\" for the second time"),
        (quota(json!([{"partitions": [], "hard": {"pods": 2}}])), "spec.overrides[0].partitions: is empty"),
        (quota(json!([{"partitions": ["a"], "hard": {"cpu": 2}}])), "spec.overrides[0].hard.cpu: is not in spec.hard"),
        (quota(json!([{"partitions": ["a"], "hard": {"pods": null}}])), "spec.overrides[0].hard.pods: has no value"),
        (quota(json!([{"partitions": ["a"], "hard": {"pods": -1}}])), "spec.overrides[0].hard.pods: is negative"),
        (unique("resources", json!([])), "spec.resources: must have 1 to 32"),
        (unique("resources", json!(["Service"])), "spec.resources[0]: must be a plural in lower case"),
        (unique("message", json!(" ")), "spec.message: must have 1 to 1024 bytes"),
        (unique("key", json!("[]")), "unknown field `key`"),
    ] {
        let document = json!({"apiVersion": "tollgate.dev/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        let error = load(&document.to_string()).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_repeated_document_must_be_the_same() {
    assert_eq!(load(&format!("{POLICY}---\n{POLICY}")).unwrap().policies.len(), 1);
    let error = load(&format!("{POLICY}---\n{}", POLICY.replace("1 <", "3 <"))).unwrap_err();
    assert!(
        error.starts_with("f.yaml:21: ") && error.ends_with("is also defined, differently, at f.yaml:1"),
        "{error}"
    );
}

#[test]
fn a_policy_or_binding_that_stands_alone_is_warned_of() {
    let policy = POLICY.replace("tollgate.dev", "admissionregistration.k8s.io").replace("kind: ", "kind: Validating");
    let binding = "apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingAdmissionPolicyBinding\n\
                   metadata: {name: b}\nspec: {policyName: exmaple, validationActions: [Deny]}";
    let warnings = load(&format!("{policy}status: {{}}\n---\n{binding}")).unwrap().warnings;
    assert!(warnings[0].message.contains("there is no ValidatingAdmissionPolicy \"exmaple\""), "{warnings:?}");
    assert!(warnings[1].message.contains("\"example\" has no binding"), "{warnings:?}");
}

#[test]
fn a_configmap_mount_is_read_once_and_its_swap_is_noticed() {
    let dir = tempfile::tempdir().unwrap();
    let (at, paths) = (|name: &str| dir.path().join(name), [dir.path().to_owned()]);
    for version in ["..one", "..two"] {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("p.yaml"), POLICY.replace("example", &version[2..])).unwrap();
    }
    symlink("..one", at("..data")).unwrap();
    symlink("..data/p.yaml", at("p.yaml")).unwrap();
    symlink(".", at("loop")).unwrap();
    fs::write(at("README.md"), "not: [yaml").unwrap();
    let names = || files::read(&paths).unwrap().iter().map(|document| document.name().to_owned()).collect::<Vec<_>>();
    let before = files::stamps(&paths);
    assert_eq!((names(), files::stamps(&paths)), (vec!["one".into()], before.clone()));

    symlink("..two", at("..next")).unwrap();
    fs::rename(at("..next"), at("..data")).unwrap();
    assert_ne!(files::stamps(&paths), before);
    assert_eq!(names(), ["two"]);
    assert!(files::read(&[at("absent")]).unwrap_err().to_string().contains("absent: No such file"));
}
