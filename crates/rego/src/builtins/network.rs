//! Address ranges. As in Go, an IPv4 address that is written as IPv6 is the IPv4 one.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use regorus::Value;

use super::Call;

/// Whether it is IPv4, and its first and last address.
fn range(text: &str) -> Result<(bool, u128, u128)> {
    let (address, length) = text.split_once('/').map_or((text, None), |(address, length)| (address, Some(length)));
    let (bits, width) = match address.parse()? {
        IpAddr::V4(address) => (address.to_ipv6_mapped().to_bits(), 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    };
    let kept = length.map_or(Ok(width), str::parse::<u32>)?;
    ensure!(kept <= width && !text.contains('+'), "the length is malformed");
    let free = u128::MAX.checked_shr(128 - width + kept).unwrap_or(0);
    Ok(((bits & !free) >> 32 == 0xffff, bits & !free, bits | free))
}

pub(super) fn is_valid(call: &Call<'_>) -> Result<Value> {
    Ok(call.text(0).is_ok_and(|text| text.contains('/') && range(text).is_ok()).into())
}

pub(super) fn contains(call: &Call<'_>) -> Result<Value> {
    ensure!(call.text(0)?.contains('/'), "it is no range");
    let (outer, inner) = (range(call.text(0)?)?, range(call.text(1)?)?);
    Ok((outer.0 == inner.0 && outer.1 <= inner.1 && inner.2 <= outer.2).into())
}
