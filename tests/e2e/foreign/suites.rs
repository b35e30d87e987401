//! gator's and Kyverno's suites.

use crate::site;
use crate::tools::{ROOT, Run, run, save};

/// Runs the suites of a folder of `policies`, with a text in them replaced.
fn test(folder: &str, from: &str, to: &str) -> Run {
    let (site, root) = (site(&[]), format!("{ROOT}/tests/e2e/foreign/policies/{folder}"));
    let mut replaced = 0;
    for path in tollgate_policy::files::find_with_suites(&[root.clone().into()]).unwrap() {
        let text = std::fs::read_to_string(&path).unwrap();
        replaced += text.matches(from).count();
        save(&site, &format!("suites/{}", path.strip_prefix(&root).unwrap().display()), text.replace(from, to));
    }
    assert!(replaced > 0, "{from}");
    run(&site, "test suites")
}

#[test]
fn a_gator_suite_passes_and_each_wrong_assertion_fails() {
    test("gatekeeper", "", "").gives(0, &["5 cases: 4 passed, 1 skipped"]);
    for (from, to, code, said) in [
        ("violations: 1,", "violations: 2,", 1, "there are 1 violations that match"),
        ("violations: no", "violations: yes", 1, "there are 0 violations, not some"),
        ("message: ^old has", "message: ^new has", 1, "that match \"^new has\""),
        ("inventory: [objects/old.yaml]", "inventory: []", 1, "there are 0 violations"),
        ("prefix: 7", "prefix: a", 1, "the constraint is valid"),
        ("violations: no", "violations: never", 2, "must be yes, no or a number"),
        ("assertions: [{violations: no}]", "assertions: []", 2, "needs an object and assertions"),
        ("objects/hub.yaml", "objects/gone.yaml", 2, "gone.yaml"),
        ("name != input.review.name", "numbers.range(1, 1e9)", 1, "could not judge"),
        (
            "sprintf(\"%v has this selector\", [name])",
            "sprintf(\"%v\", [numbers.range(1, 60)[_]])",
            2,
            "50 violations at most",
        ),
        ("parameters: {prefix: 7}", "match: {source: Elsewhere}", 0, "4 passed"),
        ("kind: Suite", "kind: Suite\nskip: true", 2, "there is no document"),
    ] {
        test("gatekeeper", from, to).gives(code, &[said]);
    }
}

#[test]
fn a_kyverno_test_passes_and_each_wrong_result_fails() {
    test("kyverno", "", "").gives(0, &["6 cases: 6 passed"]);
    for (from, to, code, said) in [
        ("result: fail", "result: pass", 1, "the result is fail, not pass"),
        ("result: skip", "result: fail", 1, "the result is skip, not fail"),
        ("team: shop}} # Patched.", "team: blog}}", 1, "differs at /metadata/labels/team"),
        ("registries: registry.example.com", "registries: other.example.com", 1, "the result is fail, not pass"),
        ("policy: listed-registries", "policy: listed", 2, "no such policy"),
        ("resources: [shop/own]", "resources: [own, gone], failOnMissingResources: true", 1, "not among the suite's"),
        ("resources: [shop/own]", "resourceSpecs: [{kind: Pod, name: own}]", 0, "6 cases: 6 passed"),
        ("patchedResources:", "generatedResource:", 2, "the rule generates nothing"),
        ("result: pass, patchedResources: patched", "result: fail, patchedResources: patched", 1, "pass, not fail"),
        ("result: pass, patchedResources: patched", "result: fail, patchedResources: resources", 0, "6 passed"),
        ("result: pass, patchedResources: patched", "result: fail, patchedResources: values", 0, "1 skipped"),
        ("result: skip", "result: skip, isMUtatingPolicy: true", 0, "6 passed"),
        ("cli.kyverno.io/v1alpha1", "kyverno.io/v1", 0, "6 passed"),
        ("resources: [hub]", "resources: [gone]", 2, "none of these"),
        ("image(c.image).registry()", "image.GetMetadata(c.image).registry", 1, "the suite has no answer"),
    ] {
        test("kyverno", from, to).gives(code, &[said]);
    }
}
