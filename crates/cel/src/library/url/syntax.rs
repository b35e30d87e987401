//! The URLs that Go accepts, and its words for those that it does not. The `url` crate follows WHATWG, which repairs and
//! normalises much that Go keeps or refuses.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use tollgate_value::Quoted;

use crate::library::network::parse_address;

/// This is a URL as Go reads it.
#[derive(Default)]
pub struct GoUrl {
    pub scheme: String,
    pub host: String,
    /// Escaped.
    pub path: String,
    /// This is the path as it was written, unless escaping it anew gives the same.
    pub raw_path: String,
    /// This is what follows the scheme, if that does not start with a slash.
    pub opaque: String,
    pub has_user: bool,
    pub fragment: String,
    pub query: String,
    /// All else that it has, in no particular form.
    pub rest: String,
}

/// What a path that has to be escaped anew keeps as it is.
const PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');

fn consists_of(text: &str, marks: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:".contains(c) || marks.contains(c))
}

fn bad_escape(text: &str) -> String {
    format!("invalid URL escape {}", Quoted(&text[..text.floor_char_boundary(3)]))
}

fn escaped_byte(from_percent: &str) -> Option<u8> {
    from_percent
        .get(1..3)
        .filter(|digits| !digits.starts_with('+'))
        .and_then(|digits| u8::from_str_radix(digits, 16).ok())
}

pub(super) fn unescape(text: &str) -> Result<String, String> {
    match text.match_indices('%').map(|(at, _)| &text[at..]).find(|rest| escaped_byte(rest).is_none()) {
        Some(rest) => Err(bad_escape(rest)),
        None => Ok(percent_decode_str(text).decode_utf8_lossy().into_owned()),
    }
}

pub(in crate::library) fn check_request_uri(text: &str) -> Result<(), String> {
    let problem = if text.is_empty() { Err("empty url".into()) } else { read(text, true) };
    problem.map(drop).map_err(|cause| format!("parse {}: {cause}", Quoted(text)))
}

pub(super) fn parse(text: &str) -> Result<GoUrl, String> {
    let (before, fragment) = text.split_once('#').unwrap_or((text, ""));
    let mut url = read(before, false).map_err(|cause| format!("parse {}: {cause}", Quoted(before)))?;
    url.fragment = unescape(fragment).map_err(|cause| format!("parse {}: {cause}", Quoted(text)))?;
    url.rest.extend(["#", fragment]);
    Ok(url)
}

impl GoUrl {
    /// Reads a URL that may also be relative, such as `a/b`.
    pub fn parse_reference(text: &str) -> Option<Self> {
        let first = text.split(['/', '?', '#']).next()?;
        if text.starts_with('/') || first.contains(':') {
            return parse(text).ok();
        }
        let url = parse(&format!("/{text}")).ok()?;
        let relative = |path: &str| path.get(1..).unwrap_or_default().to_owned();
        Some(Self { path: relative(&url.path), raw_path: relative(&url.raw_path), ..url })
    }

    pub fn unescaped_path(&self) -> String {
        unescape(&self.path).unwrap_or_default()
    }

    pub fn host_and_port(&self) -> (&str, &str) {
        super::split_port(&self.host)
    }
}

fn read(text: &str, is_request: bool) -> Result<GoUrl, String> {
    if text.bytes().any(|byte| byte.is_ascii_control()) {
        return Err("net/url: invalid control character in URL".into());
    }
    if text == "*" {
        return Ok(GoUrl { path: text.into(), ..GoUrl::default() });
    }
    let is_scheme = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let (scheme, rest) = match text.split_once(':') {
        Some(("", _)) => return Err("missing protocol scheme".into()),
        Some((scheme, rest)) if is_scheme(scheme) => (scheme, rest),
        _ => ("", text),
    };
    let (mut path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut url = GoUrl {
        scheme: scheme.to_ascii_lowercase(),
        query: query.into(),
        rest: rest[path.len()..].into(),
        ..GoUrl::default()
    };
    match (scheme, path.strip_prefix("//")) {
        ("", _) if !path.starts_with('/') => return Err("invalid URI for request".into()),
        _ if !path.starts_with('/') => return Ok(GoUrl { rest: rest.into(), opaque: path.into(), ..url }),
        ("", _) if is_request || path.starts_with("///") => {}
        (_, Some(after)) => {
            let authority;
            (authority, path) = after.split_at(after.find('/').unwrap_or(after.len()));
            let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
            (url.host, url.has_user) = (read_host(host)?, user.is_some());
            if user.is_some_and(|user| !consists_of(user, "%@")) {
                return Err("net/url: invalid userinfo".into());
            }
            url.rest += &format!("{:?}", user.map(unescape).transpose()?);
        }
        (_, None) => {}
    }
    unescape(path)?;
    let escaped: String = percent_encode(&percent_decode_str(path).collect::<Vec<_>>(), PATH).collect();
    url.raw_path = if escaped == path { "" } else { path }.into();
    url.path = if consists_of(path, "/@[]%") { path.into() } else { escaped };
    Ok(url)
}

fn read_host(host: &str) -> Result<String, String> {
    let (literal, port) = match host.rfind('[') {
        Some(open) => {
            let close = host.rfind(']').ok_or("missing ']' in host")?;
            (Some(host.get(open + 1..close).unwrap_or_default()), &host[close + 1..])
        }
        None => (None, host.rfind(':').map_or("", |colon| &host[colon..])),
    };
    if !port.is_empty() && !port.strip_prefix(':').is_some_and(|digits| digits.bytes().all(|it| it.is_ascii_digit())) {
        return Err(format!("invalid port {} after host", Quoted(port)));
    }
    let Some(literal) = literal else { return unescape_host(host, false) };
    let (address, zone) = literal.split_at(literal.find("%25").unwrap_or(literal.len()));
    let literal = unescape_host(address, false)? + &unescape_host(zone, true)?;
    match parse_address(&literal).map_err(|cause| format!("invalid host: {cause}"))? {
        (ip, _) if ip.is_ipv4() => Err("invalid IP-literal".into()),
        _ => Ok(format!("[{literal}]{port}")),
    }
}

/// A name may escape only what is not ASCII, and a zone only what could stand in a name, or a space.
fn unescape_host(text: &str, is_zone: bool) -> Result<String, String> {
    let is_plain = |byte: u8| consists_of(char::from(byte).encode_utf8(&mut [0; 4]), "[]<>\"");
    for (at, c) in text.char_indices().filter(|(_, c)| c.is_ascii()) {
        match (c, escaped_byte(&text[at..])) {
            ('%', Some(b'%')) => {}
            ('%', Some(byte)) if if is_zone { byte == b' ' || is_plain(byte) } else { !byte.is_ascii() } => {}
            ('%', _) => return Err(bad_escape(&text[at..])),
            _ if is_plain(c as u8) => {}
            _ => return Err(format!("invalid character {} in host name", Quoted(&text[at..=at]))),
        }
    }
    unescape(text)
}
