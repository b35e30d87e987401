//! Quotas and rate limits over the objects of one run. Time stands still, so no token comes back.

use std::collections::HashMap;

use tollgate_engine::{Engine, Finding, Outcome, Remark, Reservation, Verdict};
use tollgate_policy::Action;
use tollgate_policy::quota::{self, Excess, Quota};

/// A quota's id, a partition, and the position of a limit.
type Place = (u64, String, usize);

#[derive(Default)]
pub(crate) struct Tally {
    used: HashMap<Place, u128>,
    /// What each owner has of each quota. An object that comes again replaces itself.
    entries: HashMap<(u64, u128), Vec<(Place, u128)>>,
    /// For each UniquenessPolicy's id and key, the objects that claim it, each with its owner.
    claimants: HashMap<(u64, String), HashMap<u128, String>>,
    /// The keys that each object claims of each UniquenessPolicy.
    claims: HashMap<(u64, u128), Vec<String>>,
    /// The tokens that were taken, by policy and key.
    tokens: HashMap<(usize, Vec<u8>), u32>,
}

/// Who takes the quota.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub owner: u128,
    /// How many objects like this one there will be.
    pub copies: u64,
    /// They are there already, and count even if they do not fit.
    pub exists: bool,
}

fn refusal(policy: usize, message: String) -> Remark {
    Remark { policy, rule: None, verdict: Verdict::Deny, message }
}

impl Tally {
    /// Takes a token from every bucket, or none and tells which are empty.
    pub fn take_tokens(&mut self, engine: &Engine, outcome: &Outcome) -> Vec<Remark> {
        let (mut wanted, mut refusals) = (Vec::new(), Vec::new());
        for (policy, finding) in findings(outcome) {
            let (key, burst, message) = match (finding, engine.policies()[policy].policy.spec.rate()) {
                (Finding::Token { key }, Some(rate)) => {
                    (key, rate.burst, format!("rate limit exceeded ({})", rate.description))
                }
                (Finding::Bucket(bucket), _) => (&bucket.key, bucket.burst, bucket.refusal.clone()),
                _ => continue,
            };
            wanted.push((policy, key.clone()));
            if self.tokens.get(&(policy, key.clone())).is_some_and(|taken| *taken >= burst) {
                refusals.push(refusal(policy, message));
            }
        }
        wanted.into_iter().filter(|_| refusals.is_empty()).for_each(|key| *self.tokens.entry(key).or_default() += 1);
        refusals
    }

    /// Takes from every quota, or from none and tells which have no room. Keys that are taken may also only warn or audit.
    pub fn reserve(&mut self, engine: &Engine, outcome: &Outcome, share: Share) -> Vec<Remark> {
        let (mut entries, mut claims, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
        for (policy, finding) in findings(outcome) {
            let Finding::Reservation(reservation) = finding else { continue };
            let compiled = &engine.policies()[policy];
            let counted = reservation.member.map_or(compiled, |position| &compiled.members[position]);
            let Some(quota) = counted.policy.spec.quota() else { continue };
            if let Some(keys) = &quota.keys {
                let taken = self.taken(compiled.id, reservation, share);
                let actions = compiled.policy.bindings.iter().flat_map(|binding| &binding.actions);
                refusals.extend(actions.filter(|_| !taken.is_empty() && !share.exists).map(|action| {
                    let verdict = match action {
                        Action::Deny => Verdict::Deny,
                        Action::Warn => Verdict::Warn,
                        Action::Audit => Verdict::Audit,
                    };
                    Remark { verdict, ..refusal(policy, quota::taken(&keys.message, taken.iter().copied())) }
                }));
                claims.extend((share.copies > 0).then_some((compiled.id, reservation)));
                continue;
            }
            let place = |limit| (counted.id, reservation.partition.clone(), limit);
            let amounts = reservation
                .amounts
                .iter()
                .map(|it| (place(it.limit), u128::from(it.amount) * u128::from(share.copies)));
            let (key, amounts) = ((counted.id, share.owner), amounts.collect::<Vec<_>>());
            let excesses =
                self.excesses(quota, reservation, self.entries.get(&key).map_or(&[], Vec::as_slice), &amounts);
            if !excesses.is_empty() && !share.exists {
                refusals
                    .push(refusal(policy, quota::exceeded(&counted.policy.name, &reservation.partition, &excesses)));
            }
            entries.push((key, amounts));
        }
        if refusals.iter().any(|remark| remark.verdict == Verdict::Deny) {
            return refusals;
        }
        claims.into_iter().for_each(|(id, reservation)| self.claim(id, reservation, share.owner));
        for (key, amounts) in entries {
            for (place, amount) in &amounts {
                let used = self.used.entry(place.clone()).or_default();
                *used = used.saturating_add(*amount);
            }
            for (place, amount) in self.entries.insert(key, amounts).unwrap_or_default() {
                self.used.entry(place).and_modify(|used| *used = used.saturating_sub(amount));
            }
        }
        refusals
    }

    fn taken<'a>(&self, id: u64, reservation: &'a Reservation, share: Share) -> Vec<&'a str> {
        let is_taken = |key: &&String| {
            let mut others = self.claimants.get(&(id, (*key).clone())).into_iter().flatten();
            others.any(|(object, owner)| *object != share.owner && *owner != reservation.partition)
        };
        let new = reservation.keys.iter().filter(|it| it.is_new && reservation.refusable);
        new.map(|it| &it.key).filter(is_taken).map(String::as_str).collect()
    }

    fn claim(&mut self, id: u64, reservation: &Reservation, object: u128) {
        let keys = Vec::from_iter(reservation.keys.iter().map(|it| it.key.clone()));
        for key in self.claims.insert((id, object), keys.clone()).unwrap_or_default() {
            self.claimants.entry((id, key)).or_default().remove(&object);
        }
        for key in keys {
            self.claimants.entry((id, key)).or_default().insert(object, reservation.partition.clone());
        }
    }

    fn excesses<'a>(
        &self,
        quota: &'a Quota,
        reservation: &Reservation,
        had: &[(Place, u128)],
        wanted: &[(Place, u128)],
    ) -> Vec<Excess<'a>> {
        let growing = wanted.iter().zip(&reservation.amounts).filter(|(_, it)| it.grows && reservation.refusable);
        let all = growing.map(|((place, amount), _)| {
            let had = had.iter().find(|(own, _)| own == place).map_or(0, |(_, amount)| *amount);
            let (limit, used) = (&quota.limits[place.2], self.used.get(place).copied().unwrap_or(0));
            Excess {
                name: &limit.name,
                requested: amount.saturating_sub(had),
                used,
                limit: quota.hard(&place.1, place.2).into(),
            }
        });
        all.filter(|it| it.requested > 0 && it.used.saturating_add(it.requested) > it.limit).collect()
    }
}

fn findings(outcome: &Outcome) -> impl Iterator<Item = (usize, &Finding)> {
    outcome.reports.iter().flat_map(|report| report.findings.iter().map(|finding| (report.policy, finding)))
}
