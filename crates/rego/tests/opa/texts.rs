//! The functions that parse text, on seeded random changes to good texts. Each gives OPA's result or fails the policy.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value as Json, json};
use tollgate_rego::{Error, Program, Value};

use crate::{random, scale, theirs};

/// Calls on the text `s`; texts for them; and pieces to put into those. `¦` separates the members of each list.
const FAMILIES: &[[&str; 3]] = &[
    [
        "yaml.unmarshal(s)¦yaml.is_valid(s)",
        "debug: true\nnote: \"x\"#comment¦a: 1\nb:\n  - c\n  - d: 'e'\n¦{a: [1, b], c: \"d\"}¦a: |\n  text\n  more\nb: >-\n  c\n¦\
         a: &x {b: 1}\nc: *x¦---\na: b c\n...\n¦- ? a\n  : !!str 1\n- [a: b]¦a: 0x1f\nb: 1e3\nc: 2001-01-01\nd: ~¦%YAML 1.1\n---\na: b",
        " ¦\n¦\t¦\r¦:¦: ¦- ¦-¦#¦?¦,¦[¦]¦{¦}¦\"¦'¦\\¦&¦*¦!¦|¦>¦%¦@¦`¦---¦a¦0¦.¦_¦\u{2028}¦\u{feff}¦é¦\u{7f}",
    ],
    [
        "json.unmarshal(s)¦json.is_valid(s)",
        r#"{"a": [1, -2.5, null], "b": "c\n"}¦"\ud83d\ude00"¦["\ud800", true]¦ 15 "#,
        " ¦\n¦,¦]¦}¦\"¦\\¦\\u¦0¦-¦.¦\u{feff}¦\u{7f}¦\0",
    ],
    ["base64.decode(s)¦base64url.decode(s)¦base64.is_valid(s)", "YWJj¦YQ==¦YWI=¦YQ", "=¦\n¦\r¦ ¦Y¦Q¦."],
    ["hex.decode(s)", "6162¦4A4b", "6¦ ¦\n¦0x¦g"],
    ["urlquery.decode(s)¦urlquery.decode_object(s)", "a=1&b=2+3&a=%41¦a", "%¦#¦;¦&¦=¦ ¦\n¦\t¦?¦+¦é"],
    [
        r#"regex.match(s, "ab1 é")¦regex.is_valid(s)¦regex.find_n(s, "ab1 é", 1)¦regex.replace("ab", s, "-") != 1"#,
        r"^a[b-d]+\d$¦(?i)(A|b){1,2}¦(?P<n>a)(?P<m>b)¦\pL\p{Lu}?[[:alpha:]]¦\Qa\E\x62¦[^\s\]]*",
        r"(¦)¦[¦]¦{¦}¦*¦+¦?¦|¦\¦^¦$¦-¦,¦n¦:¦1¦(?s)¦\b¦\z",
    ],
    [r#"glob.match(s, ["."], "ab.c")"#, "a*.c¦ab.?¦[a-c]b.[!d]¦**", r"}¦[¦]¦,¦\¦!¦-¦a"],
    [
        "time.parse_rfc3339_ns(s)",
        "2026-02-28T23:04:05Z¦2024-02-29T03:04:05.123456789+02:30",
        "0¦1¦2¦4¦6¦9¦-¦+¦:¦.¦,¦Z¦z¦ ",
    ],
    [
        r#"time.parse_ns("RFC1123", s)¦time.parse_ns("UnixDate", s)¦time.parse_ns("RFC822Z", s)¦time.parse_ns("2006-01-02", s)¦
           time.parse_ns("January 2, 06 3:04:05.000pm Z07", s)¦time.parse_ns("2006 002 15:4:5.999", s)"#,
        "Mon, 02 Feb 2026 15:04:05 GMT¦Tue Mar  3 01:02:03 CEST 2026¦02 Jan 26 15:04 -0130¦2026-01-31¦\
         march 4, 99 12:04:05.120am +03¦2024 060 1:2:3.5",
        "0¦1¦2¦3¦9¦-¦+¦+3¦:¦.¦,¦ ¦T¦a",
    ],
    ["time.parse_duration_ns(s)", "1h30m¦-1.5s¦2d¦10µs¦0", "0¦1¦.¦-¦+¦ ¦m¦s¦u¦n¦μ¦h"],
    ["semver.is_valid(s)¦semver.compare(s, \"1.2.3-b.2\")", "1.2.3¦v1.2.3-b.10+c¦1.2.3-b", "0¦1¦.¦-¦+¦v¦ ¦a"],
    ["units.parse(s)¦units.parse_bytes(s)", "10Mi¦15G¦1.5¦250m¦2e1K¦3KiB", "0¦.¦-¦+¦ ¦\"¦i¦b¦k"],
    [
        r#"net.cidr_is_valid(s)¦net.cidr_contains(s, "10.1.2.3")¦net.cidr_contains("10.0.0.0/8", s)¦net.cidr_contains("::/0", s)"#,
        "10.1.0.0/16¦10.1.2.3¦fd00::1/64¦::ffff:10.1.2.3/120¦1:2:3:4:5:6:7:8",
        "0¦1¦.¦:¦::¦/¦+¦-¦%¦ ¦f",
    ],
    ["to_number(s) > 11", "12¦-1.5¦1e3¦0x1p4¦1_0¦Inf¦010", "0¦.¦-¦+¦_¦ ¦x"],
];

fn changed(random: &mut Rng, text: &str, pieces: &[&str]) -> String {
    let mut text = text.to_owned();
    for _ in 0..random.usize(1..4) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.ceil_char_boundary(start + random.usize(..2));
        text.replace_range(start..end, if random.usize(..4) == 0 { "" } else { random.choice(pieces).unwrap() });
    }
    text
}

