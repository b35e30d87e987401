//! A charge as `charge.lua` takes it, and the receipt in its reply.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{FromRedisValue, Script, Value};
use tokio::time::Instant;

use super::journal::Grant;
use super::{Redis, encode, unexpected};
use crate::{Charge, Claim, Counters, Error, Excess, MAX_AMOUNT, Receipt, Standing, digest, stored_name, stored_uid};

/// A script with a `#!` line is refused whole where it could not write, and so never stops half-way.
static CHARGE: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!("#!lua\n", include_str!("entry.lua"), include_str!("charge.lua"))));

impl Redis {
    pub(super) async fn take(&self, charge: &Charge) -> Result<Receipt, Error> {
        let counters = Vec::from_iter(charge.claims.iter().map(|claim| {
            let counters = Counters::new(&claim.partition, claim.is_exclusive);
            (Vec::from_iter(claim.amounts.iter().map(|it| counters.field(&it.name))), counters.suffix_length())
        }));
        let mut is_final = false;
        let (epoch, reply) = loop {
            let (epoch, may_grant) = self.member.standing();
            match self.send(charge, &counters, &epoch, (may_grant, is_final)).await? {
                Value::Nil => return Err(Error::Full),
                // A quota is open in an epoch that this gateway has yet to enter.
                Value::Int(_) if !is_final => self.member.catch_up(self.timeout).await,
                reply => break (epoch, reply),
            }
            is_final = true;
        };
        let mut receipt = receipt(charge, reply).ok_or_else(unexpected)?;
        if receipt.holds(charge) {
            let granted = charge.claims.iter().zip(counters).zip(&receipt.standings);
            let granted = granted.filter(|(_, standing)| **standing == Standing::Fits);
            let grants = Vec::from_iter(granted.map(|((claim, (fields, _)), _)| grant(claim, fields)));
            if !grants.is_empty() && !self.member.record(&epoch, grants) {
                receipt.standings.fill(Standing::Closed);
            }
        }
        Ok(receipt)
    }

    async fn send(
        &self,
        charge: &Charge,
        counters: &[(Vec<String>, usize)],
        epoch: &str,
        (may_grant, is_final): (bool, bool),
    ) -> Result<Value, Error> {
        let (prefix, mut script) = (&self.prefix, CHARGE.key(&self.member.root));
        let buckets = Vec::from_iter(charge.buckets.iter().map(|bucket| {
            script.key(format!("{prefix}rate:{}", digest(&bucket.key)));
            bucket.micros()
        }));
        let claims = Vec::from_iter(charge.claims.iter().zip(counters).map(|(claim, (fields, suffix_length))| {
            script.key(format!("{prefix}quota:{}", claim.quota)).key(format!("{prefix}holds:{}", claim.quota));
            let amounts = Vec::from_iter(claim.amounts.iter().map(|it| it.amount.min(MAX_AMOUNT)));
            let limits = claim.amounts.iter().map(|it| it.limit.map_or(-1, |limit| limit.min(MAX_AMOUNT) as i64));
            (
                &claim.quota,
                &claim.definition,
                claim.optional,
                stored_name(&claim.object),
                stored_uid(&claim.uid),
                claim.base_version.min(MAX_AMOUNT),
                fields,
                amounts,
                Vec::from_iter(limits),
                &claim.basis,
                suffix_length,
            )
        }));
        script.arg(encode((charge.dry_run, buckets, claims, may_grant, is_final)));
        match charge.claims.is_empty() {
            true => self.member.link.run(&script).await,
            false => self.member.link.run_numbered(&mut script, epoch).await,
        }
    }
}

fn grant(claim: &Claim, fields: Vec<String>) -> Grant {
    Grant {
        quota: claim.quota.clone(),
        object: stored_name(&claim.object).into(),
        uid: stored_uid(&claim.uid).into(),
        base_version: claim.base_version.min(MAX_AMOUNT),
        amounts: fields.into_iter().zip(claim.amounts.iter().map(|it| it.amount.min(MAX_AMOUNT))).collect(),
        time: Instant::now(),
    }
}

fn receipt(charge: &Charge, reply: Value) -> Option<Receipt> {
    let mut numbers = Vec::<i128>::from_redis_value(reply).ok()?.into_iter();
    let waits = charge.buckets.iter().map(|_| Some(Duration::from_micros(numbers.next()?.try_into().ok()?)));
    let waits = waits.collect::<Option<_>>()?;
    let standings = charge.claims.iter().map(|claim| match numbers.next()? {
        -1 => Some(Standing::Closed),
        0 => Some(Standing::Fits),
        count => {
            let mut next = || u128::try_from(numbers.next()?).ok();
            let mut excess = || Some(Excess { position: next()? as usize, requested: next()? as u64, used: next()? });
            (0..count)
                .map(|_| excess().filter(|it| it.position < claim.amounts.len()))
                .collect::<Option<_>>()
                .map(Standing::Exceeds)
        }
    });
    Some(Receipt { waits, standings: standings.collect::<Option<_>>()? })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_probe_runs_every_command_that_a_charge_needs() {
        let charge = concat!(include_str!("entry.lua"), include_str!("charge.lua"));
        for command in charge.split("redis.call(").skip(1).filter_map(|call| call.split('\'').nth(1)) {
            assert!(include_str!("probe.lua").contains(&format!("redis.call('{command}'")), "{command}");
        }
    }
}
