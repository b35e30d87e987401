//! Gatekeeper's kinds. A constraint with its `template` is one policy, and so is each of the `mutators`.

mod code;
mod config;
mod constraint;
mod matching;
mod mutators;
mod template;

use std::collections::{HashMap, HashSet};

use self::config::Config;
use self::template::Template;
use super::resources::Resources;
use super::{Output, unsupported};
use crate::Document;

pub(super) fn translate(documents: &[&Document], resources: Resources<'_>, output: &mut Output) {
    let of = |group: &'static str| {
        documents.iter().copied().filter(move |it| it.group().strip_suffix(".gatekeeper.sh") == Some(group))
    };
    let mut config = Config::default();
    of("config").chain(of("syncset")).for_each(|document| _ = output.keep(config.add(document)));
    let templates: Vec<_> = of("templates").filter_map(|document| output.keep(Template::new(document))).collect();
    let constrained: HashSet<_> = of("constraints").map(Document::kind).collect();
    // Of two templates for one kind, the first counts.
    let by_kind: HashMap<&str, _> = templates.iter().rev().map(|template| (&*template.kind, template)).collect();
    for template in templates.iter().filter(|template| !constrained.contains(&*template.kind)) {
        output.warnings.push(format!(
            "{}: ConstraintTemplate {:?} has no constraint, so it does nothing",
            template.document.origin,
            template.document.name()
        ));
    }
    for Template { document, .. } in templates.iter().filter(|template| template.may_miss_kinds(&config)) {
        output.warnings.push(format!(
            "{}: ConstraintTemplate {:?} does not spell out each kind that it reads from data.inventory, so in a cluster \
             it may not see them; add Gatekeeper's Config or a SyncSet to the files",
            document.origin,
            document.name()
        ));
    }
    for document in documents {
        let draft = match document.group().trim_end_matches(".gatekeeper.sh") {
            "config" | "syncset" | "templates" | "status" => continue,
            "constraints" => match by_kind.get(document.kind()) {
                Some(template) => constraint::translate(document, template, &config, resources),
                None => Err(document.error("kind", "no ConstraintTemplate that loads defines this kind")),
            },
            "mutations" => mutators::translate(document, &config, resources),
            "expansion" => Err(unsupported(
                document,
                "kind",
                "the expansion of workloads at admission; `tollgate check` judges their pods",
            )),
            "externaldata" => {
                Err(unsupported(document, "kind", "external data, since a policy may not use the network"))
            }
            _ => Err(unsupported(document, "apiVersion", "this kind")),
        };
        let draft = output.keep(draft);
        output.drafts.extend(draft);
    }
}
