//! The `tollgate` binary as users meet it. Tests that need more than Rust are ignored; `scripts/test` runs them.
#![allow(clippy::unwrap_used)]

mod apiserver;
mod attached;
mod command_line;
mod counting;
mod differential;
mod grpc;
mod http;
mod loading;
mod lookups;
mod observing;
mod patches;
mod plugins;
mod pools;
mod registration;
mod requests;
mod resilience;

use tollgate_rig::Site;

fn site(documents: &[serde_json::Value]) -> Site {
    let site = Site::new(env!("CARGO_BIN_EXE_tollgate"));
    site.write_documents("policies.yaml", documents);
    site
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}
