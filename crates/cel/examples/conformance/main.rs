//! Runs the simple suite of google/cel-spec, but for the cases that need protobuf messages or only check a type.
//!
//!     cargo run -p tollgate-cel --example conformance -- CHECKOUT
//!
//! It fails unless the cases that do not pass are exactly those in `exceptions.txt`.
#![allow(clippy::unwrap_used)]

mod textproto;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use textproto::Node;
use tollgate_cel::{Environment, Expect, Frame};
use tollgate_value::{Arena, Limits, Map, Value};

fn value<'a>(arena: &'a Arena, node: &'a Node) -> Value<'a> {
    let (kind, inner) = &node.fields[0];
    match kind.as_str() {
        "bool_value" => Value::Bool(inner.text() == "true"),
        "int64_value" => Value::Int(inner.text().parse().unwrap()),
        "uint64_value" => Value::Uint(inner.text().parse().unwrap()),
        "double_value" => Value::Double(inner.text().parse().unwrap()),
        "string_value" => Value::String(inner.text()),
        "bytes_value" => Value::Bytes(&inner.bytes),
        "type_value" => Value::Type(inner.text()),
        "list_value" => {
            Value::List(arena.alloc_slice_fill_iter(inner.fields.iter().map(|(_, item)| value(arena, item))))
        }
        "map_value" => {
            let entry = |(_, it): &'a (String, Node)| {
                (value(arena, it.get("key").unwrap()), value(arena, it.get("value").unwrap()))
            };
            Value::Map(Map::new(arena.alloc_slice_fill_iter(inner.fields.iter().map(entry))))
        }
        _ => Value::Null,
    }
}

/// Two values are the same, type included, if this is.
fn canonical(value: &Value<'_>) -> String {
    match value {
        Value::List(items) => format!("{:?}", items.iter().map(canonical).collect::<Vec<_>>()),
        Value::Map(map) => {
            format!("{:?}", map.entries().iter().map(|(k, v)| (canonical(k), canonical(v))).collect::<BTreeSet<_>>())
        }
        other => format!("{other:?}"),
    }
}

fn is_out_of_scope(test: &Node) -> bool {
    let expression = test.get("expr").unwrap().text();
    let without_times = expression.replace("google.protobuf.Timestamp", "").replace("google.protobuf.Duration", "");
    let builds_a_time = ["Timestamp{", "Duration{"].iter().any(|name| expression.contains(name));
    let names_a_message =
        ["google.protobuf.", "cel.expr.conformance", "TestAllTypes"].iter().any(|name| without_times.contains(name));
    let container = test.get("container").map_or("", Node::text);
    builds_a_time
        || names_a_message
        || container.starts_with("cel.expr.conformance")
        || container.starts_with("google.protobuf")
        || ["object_value", "enum_value", "message_type", "check_only"].iter().any(|name| test.has_anywhere(name))
}

/// What it gave, if that is not what it should.
fn run(test: &Node) -> Option<String> {
    let (arena, bindings) = (Arena::new(), test.all("bindings").collect::<Vec<_>>());
    let names: Vec<_> = bindings.iter().map(|it| &*it.get("key").unwrap().text().to_owned().leak()).collect();
    let inputs: Vec<_> =
        bindings.iter().map(|it| value(&arena, it.get("value").unwrap().get("value").unwrap())).collect();
    let mut environment = Environment::new(&names);
    let program = environment.compile(test.get("expr").unwrap().text(), Expect::Any).map_err(|error| error.message);
    let result = program.and_then(|program| {
        let result = Frame::new(&environment, &arena, &inputs, Limits::default()).eval(&program);
        result.map(|value| canonical(&value)).map_err(|error| error.to_string())
    });
    let expected = test.get("value").or_else(|| test.get("typed_result")?.get("result"));
    let expected = canonical(&expected.map_or(Value::Bool(true), |node| value(&arena, node)));
    match (result, test.get("eval_error")) {
        (Err(_), Some(_)) => None,
        (Ok(found), None) if found == expected => None,
        (result, _) => Some(format!("{result:?}")),
    }
}

fn main() -> ExitCode {
    let Some(checkout) = std::env::args_os().nth(1).map(PathBuf::from) else {
        eprintln!("name a checkout of google/cel-spec");
        return ExitCode::from(2);
    };
    let files = std::fs::read_dir(checkout.join("tests/simple/testdata")).expect("it is a checkout of google/cel-spec");
    let files: BTreeSet<_> = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "textproto"))
        .collect();
    let listed = include_str!("exceptions.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let (listed, mut used): (BTreeSet<_>, _) = (listed.collect(), BTreeSet::new());
    let (mut passed, mut excepted, mut failed, mut skipped) = (0, 0, 0, 0);
    for path in files {
        let file = textproto::parse(&mut std::fs::read_to_string(&path).unwrap().as_str());
        for (section, test) in
            file.all("section").flat_map(|section| section.all("test").map(move |test| (section, test)))
        {
            let name = [&file, section, test].map(|node| node.get("name").unwrap().text()).join("/");
            // A line is a case, or ends in `*` and stands for all that begin so.
            let line = listed
                .iter()
                .find(|line| line.strip_suffix('*').map_or(name == **line, |start| name.starts_with(start)));
            match ((!is_out_of_scope(test)).then(|| tollgate_value::with_parser_stack(|| run(test))), line) {
                (None, _) => skipped += 1,
                (Some(None), _) => passed += 1,
                (Some(Some(_)), Some(line)) => {
                    used.insert(*line);
                    excepted += 1;
                }
                (Some(Some(found)), None) => {
                    println!("{name}\t{:?}\t{found}", test.get("expr").unwrap().text());
                    failed += 1;
                }
            }
        }
    }
    listed.difference(&used).for_each(|line| println!("{line} is listed, and passes"));
    println!("{passed} pass, {excepted} are listed exceptions, {failed} fail; {skipped} are out of scope");
    ExitCode::from(u8::from(failed > 0 || used != listed))
}
