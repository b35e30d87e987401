//! Timestamps and durations.

use std::fmt;
use std::ops::RangeInclusive;

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use jiff::tz::TimeZone;

use super::convert::unconvertible;
use super::{Function, global, method, overloads};
use crate::error::{Eval, NO_OVERLOAD, fixed};
use crate::value::Value::{self, Duration, Int, String};
use crate::{Error, Frame, Timestamp};

/// The seconds of the years 1 to 9999.
pub(super) const RANGE: RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;
const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const SECOND: i64 = 1_000_000_000;
const OUT_OF_RANGE: Error<'static> = fixed!("timestamp overflow");

pub(super) const FUNCTIONS: &[Function] = &[
    global(
        "duration",
        1..=1,
        overloads! { frame =>
            [Duration(nanos)] => Ok(Duration(nanos)),
            [String(text)] => {
                frame.work(text.len())?;
                let nanos = tollgate_policy::duration::parse_nanos(text);
                nanos.map(Duration).ok_or_else(|| unconvertible(frame, "google.protobuf.Duration"))
            },
        },
    ),
    global(
        "timestamp",
        1..=1,
        overloads! { frame =>
            [at @ Value::Timestamp(_)] => Ok(at),
            [Int(seconds)] => shift(Timestamp { seconds, nanos: 0, offset: 0 }, 0),
            [String(text)] => {
                frame.work(text.len() / 8)?;
                shift(parse(text).ok_or_else(|| unconvertible(frame, "google.protobuf.Timestamp"))?, 0)
            },
        },
    ),
    method("getFullYear", 1..=2, |frame, operands| part(frame, operands, None, |at| at.year().into())),
    method("getMonth", 1..=2, |frame, operands| part(frame, operands, None, |at| i64::from(at.month()) - 1)),
    method("getDate", 1..=2, |frame, operands| part(frame, operands, None, |at| at.day().into())),
    method("getDayOfMonth", 1..=2, |frame, operands| part(frame, operands, None, |at| i64::from(at.day()) - 1)),
    method("getDayOfYear", 1..=2, |frame, operands| part(frame, operands, None, |at| i64::from(at.day_of_year()) - 1)),
    method("getDayOfWeek", 1..=2, |frame, operands| {
        part(frame, operands, None, |at| at.weekday().to_sunday_zero_offset().into())
    }),
    method("getHours", 1..=2, |frame, operands| part(frame, operands, Some(3600 * SECOND), |at| at.hour().into())),
    method("getMinutes", 1..=2, |frame, operands| part(frame, operands, Some(60 * SECOND), |at| at.minute().into())),
    method("getSeconds", 1..=2, |frame, operands| part(frame, operands, Some(SECOND), |at| at.second().into())),
    method("getMilliseconds", 1..=2, |frame, operands| {
        part(frame, operands, Some(SECOND / 1000), |at| at.millisecond().into())
    }),
];

pub(crate) fn nanos(at: Timestamp) -> i128 {
    i128::from(at.seconds) * i128::from(SECOND) + i128::from(at.nanos)
}

pub(crate) fn shift<'a>(at: Timestamp, by: i128) -> Eval<'a> {
    let total = nanos(at) + by;
    let seconds = total.div_euclid(SECOND.into()).try_into().ok().filter(|seconds| RANGE.contains(seconds));
    let nanos = total.rem_euclid(SECOND.into()) as u32;
    Ok(Value::Timestamp(Timestamp { seconds: seconds.ok_or(OUT_OF_RANGE)?, nanos, ..at }))
}

fn wall_clock(at: Timestamp, offset: i32) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::new(at.seconds + i64::from(offset), at.nanos as i32)).ok()
}

/// A calendar field of a timestamp, in UTC or a given zone; or a whole duration in units of `unit` nanoseconds.
fn part<'a>(frame: &mut Frame<'a>, operands: &[Value<'a>], unit: Option<i64>, field: fn(DateTime) -> i64) -> Eval<'a> {
    let (at, offset) = match (operands, unit) {
        ([Duration(nanos)], Some(unit)) => return Ok(Int(nanos / unit)),
        ([Value::Timestamp(at)], _) => (*at, 0),
        ([Value::Timestamp(at), String(zone)], _) => {
            frame.work(64)?;
            (*at, zone_offset(zone, *at).ok_or_else(|| frame.error(format_args!("unknown time zone {zone:.64}")))?)
        }
        _ => return Err(NO_OVERLOAD),
    };
    wall_clock(at, offset).map(|clock| Int(field(clock))).ok_or(OUT_OF_RANGE)
}

/// `zone` is an IANA name, or an offset such as `-08:00`.
fn zone_offset(zone: &str, at: Timestamp) -> Option<i32> {
    if let Some((hours, minutes)) = zone.split_once(':') {
        let seconds = i32::from(hours.parse::<i8>().ok()?).abs() * 3600 + i32::from(minutes.parse::<i8>().ok()?) * 60;
        return Some(if zone.starts_with('-') { -seconds } else { seconds });
    }
    let instant = jiff::Timestamp::from_second(at.seconds).unwrap_or(jiff::Timestamp::MAX);
    Some(TimeZone::get(if zone.is_empty() { "UTC" } else { zone }).ok()?.to_offset(instant).seconds())
}

/// RFC 3339, and none of the other forms of ISO 8601.
fn parse(text: &str) -> Option<Timestamp> {
    let fits = |text: &str, shape: &str| {
        text.len() == shape.len()
            && text.bytes().zip(shape.bytes()).all(|(b, s)| b == s || (s == b'0' && b.is_ascii_digit()))
    };
    let (clock, rest) = text.split_at_checked(19).filter(|(clock, _)| fits(clock, "0000-00-00T00:00:00"))?;
    let (fraction, zone) = match rest.strip_prefix(['.', ',']) {
        Some(rest) => {
            Some(rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?)).filter(|(digits, _)| !digits.is_empty())?
        }
        None => ("", rest),
    };
    let nanos = format!("{fraction:0<9.9}").parse().ok()?;
    let zero = Timestamp { seconds: 0, nanos, offset: 0 };
    let offset = match zone {
        "Z" => 0,
        _ if fits(zone, "+00:00") || fits(zone, "-00:00") => zone_offset(zone, zero)?,
        _ => return None,
    };
    let clock: DateTime = clock.parse().ok().filter(|_| !clock.ends_with("60"))?;
    Some(Timestamp { seconds: clock.duration_since(EPOCH).as_secs() - i64::from(offset), nanos, offset })
}

pub(crate) struct Rfc3339(pub Timestamp);

impl fmt::Display for Rfc3339 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (wall_clock(self.0, self.0.offset), self.0.offset / 60) {
            (Some(clock), minutes) if minutes != 0 => {
                write!(
                    f,
                    "{clock}{}{:02}:{:02}",
                    if minutes < 0 { '-' } else { '+' },
                    minutes.abs() / 60,
                    minutes.abs() % 60
                )
            }
            _ => write!(f, "{}Z", wall_clock(self.0, 0).unwrap_or(DateTime::MAX)),
        }
    }
}
