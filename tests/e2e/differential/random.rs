//! Random expressions on random objects: their values and errors on a real kube-apiserver, and here.
//!
//! The policies go straight to etcd, since 1.34 runs its newest functions only in policies that are already stored. Each
//! expression is a variable, so that one which does not compile spares the others of its policy.

use serde_json::{Value, json};
use tollgate_cel::{Environment, Expect, Frame};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Client, Cluster, eventually, short_or_full};
use tollgate_value::{Arena, Limits, json as values};

use super::generator::Generator;

const PER_POLICY: usize = 50;
const UNPRINTABLE: &str = "unprintable";

#[derive(Debug, PartialEq)]
enum Run {
    Gave(String),
    Failed(String),
    Refused(String),
}

fn shown(variable: &str) -> String {
    format!("strings.quote('%s %s'.format([type({variable}), dyn({variable})]))")
}

fn documents(name: &str, expressions: &[(String, Value)]) -> [Value; 2] {
    let variables = expressions
        .iter()
        .enumerate()
        .map(|(i, (expression, _))| json!({"name": format!("v{i}"), "expression": expression}));
    let validations = (0..expressions.len()).map(|i| {
        let (is_its_turn, variable) = (format!("object.metadata.name == 'e{i}'"), format!("variables.v{i}"));
        json!({"expression": format!("!({is_its_turn}) || [{variable}].size() == 0"), "message": UNPRINTABLE,
            "messageExpression": format!("{is_its_turn} ? {} : ''", shown(&variable))})
    });
    let spec = json!({"variables": variables.collect::<Value>(), "validations": validations.collect::<Value>(),
        "matchConstraints": {"resourceRules": [rule("example.com", &["CREATE"], &["*"])]}});
    super::case(name, spec, json!({})).map(|document| with(document, json!({"metadata": {"uid": name}})))
}

async fn natively(client: &mut Client, object: &Value) -> Option<Run> {
    let reply =
        Cluster::send_on(client, "POST", &format!("{}?dryRun=All", Cluster::collection(object)), object).await.json();
    let message = reply["message"].as_str()?.split_once(" denied request: ")?.1;
    Some(match (message.split_once("\" fails to compile: "), message.split_once("\" fails to evaluate: ")) {
        (Some((_, cause)), _) => Run::Refused(cause.to_owned()),
        (_, Some((_, cause))) => Run::Failed(cause.to_owned()),
        _ if message.contains("running out of cost budget") => Run::Failed(message.to_owned()),
        _ => Run::Gave(message.to_owned()),
    })
}

fn here(expression: &str, object: &Value) -> Run {
    let mut environment = Environment::new(&["object", "request", "oldObject"]);
    if let Err(error) = environment.add_variable("v", expression) {
        return Run::Refused(error.message);
    }
    let [value, text] =
        ["variables.v", &shown("variables.v")].map(|source| environment.compile(source, Expect::Any).unwrap());
    let request = json!({"operation": "CREATE", "userInfo": {"groups": ["system:masters", "system:authenticated"]}});
    let (arena, texts) = (Arena::new(), [object, &request].map(Value::to_string));
    let inputs = texts.each_ref().map(|text| values::parse(&arena, text).unwrap());
    let mut frame = Frame::new(&environment, &arena, &inputs, Limits::default());
    match frame.eval(&value) {
        Ok(_) => Run::Gave(frame.eval(&text).map_or(UNPRINTABLE, |text| text.as_str().unwrap()).to_owned()),
        Err(error) => Run::Failed(error.to_string().replace("composited variable \"v\" fails to evaluate: ", "")),
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn random_expressions_have_the_same_values_and_fail_alike() {
    let setting = |name, default: usize| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (mut generator, wanted) = (
        Generator::new(setting("TOLLGATE_SEED", 1) as u64),
        setting("TOLLGATE_EXPRESSIONS", short_or_full(600, 20_000)),
    );
    let cluster = Cluster::start().await;
    cluster
        .define(&definition("Sample", &["v1"], json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})))
        .await;
    let (mut client, mut round) = (cluster.client().await, 0);
    // Those that kube-apiserver refuses do not count.
    let (mut gave, mut failed, mut refused, mut wrong, mut reworded) = (0, 0, [0, 0], Vec::new(), Vec::new());
    while gave + failed < wanted {
        let batches: Vec<(_, Vec<_>)> = (0..(wanted - gave - failed).div_ceil(PER_POLICY).min(40))
            .map(|i| (format!("p{round}-{i}"), (0..PER_POLICY).map(|_| generator.next()).collect()))
            .collect();
        let stored: Vec<_> = batches.iter().flat_map(|(name, expressions)| documents(name, expressions)).collect();
        for document in &stored {
            cluster.store(document).await;
        }
        for (name, expressions) in &batches {
            for (i, (expression, spec)) in expressions.iter().enumerate() {
                let (object, mut native) =
                    (super::for_case(name, custom("Sample", &format!("e{i}"), spec.clone())), None);
                eventually("the policy is in force", async || {
                    native = natively(&mut client, &object).await;
                    native.is_some()
                })
                .await;
                let (native, ours) = (native.unwrap(), here(expression, &object));
                let report = format!("{expression}\n   native: {native:?}\n     here: {ours:?}\n       on: {spec}");
                match (&native, &ours) {
                    (Run::Refused(_), _) => refused[usize::from(matches!(ours, Run::Refused(_)))] += 1,
                    (Run::Failed(_), Run::Failed(_)) => {
                        failed += 1;
                        reworded.extend((native != ours).then_some(report));
                    }
                    _ => {
                        gave += 1;
                        wrong.extend((native != ours).then_some(report));
                    }
                }
            }
        }
        for document in &stored {
            cluster.send("DELETE", &Cluster::location(document), &Value::Null).await;
        }
        round += 1;
    }
    println!(
        "{}\n{gave} values and {failed} errors, of which {} are worded differently",
        reworded.join("\n"),
        reworded.len()
    );
    println!("Of the others, which kube-apiserver refuses, {} are refused here and {} are not", refused[1], refused[0]);
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong.join("\n"));
    assert!(gave > failed && reworded.len() * 12 < failed);
}
