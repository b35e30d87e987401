//! AlwaysPullImages: a node's cache never gives a pod an image that it has no credentials for.

use std::collections::HashSet;

use tollgate_value::Quoted;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::Fields;
use crate::objects::pods::{CONTAINER_LISTS, containers, volumes};

pub(super) struct AlwaysPullImages;

impl Plugin for AlwaysPullImages {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        for (list, i, field, _) in lax(call) {
            call.set(&[&["spec", list, &i.to_string()], field].concat(), "Always")?;
        }
        Ok(())
    }

    fn validate(&self, call: &mut Call<'_>) -> Admission {
        lax(call).first().map_or(Ok(()), |(list, i, field, policy)| {
            call.forbid(format_args!(
                "spec.{list}[{i}].{}: Unsupported value: {}: supported values: \"Always\"",
                field.join("."),
                Quoted(policy)
            ))
        })
    }
}

/// The list, position, field and value of each other pull policy. An update that brings no new image has none.
fn lax<'a>(call: &Call<'a>) -> Vec<(&'static str, usize, &'static [&'static str], &'a str)> {
    let (spec, old): (_, HashSet<_>) =
        (call.spec(), containers(call.old.get("spec")).map(|it| it.text("image")).collect());
    if !call.is_create() && containers(spec).all(|container| old.contains(container.text("image"))) {
        return Vec::new();
    }
    let of_containers = CONTAINER_LISTS.into_iter().flat_map(|list| {
        spec.get(list)
            .items()
            .iter()
            .enumerate()
            .map(move |(i, it)| (list, i, &["imagePullPolicy"][..], it.text("imagePullPolicy")))
    });
    let images = volumes(spec).enumerate().filter(|(_, volume)| volume.has("image"));
    let of_volumes =
        images.map(|(i, volume)| ("volumes", i, &["image", "pullPolicy"][..], volume.get("image").text("pullPolicy")));
    of_containers.chain(of_volumes).filter(|(.., policy)| *policy != "Always").collect()
}
