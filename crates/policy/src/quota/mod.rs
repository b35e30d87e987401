//! What a quota limits, and the whole numbers in which it is counted.

pub mod devices;
pub mod writes;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tollgate_value::quantity::{self, Quantity};

use crate::selector::Operator;

/// The largest amount. Redis scripts count in doubles, which are exact up to here.
pub const MAX_AMOUNT: u64 = (1 << 53) - 1;

pub const PODS: &str = "pods";
pub const SERVICES: &str = "services";
pub const VOLUME_CLAIMS: &str = "persistentvolumeclaims";
pub const RESOURCE_CLAIMS: &str = "resourceclaims.resource.k8s.io";
pub const STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";
pub const DEVICE_CLASS: &str = ".deviceclass.resource.k8s.io/devices";

/// A quota says what is limited, for which objects, and how they are partitioned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quota {
    /// Sorted by name.
    pub limits: Vec<Limit>,
    /// An object counts only if all of them hold.
    pub scopes: Vec<ScopeRequirement>,
    /// CEL. Each value gets the whole of the limits, or is an owner of keys.
    pub partition_by: Option<String>,
    /// These partitions have amounts of their own, by the position of the limit.
    pub overrides: BTreeMap<String, BTreeMap<usize, u64>>,
    /// With keys, the limits only name the resources.
    pub keys: Option<Keys>,
    /// It limits devices, and cannot tell which of them a ResourceClaim asks for.
    pub refuses_claims: bool,
}

impl Quota {
    /// Gives what a partition may use of the limit at `position`.
    pub fn hard(&self, partition: &str, position: usize) -> u64 {
        *self.overrides.get(partition).and_then(|own| own.get(&position)).unwrap_or(&self.limits[position].amount)
    }
}

/// Keys are what objects claim under a UniquenessPolicy.
#[derive(Clone, Debug, PartialEq)]
pub struct Keys {
    /// CEL that gives a list of strings.
    pub expression: String,
    /// A key that is taken follows it.
    pub message: String,
}

/// Says which keys are taken, after the policy's `message`.
pub fn taken<'a>(message: &str, keys: impl ExactSizeIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 5;
    let more = keys.len().checked_sub(SHOWN).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    let shown = Vec::from_iter(keys.take(SHOWN).map(|key| key.escape_debug().to_string()));
    format!("{message} {}{}", shown.join(", "), more.unwrap_or_default())
}

/// A limit is one entry of `hard`.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub name: String,
    /// The objects that use it, as `resource` or `resource.group`.
    pub resource: String,
    /// What is measured on each, under one of its names. `None` counts the objects.
    pub measure: Option<String>,
    /// These resources and measures count towards it too. See [`devices`].
    pub also: BTreeSet<(&'static str, String)>,
    pub amount: u64,
}

impl Limit {
    pub fn new(name: &str, (resource, measure): (&str, Option<String>), amount: u64) -> Self {
        Self { name: name.to_owned(), resource: resource.to_owned(), measure, also: BTreeSet::new(), amount }
    }

    /// Gives each resource that counts towards it, with what is measured on that.
    pub fn sources(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let others = self.also.iter().map(|(resource, measure)| (*resource, Some(&**measure)));
        [(&*self.resource, self.measure.as_deref())].into_iter().chain(others)
    }

    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.sources().map(|(resource, _)| resource)
    }
}

fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

/// A scope requirement selects objects as in a ResourceQuota's scopeSelector.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ScopeRequirement {
    /// The trait to select by.
    pub scope_name: ScopeName,
    /// Anything but Exists is for PriorityClass and VolumeAttributesClass only.
    pub operator: Operator,
    /// Class names, for In and NotIn only.
    #[serde(default)]
    pub values: Vec<String>,
}

/// This names the property by which a scope selects objects.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum ScopeName {
    Terminating,
    NotTerminating,
    BestEffort,
    NotBestEffort,
    PriorityClass,
    CrossNamespacePodAffinity,
    VolumeAttributesClass,
}

impl ScopeName {
    pub fn resource(self) -> &'static str {
        if self == Self::VolumeAttributesClass { VOLUME_CLAIMS } else { PODS }
    }
}

/// The resource and the measure that a name in `hard` stands for. `None` if nothing would ever count towards it.
pub fn classify(name: &str) -> Option<(&str, Option<String>)> {
    let is_compute = |name| matches!(name, "cpu" | "memory" | "ephemeral-storage");
    let is_huge_pages =
        |name: &str| name.strip_prefix("hugepages-").is_some_and(|size| size.parse::<Quantity>().is_ok());

    let measured = |resource| Some((resource, Some(name.to_owned())));
    if let Some(resource) = name.strip_prefix("count/") {
        let is_label =
            |label: &str| !label.is_empty() && label.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        return resource.split('.').all(is_label).then_some((resource, None));
    }
    if let Some((class, measure)) = name.split_once(STORAGE_CLASS) {
        return measured(VOLUME_CLAIMS)
            .filter(|_| !class.is_empty() && matches!(measure, "requests.storage" | VOLUME_CLAIMS));
    }
    match name {
        PODS => measured(PODS),
        SERVICES | VOLUME_CLAIMS | "configmaps" | "secrets" | "replicationcontrollers" | "resourcequotas" => {
            Some((name, None))
        }
        "services.loadbalancers" | "services.nodeports" => measured(SERVICES),
        "requests.storage" => measured(VOLUME_CLAIMS),
        _ if name.ends_with(DEVICE_CLASS) => measured(RESOURCE_CLAIMS),
        _ if name.strip_prefix(devices::BY_CLASS).is_some_and(|class| !class.is_empty()) => measured(PODS),
        _ if is_compute(name) || is_huge_pages(name) => Some((PODS, Some(format!("requests.{name}")))),
        _ => match name.split_once('.')? {
            ("requests", name) if is_compute(name) || is_huge_pages(name) || is_extended(name) => measured(PODS),
            ("limits", name) if is_compute(name) => measured(PODS),
            _ => None,
        },
    }
}

