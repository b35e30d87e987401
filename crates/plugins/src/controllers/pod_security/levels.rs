//! Which standard a namespace asks for, in each mode.

use std::fmt;

use tollgate_value::{Quoted, Value};

pub(super) const MODES: [&str; 3] = ["enforce", "audit", "warn"];
/// For each mode, the labels of its level and of its version.
pub(super) const LABELS: [[&str; 2]; 3] = [
    ["pod-security.kubernetes.io/enforce", "pod-security.kubernetes.io/enforce-version"],
    ["pod-security.kubernetes.io/audit", "pod-security.kubernetes.io/audit-version"],
    ["pod-security.kubernetes.io/warn", "pod-security.kubernetes.io/warn-version"],
];
const LATEST: u64 = u64::MAX;
/// What `latest` means without a cluster. Every later version only allows more, so a pod that passes this passes anywhere.
const STRICTEST: u64 = 34;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Level {
    Privileged,
    Baseline,
    Restricted,
}

const LEVELS: [(&str, Level); 3] =
    [("privileged", Level::Privileged), ("baseline", Level::Baseline), ("restricted", Level::Restricted)];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Standard {
    pub level: Level,
    /// The `x` of v1.x.
    pub minor: u64,
}

impl Standard {
    pub const NONE: Self = Self { level: Level::Privileged, minor: LATEST };

    pub fn is_none(self) -> bool {
        self.level == Level::Privileged
    }

    /// Gives the version of the controls to apply. kube-apiserver takes any version after its own for its own.
    pub fn minor_in(self, cluster: Option<u64>) -> u64 {
        match cluster {
            Some(cluster) => self.minor.min(cluster),
            None if self.minor == LATEST => STRICTEST,
            None => self.minor,
        }
    }

    /// Sets the level, or at 1 the version.
    pub fn set(&mut self, part: usize, text: &str) -> Result<(), &'static str> {
        if part == 0 {
            let found = LEVELS.iter().find(|(name, _)| *name == text);
            self.level = found.ok_or("must be one of privileged, baseline, restricted")?.1;
        } else {
            let minor = text
                .strip_prefix("v1.")
                .and_then(|digits| digits.parse::<u64>().ok().filter(|n| *n < 1 << 63 && n.to_string() == digits));
            self.minor = minor.or((text == "latest").then_some(LATEST)).ok_or("must be \"latest\" or \"v1.x\"")?;
        }
        Ok(())
    }
}

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = LEVELS[self.level as usize].0;
        if self.minor == LATEST { write!(f, "{level}:latest") } else { write!(f, "{level}:v1.{}", self.minor) }
    }
}

/// In the order of [`MODES`].
pub(super) type Standards = [Standard; 3];

/// Also gives what is wrong with the labels. A bad level enforces the most, and audits and warns of nothing.
pub(super) fn read(labels: Value<'_>, mut standards: Standards) -> (Standards, Vec<String>) {
    let (texts, mut errors, mut names_a_level) =
        (LABELS.map(|keys| keys.map(|key| labels.get(key).as_str())), Vec::new(), false);
    for (mode, part) in (0..3).flat_map(|mode| [(mode, 0), (mode, 1)]) {
        let Some(text) = texts[mode][part] else { continue };
        let Err(problem) = standards[mode].set(part, text) else {
            names_a_level |= (mode, part) == (0, 0);
            continue;
        };
        errors.push(format!("metadata.labels[{}]: Invalid value: {}: {problem}", LABELS[mode][part], Quoted(text)));
        match (mode, part) {
            (0, 0) => standards[mode].level = Level::Restricted,
            (_, 0) => standards[mode].level = Level::Privileged,
            _ => standards[mode].minor = LATEST,
        }
    }
    // Whoever writes a workload is warned of what its pods will be refused for.
    let [enforce, _, warn] = &mut standards;
    if names_a_level && texts[2][0].is_none() && enforce.level > warn.level {
        *warn =
            Standard { level: enforce.level, minor: if texts[2][1].is_some() { warn.minor } else { enforce.minor } };
    }
    (standards, errors)
}
