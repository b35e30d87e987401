//! Quantities against integer arithmetic.
#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tollgate_value::quantity::{Error, Quantity};

/// A quantity's text, and its value in nano-units.
fn written() -> impl Strategy<Value = (String, i128)> {
    let suffixes = vec![
        ("m", 1_000_000),
        ("", 1_000_000_000),
        ("e3", 10i128.pow(12)),
        ("G", 10i128.pow(18)),
        ("Gi", 1_000_000_000 << 30),
    ];
    (-9_999_999i128..9_999_999, prop::sample::select(suffixes)).prop_map(|(hundredths, (suffix, nanos))| {
        let (sign, size) = (if hundredths < 0 { "-" } else { "" }, hundredths.abs());
        (format!("{sign}{}.{:02}{suffix}", size / 100, size % 100), hundredths * nanos / 100)
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn order_and_sums_are_exact((a, a_nanos) in written(), (b, b_nanos) in written()) {
        let (a, b): (Quantity, Quantity) = (a.parse().unwrap(), b.parse().unwrap());
        prop_assert_eq!(a.cmp(&b), a_nanos.cmp(&b_nanos));
        prop_assert_eq!(a.checked_add(&b), format!("{}n", a_nanos + b_nanos).parse());
        prop_assert_eq!(a.checked_sub(&b), format!("{}n", a_nanos - b_nanos).parse());
    }
}

#[test]
fn what_cannot_be_held_exactly_is_an_error() {
    assert_eq!("1".repeat(60).parse::<Quantity>(), Err(Error::Range));
    assert_eq!("1e99999999999".parse::<Quantity>(), Err(Error::Suffix));
    assert_eq!("1e2000000000".parse::<Quantity>().unwrap().checked_add(&1.into()), Err(Error::Range));
    assert_eq!("1e-2000000000".parse::<Quantity>(), "1n".parse());
}
