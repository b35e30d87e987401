//! The bound on the memory of one evaluation.

use std::time::Duration;

use serde_json::json;
use tollgate_rego::Error;
use tollgate_value::Document;

use crate::{compile, messages};

/// `input.text` has 50,000 bytes, and `input.big` a million. `huge` is small, but stands for a tree of 2^40 leaves.
fn run(body: &str) -> Result<Vec<String>, Error> {
    let doublings: String = (0..40).map(|i| format!("d{} := {{\"a\": d{i}, \"b\": d{i}}}; ", i + 1)).collect();
    let module = format!(
        "package t\nhuge(d0) := d40 if {{ {doublings} true }}\nviolation contains {{\"msg\": \"no\"}} if {{ {body} }}"
    );
    let input = Document::from_json(&json!({"text": "a,".repeat(25_000), "big": "a,".repeat(500_000)}));
    messages(&compile(&module).unwrap(), input.value(), Duration::from_secs(120))
}

#[test]
fn an_evaluation_that_would_take_too_much_memory_fails() {
    let mut others = Vec::new();
    for term in [
        r#"replace(input.text, "a", input.text)"#,
        r#"concat(input.text, split(input.text, ","))"#,
        r#"strings.replace_n({"a": input.text}, input.text)"#,
        r#"regex.replace(input.text, "a", input.text)"#,
        r#"regex.replace(input.text, ".+", replace(input.text, "a,", "$0"))"#,
        r#"regex.find_all_string_submatch_n("()()()()", input.big, -1)"#,
        r#"regex.match(input.big, "a")"#,
        r#"glob.match(replace(input.big, "a", "?"), ["."], "a")"#,
        r#"sprintf(replace(input.text, "a", "%[1]s"), [input.big])"#,
        r#"split(replace(input.big, "a", "aaaa"), "")"#,
        r#"urlquery.encode_object({input.text: split(input.text, ",")})"#,
        r#"json.marshal_with_options(split(input.text, ","), {"indent": input.text})"#,
        r#"json.unmarshal(concat("", ["[", replace(input.big, "a,", "[],[],[],[],"), "0]"]))"#,
        r#"yaml.unmarshal(concat("", ["[", replace(input.big, "a,", "{a},"), "]"]))"#,
        r#"json.marshal(json.patch({"a": [input.text]}, [{"op": "copy", "from": "/a", "path": "/a/-"} | some _ in numbers.range(1, 60)]))"#,
        "graph.reachable_paths({n: [n + 1, n + 2] | some n in numbers.range(1, 90)}, [1])",
        "numbers.range(1, 1e8)",
        "json.marshal(huge(input.text))",
        "yaml.marshal(huge(input.text))",
        r#"sprintf("%v", [huge(input.text)])"#,
        "object.union(huge(1), huge(2))",
        "[path | walk(huge(1), [path, _])]",
        "[numbers.range(n, 100000) | some n in numbers.range(1, 1000)]",
        "[[upper(input.big)] | some _ in numbers.range(1, 1000)]",
        r#"[split(upper(input.big), "b")[0] | some _ in numbers.range(1, 1000)]"#,
        r#"[[split(upper(input.text), "b")[0]] | some _ in numbers.range(1, 10000)]"#,
        "[array.concat(r, r) | r := numbers.range(1, 100000); some _ in r]",
        "[[s - {n}] | s := {n | some n in numbers.range(1, 5000)}; some n in s]",
    ] {
        let result = run(&format!("not count([1 | x := {term}]) == 7"));
        others.extend((result != Err(Error::Memory)).then(|| format!("{term}: {result:?}")));
    }
    assert!(others.is_empty(), "{others:#?}");
}

#[test]
fn small_values_that_a_loop_collects_add_up() {
    let wide = format!("[{}]", ["{a: b}"; 40].join(", "));
    let result = run(&format!("r := numbers.range(1, 1000); count([{wide} | some a in r; some b in r]) > 0"));
    assert!(matches!(result, Err(Error::Memory)), "{result:?}");
}

#[test]
fn values_that_are_dropped_or_shared_do_not_add_up() {
    for body in [
        "count([count(x) | some _ in numbers.range(1, 300); x := numbers.range(1, 40000)]) == 300",
        "count([[input.big] | some _ in numbers.range(1, 3000)]) == 3000",
        "count([input.big | some _ in numbers.range(1, 3000)]) == 3000",
    ] {
        assert_eq!(run(body).unwrap(), ["no"], "{body}");
    }
}
