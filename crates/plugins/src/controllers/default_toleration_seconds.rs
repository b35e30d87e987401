//! DefaultTolerationSeconds: a pod stays on a failing node for a while.

use serde::Deserialize;
use serde_json::json;
use tollgate_policy::FieldError;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::config::Config;
use crate::objects::Fields;
use crate::objects::tolerations::Toleration;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DefaultTolerationSeconds {
    not_ready_seconds: Option<i64>,
    unreachable_seconds: Option<i64>,
}

pub(super) fn new(config: &Config<'_>) -> Result<Box<dyn Plugin>, FieldError> {
    Ok(Box::new(config.decode::<DefaultTolerationSeconds>("", &[])?))
}

impl Plugin for DefaultTolerationSeconds {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        let own = call.spec().get("tolerations").items();
        for (key, seconds) in [
            ("node.kubernetes.io/not-ready", self.not_ready_seconds),
            ("node.kubernetes.io/unreachable", self.unreachable_seconds),
        ] {
            if !own
                .iter()
                .any(|it| ["", key].contains(&it.text("key")) && ["", "NoExecute"].contains(&it.text("effect")))
            {
                let toleration =
                    Toleration { toleration_seconds: seconds.or(Some(300)), ..Toleration::exists(key, "NoExecute") };
                call.append(&["spec", "tolerations"], json!(toleration))?;
            }
        }
        Ok(())
    }
}
