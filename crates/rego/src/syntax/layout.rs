//! Three things that regorus's parser reads otherwise than OPA's, mended in the text. Lines keep their numbers.
//!
//! - A line that starts with `(` or `[` is a new statement, and never a call or an index of the line before.
//! - After a term, `-1` is a subtraction with the usual precedence.
//! - A rule `name[key]` may have several bodies, one after another.

use std::ops::Range;

const KEYWORDS: [&str; 9] = ["as", "contains", "else", "every", "if", "in", "not", "some", "with"];

/// Words, strings and single characters, without comments and white space.
fn tokens(text: &str) -> Vec<Range<usize>> {
    let (mut found, mut start) = (Vec::new(), 0);
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start + first.len_utf8()..];
        let mut is_escaped = false;
        let more = match first {
            '#' => rest.find('\n'),
            '`' => rest.find('`').map(|end| end + 1),
            '"' => {
                let ends = |c| {
                    let was_escaped = is_escaped;
                    is_escaped = !was_escaped && c == '\\';
                    !was_escaped && c == '"'
                };
                rest.find(ends).map(|end| end + 1)
            }
            _ if is_word(first) => rest.find(|c| !is_word(c)),
            _ => Some(0),
        };
        let end = start + first.len_utf8() + more.unwrap_or(rest.len());
        if first != '#' && !first.is_whitespace() {
            found.push(start..end);
        }
        start = end;
    }
    found
}

pub(crate) fn mend(text: &str) -> String {
    let all = tokens(text);
    let (mut mended, mut copied, mut depth) = (String::with_capacity(text.len()), 0, 0usize);
    let ends_a_term_at = |i: usize| {
        let token = &text[all[i].clone()];
        token.ends_with(|c: char| c.is_alphanumeric() || "_)]}\"`".contains(c)) && !KEYWORDS.contains(&token)
    };
    // The tokens of the last `name[key]` at the top level, while it may still get bodies.
    let mut head: Option<Range<usize>> = None;
    for (i, (last, next)) in all.iter().zip(all.iter().skip(1)).enumerate() {
        let (before, token) = (&text[last.clone()], &text[next.clone()]);
        let ends_a_term = ends_a_term_at(i);
        let starts_a_line = text[last.end..next.start].contains('\n');
        let insertion = match (depth, before, token, &mut head) {
            (1.., _, "(" | "[", _) if starts_a_line && ends_a_term => ";".to_owned(),
            (1.., "-", ..) if i > 0 && ends_a_term_at(i - 1) && !is_exponent(&text[all[i - 1].clone()]) => {
                " ".to_owned()
            }
            (0, _, "[", head) => {
                *head = ends_a_term.then_some(i..i);
                String::new()
            }
            (0, "]", "{", Some(head)) => {
                head.end = i + 1;
                String::new()
            }
            (0, "}", "{", Some(head)) => one_line(text, &all[head.clone()]),
            (0, .., head) => {
                *head = None;
                String::new()
            }
            _ => String::new(),
        };
        mended.extend([&text[copied..next.start], &insertion]);
        copied = next.start;
        match token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    mended + &text[copied..]
}

fn is_exponent(word: &str) -> bool {
    word.strip_suffix(['e', 'E']).is_some_and(|digits| digits.starts_with(|c: char| c.is_ascii_digit()))
}

fn one_line(text: &str, tokens: &[Range<usize>]) -> String {
    let gaps = tokens.iter().skip(1).map(|next| next.start).chain([usize::MAX]);
    let spaced =
        tokens.iter().zip(gaps).flat_map(|(it, next)| [&text[it.clone()], if it.end == next { "" } else { " " }]);
    [" "].into_iter().chain(spaced).collect()
}

/// Gives the names and strings in a module, without its comments. A field's name has its dot in front.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_word =
        |token: &Range<usize>| text[token.clone()].starts_with(|c: char| c.is_alphabetic() || "_\"`".contains(c));
    let with_dot =
        |token: Range<usize>| &text[token.start - usize::from(text[..token.start].ends_with('.'))..token.end];
    tokens(text).into_iter().filter(is_word).map(with_dot)
}
