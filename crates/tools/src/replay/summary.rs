//! The decisions that changed, by policy and namespace.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;

use crate::report::Paint;
use crate::{Grade, printable};

/// Past this many, the namespaces of new groups are written `*`.
const MAX_GROUPS: usize = 10_000;
const MAX_EXAMPLES: usize = 3;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Change {
    pub policy: String,
    pub namespace: String,
    pub before: String,
    pub after: String,
    /// The requests were recorded without a Secret's contents, a command or a credential.
    pub uncertain: bool,
}

#[derive(Serialize)]
pub(super) struct Example {
    pub request: String,
    pub user: String,
    pub time: String,
    pub message: String,
}

#[derive(Default, Serialize)]
struct Group {
    count: u64,
    examples: Vec<Example>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Totals {
    pub reviews: u64,
    pub changed: u64,
    pub newly_denied: u64,
    pub newly_allowed: u64,
    /// A policy lacked state or time.
    pub undecided: u64,
}

#[derive(Default)]
pub(super) struct Summary {
    groups: BTreeMap<Change, Group>,
    pub totals: Totals,
}

impl Summary {
    pub fn add(&mut self, mut change: Change, example: impl FnOnce() -> Example) {
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&change) {
            (change.namespace, change.before) = ("*".into(), "*".into());
        }
        if self.groups.len() >= 2 * MAX_GROUPS && !self.groups.contains_key(&change) {
            change.policy = "*".into();
        }
        let group = self.groups.entry(change).or_default();
        group.count += 1;
        group.examples.extend((group.examples.len() < MAX_EXAMPLES).then(example));
    }

    pub fn grade(&self) -> Grade {
        match self.totals {
            Totals { undecided: 1.., .. } => Grade::Error,
            Totals { changed: 1.., .. } => Grade::Fail,
            _ => Grade::Pass,
        }
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let changes = self.groups.iter().map(|(change, group)| {
            let mut row = json!(change);
            (row["count"], row["examples"]) = (json!(group.count), json!(group.examples));
            row
        });
        writeln!(out, "{}", json!({"version": 1, "changes": changes.collect::<Vec<_>>(), "summary": self.totals}))
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let (paint, mut last) = (Paint::for_stdout(), None);
        for (Change { policy, namespace, before, after, uncertain }, Group { count, examples }) in &self.groups {
            if last.replace(policy) != Some(policy) {
                writeln!(out, "{}", printable(policy))?;
            }
            let place =
                if namespace.is_empty() { "outside namespaces".into() } else { format!("in {}", printable(namespace)) };
            let doubt = if *uncertain { " (uncertain: a private part of these requests was not recorded)" } else { "" };
            writeln!(out, "  {place}: {count} from {} to {}{doubt}", printable(before), paint.like(after, after))?;
            for Example { request, user, message, .. } in examples {
                let colon = if message.is_empty() { "" } else { ": " };
                let by = if user.is_empty() { "" } else { " by " };
                writeln!(out, "    {}", printable(&format!("{request}{by}{user}{colon}{message}")))?;
            }
        }
        let Totals { reviews, changed, newly_denied, newly_allowed, undecided } = self.totals;
        write!(
            out,
            "{reviews} reviews: {changed} changed, {newly_denied} newly denied, {newly_allowed} newly allowed"
        )?;
        if undecided > 0 { writeln!(out, ", {undecided} undecided") } else { writeln!(out) }
    }
}
