//! Work that a policy does on stored objects, apart from admission.

use std::fmt;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::{Document, FieldError};

/// A task is one rule that generates, changes or deletes objects. The policy that has it in its spec judges the task's
/// *triggers*, which are the stored objects that it acts for.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// These four name the document that it was written in.
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// It is empty if the document has no rules.
    pub rule: String,
    pub work: Work,
    pub triggers: Vec<KindName>,
    /// It looks these up.
    pub reads: Vec<KindName>,
    /// It may generate or change these, and nothing else.
    pub writes: Vec<KindName>,
    /// It also acts for the triggers that are older than it is.
    pub includes_existing: bool,
    /// What a task has written is no trigger for this one.
    pub ignores_own_writes: bool,
    /// It uses chance or the clock, so that two runs give different objects.
    pub is_unpredictable: bool,
    /// It needs something that only admission knows, and never runs in a cluster.
    pub refusal: Option<FieldError>,
}

/// This says what a task does for a trigger.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Generate(Generation),
    /// Each member of the policy is a mutation for some of the targets.
    Mutate {
        targets: Targets,
        /// Every trigger leads to the same changes.
        is_uniform: bool,
    },
    /// The triggers themselves are deleted.
    Delete {
        schedule: Box<Schedule>,
        propagation: Option<String>,
    },
}

/// These settings say what becomes of generated objects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Generation {
    /// They are kept as the policy wants them, and go with their trigger.
    pub synchronizes: bool,
    pub outlive_policy: bool,
    /// One that its trigger no longer leads to is deleted.
    pub prunes: bool,
    /// They are written by server-side apply, which keeps the fields of others.
    pub are_applied: bool,
}

/// This says how a mutation finds the objects that it changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Targets {
    Trigger,
    /// Evaluating the trigger gives them.
    Named,
    /// They are all objects of the task's `writes` that the mutation matches.
    Matching,
}

/// This names a kind or a resource as a policy does. `*` stands for any group, version or name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindName {
    pub group: String,
    pub version: String,
    /// A kind starts with a capital letter, and a resource does not.
    pub name: String,
    pub subresource: String,
}

impl KindName {
    pub fn new([group, version, name, subresource]: [&str; 4]) -> Self {
        Self { group: group.into(), version: version.into(), name: name.into(), subresource: subresource.into() }
    }

    pub fn any() -> Self {
        Self::new(["*", "*", "*", ""])
    }

    /// `name` may end in a subresource.
    pub fn in_version(api_version: &str, name: &str) -> Self {
        let any = if matches!(api_version, "" | "*") { ("*", "*") } else { ("", api_version) };
        let ((group, version), (name, subresource)) =
            (api_version.split_once('/').unwrap_or(any), name.split_once('/').unwrap_or((name, "")));
        Self::new([group, version, name, subresource])
    }

    pub fn is_wildcard(&self) -> bool {
        self.name.contains(['*', '?'])
    }

    /// Tells whether it stands for a kind with these names, in whatever version.
    pub fn covers(&self, group: &str, kind: &str, plural: &str) -> bool {
        (self.group == "*" || self.group == group) && (self.is_wildcard() || self.name == kind || self.name == plural)
    }
}

impl fmt::Display for KindName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.group, &self.version].into_iter().filter(|part| !matches!(&***part, "" | "*"));
        parts.into_iter().try_for_each(|part| write!(f, "{part}/"))?;
        f.write_str(&self.name)
    }
}

/// A schedule is a cron expression, in UTC.
#[derive(Clone, PartialEq)]
pub struct Schedule(Cron);

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str())
    }
}

impl Schedule {
    /// A sixth field is the year, and a seventh comes first and is the second.
    pub fn parse(text: &str) -> Result<Self, String> {
        let fields = Vec::from_iter(text.split_whitespace());
        let text = if fields.len() == 6 { format!("0 {}", fields.join(" ")) } else { fields.join(" ") };
        let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Optional).sloppy_ranges(true).build();
        parser.parse(&text).map(Self).map_err(|error| format!("is no cron schedule such as \"*/5 * * * *\": {error}"))
    }

    /// Gives `None` if it never comes again.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole_second = Timestamp::from_second(time.as_second()).ok()?;
        let next = self.0.find_next_occurrence(&TimeZone::UTC.to_datetime(whole_second), false).ok()?;
        TimeZone::UTC.to_timestamp(next).ok()
    }
}

impl Task {
    /// `home` is the namespace of a namespaced policy.
    pub fn new(document: &Document, home: Option<&str>, rule: &str, work: Work) -> Self {
        Self {
            api_version: document.api_version().into(),
            kind: document.kind().into(),
            namespace: home.unwrap_or_default().into(),
            name: document.name().into(),
            rule: rule.into(),
            work,
            triggers: Vec::new(),
            reads: Vec::new(),
            writes: Vec::new(),
            includes_existing: false,
            ignores_own_writes: true,
            is_unpredictable: false,
            refusal: None,
        }
    }

    /// Gives the only namespace in which it may read and write, if there is one.
    pub fn home(&self) -> Option<&str> {
        Some(&*self.namespace).filter(|name| !name.is_empty())
    }

    pub fn generation(&self) -> Option<&Generation> {
        if let Work::Generate(generation) = &self.work { Some(generation) } else { None }
    }

    pub fn synchronizes(&self) -> bool {
        self.generation().is_some_and(|it| it.synchronizes)
    }

    /// Names its document, as `Kind/name` or `Kind/namespace/name`.
    pub fn policy(&self) -> String {
        Vec::from_iter([&*self.kind, &self.namespace, &self.name].into_iter().filter(|it| !it.is_empty())).join("/")
    }
}

/// No two tasks of a set have the same text.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.policy())?;
        if self.rule.is_empty() { Ok(()) } else { write!(f, " ({})", self.rule) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_has_five_fields_and_then_a_year_and_seconds() {
        let thursday: Timestamp = "2026-01-01T10:30:00.5Z".parse().unwrap();
        for (text, next) in [
            ("*/5 * * * *", Some("2026-01-01T10:35:00Z")),
            ("30 10 * * *", Some("2026-01-02T10:30:00Z")),
            ("10/15 * * * *", Some("2026-01-01T10:40:00Z")),
            ("0 0 15 * mon", Some("2026-01-05T00:00:00Z")),
            ("0 0 * * 7", Some("2026-01-04T00:00:00Z")),
            ("0 0 L * ?", Some("2026-01-31T00:00:00Z")),
            ("@daily", Some("2026-01-02T00:00:00Z")),
            ("0 0 1 1 * 2030", Some("2030-01-01T00:00:00Z")),
            ("*/2 * * * * * *", Some("2026-01-01T10:30:02Z")),
            ("0 0 1 1 * 2020", None),
        ] {
            assert_eq!(
                Schedule::parse(text).unwrap().next_after(thursday),
                next.map(|it| it.parse().unwrap()),
                "{text}"
            );
        }
        for text in ["", "* * * *", "61 * * * *", "*/0 * * * *", "@every 5m"] {
            assert!(Schedule::parse(text).is_err(), "{text}");
        }
    }
}
