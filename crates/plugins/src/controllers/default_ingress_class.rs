//! DefaultIngressClass.

use super::Plugin;
use crate::call::{Admission, Call};
use crate::catalogue::INGRESS_CLASSES;
use crate::objects::{Fields, default_class};

pub(super) struct DefaultIngressClass;

impl Plugin for DefaultIngressClass {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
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
