//! Binary floating point as OPA has it: 64 significant bits, an unbounded exponent, and rounding to the nearest even.

use std::fmt;

use num_bigint::{BigInt, BigUint, Sign};

use super::number::Digits;

const PRECISION: u64 = 64;

/// A float is `mantissa` times two to the power of `exponent`. Its zero has a sign.
#[derive(Clone)]
pub(crate) struct Float {
    pub is_negative: bool,
    mantissa: BigUint,
    exponent: i64,
}

fn power(base: u32, exponent: i64) -> BigUint {
    BigUint::from(base).pow(exponent.unsigned_abs() as u32)
}

impl Float {
    /// This keeps all bits, even if there are more than 64.
    pub fn of_integer(integer: BigInt) -> Self {
        let (sign, mantissa) = integer.into_parts();
        Self { is_negative: sign == Sign::Minus, mantissa, exponent: 0 }
    }

    pub(super) fn of_digits(Digits { is_negative, digits, point }: &Digits) -> Self {
        let (mantissa, exponent) = (digits.parse().unwrap_or_default(), point - digits.len() as i64);
        let (number, fives) = (Self { is_negative: *is_negative, mantissa, exponent }, power(5, exponent));
        match exponent {
            0.. => Self { mantissa: number.mantissa * fives, ..number }.rounded(),
            _ => number.divided(&fives),
        }
    }

    fn rounded(mut self) -> Self {
        let excess = self.mantissa.bits().saturating_sub(PRECISION);
        if excess > 0 {
            let is_tie = self.mantissa.trailing_zeros() == Some(excess - 1);
            let goes_up = self.mantissa.bit(excess - 1) && (!is_tie || self.mantissa.bit(excess));
            self.mantissa = (self.mantissa >> excess) + u32::from(goes_up);
            self.exponent += excess as i64;
        }
        // Rounding up may have carried into one more bit.
        if self.mantissa.bits() > PRECISION { self.rounded() } else { self }
    }

    fn divided(self, divisor: &BigUint) -> Self {
        let shift = PRECISION + 2 + divisor.bits();
        let dividend = self.mantissa << shift;
        let quotient = &dividend / divisor;
        // One more bit says whether anything was left, which decides a seeming tie.
        let is_inexact = &quotient * divisor != dividend;
        let mantissa = (quotient << 1u8) + u32::from(is_inexact);
        Self { mantissa, exponent: self.exponent - shift as i64 - 1, ..self }.rounded()
    }

    pub fn is_zero(&self) -> bool {
        self.mantissa.bits() == 0
    }

    pub fn is_whole(&self) -> bool {
        self.mantissa.trailing_zeros().is_none_or(|zeros| zeros as i64 + self.exponent >= 0)
    }

    /// Gives the number of bits that it takes to write the float without an exponent.
    pub fn size(&self) -> usize {
        if self.is_zero() { 0 } else { (self.mantissa.bits() + self.exponent.unsigned_abs()) as usize }
    }

    /// Gives the float in units of two to the power of `exponent`, rounded toward zero.
    fn scaled(&self, exponent: i64) -> BigInt {
        let shift = self.exponent - exponent;
        let size = if shift >= 0 { &self.mantissa << shift } else { &self.mantissa >> -shift };
        BigInt::from_biguint(if self.is_negative { Sign::Minus } else { Sign::Plus }, size)
    }

    pub fn truncated(&self) -> BigInt {
        self.scaled(0)
    }

    pub fn negated(self) -> Self {
        Self { is_negative: !self.is_negative, ..self }
    }

    pub fn times_power_of_two(self, exponent: i64) -> Self {
        Self { exponent: self.exponent + exponent, ..self }
    }

    pub fn plus(&self, other: &Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        let sum = Self::of_integer(self.scaled(exponent) + other.scaled(exponent));
        let is_negative = if sum.is_zero() { self.is_negative && other.is_negative } else { sum.is_negative };
        Self { is_negative, exponent, ..sum }.rounded()
    }

    pub fn times(&self, other: &Self) -> Self {
        let (mantissa, exponent) = (&self.mantissa * &other.mantissa, self.exponent + other.exponent);
        Self { is_negative: self.is_negative != other.is_negative, mantissa, exponent }.rounded()
    }

    pub fn over(&self, other: &Self) -> Option<Self> {
        let (is_negative, exponent) = (self.is_negative != other.is_negative, self.exponent - other.exponent);
        (!other.is_zero()).then(|| Self { is_negative, exponent, ..self.clone() }.divided(&other.mantissa))
    }

    /// Gives the fewest digits that tell the float from its neighbours, as Go chooses them.
    fn shortest(&self) -> Digits {
        // With one bit more than the precision, the borders to the neighbours are one unit away.
        let shift = 1 + PRECISION.saturating_sub(self.mantissa.bits());
        let (middle, exponent) = (&self.mantissa << shift, self.exponent - shift as i64);
        let unit = power(if exponent >= 0 { 2 } else { 5 }, exponent);
        let decimal = |units: BigUint| Digits::of(&format!("{}e{}", units * &unit, exponent.min(0)));
        let (lower, upper, may_touch) = (decimal(&middle - 1u8).digits, decimal(&middle + 1u8).digits, !middle.bit(1));
        let exact = decimal(middle);
        let digit = |digits: &str, at| digits.as_bytes().get(at).copied().unwrap_or(b'0');
        for (at, own) in exact.digits.bytes().enumerate() {
            let (low, high, rest) = (digit(&lower, at), digit(&upper, at), &exact.digits[at + 1..]);
            let may_go_down = own != low || (may_touch && at + 1 == lower.len());
            let may_go_up = own != high && (may_touch || own + 1 < high || at + 1 < upper.len());
            if may_go_down || may_go_up {
                let is_nearer_up = rest > "5" || (rest == "5" && own % 2 == 1);
                let goes_up = may_go_up && !rest.is_empty() && (!may_go_down || is_nearer_up);
                let kept = exact.digits[..=at].parse::<BigUint>().unwrap_or_default() + u32::from(goes_up);
                return Digits::of(&format!("{kept}e{}", exact.point - at as i64 - 1));
            }
        }
        exact
    }
}

/// A whole number is written in full, and any other as with Go's `%g`.
impl fmt::Display for Float {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_negative { "-" } else { "" })?;
        if self.is_zero() {
            return f.write_str("0");
        }
        let Digits { digits, point, .. } = self.shortest();
        let zeros = |count: i64| "0".repeat(count.max(0) as usize);
        match (point, digits.split_at(1)) {
            _ if self.is_whole() || (1..=6).contains(&point) && digits.len() as i64 <= point => {
                write!(f, "{digits}{}", zeros(point - digits.len() as i64))
            }
            (-3..=0, _) => write!(f, "0.{}{digits}", zeros(-point)),
            (1..=6, _) => write!(f, "{}.{}", &digits[..point as usize], &digits[point as usize..]),
            (_, (first, "")) => write!(f, "{first}e{:+03}", point - 1),
            (_, (first, rest)) => write!(f, "{first}.{rest}e{:+03}", point - 1),
        }
    }
}
