//! What expressions can ask of the world outside their inputs.

use tollgate_value::Value;

use crate::{Eval, Frame};

/// A host answers what expressions ask about the cluster, such as authorization decisions and other objects.
pub trait Host {
    /// The resource that the request is about.
    fn request_target(&self) -> Target<'_>;

    /// An error means that there is no answer, and becomes the expression's.
    fn authorize(&self, access: &Access<'_>) -> Result<Decision, Unanswered>;

    /// The objects of the collection that was declared at `position`, by namespace and name. `None` stands for any.
    fn objects(&self, position: usize, namespace: Option<&str>, name: Option<&str>)
    -> Result<&[Value<'_>], Unanswered>;

    /// Runs the function of this name that was declared as one [of the host](crate::Function::of_host).
    fn call<'a>(&'a self, name: &str, frame: &mut Frame<'a>, operands: &[Value<'a>]) -> Eval<'a>;
}

/// An access is the question whether someone may do something.
pub struct Access<'a> {
    /// Its namespace and name. Without one, the user who sent the request.
    pub service_account: Option<[&'a str; 2]>,
    pub verb: &'a str,
    pub target: Target<'a>,
}

/// A target is the URL path or the resource that an [`Access`] is about.
pub enum Target<'a> {
    Path(&'a str),
    Resource {
        group: &'a str,
        resource: &'a str,
        subresource: &'a str,
        namespace: &'a str,
        name: &'a str,
        field_selector: &'a str,
        label_selector: &'a str,
    },
}

/// A decision is the authorizer's answer to an [`Access`].
#[derive(Clone, Debug)]
pub struct Decision {
    pub allowed: bool,
    pub reason: String,
    /// What went wrong in kube-apiserver's authorizers, if anything did.
    pub error: String,
}

/// This error says why a host has no answer. It becomes the error of the expression that asked.
#[derive(Debug, thiserror::Error)]
pub struct Unanswered(pub String);

impl std::fmt::Display for Unanswered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0)
    }
}
