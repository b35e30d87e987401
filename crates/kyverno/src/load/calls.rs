//! The calls in an expression that reach beyond the request. A lookup of resources becomes one of a kind that the policy
//! `reads`, and the others are refused.

use serde_json::Value as Json;
use tollgate_cel::syntax::{CallExpr, Edit, Expr, IdedExpr, Syntax, Visit, string};
use tollgate_foreign::cel::quote;
use tollgate_foreign::resources::{Resources, read};
use tollgate_policy::load::Draft;
use tollgate_policy::{Document, Error};

/// These are the names under which Kyverno has such calls.
const RECEIVERS: [&str; 4] = ["globalContext", "http", "image", "resource"];

/// This rewrites the calls in one expression.
struct Resolver<'a> {
    document: &'a Document,
    field: &'a str,
    source: &'a str,
    home: Option<&'a str>,
    resources: Resources<'a>,
}

/// `home` is the namespace of a namespaced policy, whose lookups name none.
pub(super) fn resolve(
    document: &Document,
    draft: &mut Draft,
    home: Option<&str>,
    resources: Resources<'_>,
) -> Result<(), Error> {
    let mut reads = Vec::new();
    for (field, expression) in draft.expressions() {
        // Parsing is slow, and most expressions have no such call. One that does not parse is refused when it is compiled.
        let may_call = RECEIVERS.iter().any(|name| expression.contains(name));
        let Some(Ok(syntax)) = may_call.then(|| Syntax::parse(expression)) else { continue };
        let (resolver, mut found) =
            (Resolver { document, field: &field, source: expression, home, resources }, Vec::new());
        syntax.walk(|visit| found.extend(resolver.call(&syntax, visit)));
        let (edits, kinds): (Vec<_>, Vec<_>) = found.into_iter().collect::<Result<_, _>>()?;
        *expression = syntax.edited(edits);
        reads.extend(kinds);
    }
    reads.into_iter().for_each(|it| draft.push("reads", it));
    Ok(())
}

impl Resolver<'_> {
    /// If the visited node is the receiver of a lookup, this gives its edit and its entry of `reads`.
    fn call(&self, syntax: &Syntax<'_>, visit: Visit<'_, '_>) -> Option<Result<(Edit, Json), Error>> {
        let (receiver, parent) = (visit.free_name()?, visit.parent()?.node());
        let refuse = |what: String| Some(Err(self.document.unsupported(self.field, &what)));
        if receiver == "globalContext" {
            return refuse("global context entries (globalContext)".into());
        }
        let Expr::Call(call) = &parent.expr else { return None };
        call.target.as_ref().filter(|target| target.id == visit.node().id)?;
        let what = match (receiver, call.func_name.as_str()) {
            ("resource", "Get" | "get") => return Some(self.lookup(syntax, parent, call, "Get")),
            ("resource", "List" | "list") => return Some(self.lookup(syntax, parent, call, "List")),
            ("resource", "Post" | "post") => "the creation of resources",
            ("image", "GetMetadata" | "getMetadata") => "reading from a registry",
            ("http", "Get" | "Post" | "Client" | "get" | "post") => "HTTP calls",
            _ => return None,
        };
        refuse(format!("{what} ({receiver}.{})", call.func_name))
    }

    /// Replaces the call's start, up to and with its `apiVersion` and resource.
    fn lookup(
        &self,
        syntax: &Syntax<'_>,
        node: &IdedExpr,
        call: &CallExpr,
        method: &str,
    ) -> Result<(Edit, Json), Error> {
        let literals = || {
            let [api_version, resource, ..] = &call.args[..] else { return None };
            let (start, open) = (syntax.span(call.target.as_ref()?)?.start, syntax.span(node)?.end);
            let (first, second) = (syntax.span(api_version)?, syntax.span(resource)?);
            // A parenthesis around the receiver or a literal would lose its partner.
            let between = [start..open - 1, open..first.start, first.end..second.start];
            let is_plain = between.into_iter().all(|range| !self.source[range].contains(['(', ')']));
            Some((start..second.end, string(api_version)?, string(resource)?)).filter(|_| is_plain)
        };
        let (mut span, api_version, resource) = literals().ok_or_else(|| {
            let what = "a lookup whose apiVersion and resource are not literals, since it watches them";
            self.document.unsupported(self.field, what)
        })?;
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let kind = self.resources.kind_of(group, resource).ok_or_else(|| {
            let problem = format!(
                "the kind of {resource} in {api_version} is not known; add its CustomResourceDefinition to the files"
            );
            self.document.error(self.field, problem)
        })?;
        let read = read(api_version, kind);
        let mut call = format!("cluster.{}.{method}(", read["name"].as_str().unwrap_or_default());
        match self.home {
            Some(namespace) => call += &quote(namespace),
            None => {
                let rest = self.source[span.end..].trim_start().trim_start_matches(',').trim_start();
                span.end = self.source.len() - rest.len();
            }
        }
        Ok(((span, call), read))
    }
}
