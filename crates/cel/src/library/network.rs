//! IP addresses and CIDR ranges. An address is its 4 or 16 bytes; a range has its prefix length after those.

use std::net::IpAddr;

use tollgate_value::Value::{self, Bool, Bytes, Int, Opaque};
use tollgate_value::{Opaque as Kind, Quoted};

use super::{BARE_NO_OVERLOAD, Function, global, method, overloads};
use crate::Frame;
use crate::error::{Eval, NO_OVERLOAD};

const CIDR_ERROR: &str = "network address parse error during conversion from string";

pub(super) const FUNCTIONS: &[Function] = &[
    global(
        "ip",
        "string -> IP",
        overloads! { frame => [Value::String(text)] => read(frame, text, parse_ip).and_then(|ip| frame.or_error(ip)).map(|ip| wrap(frame, ip, None)) },
    ),
    global(
        "isIP",
        "string -> bool",
        overloads! { frame => [Value::String(text)] => Ok(Bool(read(frame, text, parse_ip)?.is_ok())) },
    ),
    global(
        "ip.isCanonical",
        "string -> bool",
        overloads! { frame => [Value::String(text)] => read(frame, text, parse_ip).and_then(|ip| frame.or_error(ip)).map(|ip| Bool(ip.to_string() == text)) },
    ),
    method("family", "IP -> int", overloads! { _ => [ip] => Ok(Int(if address(ip)?.is_ipv4() { 4 } else { 6 })) }),
    method("isUnspecified", "IP -> bool", overloads! { _ => [ip] => Ok(Bool(address(ip)?.is_unspecified())) }),
    method("isLoopback", "IP -> bool", overloads! { _ => [ip] => Ok(Bool(address(ip)?.is_loopback())) }),
    method("isLinkLocalUnicast", "IP -> bool", overloads! { _ => [ip] => Ok(Bool(is_link_local(address(ip)?))) }),
    method(
        "isLinkLocalMulticast",
        "IP -> bool",
        overloads! { _ =>
            [ip] => Ok(Bool(match address(ip)? {
                IpAddr::V4(ip) => ip.octets().starts_with(&[224, 0, 0]),
                IpAddr::V6(ip) => ip.segments()[0] & 0xff0f == 0xff02,
            })),
        },
    ),
    method(
        "isGlobalUnicast",
        "IP -> bool",
        overloads! { _ =>
            [ip] => address(ip).map(|ip| {
                Bool(!(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_link_local(ip) || ip == IpAddr::from([255; 4])))
            }),
        },
    ),
    global(
        "cidr",
        "string -> CIDR",
        overloads! { frame => [Value::String(text)] => cidr(frame, text).map(|(ip, length)| wrap(frame, ip, Some(length))) },
    ),
    global(
        "isCIDR",
        "string -> bool",
        overloads! { frame => [Value::String(text)] => Ok(Bool(read(frame, text, parse_cidr)?.is_ok())) },
    ),
    method("ip", "CIDR -> IP", overloads! { _ => [Opaque(Kind::Cidr, parts)] => Ok(Opaque(Kind::Ip, &parts[..1])) }),
    method("prefixLength", "CIDR -> int", overloads! { _ => [Opaque(Kind::Cidr, [_, length])] => Ok(*length) }),
    method(
        "masked",
        "CIDR -> CIDR",
        overloads! { frame => [cidr] => range(cidr).map(|(ip, length)| wrap(frame, masked(ip, length), Some(length))) },
    ),
    method(
        "containsIP",
        "CIDR, IP -> bool; CIDR, string -> bool",
        overloads! { frame =>
            [cidr, Value::String(text)] => Ok(contains(range(cidr)?, (read(frame, text, parse_ip)?.or(Err(BARE_NO_OVERLOAD))?, 128))),
            [cidr, ip] => Ok(contains(range(cidr)?, (address(ip)?, 128))),
        },
    ),
    method(
        "containsCIDR",
        "CIDR, CIDR -> bool; CIDR, string -> bool",
        overloads! { frame =>
            [outer, Value::String(text)] => Ok(contains(range(outer)?, cidr(frame, text)?)),
            [outer, inner] => Ok(contains(range(outer)?, range(inner)?)),
        },
    ),
];

