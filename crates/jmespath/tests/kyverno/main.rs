//! Holds our results to those of `kyverno jp query`, and our limits to what the manual says.
#![allow(clippy::unwrap_used)]

mod calls;
mod dialect;
mod grammar;
mod judge;
mod limits;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use self::judge::{Answer, ask_kyverno, ask_tollgate};

/// Errors that contain one of these are worded by tollgate.
const OWN_WORDS: [&str; 6] = [
    "invalid JSON",
    "yaml: ",
    "parse \"",
    "Could not ",
    "error parsing regexp",
    "JMESPath function 'round': 2 argument",
];

/// Kyverno reads on after a malformed index, or after a call of something that is no name. It may then fail in any way.
const READ_ON: [&str; 4] = ["Expected tRbracket", "Expected tColon or tNumber", "is not an integer", "token: tLparen"];

/// `TOLLGATE_SEED` picks another seed.
fn random() -> Rng {
    Rng::with_seed(std::env::var("TOLLGATE_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// Gives how many inputs to generate.
fn scale(count: usize) -> usize {
    if std::env::var_os("TOLLGATE_TEST_FULL").is_some() { 15 * count } else { count }
}

/// Picks one of the choices, which have ` ; ` between them.
fn pick<'c>(random: &mut Rng, choices: &'c str) -> &'c str {
    random.choice(Vec::from_iter(choices.split(" ; "))).unwrap()
}

/// Gives a query that succeeds in Kyverno and shows how `query` failed, with the result that it must have. `[]` reads any
/// error as null, and the list inside it reads only a missing key as null.
fn probe(query: &str, why: &str) -> (String, Answer) {
    let expected = if why.starts_with("Unknown key") { json!([]) } else { Json::Null };
    (format!("[({query}).not_null('found')][]"), Answer::Value(expected))
}

/// Compares every result, and how every query fails. Since each error costs a start of `kyverno`, only `worded` of them
/// are compared by their text. Those are also the only syntax errors that are compared.
fn compare(input: &Json, queries: impl Iterator<Item = String>, mut worded: usize) {
    let (input, mut asked, mut expected, mut left_out) = (input.to_string(), Vec::new(), Vec::new(), 0);
    let mut seen = std::collections::HashSet::new();
    for query in queries.filter(|query| seen.insert(query.clone())) {
        let (query, answer) = match ask_tollgate(&input, &query) {
            Answer::Failed(why) if why.starts_with("tollgate cannot") => {
                left_out += 1;
                continue;
            }
            answer @ Answer::Value(_) => (query, answer),
            answer if worded > 0 => {
                worded -= 1;
                (query, answer)
            }
            Answer::Failed(why) => probe(&query, &why),
            _ => {
                left_out += 1;
                continue;
            }
        };
        asked.push(query);
        expected.push(answer);
    }
    let is_same = |ours: &Answer, theirs: &Answer| match (ours, theirs) {
        (Answer::Refused(why) | Answer::Failed(why), _) if OWN_WORDS.iter().any(|it| why.contains(it)) => {
            ours.is_like(theirs)
        }
        (Answer::Refused(why), _) if READ_ON.iter().any(|it| why.contains(it)) => true,
        _ => ours == theirs,
    };
    let (crashes, answers): (Vec<_>, Vec<_>) =
        asked.iter().zip(expected).zip(ask_kyverno(&input, &asked)).partition(|(_, theirs)| *theirs == Answer::Crashed);
    println!("{} queries were compared, {left_out} left out, and {} crashed Kyverno", answers.len(), crashes.len());
    let differences = Vec::from_iter(
        answers
            .iter()
            .filter(|((_, ours), theirs)| !is_same(ours, theirs))
            .map(|((query, ours), theirs)| format!("{query}\n  ours:    {ours:?}\n  Kyverno: {theirs:?}")),
    );
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
}
