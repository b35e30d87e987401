//! The language through its public interface.
#![allow(clippy::unwrap_used)]

use std::sync::atomic::AtomicBool;
use std::time::Instant;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tollgate_cel::{CompileError, Environment, Expect, Frame};
use tollgate_value::{Arena, Document, Halt, Limits, Value, json};

#[derive(Debug, PartialEq)]
enum Run {
    Gave(bool),
    Error(String),
    Halted(Halt),
    Refused(CompileError),
}

fn run_with(object: &str, variables: &[(&str, &str)], source: &str, limits: Limits<'_>) -> Run {
    let mut environment = Environment::new(&["object", "oldObject"]);
    let declared = variables.iter().try_for_each(|(name, source)| environment.add_variable(name, source).map(drop));
    let program = match declared.and_then(|()| environment.compile(source, Expect::Bool)) {
        Ok(program) => program,
        Err(error) => return Run::Refused(error),
    };
    let arena = Arena::new();
    match Frame::new(&environment, &arena, &[json::parse(&arena, object).unwrap()], limits).test(&program) {
        Ok(result) => Run::Gave(result),
        Err(error) => error.halt().map_or_else(|| Run::Error(error.to_string()), Run::Halted),
    }
}

fn run(source: &str) -> Run {
    run_with(include_str!("pod.json"), &[], source, Limits::default())
}