/// An address and a prefix length.
type Range = (IpAddr, u32);

fn read<'a, T>(frame: &mut Frame<'a>, text: &str, parse: fn(&str) -> T) -> Eval<'a, T> {
    // An error quotes the text several times, with escapes.
    frame.reserve(32 * text.len()).map(|()| parse(text))
}

fn cidr<'a>(frame: &mut Frame<'a>, text: &str) -> Eval<'a, Range> {
    read(frame, text, parse_cidr)
        .and_then(|range| frame.or_error(range.map_err(|cause| format!("{CIDR_ERROR}: {cause}"))))
}

fn wrap<'a>(frame: &Frame<'a>, ip: IpAddr, length: Option<u32>) -> Value<'a> {
    let bytes = Bytes(match ip {
        IpAddr::V4(ip) => frame.arena.alloc(ip.octets()),
        IpAddr::V6(ip) => frame.arena.alloc(ip.octets()),
    });
    length.map_or_else(
        || frame.opaque(Kind::Ip, &[bytes]),
        |length| frame.opaque(Kind::Cidr, &[bytes, Int(length.into())]),
    )
}

fn address(value: Value<'_>) -> Eval<'_, IpAddr> {
    let Opaque(Kind::Ip, [Bytes(bytes)]) = value else { return Err(NO_OVERLOAD) };
    <[u8; 4]>::try_from(*bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from))
        .or(Err(NO_OVERLOAD))
}