#[test]
#[ignore = "needs opa"]
fn text_is_read_as_opa_reads_it_or_fails_the_policy() {
    let (mut random, mut differences) = (random(), Vec::new());
    for family in FAMILIES {
        let [calls, good, pieces] = family.map(|list| list.split('¦').collect::<Vec<_>>());
        let mut texts: Vec<_> = good.iter().map(|text| text.to_string()).collect();
        texts.extend(good.iter().cycle().take(scale(300)).map(|text| changed(&mut random, text, &pieces)));
        for call in calls {
            let module = format!("package t\nviolation := [[v | v := {}] | some s in input.texts]", call.trim());
            let expected = theirs(&module, true, &json!({"texts": texts})).unwrap();
            let program = tollgate_value::with_parser_stack(|| Program::new(&[&module], None)).unwrap();
            let (mut refused, mut wrong) = (0, Vec::new());
            for (text, expected) in texts.iter().zip(expected.as_array().unwrap()) {
                let input = tollgate_rego::object([("texts", vec![Value::from(text.as_str())].into())]);
                match program.evaluate(input, Value::Undefined, Instant::now() + Duration::from_secs(60)) {
                    Ok(ours) if is_same(&json!(ours)[0], expected) => {}
                    Err(Error::Unreadable(_)) => refused += 1,
                    ours => wrong.push(format!(
                        "{call} on {text:?}: ours {:?}, OPA {expected}",
                        ours.map(|it| json!(it)[0].to_string())
                    )),
                }
            }
            wrong.sort_by_key(String::len);
            println!("{call}: {refused} refused, {} wrong", wrong.len());
            differences.extend(wrong.into_iter().take(20));
            differences.extend((refused > texts.len() / 2).then(|| format!("{call} refuses {refused} texts")));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// A fraction is a float here, however it was written.
fn is_same(ours: &Json, theirs: &Json) -> bool {
    match (ours, theirs) {
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b)),
        (Json::Object(a), Json::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| is_same(a, b))
        }
        _ => ours == theirs,
    }
}
