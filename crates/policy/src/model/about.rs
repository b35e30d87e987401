//! What a policy's annotations tell the people whom it acts on.

use tollgate_value::text::truncate;

use crate::Document;

const LINK: &str = "info.tollgate.dev/link";
const BUNDLE: &str = "metadata.gatekeeper.sh/bundle";

const MAX_CATEGORY_BYTES: usize = 200;
const MAX_LINK_BYTES: usize = 512;

/// This describes a policy in denials and reports. It never changes a verdict.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct About {
    pub severity: Option<&'static str>,
    pub category: Option<String>,
    /// This is the address of a page that explains the policy.
    pub link: Option<String>,
}

fn last_word(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

impl About {
    /// The gravest comes first.
    pub const SEVERITIES: [&str; 5] = ["critical", "high", "medium", "low", "info"];

    /// Tells whether the annotation with this key is read.
    pub fn reads(key: &str) -> bool {
        matches!(key, LINK | BUNDLE) || matches!(last_word(key), "severity" | "category")
    }

    /// Every policy library has a prefix of its own for a severity and a category, so any counts, and tollgate's first.
    pub(super) fn of(document: &Document) -> Self {
        let annotations = &document.json["metadata"]["annotations"];
        let text = |key: &str| annotations[key].as_str().map(str::trim).filter(|text| !text.is_empty());
        let named = |name: &str| {
            let mut keys = annotations.as_object()?.keys().filter(|key| last_word(key) == name);
            text(&format!("info.tollgate.dev/{name}")).or_else(|| keys.find_map(|key| text(key)))
        };
        let is_address = |link: &&str| {
            ["https://", "http://"].iter().any(|scheme| link.starts_with(scheme))
                && link.len() <= MAX_LINK_BYTES
                && link.bytes().all(|byte| byte.is_ascii_graphic())
        };
        Self {
            severity: named("severity")
                .and_then(|it| Self::SEVERITIES.into_iter().find(|own| own.eq_ignore_ascii_case(it))),
            category: named("category").or(text(BUNDLE)).map(|it| truncate(it, MAX_CATEGORY_BYTES).to_owned()),
            link: text(LINK).filter(is_address).map(str::to_owned),
        }
    }
}
