//! Runs the target that `TOLLGATE_FUZZ` names under libFuzzer. `scripts/fuzz` builds it.
#![no_main]

use std::sync::LazyLock;

use tollgate_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("TOLLGATE_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("TOLLGATE_FUZZ names no target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
