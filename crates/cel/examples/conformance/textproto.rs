//! Enough of protobuf's text format to read the suite.

/// A scalar has only bytes, and a message only fields.
#[derive(Default)]
pub struct Node {
    pub bytes: Vec<u8>,
    pub fields: Vec<(String, Node)>,
}

impl Node {
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Node> {
        self.fields.iter().filter(move |(field, _)| field == name).map(|(_, node)| node)
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.fields.iter().find(|(field, _)| field == name).map(|(_, node)| node)
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.bytes).unwrap()
    }

    /// Whether it or any node in it has such a field.
    pub fn has_anywhere(&self, name: &str) -> bool {
        self.fields.iter().any(|(field, node)| field == name || node.has_anywhere(name))
    }
}

fn skip(rest: &mut &str) {
    loop {
        *rest = rest.trim_start_matches(|c: char| c.is_whitespace() || ",;:".contains(c));
        let Some(comment) = rest.strip_prefix('#') else { return };
        *rest = comment.split_once('\n').map_or("", |(_, after)| after);
    }
}

fn word<'a>(rest: &mut &'a str) -> &'a str {
    let word;
    (word, *rest) = rest.split_at(rest.find(|c: char| c.is_whitespace() || ",;:{}".contains(c)).unwrap_or(rest.len()));
    word
}

/// Takes what follows a backslash, and returns the rest.
fn escape<'a>(text: &'a str, bytes: &mut Vec<u8>) -> &'a str {
    let (start, most, radix) = match text.as_bytes()[0] {
        b'x' | b'X' => (1, 2, 16),
        b'u' => (1, 4, 16),
        b'U' => (1, 8, 16),
        b'0'..=b'7' => (0, 3, 8),
        letter => {
            bytes.push(b"abfnrtv".iter().position(|it| *it == letter).map_or(letter, |i| b"\x07\x08\x0c\n\r\t\x0b"[i]));
            return &text[1..];
        }
    };
    let end = start + text[start..].chars().take(most).take_while(|c| c.is_digit(radix)).count();
    let number = u32::from_str_radix(&text[start..end], radix).unwrap();
    if most > 3 {
        bytes.extend(char::from_u32(number).unwrap().to_string().bytes())
    } else {
        bytes.push(number as u8)
    }
    &text[end..]
}

pub fn parse(rest: &mut &str) -> Node {
    let mut message = Node::default();
    loop {
        skip(rest);
        if rest.is_empty() || rest.starts_with('}') {
            *rest = rest.get(1..).unwrap_or_default();
            return message;
        }
        let (name, mut value) = (word(rest).to_owned(), Node::default());
        skip(rest);
        if let Some(inner) = rest.strip_prefix('{') {
            *rest = inner;
            value = parse(rest);
        } else if !rest.starts_with(['"', '\'']) {
            value.bytes = word(rest).into();
        }
        while let Some(quote) = rest.chars().next().filter(|c| "\"'".contains(*c)) {
            *rest = &rest[1..];
            while !rest.starts_with(quote) {
                let end = rest.find([quote, '\\']).unwrap();
                value.bytes.extend(rest[..end].bytes());
                *rest = rest[end..].strip_prefix('\\').map_or(&rest[end..], |after| escape(after, &mut value.bytes));
            }
            *rest = &rest[1..];
            skip(rest);
        }
        message.fields.push((name, value));
    }
}
