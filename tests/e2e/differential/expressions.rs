//! The listed expressions.

use serde_json::{Value, json};
use tollgate_rig::Reply;

use super::{Twins, case, for_case};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn expressions_have_the_same_results() {
    let lines = include_str!("../../../crates/cel/tests/expressions.txt").lines();
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let policy = |(i, line): (usize, &&str)| {
        let expression = line.trim_start_matches("error: ").trim_start_matches("refused: ");
        case(&format!("e{i}"), json!({"validations": [{"expression": expression, "message": "false"}]}), json!({}))
    };
    let (twins, refused) = Twins::start(&[], &lines.iter().enumerate().map(policy).collect::<Vec<_>>()).await;
    let pod: Value = serde_json::from_str(include_str!("../../../crates/cel/tests/pod.json")).unwrap();
    let mut wrong = Vec::new();
    for (i, line) in lines.iter().enumerate() {
        let (native, gated) = twins.dry_run(&for_case(&format!("e{i}"), pod.clone())).await;
        let result = |reply: &Reply| match reply.status {
            201 => "",
            _ if reply.text().contains("resulted in error") => "error: ",
            _ if reply.text().contains("compilation error") => "refused: ",
            _ => "false",
        };
        let results = [if refused.contains(&i) { "refused: " } else { result(&native) }, result(&gated)];
        let listed = ["error: ", "refused: "].into_iter().find(|mark| line.starts_with(mark)).unwrap_or_default();
        // The kube-apiserver of these tests is older than `includes`.
        let natively = if line.contains(".includes(") { "refused: " } else { listed };
        if results != [natively, listed] {
            wrong.push(format!(
                "{line}\n  native and gated: {results:?} {:.400}",
                native.json()["message"].as_str().unwrap_or_default()
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
