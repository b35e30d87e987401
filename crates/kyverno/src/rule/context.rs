//! The entries of a `context`, and the variables that Kyverno computes from a request.

use tollgate_policy::ParamKind;
use tollgate_value::{Arena, Value};

use super::calls::Call;
use super::each::Reader;
use super::read::{Field, Read};
use super::scope::Scope;
use super::template::{Query, Template, query_failure};
use super::{Outcome, Stop, images};

/// An entry has one of these.
const SOURCES: [&str; 5] = ["variable", "configMap", "apiCall", "imageRegistry", "globalReference"];

/// An entry is a variable that is computed when it is first used.
#[derive(Clone, Copy)]
pub(super) struct ContextEntry<'a> {
    pub name: &'a str,
    source: Source<'a>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Variable {
        value: Option<Template<'a>>,
        path: Option<Path<'a>>,
        default: Option<Template<'a>>,
    },
    /// A namespaced policy has a `home`, outside which it reads nothing.
    ConfigMap {
        namespace: Template<'a>,
        name: Template<'a>,
        home: Option<&'a str>,
    },
    Call(&'a Call<'a>),
    Images,
    /// This is the position of the part in `<namespace>:<name>`.
    ServiceAccount(usize),
}

/// A path is the `jmesPath` of an entry.
#[derive(Clone, Copy)]
pub(super) enum Path<'a> {
    Fixed(Query<'a>),
    Computed(Template<'a>),
}

impl<'a> Path<'a> {
    pub fn new(arena: &'a Arena, field: &Field<'_>) -> Read<Option<Self>> {
        if field.text()?.is_empty() {
            return Ok(None);
        }
        Ok(Some(match Template::new(arena, field)? {
            Template::Constant(Value::String(text)) => {
                Self::Fixed(Query::new(arena, text).or_else(|problem| field.invalid(problem))?)
            }
            computed => Self::Computed(computed),
        }))
    }

    /// The inner error is that of a text which is no expression.
    pub fn query(&self, scope: &mut Scope<'a>) -> Outcome<Outcome<Query<'a>>> {
        match self {
            Self::Fixed(query) => Ok(Ok(*query)),
            Self::Computed(template) => match template.value(scope)? {
                Value::String(text) => Ok(scope.parse(text)),
                _ => Err(Stop::error("jmespath value must be a string")),
            },
        }
    }
}

impl<'a> ContextEntry<'a> {
    /// Gives those of Kyverno's own variables that a rule's text names.
    pub fn built_in(text: &str) -> impl Iterator<Item = Self> {
        let all = [
            ("images", Source::Images),
            ("serviceAccountNamespace", Source::ServiceAccount(0)),
            ("serviceAccountName", Source::ServiceAccount(1)),
        ];
        all.into_iter().filter(|(name, _)| text.contains(name)).map(|(name, source)| Self { name, source })
    }

    pub fn list(reader: Reader<'a>, field: &Field<'_>) -> Read<&'a [Self]> {
        Ok(reader.arena.alloc_slice_copy(&field.each(|entry| Self::new(reader, &entry))?))
    }

    fn new(reader @ Reader { arena, home, .. }: Reader<'a>, field: &Field<'_>) -> Read<Self> {
        field.allow(&[&["name"], &SOURCES[..]].concat())?;
        let name = &*arena.alloc_str(field.get("name").text()?);
        if matches!(name, "" | "request") {
            return field.get("name").invalid("must be given, and must not be `request`");
        }
        let (kind, field) = field.one_of(&SOURCES)?;
        let template = |name| field.get(name).given().map(|it| Template::new(arena, &it)).transpose();
        let source = if kind == "variable" {
            field.allow(&["value", "jmesPath", "default"])?;
            let path = Path::new(arena, &field.get("jmesPath"))?;
            Source::Variable { value: template("value")?, path, default: template("default")? }
        } else if kind != "configMap" {
            Source::Call(arena.alloc(Call::new(reader, kind, &field)?))
        } else {
            field.allow(&["name", "namespace"])?;
            let Some(name) = template("name")? else { return field.get("name").invalid("is missing") };
            Source::ConfigMap {
                namespace: template("namespace")?.unwrap_or(Template::Constant(Value::String(""))),
                name,
                home,
            }
        };
        Ok(Self { name, source })
    }

    /// Gives `None` if the variable does not exist for this request.
    pub fn load(&self, scope: &mut Scope<'a>) -> Outcome<Option<Value<'a>>> {
        let review = scope.turn.review;
        match self.source {
            Source::Call(call) => call.load(scope).map(Some),
            Source::Images => images::of(review.object, &mut scope.heap),
            Source::ServiceAccount(part) => {
                let user = review.request.get("userInfo").get("username").as_str().unwrap_or_default();
                let parts = user.strip_prefix("system:serviceaccount:").filter(|it| it.contains(':'));
                Ok(Some(Value::String(parts.and_then(|it| it.split(':').nth(part)).unwrap_or_default())))
            }
            Source::ConfigMap { namespace, name, home } => {
                let found = config_map(scope, namespace, name, home).map(Some);
                found.map_err(|it| {
                    it.after(format_args!("failed to retrieve config map for context entry {}", self.name))
                })
            }
            Source::Variable { value, path, default } => match variable(scope, value, path, default)? {
                Value::Null => Err(Stop::error(format_args!(
                    "failed to add context entry for variable {} since it evaluated to nil",
                    self.name
                ))),
                value => Ok(Some(value)),
            },
        }
    }

    /// Lists the templates that Kyverno fills in before any mutation, whether or not the entry is used.
    pub fn templates(&self) -> impl Iterator<Item = Template<'a>> + use<'a> {
        let all = match self.source {
            Source::Variable { value, path: Some(Path::Computed(path)), default } => [value, Some(path), default],
            Source::Variable { value, default, .. } => [value, None, default],
            Source::ConfigMap { namespace, name, .. } => [Some(namespace), Some(name), None],
            Source::Call(_) | Source::Images | Source::ServiceAccount(_) => [None; 3],
        };
        all.into_iter().flatten()
    }
}

fn variable<'a>(
    scope: &mut Scope<'a>,
    value: Option<Template<'a>>,
    path: Option<Path<'a>>,
    default: Option<Template<'a>>,
) -> Outcome<Value<'a>> {
    let query = path.map(|path| path.query(scope)).transpose()?;
    let default = default.map_or(Ok(Value::Null), |it| it.value(scope))?;
    let found = match (value.map(|it| it.value(scope)).transpose()?, query) {
        (value, None) => return Ok(value.unwrap_or(default)),
        (Some(value), Some(query)) => query.and_then(|it| Ok(it.expression.search(&mut scope.heap, value)?)),
        (None, Some(query)) => {
            let found = query.and_then(|query| scope.search(query)?.map_err(query_failure));
            found.map(|found| if found.is_null() { default } else { found })
        }
    };
    match found {
        Err(Stop::Error(_)) if !default.is_null() => Ok(default),
        found => found.map_err(|stop| stop.after("failed to apply jmespath to variable")),
    }
}

fn config_map<'a>(
    scope: &mut Scope<'a>,
    namespace: Template<'a>,
    name: Template<'a>,
    home: Option<&str>,
) -> Outcome<Value<'a>> {
    let namespace = Some(namespace.text(scope)?).filter(|it| !it.is_empty()).or(home).unwrap_or("default");
    let name = name.text(scope)?;
    if home.is_some_and(|home| home != namespace) {
        return Err(Stop::error("a namespaced policy can read only the ConfigMaps of its own namespace"));
    }
    let kind = ParamKind { api_version: "v1".into(), kind: "ConfigMap".into() };
    scope.heap.room(2 * (namespace.len() + name.len()))?;
    let found = scope.turn.review.objects(kind, Some(namespace), Some(name)).map_err(Stop::Failed)?;
    let missing =
        || Stop::error(format_args!("failed to get configmap {namespace}/{name} : configmaps {name:?} not found"));
    let found = found.first().ok_or_else(missing)?;
    Ok(Value::record(scope.heap.arena, ["data", "metadata"].map(|field| (field, found.get(field)))))
}