fn range(value: Value<'_>) -> Eval<'_, Range> {
    let Opaque(Kind::Cidr, parts @ [_, Int(length)]) = value else { return Err(NO_OVERLOAD) };
    Ok((address(Opaque(Kind::Ip, &parts[..1]))?, *length as u32))
}

pub(super) fn string<'a>(frame: &Frame<'a>, value: Value<'a>) -> Option<&'a str> {
    let ip = address(value).map(|ip| frame.print(format_args!("{ip}")));
    ip.or_else(|_| range(value).map(|(ip, length)| frame.print(format_args!("{ip}/{length}")))).ok()
}

fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

fn masked(ip: IpAddr, length: u32) -> IpAddr {
    match ip {
        IpAddr::V4(ip) => (ip.to_bits() & !u32::MAX.checked_shr(length).unwrap_or(0)).to_be_bytes().into(),
        IpAddr::V6(ip) => (ip.to_bits() & !u128::MAX.checked_shr(length).unwrap_or(0)).to_be_bytes().into(),
    }
}

fn contains<'a>((outer, length): Range, (inner, inner_length): Range) -> Value<'a> {
    Bool(length <= inner_length && masked(outer, length) == masked(inner, length))
}

/// An address and whether it has a zone. The error is in Go's words.
pub(super) fn parse_address(text: &str) -> Result<(IpAddr, bool), String> {
    let is_v6 = text.find(['.', ':', '%']).map(|at| &text[at..=at]) == Some(":");
    let (bare, zone) = text.split_once('%').filter(|_| is_v6).map_or((text, None), |(bare, zone)| (bare, Some(zone)));
    let problem = match bare.parse() {
        _ if zone == Some("") => "zone must be a non-empty string".into(),
        Ok(ip) => return Ok((ip, zone.is_some())),
        Err(_) if is_v6 => ipv6_problem(bare),
        Err(_) if text.split('%').next().is_some_and(|start| start.contains('.')) => ipv4_problem(text),
        Err(_) if text.contains('%') => "missing IPv6 address".into(),
        Err(_) => "unable to parse IP".into(),
    };
    Err(format!("ParseAddr({}): {problem}", Quoted(text)))
}

fn ipv4_problem(text: &str) -> String {
    let mut start = 0;
    for (i, field) in text.split('.').enumerate() {
        let digits = &field[..field.bytes().take_while(u8::is_ascii_digit).count()];
        let at = |offset: usize| format!("(at {})", Quoted(&text[offset..]));
        return match digits {
            _ if field.is_empty() && (i < 4 || start == text.len()) => {
                format!("IPv4 field must have at least one digit {}", at(start.min(text.len() - 1)))
            }
            _ if i == 4 => "IPv4 address too long".into(),
            _ if digits.len() > 1 && digits.starts_with('0') => "IPv4 field has octet with leading zero".into(),
            _ if !digits.is_empty() && digits.parse::<u8>().is_err() => "IPv4 field has value >255".into(),
            _ if digits != field => format!("unexpected character {}", at(start + digits.len())),
            _ => {
                start += field.len() + 1;
                continue;
            }
        };
    }
    "IPv4 address too short".into()
}

fn ipv6_problem(text: &str) -> String {
    let (mut rest, mut has_gap) = text.strip_prefix("::").map_or((text, false), |rest| (rest, true));
    let at = |problem: &str, place: &str| format!("{problem} (at {})", Quoted(place));
    for field in 0..8 {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        rest = match (rest.len() - after.len(), after.strip_prefix(':')) {
            (5.., _) => return at("each group must have 4 or less digits", rest),
            (0, _) => return at("each colon-separated field must have at least one digit", rest),
            _ if after.starts_with('.') && !has_gap && field != 6 => {
                return at("embedded IPv4 address must replace the final 2 fields of the address", rest);
            }
            _ if after.starts_with('.') && field == 7 => {
                return at("too many hex fields to fit an embedded IPv4 at the end of the address", rest);
            }
            _ if after.starts_with('.') && rest.parse::<std::net::Ipv4Addr>().is_err() => return ipv4_problem(rest),
            _ if after.is_empty() || after.starts_with('.') => "",
            (_, None) => return at("unexpected character, want colon", after),
            (_, Some("")) => return at("colon must be followed by more characters", after),
            (_, Some(next)) if has_gap && next.starts_with(':') => return at("multiple :: in address", next),
            (_, Some(next)) => next.strip_prefix(':').inspect(|_| has_gap = true).unwrap_or(next),
        };
        if rest.is_empty() {
            return if has_gap {
                "the :: must expand to at least one field of zeros"
            } else {
                "address string too short"
            }
            .into();
        }
    }
    at("trailing garbage after address", rest)
}

fn unmapped(ip: IpAddr, text: &str) -> Result<IpAddr, String> {
    if ip.to_canonical() == ip {
        Ok(ip)
    } else {
        Err(format!("IPv4-mapped IPv6 address {} is not allowed", Quoted(text)))
    }
}

fn parse_ip(text: &str) -> Result<IpAddr, String> {
    match parse_address(text) {
        Err(cause) => Err(format!("IP Address {} parse error during conversion from string: {cause}", Quoted(text))),
        Ok((_, true)) => Err(format!("IP address {} with zone value is not allowed", Quoted(text))),
        Ok((ip, false)) => unmapped(ip, text),
    }
}

fn parse_cidr(text: &str) -> Result<Range, String> {
    let refuse = |problem: &str| format!("{CIDR_ERROR}: netip.ParsePrefix({}): {problem}", Quoted(text));
    let (ip, length) = text.rsplit_once('/').ok_or_else(|| refuse("no '/'"))?;
    let (ip, false) = parse_address(ip).map_err(|cause| refuse(&cause))? else {
        return Err(refuse("IPv6 zones cannot be present in a prefix"));
    };
    match length.parse::<u64>().ok().filter(|n| n.to_string() == length) {
        None => Err(refuse(&format!("bad bits after slash: {}", Quoted(length)))),
        Some(n) if n > if ip.is_ipv4() { 32 } else { 128 } => Err(refuse("prefix length out of range")),
        Some(n) => Ok((unmapped(ip, text)?, n as u32)),
    }
}
