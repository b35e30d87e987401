//! LimitRanger: a namespace's LimitRanges give containers their defaults, and bound pods, containers and claims.

mod size;

use std::collections::{BTreeMap, BTreeSet};

use tollgate_engine::Failure;
use tollgate_value::Value;

use self::size::{Size, Sizes, of_pod, sizes};
use super::Plugin;
use crate::call::{Admission, Call};
use crate::catalogue::LIMIT_RANGES;
use crate::objects::{Fields, aggregate};

const LISTS: [(&str, &str); 2] = [("containers", "container"), ("initContainers", "init container")];

pub(super) struct LimitRanger;

/// An object that is being deleted is left alone.
fn ranges<'a>(call: &Call<'a>) -> Admission<Vec<Value<'a>>> {
    if call.old.get("metadata").has("deletionTimestamp") { Ok(Vec::new()) } else { call.list(LIMIT_RANGES) }
}

/// Each of `sources` stands in for those after it, as the API's defaults have it.
fn defaults<'a>(range: Value<'a>, sources: &[&str]) -> BTreeMap<&'a str, Value<'a>> {
    let items = range.at("spec.limits").items().iter().filter(|item| item.text("type") == "Container");
    items.flat_map(|item| sources.iter().flat_map(|source| item.get(source).fields())).collect()
}

impl Plugin for LimitRanger {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        let mut given = BTreeSet::new();
        for range in ranges(call)? {
            let sides = [
                ("requests", "request", defaults(range, &["min", "max", "default", "defaultRequest"])),
                ("limits", "limit", defaults(range, &["max", "default"])),
            ];
            let mut notes = Vec::new();
            for (list, sort) in LISTS {
                for (i, container) in call.spec().get(list).items().iter().enumerate() {
                    let own = container.get("resources");
                    for (side, word, defaults) in &sides {
                        // The API makes a container's own limit its request.
                        let lacks = |name: &str| !own.get(side).has(name) && !own.get("limits").has(name);
                        let mut names = Vec::new();
                        for (name, value) in
                            defaults.iter().filter(|(name, _)| lacks(name) && given.insert((list, i, *side, **name)))
                        {
                            call.set(&["spec", list, &i.to_string(), "resources", side, name], value.to_json()?)?;
                            names.push(*name);
                        }
                        if !names.is_empty() {
                            notes.push(format!("{} {word} for {sort} {}", names.join(", "), container.text("name")));
                            call.check_clock()?;
                        }
                    }
                }
            }
            if !notes.is_empty() {
                call.set(
                    &["metadata", "annotations", "kubernetes.io/limit-ranger"],
                    format!("LimitRanger plugin set: {}", notes.join("; ")),
                )?;
            }
        }
        Ok(())
    }

    fn validate(&self, call: &mut Call<'_>) -> Admission {
        let (spec, is_pod) = (call.spec(), call.request.resource.resource == "pods");
        let of = |owner| {
            Ok::<_, Failure>([sizes(Value::at(&owner, "resources.requests"))?, sizes(owner.at("resources.limits"))?])
        };
        for range in ranges(call)? {
            let mut errors = Vec::new();
            for item in range.at("spec.limits").items() {
                let owners = match (item.text("type"), is_pod) {
                    ("Container", true) => LISTS
                        .iter()
                        .flat_map(|(list, _)| spec.get(list).items())
                        .map(|it| of(*it))
                        .collect::<Result<_, _>>()?,
                    ("Pod", true) => vec![[of_pod(spec, "requests")?, of_pod(spec, "limits")?]],
                    ("PersistentVolumeClaim", false) => vec![[sizes(spec.at("resources.requests"))?, Sizes::new()]],
                    _ => continue,
                };
                let bounds = Bounds::new(*item)?;
                for (i, [requests, limits]) in owners.iter().enumerate() {
                    if i % 64 == 63 {
                        call.check_clock()?;
                    }
                    errors.extend(bounds.breaches(requests, limits).take(100usize.saturating_sub(errors.len())));
                }
            }
            aggregate(errors).map_or(Ok(()), |errors| call.forbid(errors))?;
        }
        Ok(())
    }
}

/// One item of a LimitRange.
struct Bounds<'a> {
    per: &'a str,
    min: Sizes<'a>,
    max: Sizes<'a>,
    ratio: Sizes<'a>,
}

impl<'a> Bounds<'a> {
    fn new(item: Value<'a>) -> Result<Self, Failure> {
        let per = item.text("type");
        let ratio =
            if per == "PersistentVolumeClaim" { Sizes::new() } else { sizes(item.get("maxLimitRequestRatio"))? };
        Ok(Self { per, min: sizes(item.get("min"))?, max: sizes(item.get("max"))?, ratio })
    }

    fn breaches(&self, requests: &Sizes<'_>, limits: &Sizes<'_>) -> impl Iterator<Item = String> {
        let per = self.per;
        let of = |name: &str| (("request", requests.get(name).copied()), ("limit", limits.get(name).copied()));
        // The first of the two must be given.
        let outside = move |bound: &str,
                            name: &str,
                            size: Size,
                            [first, second]: [(&str, Option<Size>); 2],
                            is_beyond: fn(&u128, &u128) -> bool| {
            let beyond = [first, second]
                .into_iter()
                .find_map(|(side, own)| Some((side, own.filter(|own| is_beyond(&own.millis, &size.millis))?)));
            match (first, beyond) {
                ((side, None), _) => Some(format!("{bound} {name} usage per {per} is {size}.  No {side} is specified")),
                (_, Some((side, own))) => {
                    Some(format!("{bound} {name} usage per {per} is {size}, but {side} is {own}"))
                }
                _ => None,
            }
        };
        let low =
            self.min.iter().filter_map(move |(name, size)| outside("minimum", name, *size, of(name).into(), u128::lt));
        let high = self.max.iter().filter_map(move |(name, size)| {
            let (request, limit) = of(name);
            outside(
                "maximum",
                name,
                *size,
                if per == "PersistentVolumeClaim" { [request, limit] } else { [limit, request] },
                u128::gt,
            )
        });
        let spread = self.ratio.iter().filter_map(move |(name, most)| {
            let [request, limit] = <[_; 2]>::from(of(name)).map(|(_, size)| size.map_or(0, |size| size.millis) as f64);
            let but = match limit / request {
                _ if request == 0.0 => "no request is specified or request is 0".to_owned(),
                _ if limit == 0.0 => "no limit is specified or limit is 0".to_owned(),
                ratio if ratio * 1000.0 > most.millis as f64 => format!("provided ratio is {ratio:.6}"),
                _ => return None,
            };
            Some(format!("{name} max limit to request ratio per {per} is {most}, but {but}"))
        });
        low.chain(high).chain(spread)
    }
}
