//! DefaultIngressClass.

use tollgate_policy::plugins::INGRESS_CLASSES;

use super::common::{Fields, default_class};
use super::{Call, Plugin, Ruling};

pub(super) struct DefaultIngressClass;

impl Plugin for DefaultIngressClass {
    fn mutate(&self, call: &mut Call<'_>) -> Ruling {
        if !call.spec().has("ingressClassName")
            && call.object.annotation("kubernetes.io/ingress.class").is_none()
            && let Some(class) =
                default_class(call.list(INGRESS_CLASSES)?, &["ingressclass.kubernetes.io/is-default-class"])
        {
            call.set(&["spec", "ingressClassName"], class)?;
        }
        Ok(())
    }
}