/// An amount is a quantity in thousandths, or the reason why it cannot be counted. In sums and maxima, a fault outranks
/// any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Amount {
    /// Whole units, and thousandths below 1,000.
    Millis(u64, u16),
    Beyond,
    Negative,
    Malformed,
}

impl Amount {
    pub const ZERO: Self = Self::whole(0);

    pub const fn whole(units: u64) -> Self {
        Self::Millis(units, 0)
    }

    pub fn parse(text: &str) -> Self {
        match text.trim().parse::<Quantity>() {
            Ok(quantity) if quantity.signum() < 0 => Self::Negative,
            Ok(quantity) => quantity.as_millis().map_or(Self::Beyond, Self::from_millis),
            Err(quantity::Error::Range) => Self::Beyond,
            Err(_) => Self::Malformed,
        }
    }

    fn from_millis(millis: u128) -> Self {
        (millis / 1000).try_into().map_or(Self::Beyond, |units| Self::Millis(units, (millis % 1000) as u16))
    }

    pub fn millis(self) -> Result<u128, Uncountable> {
        match self {
            Self::Millis(units, millis) => Ok(u128::from(units) * 1000 + u128::from(millis)),
            Self::Beyond => Err(Uncountable::Beyond),
            Self::Negative => Err(Uncountable::Negative),
            Self::Malformed => Err(Uncountable::Malformed),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        match (self.millis(), other.millis()) {
            (Ok(a), Ok(b)) => Self::from_millis(a + b),
            _ => self.max(other),
        }
    }

    /// Gives the whole number that is counted under `name`: millicores for CPU, and anything else rounded up.
    pub fn counted(self, name: &str) -> Result<u64, Uncountable> {
        let millis = self.millis()?;
        let counted = if is_cpu(name) { millis } else { millis.div_ceil(1000) };
        counted.try_into().ok().filter(|counted| *counted <= MAX_AMOUNT).ok_or(Uncountable::Beyond)
    }
}

/// This error says why an amount cannot be counted. In a message, it follows the amount's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Uncountable {
    #[error("is beyond the range that is counted exactly (2^53 units, or millicores)")]
    Beyond,
    #[error("is negative")]
    Negative,
    #[error("is not a quantity")]
    Malformed,
}

fn is_cpu(name: &str) -> bool {
    matches!(name, "cpu" | "requests.cpu" | "limits.cpu")
}

/// A counted number as a quantity in canonical form. Bytes take a binary suffix where that is shorter.
pub fn format(name: &str, counted: u128) -> String {
    let scaled = |base: u128, suffixes: &[&str]| {
        let divides = |power: &u32| counted.is_multiple_of(base.pow(*power));
        let power = (0..suffixes.len() as u32).take_while(divides).last().unwrap_or(0);
        format!("{}{}", counted / base.pow(power), suffixes[power as usize])
    };
    const DECIMAL: [&str; 8] = ["m", "", "k", "M", "G", "T", "P", "E"];
    let is_bytes = name.ends_with("memory") || name.ends_with("storage") || name.contains("hugepages-");
    match (counted, scaled(1000, &DECIMAL[usize::from(!is_cpu(name))..])) {
        (0, _) => "0".into(),
        (_, decimal) if is_bytes => {
            std::cmp::min_by_key(decimal, scaled(1024, &["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]), String::len)
        }
        (_, decimal) => decimal,
    }
}

/// An excess is a limit that a request would pass, in counted numbers.
pub struct Excess<'a> {
    pub name: &'a str,
    pub requested: u128,
    pub used: u128,
    pub limit: u128,
}

/// ResourceQuota's wording. What comes before a slash in the quota's name is left out.
pub fn exceeded(quota: &str, partition: &str, excesses: &[Excess<'_>]) -> String {
    let list = |figure: fn(&Excess<'_>) -> u128| {
        let entries = excesses.iter().map(|excess| format!("{}={}", excess.name, format(excess.name, figure(excess))));
        entries.collect::<Vec<_>>().join(",")
    };
    let (requested, used, limited) = (list(|it| it.requested), list(|it| it.used), list(|it| it.limit));
    let partition = if partition.is_empty() { String::new() } else { format!(" (partition {partition:?})") };
    let name = quota.rsplit('/').next().unwrap_or_default();
    format!("exceeded quota: {name}, requested: {requested}, used: {used}, limited: {limited}{partition}")
}

/// A counted amount in cores, bytes or objects.
pub fn in_base_units(name: &str, counted: u128) -> f64 {
    counted as f64 / if is_cpu(name) { 1000.0 } else { 1.0 }
}

/// A scope selector limits a quota to the objects that meet all of its requirements.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ScopeSelector {
    /// Requirements that must all hold.
    pub match_expressions: Vec<ScopeRequirement>,
}
