//! The `generate` of a rule, and the `targets` of its `mutate`. They give effects, and write nothing.

use serde::Deserialize;
use serde_json::Value as Json;
use tollgate_engine::{Effect, TargetQuery};
use tollgate_policy::selector::Selector;
use tollgate_policy::{KindName, ParamKind, built_in};
use tollgate_value::Value;

use super::each::{Head, Reader};
use super::read::{Field, Read};
use super::scope::Scope;
use super::template::{Template, query_failure};
use super::{Outcome, Stop};

const IDENTITY: [&str; 4] = ["apiVersion", "kind", "namespace", "name"];
const CONTENTS: [&str; 3] = ["data", "clone", "cloneList"];
const SETTINGS: [&str; 4] = ["synchronize", "generateExisting", "orphanDownstreamOnPolicyDelete", "uid"];

/// A generator is a `generate`, or one entry of its `foreach`.
#[derive(Clone, Copy)]
pub(super) struct Generator<'a> {
    head: Option<Head<'a>>,
    identity: [Template<'a>; 4],
    /// This is one of [`CONTENTS`].
    content: (&'static str, Template<'a>),
}

/// This is one entry of `targets`, without what is asked of each target.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    identity: [Template<'a>; 4],
    selector: Template<'a>,
}

fn identity<'a>(reader: Reader<'a>, field: &Field<'_>, required: &[&str]) -> Read<[Template<'a>; 4]> {
    let [api_version, kind, namespace, name] = IDENTITY.map(|name| match field.get(name) {
        own if own.text()?.is_empty() && required.contains(&name) => own.invalid("is missing"),
        own if own.json.is_null() => Ok(Template::Constant(Value::String(""))),
        own => Template::new(reader.arena, &own),
    });
    Ok([api_version?, kind?, namespace?, name?])
}

fn texts<'a>(templates: [Template<'a>; 4], scope: &mut Scope<'a>) -> Outcome<[&'a str; 4]> {
    let mut texts = [""; 4];
    for (text, template) in texts.iter_mut().zip(templates) {
        *text = template.value(scope)?.as_str().ok_or_else(|| Stop::error("the name of an object must be a string"))?;
    }
    Ok(texts)
}

fn copy(scope: &Scope<'_>, value: Value<'_>) -> Outcome<Json> {
    scope.turn.review.copy_out(value).map_err(Stop::Failed)
}

fn add(scope: &Scope<'_>, effect: Effect) -> Outcome<()> {
    scope.turn.review.add_effect(effect).map_err(Stop::Failed)
}

fn selector(scope: &Scope<'_>, written: Value<'_>) -> Outcome<Selector> {
    let selector = Option::<Selector>::deserialize(copy(scope, written)?).map_err(Stop::error)?.unwrap_or_default();
    selector.check().map_err(Stop::error).map(|()| selector)
}

