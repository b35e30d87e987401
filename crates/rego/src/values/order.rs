//! Comparing and sorting values. A small value can stand for a huge tree by sharing its parts, so both take a budget.

use std::cmp::Ordering;

use tollgate_value::Value;
use tollgate_value::text::is_same;

use super::collections::entries;
use super::heap::{Heap, Outcome};
use super::number;

/// Up to this many items are sorted by insertion.
const FEW: usize = 12;

/// Values of different types are ordered by this.
pub(super) fn rank(value: &Value<'_>) -> usize {
    match value {
        Value::Bool(_) => 1,
        Value::Int(_) | Value::Double(_) | Value::Decimal(_) => 2,
        Value::String(_) | Value::Bytes(_) => 3,
        Value::List(_) => 4,
        Value::Map(_) | Value::Dictionary(_) => 5,
        Value::Set(_) => 6,
        _ => 0,
    }
}

impl<'a> Heap<'a> {
    #[inline]
    pub fn equal(&mut self, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
        match (a, b) {
            (Value::String(a), Value::String(b)) if a.len() <= 256 => Ok(is_same(a, b)),
            (Value::Int(a), Value::Int(b)) => Ok(a == b),
            (Value::Bool(a), Value::Bool(b)) => Ok(a == b),
            _ => self.equal_in_depth(a, b),
        }
    }

    fn equal_in_depth(&mut self, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
        match (a, b) {
            _ if a.shares_memory(b) => Ok(true),
            (Value::List(a), Value::List(b)) | (Value::Set(a), Value::Set(b)) => self.nested(0, |heap| {
                Ok(a.len() == b.len() && heap.all(a.iter().zip(*b), |heap, (a, b)| heap.equal(a, b))?)
            }),
            (Value::Map(a), Value::Map(b)) => self.nested(0, |heap| {
                let is_kept = |heap: &mut Self, (key, value): &(Value<'a>, Value<'a>)| {
                    b.get(key).map_or(Ok(false), |other| heap.equal(value, other))
                };
                Ok(a.entries().len() == b.entries().len() && heap.all(a.entries(), is_kept)?)
            }),
            _ => Ok(self.compare(a, b)?.is_eq()),
        }
    }

    pub fn all<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut holds: impl FnMut(&mut Self, T) -> Outcome<bool>,
    ) -> Outcome<bool> {
        for item in items {
            self.work(1)?;
            if !holds(self, item)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn any<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut holds: impl FnMut(&mut Self, T) -> Outcome<bool>,
    ) -> Outcome<bool> {
        Ok(!self.all(items, |heap, item| Ok(!holds(heap, item)?))?)
    }

    #[inline]
    pub fn compare(&mut self, a: &Value<'a>, b: &Value<'a>) -> Outcome<Ordering> {
        match (a, b) {
            (Value::String(a), Value::String(b)) if a.len() <= 256 => Ok(a.cmp(b)),
            (Value::Int(a), Value::Int(b)) => Ok(a.cmp(b)),
            _ => self.compare_in_depth(a, b),
        }
    }

    fn compare_in_depth(&mut self, a: &Value<'a>, b: &Value<'a>) -> Outcome<Ordering> {
        match (a, b) {
            _ if rank(a) != rank(b) || a.shares_memory(b) => Ok(rank(a).cmp(&rank(b))),
            (Value::Bool(a), Value::Bool(b)) => Ok(a.cmp(b)),
            (Value::Int(_) | Value::Double(_) | Value::Decimal(_), _) => number::compare(self, a, b),
            (Value::String(_) | Value::Bytes(_), _) => {
                let (a, b) = (super::text::bytes(a)?, super::text::bytes(b)?);
                self.work(a.len().min(b.len()) / 256).map(|()| a.cmp(b))
            }
            (Value::List(a), Value::List(b)) | (Value::Set(a), Value::Set(b)) => {
                Ok(self.first_difference(a.iter().zip(*b))?.then(a.len().cmp(&b.len())))
            }
            (Value::Map(_) | Value::Dictionary(_), _) => {
                let (a, b) = (entries(a)?, entries(b)?);
                let lengths = a.len().cmp(&b.len());
                let pairs = a.zip(b).flat_map(|(a, b)| [(&a.0, &b.0), (&a.1, &b.1)]);
                Ok(self.first_difference(pairs)?.then(lengths))
            }
            _ => Ok(Ordering::Equal),
        }
    }

    fn first_difference(&mut self, pairs: impl Iterator<Item = (&'a Value<'a>, &'a Value<'a>)>) -> Outcome<Ordering> {
        self.nested(0, |heap| {
            for (a, b) in pairs {
                heap.work(1)?;
                match heap.compare(a, b)? {
                    Ordering::Equal => {}
                    different => return Ok(different),
                }
            }
            Ok(Ordering::Equal)
        })
    }

    /// Sorts stably. The standard library's sort could not be interrupted.
    pub fn sort<T: Copy>(&mut self, items: &mut [T], key: fn(&T) -> &Value<'a>) -> Outcome<()> {
        self.work(items.len())?;
        if items.len() <= FEW {
            for end in 1..items.len() {
                let mut at = end;
                while at > 0 && self.compare(key(&items[at - 1]), key(&items[at]))?.is_gt() {
                    items.swap(at - 1, at);
                    at -= 1;
                }
            }
            return Ok(());
        }
        let middle = items.len() / 2;
        self.sort(&mut items[..middle], key)?;
        self.sort(&mut items[middle..], key)?;
        if self.compare(key(&items[middle - 1]), key(&items[middle]))?.is_le() {
            return Ok(());
        }
        self.room(size_of_val(&items[..middle]))?;
        let (left, mut right, mut filled) = (items[..middle].to_vec(), middle, 0);
        for item in left {
            while right < items.len() && self.compare(key(&items[right]), key(&item))?.is_lt() {
                (items[filled], right, filled) = (items[right], right + 1, filled + 1);
                self.work(1)?;
            }
            (items[filled], filled) = (item, filled + 1);
            self.work(1)?;
        }
        Ok(())
    }

    /// Finds a value among sorted items.
    pub fn search<T>(
        &mut self,
        items: &'a [T],
        key: fn(&T) -> &Value<'a>,
        wanted: &Value<'a>,
    ) -> Outcome<Option<&'a T>> {
        let mut rest = items;
        while !rest.is_empty() {
            let middle = rest.len() / 2;
            rest = match self.compare(key(&rest[middle]), wanted)? {
                Ordering::Equal => return Ok(Some(&rest[middle])),
                Ordering::Less => &rest[middle + 1..],
                Ordering::Greater => &rest[..middle],
            };
        }
        Ok(None)
    }
}
