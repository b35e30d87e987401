//! What the policies have made of each stored object. Messages take most of its memory, so it keeps only those that fit
//! in the reports.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use tollgate_engine::Verdict;
use tollgate_policy::About;
use twox_hash::XxHash3_64;

pub(super) const MAX_SHARDS: usize = 16;
/// A namespace gets more reports when one would be larger than this.
const SHARD_BYTES: usize = 384 << 10;
const NAMESPACE_BYTES: usize = MAX_SHARDS * SHARD_BYTES;
/// A result takes at most this much as JSON, besides its message, its rule, its policy, and its object's kind and name.
const RESULT_BYTES: usize = 390;
/// Messages that were dropped are made again only if there is this much room for them.
const LEAST_ROOM: usize = 16 << 10;

/// A type is an `apiVersion` and a kind.
pub(super) type Type = Arc<(String, String)>;
/// This names an object within its namespace.
pub(super) type Name = (Type, Box<str>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Finding {
    pub policy: u64,
    pub verdict: Verdict,
    pub rule: Option<String>,
    /// Without a message, the finding is counted and not listed.
    pub message: Option<String>,
}

/// This is how reports name a policy.
#[derive(PartialEq)]
pub(super) struct Title {
    pub kind: String,
    pub name: String,
    pub label: String,
    pub about: About,
}

/// This is what some policies have just made of one version of an object.
pub(super) struct Entry {
    pub uid: String,
    pub version: u64,
    pub passed: Vec<u64>,
    pub findings: Vec<Finding>,
}

pub(super) struct Record {
    pub uid: Box<str>,
    version: u64,
    pub passed: Arc<Vec<u64>>,
    pub findings: Box<[Arc<Finding>]>,
    /// This is when the findings last changed, in Unix seconds.
    pub since: i64,
    /// The latest list of its resource has had the object.
    is_listed: bool,
}

#[derive(Default)]
pub(super) struct Page {
    pub records: BTreeMap<Name, Record>,
    pub shards: usize,
    /// This is the size of the findings that have messages.
    bytes: usize,
    pub left_out: usize,
}

/// Many objects have the same findings, and share them.
struct Shared<T>(HashSet<Arc<T>>);

impl<T: Hash + Eq> Shared<T> {
    fn get(&mut self, value: T) -> Arc<T> {
        self.0.get(&value).cloned().unwrap_or_else(|| {
            let value = Arc::new(value);
            self.0.insert(value.clone());
            value
        })
    }

    fn sweep(&mut self) {
        self.0.retain(|value| Arc::strong_count(value) > 1);
    }
}

pub(super) struct Book {
    /// Cluster-scoped objects are under the empty namespace.
    pub pages: HashMap<String, Page>,
    pub titles: HashMap<u64, Title>,
    /// Every resource has been listed once, or cannot be.
    pub is_whole: bool,
    /// These namespaces have room for messages that were dropped.
    pub refills: BTreeSet<String>,
    /// This counts the times that anything has changed.
    pub changes: u64,
    max_bytes: usize,
    /// No namespace lists more than this.
    share: usize,
    changed: BTreeSet<String>,
    /// These have changed since they were last handed on, each with the most reports that it may have had.
    untold: BTreeMap<String, usize>,
    findings: Shared<Finding>,
    passes: Shared<Vec<u64>>,
}

pub(super) fn shard_of((_, name): &Name, shards: usize) -> usize {
    XxHash3_64::oneshot(name.as_bytes()) as usize % shards
}

/// kube-apiserver writes some characters as escapes of up to six bytes.
fn stored_length(text: &str) -> usize {
    text.bytes().map(|byte| if matches!(byte, ..b' ' | b'<' | b'>' | b'&' | b'"' | b'\\' | 0xe2) { 6 } else { 1 }).sum()
}

impl Finding {
    pub fn is_violation(&self) -> bool {
        matches!(self.verdict, Verdict::Deny | Verdict::Audit | Verdict::Warn)
    }

    /// Gives the size of its result in a report.
    pub fn bytes(&self, (kind, name): &Name, title: Option<&Title>) -> usize {
        let of_policy =
            title.into_iter().flat_map(|it| [&*it.kind, &it.name, it.about.category.as_deref().unwrap_or_default()]);
        let rule = self.rule.as_deref().or(title.map(|it| &*it.name)).unwrap_or_default();
        let texts = |message| [message, rule, &kind.0, &kind.1, name].into_iter().chain(of_policy);
        self.message.as_deref().map_or(0, |message| RESULT_BYTES + texts(message).map(stored_length).sum::<usize>())
    }

    /// Findings of a higher rank are left out first.
    fn rank(&self, title: Option<&Title>) -> (u8, usize) {
        let severity = title.and_then(|it| it.about.severity).unwrap_or("medium");
        let by_verdict = if self.is_violation() { 0 } else { 1 + u8::from(self.verdict == Verdict::Excepted) };
        (by_verdict, About::SEVERITIES.iter().position(|known| *known == severity).unwrap_or(0))
    }
}

impl Book {
    pub fn new(max_bytes: usize) -> Self {
        let (pages, titles, refills, changed, untold) = Default::default();
        let (findings, passes) = (Shared(HashSet::new()), Shared(HashSet::new()));
        Self {
            pages,
            titles,
            is_whole: false,
            refills,
            changes: 0,
            max_bytes,
            share: NAMESPACE_BYTES,
            changed,
            untold,
            findings,
            passes,
        }
    }

    /// Takes in what all policies have made of an object that a watch has delivered.
    pub fn put(&mut self, namespace: &str, name: Name, entry: Entry) {
        let records = &mut self.pages.entry(namespace.to_owned()).or_default().records;
        let known = records.remove(&name).filter(|known| *known.uid == entry.uid);
        let (uid, version) = (entry.uid.as_str().into(), entry.version);
        let new = || Record {
            uid: entry.uid.as_str().into(),
            version,
            passed: Arc::default(),
            findings: [].into(),
            since: 0,
            is_listed: true,
        };
        records.insert(name.clone(), Record { uid, version, is_listed: true, ..known.unwrap_or_else(new) });
        self.amend(namespace, &name, entry, |_| true);
    }

    /// Takes in what some policies have made of an object that was listed again. The watch has the last word on which
    /// objects exist, and on a version that is later than the list's.
    pub fn amend(&mut self, namespace: &str, name: &Name, entry: Entry, has_judged: impl Fn(u64) -> bool) {
        let record = self.pages.get_mut(namespace).and_then(|page| page.records.get_mut(name));
        let Some(record) = record.filter(|it| *it.uid == entry.uid && it.version <= entry.version) else { return };
        let mut passed =
            Vec::from_iter(record.passed.iter().copied().filter(|id| !has_judged(*id)).chain(entry.passed));
        let kept = record.findings.iter().filter(|it| !has_judged(it.policy)).cloned();
        let mut findings = Vec::from_iter(kept.chain(entry.findings.into_iter().map(|it| self.findings.get(it))));
        passed.sort_unstable();
        findings.sort_by_key(|finding| finding.policy);
        if record.since == 0 || *record.findings != *findings {
            (record.findings, record.since) = (findings.into(), jiff::Timestamp::now().as_second());
        } else if *record.passed == passed {
            return;
        }
        record.passed = self.passes.get(passed);
        self.changed.insert(namespace.to_owned());
    }

    pub fn remove(&mut self, namespace: &str, name: &Name) {
        if self.pages.get_mut(namespace).and_then(|page| page.records.remove(name)).is_some() {
            self.changed.insert(namespace.to_owned());
        }
    }

    pub fn has(&self, namespace: &str, kind: &Type) -> bool {
        let first = self.pages.get(namespace).and_then(|page| page.records.range((kind.clone(), "".into())..).next());
        first.is_some_and(|((own, _), _)| own == kind)
    }

    /// A list of the type begins. [`Book::end_list`] removes the objects that it does not have.
    pub fn begin_list(&mut self, kind: &Type) {
        let records = self.pages.values_mut().flat_map(|page| &mut page.records);
        records.filter(|((own, _), _)| own == kind).for_each(|(_, record)| record.is_listed = false);
    }

    pub fn end_list(&mut self, kind: &Type) {
        for (namespace, page) in &mut self.pages {
            if page.records.extract_if(.., |(own, _), record| own == kind && !record.is_listed).count() > 0 {
                self.changed.insert(namespace.clone());
            }
        }
    }

    /// Forgets what these policies have made of the objects of a type.
    pub fn forget(&mut self, kind: &Type, policies: &HashSet<u64>) {
        for (namespace, page) in &mut self.pages {
            for (_, record) in page.records.iter_mut().filter(|((own, _), _)| own == kind) {
                if record
                    .passed
                    .iter()
                    .chain(record.findings.iter().map(|it| &it.policy))
                    .any(|id| policies.contains(id))
                {
                    record.passed =
                        self.passes.get(record.passed.iter().copied().filter(|id| !policies.contains(id)).collect());
                    record.findings =
                        record.findings.iter().filter(|it| !policies.contains(&it.policy)).cloned().collect();
                    self.changed.insert(namespace.clone());
                }
            }
        }
    }

    pub fn set_titles(&mut self, titles: HashMap<u64, Title>) {
        if titles.iter().any(|(id, title)| self.titles.get(id).is_some_and(|known| known != title)) {
            self.changed.extend(self.pages.keys().cloned());
        }
        self.titles = titles;
    }

    /// Brings the book within its size. Once it is whole, this gives each namespace that has changed, with the number of
    /// its reports that need a look.
    pub fn settle(&mut self) -> BTreeMap<String, usize> {
        let mut changed = std::mem::take(&mut self.changed);
        if !changed.is_empty() {
            changed
                .iter()
                .for_each(|name| self.pages.get_mut(name).into_iter().for_each(|page| page.measure(&self.titles)));
            self.share = self.fair_share();
            changed.extend(self.pages.iter().filter(|(_, page)| page.bytes > self.share).map(|(name, _)| name.clone()));
            for name in changed {
                let Some(page) = self.pages.get_mut(&name) else { continue };
                let earlier = page.shards;
                page.trim(self.share, &self.titles, &mut self.findings);
                page.divide(&self.titles);
                let untold = self.untold.entry(name).or_default();
                *untold = page.shards.max(earlier).max(*untold);
            }
            self.pages.retain(|_, page| !page.records.is_empty());
            let has_room = |page: &Page| page.left_out > 0 && page.bytes + LEAST_ROOM.max(self.share / 4) < self.share;
            self.refills.extend(self.pages.iter().filter(|(_, page)| has_room(page)).map(|(name, _)| name.clone()));
            self.findings.sweep();
            self.passes.sweep();
            self.changes += 1;
        }
        if self.is_whole { std::mem::take(&mut self.untold) } else { BTreeMap::new() }
    }

    /// Gives the largest size for a namespace at which all fit. It moves in steps, and rises late, because each move has
    /// the largest reports written again.
    fn fair_share(&self) -> usize {
        let total = |share: usize| {
            self.pages.values().map(|it| if it.left_out > 0 { share } else { it.bytes.min(share) }).sum::<usize>()
        };
        let fits =
            |share: &usize| total(*share) <= if *share > self.share { self.max_bytes / 10 * 9 } else { self.max_bytes };
        std::iter::successors(Some(NAMESPACE_BYTES), |share| (*share > 0).then(|| share / 8 * 7))
            .find(fits)
            .unwrap_or(0)
    }
}

impl Page {
    fn findings(&self) -> impl Iterator<Item = (&Name, &Finding)> {
        self.records.iter().flat_map(|(name, record)| record.findings.iter().map(move |finding| (name, &**finding)))
    }

    fn measure(&mut self, titles: &HashMap<u64, Title>) {
        self.bytes = self.findings().map(|(name, it)| it.bytes(name, titles.get(&it.policy))).sum();
        self.left_out = self.findings().filter(|(_, it)| it.message.is_none()).count();
    }

    /// Drops messages until the rest have at most this size.
    fn trim(&mut self, share: usize, titles: &HashMap<u64, Title>, shared: &mut Shared<Finding>) {
        if self.bytes <= share {
            return;
        }
        let (mut rooms, mut left) = (BTreeMap::<_, usize>::new(), share);
        for (name, finding) in self.findings() {
            let title = titles.get(&finding.policy);
            *rooms.entry(finding.rank(title)).or_default() += finding.bytes(name, title);
        }
        for room in rooms.values_mut() {
            *room = left.min(*room);
            left -= *room;
        }
        for (name, record) in &mut self.records {
            for finding in record.findings.iter_mut().filter(|it| it.message.is_some()) {
                let title = titles.get(&finding.policy);
                let room = rooms.entry(finding.rank(title)).or_default();
                match room.checked_sub(finding.bytes(name, title)) {
                    Some(rest) => *room = rest,
                    None => *finding = shared.get(Finding { message: None, rule: finding.rule.clone(), ..**finding }),
                }
            }
        }
        self.measure(titles);
    }

    fn divide(&mut self, titles: &HashMap<u64, Title>) {
        let mut sizes = [0; MAX_SHARDS];
        for (name, finding) in self.findings().filter(|_| self.bytes > SHARD_BYTES) {
            sizes[shard_of(name, MAX_SHARDS)] += finding.bytes(name, titles.get(&finding.policy));
        }
        let fits = |shards: &usize| {
            (0..*shards).all(|shard| sizes.iter().skip(shard).step_by(*shards).sum::<usize>() <= SHARD_BYTES)
        };
        self.shards = [1, 2, 4, 8].into_iter().find(fits).unwrap_or(MAX_SHARDS);
    }
}
