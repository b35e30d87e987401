//! The functions that parse text, on seeded random changes to good texts. Each gives OPA's result or fails the policy.

use fastrand::Rng;
use serde_json::json;
use serde_json::value::RawValue;
use tollgate_rego::Error;

use crate::judge::{Answer, Question, evaluate};
use crate::{compile, random, scale};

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
    [
        "json.unmarshal(s) + 0.1¦json.unmarshal(s) * json.unmarshal(s)¦7 / json.unmarshal(s)¦json.unmarshal(s) - 1¦json.unmarshal(s) % 7¦
         round(json.unmarshal(s))¦floor(json.unmarshal(s))¦ceil(json.unmarshal(s))¦abs(json.unmarshal(s))¦json.unmarshal(s) < 12.5¦
         sum([json.unmarshal(s), 2.5])¦product([json.unmarshal(s), 3])¦format_int(json.unmarshal(s), 16)¦bits.xor(json.unmarshal(s), 5)¦
         sprintf(\"%v %d %.2f %s %g\", [json.unmarshal(s), json.unmarshal(s), json.unmarshal(s), [json.unmarshal(s)], json.unmarshal(s)])",
        "12¦-1.5¦0.1¦25e-1¦9223372036854775807¦123456789012345678901234¦0.000001234¦-0.5¦100000000.25",
        "0¦1¦5¦9¦00¦.¦-",
    ],
    [
        r#"sprintf(s, ["aé", 42, 1.5, [1, "b"], true])¦sprintf(s, [-7, null, {"a": {1}}])"#,
        "%v %d %f %v %t¦%5s|%-4d|%08.3f¦%q %x %e¦%[2]d %[1]s¦%+d%%%#v¦%c %U %g %T",
        "%¦v¦s¦d¦x¦X¦o¦b¦q¦f¦0¦3¦.¦-¦+¦#¦ ¦[1]¦*",
    ],
    [
        r#"yaml.marshal({"a": s, s: [s, {"b": s}]})¦json.marshal(s)¦urlquery.encode(s)¦sprintf("%v", [[s]])¦
           [upper(s), lower(s), trim_space(s), strings.reverse(s), count(s), indexof(s, "e"), substring(s, 1, 3), split(s, "")]"#,
        "plain text¦true¦1.5¦a: b¦line\nline\n¦null¦2001-01-01¦0x1f¦no¦12:30",
        " ¦\n¦\t¦:¦#¦-¦'¦\"¦<¦é¦ß¦İ¦0¦.¦e¦~¦\u{85}¦\u{2028}¦😀",
    ],
    [
        r#"strings.render_template(s, {"a": "x", "n": 2, "l": [1, "b"], "m": {"k": true}})"#,
        "{{.a}} {{ .n }}¦{{range .l}}<{{.}}>{{end}}¦{{if .m.k}}y{{else}}n{{end}}¦a {{- .missing -}} b¦{{len .l}}{{index .l 1}}",
        " ¦.¦a¦-¦}¦{",
    ],
    ["uuid.parse(s)", "c2fc67c2-47f2-11ee-b67a-9f3619c7493f¦urn:uuid:000003e8-48b9-21ee-b200-325096b39f47", "0¦4¦e¦-¦{"],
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
            let input = json!({"texts": texts}).to_string();
            let question = Question { modules: &[&module], path: &["t", "violation"], input: Some(&input), data: "{}" };
            let expected = match question.ask_opa(true) {
                Answer::Value(json) => json,
                other => panic!("{call}: {other}"),
            };
            let (program, mut refused, mut wrong) = (compile(&module).unwrap(), 0, Vec::new());
            for (text, expected) in texts.iter().zip(serde_json::from_str::<Vec<&RawValue>>(&expected).unwrap()) {
                match evaluate(&program, Some(&json!({"texts": [text]}).to_string()), "{}") {
                    Ok(ours) if ours == Some(format!("[{expected}]")) => {}
                    Err(Error::Unreadable(_)) => refused += 1,
                    ours => wrong.push(format!("{call} on {text:?}: ours {ours:?}, OPA [{expected}]")),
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
