//! A token bucket, which bounds how fast a job writes to the cluster.

use tokio::time::Instant;

#[derive(Clone)]
pub(crate) struct Allowance {
    burst: f64,
    per_second: f64,
    left: f64,
    at: Instant,
}

impl Allowance {
    pub fn new(burst: f64, per_second: f64) -> Self {
        Self { burst, per_second, left: burst, at: Instant::now() }
    }

    fn left(&self) -> f64 {
        self.burst.min(self.left + self.at.elapsed().as_secs_f64() * self.per_second)
    }

    pub fn has_any(&self) -> bool {
        self.left() >= 1.0
    }

    pub fn is_full(&self) -> bool {
        self.left() >= self.burst
    }

    /// It may take more than is left, and the debt is then paid off first.
    pub fn spend(&mut self, amount: f64) {
        (self.left, self.at) = (self.left() - amount, Instant::now());
    }

    /// Spends one unit, if there is one.
    pub fn take(&mut self) -> bool {
        let has_any = self.has_any();
        self.spend(f64::from(u8::from(has_any)));
        has_any
    }
}
