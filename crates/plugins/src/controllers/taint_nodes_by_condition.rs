//! TaintNodesByCondition: nothing is scheduled on a new node before its conditions are known.

use serde_json::json;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::Fields;

pub(super) struct TaintNodes;

impl Plugin for TaintNodes {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        let (key, effect) = ("node.kubernetes.io/not-ready", "NoSchedule");
        if call
            .spec()
            .get("taints")
            .items()
            .iter()
            .all(|taint| (taint.text("key"), taint.text("effect")) != (key, effect))
        {
            call.append(&["spec", "taints"], json!({"key": key, "effect": effect}))?;
        }
        Ok(())
    }
}