impl<'a> Generator<'a> {
    pub fn list(reader: Reader<'a>, field: &Field<'_>) -> Read<&'a [Self]> {
        let (own, all) = ([&IDENTITY[..], &CONTENTS, &["uid"]].concat(), [&CONTENTS[..], &["foreach"]].concat());
        field.allow(&[&IDENTITY[..], &all, &SETTINGS].concat())?;
        SETTINGS[..3].iter().try_for_each(|name| field.get(name).flag().map(drop))?;
        // Kyverno accepts a rule that names an object and gives it no content, and makes nothing for it.
        if all.iter().all(|name| field.get(name).json.is_null()) {
            return Ok(&[]);
        }
        match field.one_of(&all)? {
            ("foreach", loops) => {
                reader.loops(&loops, &own, |reader, head, entry| Self::new(reader, Some(head), entry))
            }
            _ => Ok(reader.arena.alloc([Self::new(reader, None, field)?])),
        }
    }

    fn new(reader: Reader<'a>, head: Option<Head<'a>>, field: &Field<'_>) -> Read<Self> {
        let (sort, content) = field.one_of(&CONTENTS)?;
        match sort {
            "clone" if content.get("name").text()?.is_empty() => content.get("name").invalid("is missing"),
            "clone" => content.allow(&["namespace", "name"]),
            "cloneList" if content.get("kinds").each(|kind| kind.text().map(drop))?.is_empty() => {
                content.get("kinds").invalid("is missing")
            }
            "cloneList" => content.allow(&["namespace", "kinds", "selector"]),
            _ => Ok(()),
        }?;
        for place in [field.get("namespace"), content.get("namespace")].iter().take(if sort == "data" { 1 } else { 2 })
        {
            if reader.home.is_some_and(|home| place.json != home) {
                return place.invalid("must be the namespace of the policy");
            }
        }
        let [api_version, kind, namespace, _] = IDENTITY.map(|name| field.get(name).json.as_str().unwrap_or_default());
        match built_in::is_namespaced(api_version.split_once('/').map_or("", |(group, _)| group), kind) {
            Some(true) if namespace.is_empty() => return field.get("namespace").invalid("is missing"),
            None if api_version == "v1" && !kind.is_empty() && !kind.contains("{{") => {
                return field.get("kind").invalid(format!("v1 has no kind {kind:?}"));
            }
            _ => {}
        }
        let required: &[&str] = if sort == "cloneList" { &[] } else { &["apiVersion", "kind", "name"] };
        Ok(Self {
            head,
            identity: identity(reader, field, required)?,
            content: (sort, Template::new(reader.arena, &content)?),
        })
    }

    pub fn run(&self, scope: &mut Scope<'a>) -> Outcome<()> {
        let Some(Head { list, context, preconditions }) = self.head else { return self.generate(scope) };
        let found = scope.search(list).and_then(|found| found.map_err(query_failure));
        let found = found.map_err(|stop| stop.after(format_args!("failed to evaluate list {}", list.text)))?;
        for element in scope.elements(found) {
            scope.with_element(element, context, |scope| match preconditions.hold(scope)? {
                true => self.generate(scope),
                false => Ok(()),
            })?;
        }
        Ok(())
    }

    fn generate(&self, scope: &mut Scope<'a>) -> Outcome<()> {
        let [api_version, kind, namespace, name] = texts(self.identity, scope)?;
        let content = self.content.1.value(scope).map_err(|stop| stop.after("variable substitution failed"))?;
        let scope = &*scope;
        let [from, source] = ["namespace", "name"].map(|field| content.get(field).as_str().unwrap_or_default());
        let object = |object: Json, name: &str, is_copy| {
            add(scope, Effect::Object { object, namespace: namespace.into(), name: name.into(), is_copy })
        };
        let find = |api_version: &str, kind: &str, name| {
            let kind = ParamKind { api_version: api_version.into(), kind: kind.into() };
            scope.turn.review.objects(kind, Some(from), name).map_err(Stop::Failed)
        };
        let no_copies = |kind: &str, name, missing_source| {
            add(scope, Effect::NoCopies { kind: kind.into(), namespace: namespace.into(), name, missing_source })
        };
        match self.content.0 {
            "data" if matches!(content, Value::Map(_)) => {
                let mut data = copy(scope, content)?;
                (data["apiVersion"], data["kind"]) = (api_version.into(), kind.into());
                object(data, name, false)
            }
            "data" => Err(Stop::error("data must be a map")),
            // Nothing is copied onto itself.
            "clone" if (from, source) == (namespace, name) => Ok(()),
            "clone" => match find(api_version, kind, Some(source))?.first() {
                Some(found) => object(copy(scope, *found)?, name, true),
                None => no_copies(kind, Some(name.into()), Some(format!("{kind} {}", [from, source].join("/")))),
            },
            _ if from == namespace => Ok(()),
            _ => {
                let selector = selector(scope, content.get("selector"))?;
                let is_selected =
                    |it: &Value<'_>| selector.matches(|key| it.get("metadata").get("labels").get(key).as_str());
                for written in content.get("kinds").items().iter().filter_map(|it| it.as_str()) {
                    let (api_version, kind) = written.rsplit_once('/').unwrap_or(("v1", written));
                    no_copies(kind, None, None)?;
                    for found in find(api_version, kind, None)?.iter().copied().filter(is_selected) {
                        let name = found.get("metadata").get("name").as_str().unwrap_or_default();
                        object(copy(scope, found)?, name, true)?;
                    }
                }
                Ok(())
            }
        }
    }
}

impl<'a> Target<'a> {
    pub fn list(reader: Reader<'a>, field: &Field<'_>) -> Read<&'a [Self]> {
        let all = field.each(|target| {
            target.allow(&[&IDENTITY[..], &["selector", "context", "preconditions", "uid"]].concat())?;
            let namespace = target.get("namespace");
            let written = namespace.text()?;
            if reader.home.is_some_and(|home| !["", home].contains(&written) && !written.contains("{{")) {
                return namespace.invalid("must be the namespace of the policy");
            }
            let selector = Template::new(reader.arena, &target.get("selector"))?;
            Ok(Self { identity: identity(reader, &target, &["kind"])?, selector })
        })?;
        Ok(reader.arena.alloc_slice_copy(&all))
    }

    /// `mutation` is its position among the targets.
    pub fn run(&self, mutation: usize, scope: &mut Scope<'a>) -> Outcome<()> {
        let [api_version, kind, namespace, name] = texts(self.identity, scope)?;
        // An empty name would stand for every object.
        let is_lost =
            |(text, template): (&str, &Template<'a>)| text.is_empty() && !matches!(template, Template::Constant(_));
        if is_lost((name, &self.identity[3])) {
            return Err(Stop::error("the variable in the name of a target is empty"));
        }
        let written = self.selector.value(scope)?;
        let (kind, selector) = (KindName::in_version(api_version, kind), selector(scope, written)?);
        let query = TargetQuery { mutation, kind, namespace: namespace.into(), name: name.into(), selector };
        add(scope, Effect::Targets(query.into()))
    }
}
