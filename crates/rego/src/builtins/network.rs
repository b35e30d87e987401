//! Address ranges. As in Go, an IPv4 address that is written as IPv6 is the IPv4 one.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use tollgate_value::Value::{self, Bool};

use super::{Answer, Builtin, Operands, OrUndefined, attempt, builtin, is_defined, require};
use crate::values::{Heap, Outcome, Stop, members};

pub(super) const ALL: &[Builtin] = &[
    builtin("net.cidr_is_valid", |_, [text, ..]| is_defined(range(text))),
    builtin("net.cidr_contains", |_, [outer, inner, ..]| contains(outer, inner).map(Bool)),
    builtin("net.cidr_overlap", |_, [outer, inner, ..]| contains(outer, inner).map(Bool)),
    builtin("net.cidr_intersects", |_, [a, b, ..]| {
        Ok(Bool(range(a)?.contains(&range(b)?) || range(b)?.contains(&range(a)?)))
    }),
    builtin("net.cidr_expand", |heap, [text, ..]| {
        let range = range(text)?;
        let count = 1usize.checked_shl((range.max_prefix_len() - range.prefix_len()).into()).unwrap_or(usize::MAX);
        heap.room(count.saturating_mul(64))?;
        let all = range.subnets(range.max_prefix_len()).or_undefined()?;
        let all = heap.map(all, |heap, one| heap.work(8).and_then(|()| heap.string(&one.addr().to_string())))?;
        heap.set(all)
    }),
    builtin("net.cidr_contains_matches", matches),
    builtin("net.cidr_merge", merge),
];

fn address(text: &Value<'_>) -> Outcome<IpAddr> {
    Ok(text.as_str().or_undefined()?.parse::<IpAddr>().or_undefined()?.to_canonical())
}

fn range(text: &Value<'_>) -> Outcome<IpNet> {
    let (address, length) = text.as_str().and_then(|text| text.split_once('/')).or_undefined()?;
    require(!length.starts_with('+'))?;
    let range = IpNet::new(address.parse().or_undefined()?, length.parse().or_undefined()?).or_undefined()?.trunc();
    match range.addr().to_canonical() {
        mapped if mapped != range.addr() => IpNet::new(mapped, range.prefix_len() - 96).or_undefined(),
        _ => Ok(range),
    }
}

fn contains(outer: &Value<'_>, inner: &Value<'_>) -> Outcome<bool> {
    Ok(range(outer)?.contains(&address(inner).map(IpNet::from).or_else(|_| range(inner))?))
}

/// Gives the pairs of keys under which a range of the first operand contains one of the second.
fn matches<'a>(heap: &mut Heap<'a>, [outer, inner, ..]: &Operands<'a>) -> Answer<'a> {
    let mut keyed = |all: &Value<'a>| match all {
        Value::String(_) => Ok(vec![(*all, *all)]),
        _ => attempt(heap.pairs(all)).map(|pairs| pairs.unwrap_or_default().to_vec()),
    };
    let (outer, inner, mut found) = (keyed(outer)?, keyed(inner)?, heap.list());
    let first = |entry: &Value<'a>| entry.items().first().copied().unwrap_or(*entry);
    for (outer_key, outer) in &outer {
        require(!matches!(outer, Value::List([])) && matches!(outer, Value::String(_) | Value::List(_)))?;
        for (inner_key, inner) in &inner {
            heap.work(16)?;
            if contains(&first(outer), &first(inner))? {
                let pair = heap.array([*outer_key, *inner_key])?;
                heap.push(&mut found, pair)?;
            }
        }
    }
    heap.set(found.into_bump_slice_mut())
}

fn merge<'a>(heap: &mut Heap<'a>, [all, ..]: &Operands<'a>) -> Answer<'a> {
    // An IPv4 address by itself has the length of its class, and keeps its last bits if nothing is merged with it.
    let read = |heap: &mut Heap<'a>, text| match heap.work(16).and_then(|()| attempt(address(text)))? {
        Some(IpAddr::V4(one)) => {
            IpNet::new(one.into(), 8 * (1 + one.to_bits().leading_ones().min(2) as u8)).or_undefined()
        }
        // OPA orders such a range among the IPv6 ones, and prints it as IPv4.
        _ if range(text)?.addr().is_ipv4() && heap.text(text)?.contains(':') => Err(Stop::Unreadable),
        _ => range(text),
    };
    let ranges = heap.map(members(all)?, read)?;
    ranges.sort_by_key(|range| (range.network(), range.prefix_len()));
    let (mut rest, mut merged) = (&*ranges, heap.list());
    while let [first, ..] = rest {
        let (mut last, mut count) = (first.broadcast(), 1);
        let follows = |last: IpAddr, next: &IpNet| match (last, next.network()) {
            (IpAddr::V4(last), IpAddr::V4(next)) => next <= Ipv4Addr::from_bits(last.to_bits().saturating_add(1)),
            (IpAddr::V6(last), IpAddr::V6(next)) => next <= Ipv6Addr::from_bits(last.to_bits().saturating_add(1)),
            _ => false,
        };
        while let Some(next) = rest.get(count).filter(|next| follows(last, next)) {
            (last, count) = (last.max(next.broadcast()), count + 1);
        }
        let parts = match (first.network(), last) {
            (IpAddr::V4(start), IpAddr::V4(end)) if count > 1 => {
                Vec::from_iter(IpSubnets::from(Ipv4Subnets::new(start, end, 0)))
            }
            (IpAddr::V6(start), IpAddr::V6(end)) if count > 1 => {
                Vec::from_iter(IpSubnets::from(Ipv6Subnets::new(start, end, 0)))
            }
            _ => vec![*first],
        };
        for part in parts {
            let text = heap.string(&part.to_string())?;
            heap.push(&mut merged, text)?;
        }
        rest = &rest[count..];
    }
    heap.set(merged.into_bump_slice_mut())
}
