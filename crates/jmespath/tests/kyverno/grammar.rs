//! Generated expressions that cover the grammar, on generated inputs.
//!
//! Go visits an object in a random order, so no expression here depends on the order of its fields.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::{compare, pick, random, scale};

const NAMES: &str = "a ; b ; c ; d";
const LEAVES: &str = r#"a ; b ; c ; d ; a ; b ; z ; @ ; "a" ; "\u0062" ; 'x' ; '' ; 'it\'s' ; '\\x' ; `1` ; `2.5` ; `null` ; `true` ; `[]` ; `{}` ; `[1,[2],null]` ; `{"a":"\`"}`"#;
/// Each `E` becomes an expression, each `N` a name and each `I` an integer.
const FORMS: &str = "E.N ; E.N ; N.N.N ; E[I] ; [I] ; E[I:I] ; E[I:] ; E[:I:I] ; E[::I].N ; [I::I] ; E[*] ; E[*].N ; [*].N[I] ; E[] ; \
    E[].N ; [][] ; E[?E] ; E[?E].N ; [?E][I] ; E[?N == E] ; E[*].[E, E] ; E[].{a: E} ; E.[E] ; E.{a: E, \"b\": E} ; [E, E] ; \
    {a: E, a: E} ; {a: E b: E} ; (E) ; (E).N ; !E ; E || E ; E && E ; E | E ; E == E ; E != E ; E < E ; E <= E ; E > E ; E >= E ; \
    ({a: E}.*) ; ({a: E}.*.N.N) ; ({a: E} | *.N[I]) ; length((E).*) ; not_null(E, E) ; not_null(E E,) ; length(E) ; type(E) ; \
    to_array(E) ; to_string(E) ; E.to_array(@) ; E[*].type(@) ; map(&E, E) ; sort_by((E)[:], &E) ; max_by(E, &E) ; min_by(E, &E) ; \
    reverse(E) ; sort(keys(E)) ; contains(E, 'x') ; unknown(E) ; abs(E, E)";
const TOKENS: &str = "a ; b ; \"a\" ; . ; . ; [ ; ] ; [? ; [] ; { ; } ; ) ; , ; : ; | ; || ; && ; ! ; = ; == ; < ; 0 ; 1 ; @ ; 'x' ; `1` ; ' ; # ; é ; [0] ; [*]";

fn value(random: &mut Rng, depth: usize) -> Json {
    match random.usize(..if depth == 0 { 1 } else { 5 }) {
        0 => pick(random, r#"null ; true ; false ; 0 ; 1 ; 2 ; 2.5 ; -1 ; "" ; "x" ; "y" ; [] ; {}"#).parse().unwrap(),
        1 | 2 => (0..random.usize(1..5)).map(|_| value(random, depth - 1)).collect(),
        _ => (0..5).map(|_| (pick(random, NAMES), value(random, depth - 1))).collect(),
    }
}

fn expression(random: &mut Rng, depth: usize) -> String {
    if depth == 0 || random.usize(..5) == 0 {
        return pick(random, LEAVES).into();
    }
    let parts = pick(random, FORMS).chars().map(|c| match c {
        'E' => expression(random, depth - 1),
        'N' => pick(random, NAMES).into(),
        'I' => random.i8(-3..4).to_string(),
        _ => c.into(),
    });
    parts.collect()
}

#[test]
#[ignore = "needs kyverno"]
fn generated_expressions_give_what_kyverno_gives() {
    let random = &mut random();
    for _ in 0..scale(3) {
        let objects = Json::from_iter((0..4).map(|_| json!({"a": value(random, 0), "b": value(random, 2)})));
        let input = json!({"a": value(random, 4), "b": objects, "c": value(random, 2), "d": value(random, 0)});
        compare(&input, (0..2000).map(|at| expression(random, 1 + at % 4)), 3);
    }
}

#[test]
#[ignore = "needs kyverno"]
fn damaged_expressions_are_read_or_refused_as_in_kyverno() {
    let random = &mut random();
    let texts = (0..scale(5000)).map(|_| {
        let mut text = expression(random, 2);
        let at = random.usize(..text.len());
        text.replace_range(at..at + random.usize(..2), if random.bool() { pick(random, TOKENS) } else { "" });
        text
    });
    // Damage could lay bare the order of an object's fields, or let Kyverno sort its input in place.
    let is_stable = |text: &String| !text.replace("[*]", "").contains('*') && !text.contains("sort");
    let input = json!({"a": [{"a": 1, "b": [2]}, 3], "b": {"a": "x"}});
    compare(&input, texts.filter(is_stable), scale(20));
}

#[test]
#[ignore = "needs kyverno"]
fn a_bad_escape_in_a_quoted_name_is_reported_in_the_same_order_as_in_kyverno() {
    let others = ["`", "'", "#", ")", "a b", "[?", "`1`"];
    let texts = others.iter().flat_map(|other| [format!(r#""\q" || {other}"#), format!(r#"{other} || "\q""#)]);
    compare(&json!({}), texts.chain([r#""\q"(a)"#.into(), r#"{"a":"\`"}`[].a"#.into()]), usize::MAX);
}
