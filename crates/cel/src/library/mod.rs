//! The functions that expressions can call, one library a file.
//!
//! A function gets its receiver and arguments as one slice and picks its overload by matching on it.

pub(crate) mod convert;
mod format;
pub(crate) mod lists;
mod optional;
mod quantity;
pub(crate) mod regex;
mod strings;
pub(crate) mod time;

use std::ops::RangeInclusive;

use crate::error::Eval;
use crate::{Frame, Value};

pub(crate) const MAX_OPERANDS: usize = 4;

pub(crate) type Native = for<'a> fn(&mut Frame<'a>, &[Value<'a>]) -> Eval<'a>;

#[derive(Clone, Copy)]
pub(crate) enum Body {
    Value(Native),
    /// The second operand is a pattern, which is compiled ahead if it is a literal.
    Regex(regex::Native),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Global,
    Method,
}

struct Function {
    name: &'static str,
    style: Style,
    /// A method's receiver counts.
    operands: RangeInclusive<usize>,
    body: Body,
}

const fn global(name: &'static str, operands: RangeInclusive<usize>, body: Native) -> Function {
    Function { name, style: Style::Global, operands, body: Body::Value(body) }
}

const fn method(name: &'static str, operands: RangeInclusive<usize>, body: Native) -> Function {
    Function { name, style: Style::Method, operands, body: Body::Value(body) }
}

/// A function body: its overloads, as patterns over the operands.
macro_rules! overloads {
    ($frame:pat => $($pattern:pat $(if $guard:expr)? => $result:expr),+ $(,)?) => {
        |$frame, operands| match *operands {
            $($pattern $(if $guard)? => $result,)+
            _ => Err($crate::error::NO_OVERLOAD),
        }
    };
}
use overloads;

fn all() -> impl Iterator<Item = &'static Function> {
    [
        convert::FUNCTIONS,
        format::FUNCTIONS,
        lists::FUNCTIONS,
        optional::FUNCTIONS,
        quantity::FUNCTIONS,
        regex::FUNCTIONS,
        strings::FUNCTIONS,
        time::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

pub(crate) fn has(name: &str) -> bool {
    all().any(|function| function.name == name)
}

pub(crate) fn find(name: &str, style: Style, operands: usize) -> Option<Body> {
    all().find(|f| f.name == name && f.style == style && f.operands.contains(&operands)).map(|function| function.body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_function_hides_another_or_takes_too_many_operands() {
        for (i, function) in all().enumerate() {
            assert!(*function.operands.end() <= MAX_OPERANDS, "{}", function.name);
            let twin = all().take(i).any(|other| other.name == function.name && other.style == function.style);
            assert!(!twin, "{} is registered twice", function.name);
        }
    }
}
