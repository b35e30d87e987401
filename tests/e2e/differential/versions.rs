//! Rules that name one version of a resource that has several.

use serde_json::json;
use tollgate_rig::fixtures::*;

use super::{Twins, case, for_case};
use crate::{assert_contains, site};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn another_version_is_judged_as_natively_or_refused_by_name() {
    let widgets =
        |version: &str| with(rule("example.com", &["CREATE"], &["widgets"]), json!({"apiVersions": [version]}));
    let deny = |constraints| json!({"validations": [{"expression": "false"}], "matchConstraints": constraints});
    let (any, none) = (json!({"resourceRules": [widgets("*")]}), json!({}));
    let cases = [
        (deny(json!({"resourceRules": [widgets("v9")]})), none.clone(), 201),
        (deny(json!({"resourceRules": [widgets("v2")], "matchPolicy": "Exact"})), none.clone(), 201),
        (deny(with(any.clone(), json!({"excludeResourceRules": [widgets("v2")]}))), none.clone(), 201),
        (deny(with(any.clone(), json!({"excludeResourceRules": [widgets("v9")]}))), none.clone(), 422),
        (deny(any.clone()), json!({"matchResources": {"resourceRules": [widgets("v2")]}}), 422),
        (deny(any), json!({"matchResources": {"resourceRules": [widgets("v9")]}}), 201),
    ];
    let mut policies: Vec<_> = cases
        .iter()
        .enumerate()
        .map(|(i, (spec, binding, _))| case(&format!("v{i}"), spec.clone(), binding.clone()))
        .collect();
    policies.push(case("converted", deny(json!({"resourceRules": [widgets("v2")]})), none));
    let (twins, _) =
        Twins::start_as(true, &[definition("Widget", &["v1", "v2"], json!({"type": "object"}))], &policies).await;
    let widget = |name: &str| for_case(name, custom("Widget", "w", json!({})));
    twins.assert_agree(cases.iter().enumerate().map(|(i, case)| (widget(&format!("v{i}")), case.2))).await;
    assert_contains(
        twins.gated.dry_run(&widget("converted")).await.text(),
        "widgets in example.com/v1, which the rules do not name",
    );

    let site = site(policies.as_flattened());
    let unattached = site.start("serve", &[]).await;
    for name in ["v0", "v2", "v3", "v4", "v5"] {
        assert_contains(
            denial(&unattached.validate(&create(&widget(name))).await),
            "give the CustomResourceDefinition",
        );
    }
}
