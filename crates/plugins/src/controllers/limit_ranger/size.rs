//! Quantities that can be summed, and then printed as Kubernetes would.

use std::collections::BTreeMap;
use std::fmt;

use tollgate_engine::Failure;
use tollgate_engine::usage::amount;
use tollgate_value::Value;

use crate::objects::Fields;

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub millis: u128,
    style: Style,
}

/// How it was written. A sum has the style of its first term that is not zero.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Decimal,
    Binary,
    Exponent,
}

pub(super) type Sizes<'a> = BTreeMap<&'a str, Size>;

pub(super) fn sizes(list: Value<'_>) -> Result<Sizes<'_>, Failure> {
    let read = |(name, value): (_, Value<'_>)| {
        let style = match value.as_str().unwrap_or_default() {
            text if text.ends_with('i') => Style::Binary,
            text if text.contains(['e', 'E']) && !text.ends_with('E') => Style::Exponent,
            _ => Style::Decimal,
        };
        Ok((
            name,
            Size {
                millis: amount(value)
                    .millis()
                    .map_err(|problem| Failure::error(format!("the amount of {name} {problem}")))?,
                style,
            },
        ))
    };
    list.fields().map(read).collect()
}

fn add<'a>(sum: &mut Sizes<'a>, more: &Sizes<'a>) {
    for (name, size) in more {
        let known = sum.get(name).filter(|known| known.millis > 0);
        let next = known.map_or(*size, |known| Size { millis: known.millis + size.millis, ..*known });
        sum.insert(name, next);
    }
}

fn raise<'a>(peak: &mut Sizes<'a>, other: &Sizes<'a>) {
    for (name, size) in other {
        if peak.get(name).is_none_or(|known| known.millis < size.millis) {
            peak.insert(name, *size);
        }
    }
}

/// The most that a pod's containers have at once, unless the pod has its own figure. Unlike a quota, this leaves out overhead.
pub(super) fn of_pod<'a>(spec: Value<'a>, side: &str) -> Result<Sizes<'a>, Failure> {
    let of = |owner: &Value<'a>| sizes(owner.get("resources").get(side));
    let (mut running, mut sidecars, mut starting) = (Sizes::new(), Sizes::new(), Sizes::new());
    for container in spec.get("containers").items() {
        add(&mut running, &of(container)?);
    }
    for container in spec.get("initContainers").items() {
        let mut own = of(container)?;
        if container.text("restartPolicy") == "Always" {
            add(&mut running, &own);
            add(&mut sidecars, &own);
        } else {
            // What only the sidecars have is in `running` already.
            let beside = own.keys().filter_map(|name| Some((*name, *sidecars.get(name)?))).collect();
            add(&mut own, &beside);
            raise(&mut starting, &own);
        }
    }
    raise(&mut running, &starting);
    running.extend(of(&spec)?.into_iter().filter(|(name, _)| matches!(*name, "cpu" | "memory")));
    Ok(running)
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduce = |number: u128, base: u128, most: u32| {
            let power = (1..=most).take_while(|power| number.is_multiple_of(base.pow(*power))).count();
            (number / base.pow(power as u32), power)
        };
        match (self.style, reduce(self.millis, 1000, 7)) {
            _ if self.millis == 0 => f.write_str("0"),
            (Style::Binary, (_, 1..)) if self.millis >= 1_024_000 => {
                let (number, power) = reduce(self.millis / 1000, 1024, 6);
                write!(f, "{number}{}", ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power])
            }
            (Style::Exponent, (number, power)) if power != 1 => write!(f, "{number}e{}", 3 * power as i32 - 3),
            (_, (number, power)) => write!(f, "{number}{}", ["m", "", "k", "M", "G", "T", "P", "E"][power]),
        }
    }
}
