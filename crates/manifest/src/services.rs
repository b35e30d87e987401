//! The addresses and ports that kube-apiserver allocates for a Service before validation, in a cluster with IPv4 alone and
//! the usual ranges. The values stand for random ones, and follow from the Service's name.

use serde_json::{Value as Json, json};

use super::{fill, items, items_mut, text};

const FIRST_NODE_PORT: u128 = 30_000;
const NODE_PORTS: u128 = 2_768;

/// Fills in what `spec` lacks. `seed` is a hash of the Service's identity.
pub(super) fn allocate(spec: &mut Json, seed: u128) {
    let kind = text(&spec["type"]).to_owned();
    if kind == "ExternalName" {
        return;
    }
    let own_address = spec.get("clusterIP").or(spec["clusterIPs"].get(0)).cloned();
    let address = own_address.unwrap_or_else(|| format!("10.96.{}.{}", 1 + (seed >> 8) as u8 % 254, seed as u8).into());
    // A headless Service without a selector is not bound to the cluster's address families.
    let is_free = address == "None" && spec.get("selector").is_none();
    fill(&mut spec["ipFamilyPolicy"], &json!(if is_free { "RequireDualStack" } else { "SingleStack" }));
    let families = match is_free && spec["ipFamilyPolicy"] != "SingleStack" {
        true => json!(["IPv4", "IPv6"]),
        false => json!([if text(&address).contains(':') { "IPv6" } else { "IPv4" }]),
    };
    fill(spec, &json!({"clusterIP": address, "clusterIPs": [address], "ipFamilies": families}));

    let mut next = seed >> 16;
    let mut node_port = || {
        next += 1;
        json!((FIRST_NODE_PORT + next % NODE_PORTS) as u64)
    };
    if kind == "NodePort" || (kind == "LoadBalancer" && spec["allocateLoadBalancerNodePorts"] == true) {
        items_mut(spec.get_mut("ports")).for_each(|port| fill(&mut port["nodePort"], &node_port()));
    }
    if kind == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local" {
        fill(&mut spec["healthCheckNodePort"], &node_port());
    }
}

/// An update that leaves out what was allocated keeps it. What its new type needs besides is allocated later.
pub(super) fn keep_allocated(spec: &mut Json, stored: &Json) {
    if spec["type"] == "ExternalName" {
        return;
    }
    let checks_health = spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local";
    let fields = ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"].into_iter();
    for field in fields.chain(checks_health.then_some("healthCheckNodePort")) {
        stored.get(field).into_iter().for_each(|value| fill(&mut spec[field], value));
    }
    let has_node_ports = matches!(text(&spec["type"]), "NodePort" | "LoadBalancer");
    let by_name: std::collections::HashMap<_, _> =
        items(&stored["ports"]).iter().filter_map(|port| Some((text(&port["name"]), port.get("nodePort")?))).collect();
    for port in items_mut(spec.get_mut("ports")).filter(|_| has_node_ports) {
        by_name.get(text(&port["name"])).copied().into_iter().for_each(|number| fill(&mut port["nodePort"], number));
    }
}
