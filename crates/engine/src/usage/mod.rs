//! What an object uses, as Kubernetes' own quotas measure it.

mod claims;
mod pod;

use std::collections::BTreeMap;

use tollgate_policy::quota::{self, Amount, Quota, ScopeName, ScopeRequirement};
use tollgate_value::Value;

pub(crate) use claims::{is_for_a_pod, spares_devices};
pub(crate) use pod::unspecified;
pub use pod::{asks_for_nothing, released_at};

/// The usage of an object is all that any quota needs to know of it, apart from its namespace and partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Usage {
    /// By measure, without zeros.
    amounts: Box<[(Box<str>, Amount)]>,
    terminating: bool,
    best_effort: bool,
    cross_namespace: bool,
    /// A pod's priority class, or a claim's volume attributes classes.
    classes: Box<[Box<str>]>,
}

type Amounts = BTreeMap<String, Amount>;

/// Whether [`Usage::of`] looks at more of this resource than its metadata.
pub fn needs_whole_object(resource: &str) -> bool {
    matches!(resource, quota::PODS | quota::SERVICES | quota::VOLUME_CLAIMS | quota::RESOURCE_CLAIMS)
}

impl Usage {
    /// `resource` is `resource` or `resource.group`, and `now` is in Unix seconds.
    pub fn of(resource: &str, object: Value<'_>, now: i64) -> Self {
        match resource {
            quota::PODS => pod::usage(object, now),
            quota::SERVICES => Self::new(service(object.get("spec")), []),
            quota::VOLUME_CLAIMS => claims::volume(object),
            quota::RESOURCE_CLAIMS => claims::devices(object),
            _ => Self::default(),
        }
    }

    fn new<'a>(amounts: Amounts, classes: impl IntoIterator<Item = Value<'a>>) -> Self {
        let amounts = amounts.into_iter().filter(|(_, amount)| *amount != Amount::ZERO);
        let classes = classes.into_iter().filter_map(|class| class.as_str()).filter(|class| !class.is_empty());
        Self {
            amounts: amounts.map(|(measure, amount)| (measure.into(), amount)).collect(),
            classes: classes.map(Into::into).collect(),
            ..Self::default()
        }
    }

    /// The usage of a pod that has stopped, which only `count/pods` still counts.
    pub fn released(&self) -> Self {
        Self { amounts: Box::default(), ..self.clone() }
    }

    pub fn amounts(&self) -> impl Iterator<Item = (&str, Amount)> {
        self.amounts.iter().map(|(measure, amount)| (&**measure, *amount))
    }

    pub fn is_in(&self, scopes: &[ScopeRequirement]) -> bool {
        scopes.iter().all(|ScopeRequirement { scope_name, operator, values }| match scope_name {
            ScopeName::Terminating => self.terminating,
            ScopeName::NotTerminating => !self.terminating,
            ScopeName::BestEffort => self.best_effort,
            ScopeName::NotBestEffort => !self.best_effort,
            ScopeName::CrossNamespacePodAffinity => self.cross_namespace,
            _ if self.classes.is_empty() => operator.admits(values, None),
            _ => self.classes.iter().any(|class| operator.admits(values, Some(class))),
        })
    }

    /// What an object of `resource` takes of each of a quota's limits, by the limit's position. Zeros are left out.
    pub fn under<'a>(&'a self, quota: &'a Quota, resource: &'a str) -> impl Iterator<Item = (usize, Amount)> + 'a {
        let limits = if self.is_in(&quota.scopes) { &quota.limits[..] } else { &[] };
        let measured = |measure: Option<&str>| match measure {
            Some(wanted) => self.amounts.iter().find(|(measure, _)| **measure == *wanted).map(|(_, amount)| *amount),
            None => Some(Amount::whole(1)),
        };
        limits.iter().enumerate().filter_map(move |(i, limit)| {
            let own = limit.sources().filter(|(own, _)| *own == resource);
            Some((i, own.filter_map(|(_, measure)| measured(measure)).reduce(Amount::plus)?))
        })
    }
}

pub fn amount(quantity: Value<'_>) -> Amount {
    match quantity {
        Value::Null => Amount::ZERO,
        Value::String(text) => Amount::parse(text),
        Value::Int(number) => number.try_into().map_or(Amount::Negative, Amount::whole),
        Value::Double(number) => Amount::parse(&number.to_string()),
        _ => Amount::Malformed,
    }
}

/// Folds `more` into `amounts`, with `Amount::plus` or `Amount::max`.
fn combine(amounts: &mut Amounts, more: impl IntoIterator<Item = (String, Amount)>, how: fn(Amount, Amount) -> Amount) {
    for (name, amount) in more {
        amounts.entry(name).and_modify(|known| *known = how(*known, amount)).or_insert(amount);
    }
}

fn service(spec: Value<'_>) -> Amounts {
    let ports = spec.get("ports").items();
    let (balancers, node_ports) = match (spec.get("type").as_str(), spec.get("allocateLoadBalancerNodePorts")) {
        (Some("LoadBalancer"), Value::Bool(false)) => {
            (1, ports.iter().filter(|port| amount(port.get("nodePort")) != Amount::ZERO).count())
        }
        (Some("LoadBalancer"), _) => (1, ports.len()),
        (Some("NodePort"), _) => (0, ports.len()),
        _ => (0, 0),
    };
    [
        ("services.loadbalancers".into(), Amount::whole(balancers)),
        ("services.nodeports".into(), Amount::whole(node_ports as u64)),
    ]
    .into()
}
