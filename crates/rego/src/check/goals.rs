//! The small language that rules are reduced to. A goal does one thing, and its operands are plain terms.

use tollgate_value::Value;

use super::tree::NodeId;
use crate::builtins::Builtin;
use crate::syntax::Collection;

/// A variable is numbered within its branch of a rule.
pub(crate) type Variable = usize;

/// A term has no references, calls or comprehensions. One with variables that have no value yet is a pattern.
#[derive(Clone, Debug)]
pub(crate) enum Term<'a> {
    Scalar(Value<'a>),
    Variable(Variable),
    Array(Vec<Term<'a>>),
    Set(Vec<Term<'a>>),
    Object(Vec<[Term<'a>; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Root {
    Input,
    Data,
    Variable(Variable),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Callee {
    Builtin(&'static Builtin),
    Function(NodeId),
}

/// An override is one `with`.
#[derive(Clone)]
pub(crate) struct Override<'a, T = Term<'a>> {
    pub target: Target<'a>,
    pub replacement: Replacement<T>,
}

#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Input(&'a [Value<'a>]),
    Data(&'a [Value<'a>]),
    Function(Callee),
}

#[derive(Clone, Copy)]
pub(crate) enum Replacement<T> {
    Value(T),
    Function(Callee),
}

pub(crate) struct Goal<'a> {
    pub at: usize,
    pub kind: Kind<'a>,
}

pub(crate) enum Kind<'a> {
    Unify(Term<'a>, Term<'a>),
    /// This holds unless the term is false.
    Test(Term<'a>),
    /// This follows keys from a root, and unifies what it finds with `out`. A key that is a pattern tries every key.
    Lookup {
        root: Root,
        keys: Vec<Term<'a>>,
        out: Term<'a>,
        /// This is one side of an equality of two references, which OPA's rule index passes over.
        is_compared: bool,
    },
    /// Without `out`, this holds unless the result is false.
    Call {
        callee: Callee,
        operands: Vec<Term<'a>>,
        out: Option<Term<'a>>,
    },
    Collect {
        collection: Collection,
        head: Vec<Term<'a>>,
        body: Vec<Goal<'a>>,
        out: Term<'a>,
    },
    Every {
        key: Variable,
        value: Variable,
        domain: Term<'a>,
        body: Vec<Goal<'a>>,
    },
    Not(Vec<Goal<'a>>),
    With(Vec<Override<'a>>, Vec<Goal<'a>>),
}

pub(crate) struct Rule<'a> {
    pub module: usize,
    pub is_default: bool,
    pub is_member: bool,
    pub branches: Vec<Branch<'a>>,
}

pub(crate) struct Branch<'a> {
    pub parameters: Vec<Term<'a>>,
    pub body: Vec<Goal<'a>>,
    /// These are the keys of the head from the first that is not a scalar.
    pub keys: Vec<Term<'a>>,
    pub value: Term<'a>,
    pub variables: usize,
}

impl<'a> Term<'a> {
    pub fn parts(&self) -> &[Term<'a>] {
        match self {
            Self::Scalar(_) | Self::Variable(_) => &[],
            Self::Array(items) | Self::Set(items) => items,
            Self::Object(entries) => entries.as_flattened(),
        }
    }

    pub fn as_scalar(&self) -> Option<Value<'a>> {
        if let Self::Scalar(value) = self { Some(*value) } else { None }
    }

    pub fn visit_variables(&self, visit: &mut dyn FnMut(Variable)) {
        match self {
            Self::Variable(variable) => visit(*variable),
            _ => self.parts().iter().for_each(|part| part.visit_variables(visit)),
        }
    }

    pub fn is_ground(&self, is_bound: &dyn Fn(Variable) -> bool) -> bool {
        match self {
            Self::Variable(variable) => is_bound(*variable),
            _ => self.parts().iter().all(|part| part.is_ground(is_bound)),
        }
    }

    /// Tells whether the two are written alike.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Scalar(Value::Decimal(a)), Self::Scalar(Value::Decimal(b))) => a == b,
            (Self::Scalar(a), Self::Scalar(b)) => a.same_json(b),
            (Self::Variable(a), Self::Variable(b)) => a == b,
            (Self::Array(_), Self::Array(_)) | (Self::Set(_), Self::Set(_)) | (Self::Object(_), Self::Object(_)) => {
                let (own, other) = (self.parts(), other.parts());
                own.len() == other.len() && own.iter().zip(other).all(|(a, b)| a.is_same(b))
            }
            _ => false,
        }
    }

    /// Pairs the parts of two arrays of one length, or of two objects with the same keys.
    pub fn paired<'t>(&'t self, other: &'t Self) -> Option<Vec<[&'t Self; 2]>> {
        match (self, other) {
            (Self::Array(a), Self::Array(b)) if a.len() == b.len() => Some(a.iter().zip(b).map(Into::into).collect()),
            (Self::Object(a), Self::Object(b)) if a.len() == b.len() => {
                let partner = |key: &Self| b.iter().find(|[own, _]| own.is_same(key));
                a.iter().map(|[key, value]| Some([value, &partner(key)?[1]])).collect()
            }
            _ => None,
        }
    }
}

/// Takes a unification apart. Each pair that it gives to `unify` has a ground term first, and a pattern second. It
/// returns false if some pair is left in which both terms lack a value.
pub(crate) fn solve<'t, 'a, S, E>(
    state: &mut S,
    pair: [&'t Term<'a>; 2],
    is_bound: fn(&S, Variable) -> bool,
    mut unify: impl FnMut(&mut S, &'t Term<'a>, &'t Term<'a>) -> Result<(), E>,
) -> Result<bool, E> {
    let mut pending = vec![pair];
    loop {
        let (mut left, mut has_changed) = (Vec::new(), false);
        for [a, b] in pending {
            let [is_a_ground, is_b_ground] = [a, b].map(|term| term.is_ground(&|variable| is_bound(state, variable)));
            if is_a_ground || is_b_ground {
                if is_b_ground { unify(state, b, a)? } else { unify(state, a, b)? }
            } else if let Some(pairs) = a.paired(b) {
                left.extend(pairs);
            } else {
                left.push([a, b]);
                continue;
            }
            has_changed = true;
        }
        if left.is_empty() || !has_changed {
            return Ok(left.is_empty());
        }
        pending = left;
    }
}

impl<'a> Goal<'a> {
    /// Gives the goals directly inside this one.
    pub fn inner(&self) -> &[Goal<'a>] {
        match &self.kind {
            Kind::Collect { body, .. } | Kind::Every { body, .. } | Kind::Not(body) | Kind::With(_, body) => body,
            _ => &[],
        }
    }

    /// Visits this goal and all that are inside it.
    pub fn visit<'g>(&'g self, visit: &mut dyn FnMut(&'g Goal<'a>)) {
        visit(self);
        self.inner().iter().for_each(|goal| goal.visit(visit));
    }
}

impl<'a> Rule<'a> {
    pub fn visit<'g>(&'g self, visit: &mut dyn FnMut(&'g Goal<'a>)) {
        self.branches.iter().flat_map(|branch| &branch.body).for_each(|goal| goal.visit(visit));
    }
}