#[test]
fn every_listed_expression_has_its_listed_result() {
    let lines = include_str!("expressions.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let wrong: Vec<_> = lines
        .filter_map(|line| match (line.strip_prefix("error: "), line.strip_prefix("refused: ")) {
            (Some(source), _) => Some((line, run(source))).filter(|(_, run)| !matches!(run, Run::Error(_))),
            (_, Some(source)) => Some((line, run(source))).filter(|(_, run)| !matches!(run, Run::Refused(_))),
            _ => Some((line, run(line))).filter(|(_, run)| *run != Run::Gave(true)),
        })
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_newest_list_functions_work() {
    for source in [
        "[3, 1, 2].sort() == [1, 2, 3] && [1, 2].reverse() == [2, 1] && [1, 2, 1].distinct() == [1, 2]",
        "[[1], [2, 3]].flatten() == [1, 2, 3] && [[[1]]].flatten(2) == [1] && [1, 2, 3].slice(1, 3) == [2, 3]",
        "lists.range(3) == [0, 1, 2] && object.spec.containers.sortBy(c, c.name)[0].name == 'logs'",
        "jsonpatch.escapeKey('a/b~c~1') == 'a~1b~0c~01'",
    ] {
        assert_eq!(run(source), Run::Gave(true), "{source}");
    }
    assert!(matches!(run("[1].slice(1, 2) == []"), Run::Error(_)));
    assert!(matches!(run("[dyn(1), dyn('a')].sort() == []"), Run::Error(_)));
}

#[test]
fn a_compile_error_points_at_its_place() {
    let Run::Refused(error) = run("'é' == 'é' &&\n  'é' == nothing") else { panic!("it compiled") };
    let expected =
        "ERROR: <input>:2:10: undeclared reference to 'nothing' (in container '')\n |   'é' == nothing\n | .........^";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn variables_are_lazy_and_see_only_earlier_ones() {
    let variables =
        [("broken", "object.missing"), ("items", "[1, 2].map(n, n * 2)"), ("total", "variables.items.sum()")];
    let run = |source| run_with("{}", &variables, source, Limits::default());
    assert_eq!(run("[7, 8].all(n, variables.total == 6 && n > 6)"), Run::Gave(true));
    let message = "composited variable \"broken\" fails to evaluate: no such key: missing";
    assert_eq!(run("has(variables.broken)"), Run::Error(message.into()));
    let forward = run_with("{}", &[("a", "variables.b"), ("b", "1")], "true", Limits::default());
    assert!(matches!(forward, Run::Refused(error) if error.message == "undefined field 'b'"));
}

#[test]
fn runaway_expressions_are_stopped_and_cannot_be_absorbed() {
    let loops = "[lists.range(200)].all(l, l.all(a, l.all(b, l.all(c, true)))) || true";
    assert_eq!(run(loops), Run::Halted(Halt::Cost));
    let doubling = (0..40).fold("[object.kind]".to_owned(), |list, _| format!("{list}.map(s, s + s)"));
    assert_eq!(run(&format!("{doubling}.size() == 1 || true")), Run::Halted(Halt::Memory));

    let stopped = |limits| run_with("{}", &[], loops, limits);
    assert_eq!(stopped(Limits { deadline: Some(Instant::now()), cancelled: None }), Run::Halted(Halt::Deadline));
    assert_eq!(
        stopped(Limits { deadline: None, cancelled: Some(&AtomicBool::new(true)) }),
        Run::Halted(Halt::Cancelled)
    );
}

#[test]
fn comparing_a_value_that_shares_its_parts_minds_the_deadline() {
    let shared = (0..60).fold("[object]".to_owned(), |list, _| format!("{list}.map(v, [v, v])"));
    let limits = Limits { deadline: Some(Instant::now()), cancelled: None };
    assert_eq!(run_with("{}", &[], &format!("{shared} == {shared}"), limits), Run::Halted(Halt::Deadline));
}

#[test]
fn a_value_that_loops_nested_too_deep_stops_the_evaluation() {
    let wrap = |inner: &str| format!("{}{inner}{}", "[".repeat(20), "]".repeat(20));
    let names: Vec<_> = (0..5).map(|i| format!("v{i}")).collect();
    let sources: Vec<_> = (0..5)
        .map(|i| {
            let inner = if i == 0 { "[object]".to_owned() } else { format!("variables.v{}", i - 1) };
            (0..20).fold(inner, |list, _| format!("{list}.map(v, {})", wrap("v")))
        })
        .collect();
    let variables: Vec<_> = names.iter().zip(&sources).map(|(name, source)| (name.as_str(), source.as_str())).collect();
    for source in
        ["variables.v4 == variables.v4", "variables.v4.flatten(9999) == []", "'%s'.format([variables.v4]) == ''"]
    {
        let run = tollgate_value::with_parser_stack(|| run_with("{}", &variables, source, Limits::default()));
        assert_eq!(run, Run::Halted(Halt::Memory), "{source}");
    }
}

#[test]
fn a_slow_search_minds_the_deadline_and_a_long_text_is_searched_whole() {
    let noise: String =
        (0u32..100_000).map(|i| if (i.wrapping_mul(i) >> 7).count_ones() % 2 == 0 { 'a' } else { 'b' }).collect();
    let object = json!({"text": noise + "-x1-x22"}).to_string();
    let limits = Limits { deadline: Some(Instant::now() + std::time::Duration::from_millis(100)), cancelled: None };
    assert_eq!(
        run_with(&object, &[], "object.text.matches('[ab]*a[ab]{900}[^ab]x3')", limits),
        Run::Halted(Halt::Deadline)
    );
    let source = r"object.text.findAll('-x\\d+') == ['-x1', '-x22'] && object.text.matches('x22$') && 'é1'.matches(r'^[\pL\pN]{1,253}$')";
    assert_eq!(run_with(&object, &[], source, Limits::default()), Run::Gave(true));
}

#[test]
fn deep_or_long_sources_are_refused_without_a_crash() {
    for source in [
        format!("{}true{}", "(".repeat(5000), ")".repeat(5000)),
        format!("object{} == 1", ".a".repeat(20_000)),
        format!("1{} == 1", " + object".repeat(5000)),
        format!("'{}' == ''", "x".repeat(100_001)),
    ] {
        assert!(matches!(run(&source), Run::Refused(_)), "{source:.20}");
    }
    assert_eq!(run(&vec!["object.kind == 'Pod'"; 2000].join(" && ")), Run::Gave(true));
}

#[test]
fn numbers_keep_their_type_and_their_digits() {
    let object = r#"{"big": 9007199254740993, "whole": 2.0, "huge": 18446744073709551615}"#;
    let source = "object.big - 1 == 9007199254740992 && type(object.whole) == double && type(object.huge) == double";
    assert_eq!(run_with(object, &[], source, Limits::default()), Run::Gave(true));
}

#[test]
fn large_maps_are_searched_correctly() {
    let object: serde_json::Map<_, _> =
        (0..500).map(|i| (format!("k{}", i * 7919 % 1000), json!(i * 7919 % 1000))).collect();
    let source =
        "object.all(k, 'k' + string(object[k]) == k) && !('k' in object) && !has(object.zz) && object.size() == 500";
    assert_eq!(run_with(&json!(object).to_string(), &[], source, Limits::default()), Run::Gave(true));
}

fn any_json() -> impl Strategy<Value = serde_json::Value> {
    let leaf = prop_oneof![
        Just(json!(null)),
        any::<bool>().prop_map(Into::into),
        any::<i64>().prop_map(Into::into),
        any::<i32>().prop_map(|n| json!(f64::from(n) + 0.3)),
        ".{0,8}".prop_map(Into::into),
    ];
    leaf.prop_recursive(3, 200, 40, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Into::into),
            prop::collection::btree_map(".{0,3}", inner, 0..40).prop_map(|map| json!(map)),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn json_survives_parsing_copying_and_writing(original in any_json()) {
        let (arena, text) = (Arena::new(), original.to_string());
        let write = |value: Value<'_>| json::write(value, &mut (1 << 30)).unwrap();
        prop_assert_eq!(&write(json::parse(&arena, &text).unwrap()), &original);
        prop_assert_eq!(&write(Document::from_json(&original).value()), &original);
    }
}

#[test]
fn every_small_change_to_a_text_is_read_as_serde_reads_it() {
    let original = r#" {"k:{\"a\":1}":[0,-0,-1.5e+3,9223372036854775808,true,null],"a rather long name":{},"é":"\\\n\ud83d\ude00"} "#;
    let pieces =
        ["", "\"", "\\", "{", "}", "[", "]", ",", ":", "0", "-", ".", "e", "u", " ", "\n", "\x0b", "\0", "é", "e999"];
    let places: Vec<_> = original.char_indices().map(|(at, c)| (at, at + c.len_utf8())).collect();
    let changed = places.iter().flat_map(|(start, end)| {
        let kept = pieces.iter().flat_map(move |piece| [start, end].map(|rest| (piece, rest)));
        kept.map(move |(piece, rest)| [&original[..*start], piece, &original[*rest..]].concat())
    });
    let (arena, mut valid) = (Arena::new(), 0);
    let written = |value| json::write(value, &mut (1 << 30)).unwrap();
    for text in changed.chain(places.iter().map(|(start, _)| original[..*start].to_owned())) {
        let theirs = serde_json::from_str(&text).ok().map(|it| written(json::borrow(&arena, arena.alloc(it))));
        assert_eq!(json::parse(&arena, arena.alloc_str(&text)).ok().map(written), theirs, "{text}");
        let is_well_formed = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        assert_eq!(tollgate_value::scan::explain(&text).is_none(), is_well_formed, "{text}");
        valid += usize::from(theirs.is_some());
    }
    assert!(valid > 1_000, "{valid}");
    for (depth, is_read) in [(500, true), (501, false)] {
        let text = format!("{}{{}}{}", "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert_eq!([json::parse(&arena, &text).is_ok(), tollgate_value::scan::explain(&text).is_none()], [is_read; 2]);
    }
}

#[test]
fn a_search_in_a_few_texts_gives_what_a_loop_would() {
    for object in [r#"{"kind": "Job"}"#, r#"{"kind": "Pod"}"#, r#"{"kind": 1}"#, r#"{"kind": null}"#, "{}", "1"] {
        let run = |source| run_with(object, &[("kinds", "['Job', 'CronJob']")], source, Limits::default());
        assert_eq!(run("['Job', 'CronJob'].all(k, object.kind != k)"), run("variables.kinds.all(k, object.kind != k)"));
        assert_eq!(run("object.kind in ['Job', 'CronJob']"), run("object.kind in variables.kinds"));
    }
}
