//! Syntax trees, for the compiler and for those who read or edit an expression without running it.
//!
//! An edit replaces the text of single nodes, so the rest of the expression keeps its layout and comments.

mod diagnostic;
mod walk;

use std::ops::Range;

pub use cel::IdedExpr;
use cel::common::ast::SourceInfo;
pub use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};

pub use self::diagnostic::CompileError;
pub use self::walk::{Visit, selection, string};

/// These are kube-apiserver's limits on one expression.
const MAX_CHARACTERS: usize = 100_000;
const MAX_NESTING: u16 = 250;

/// This is the syntax tree of one expression, with the place of each node in its source.
pub struct Syntax<'s> {
    source: &'s str,
    tree: IdedExpr,
    offsets: SourceInfo,
}

/// An edit replaces a range of the source with a text.
pub type Edit = (Range<usize>, String);

fn parse(source: &str) -> Result<(IdedExpr, SourceInfo), CompileError> {
    // An empty `Env` has no macros, so they arrive as calls and compile to plain loops.
    let parser = || cel::Env::default().parser().enable_ident_escape_syntax(true).max_recursion_depth(MAX_NESTING);
    let parsed = std::panic::catch_unwind(|| parser().parse_with_source_info(source))
        .map_err(|_| CompileError::new(source, 1, 1, "Syntax error".into()))?;
    parsed.map_err(|errors| match errors.errors.into_iter().next() {
        Some(error) => {
            let message = error.source.filter(|_| error.pos.0 == 0).map_or(error.msg, |cause| cause.to_string());
            CompileError::new(source, error.pos.0.unsigned_abs(), error.pos.1.unsigned_abs(), message)
        }
        None => CompileError::new(source, 1, 1, "Syntax error".into()),
    })
}

impl<'s> Syntax<'s> {
    /// Parses an expression. Call it, and use its result, inside [`tollgate_value::with_parser_stack`].
    pub fn parse(source: &'s str) -> Result<Self, CompileError> {
        if source.chars().count() > MAX_CHARACTERS {
            let message = format!("the expression is longer than {MAX_CHARACTERS} characters");
            return Err(CompileError::new(source, 1, 1, message));
        }
        parse(source).map(|(tree, offsets)| Self { source, tree, offsets })
    }

    pub fn tree(&self) -> &IdedExpr {
        &self.tree
    }

    pub(crate) fn error_at(&self, id: u64, message: String) -> CompileError {
        CompileError::at_offset(self.source, self.token(id).map_or(0, |token| token.start), message)
    }

    /// Calls `visitor` for every node, each before the nodes inside it.
    pub fn walk<'t>(&'t self, mut visitor: impl FnMut(Visit<'_, 't>)) {
        walk::walk(&mut vec![&self.tree], &mut visitor);
    }

    /// Gives the names and strings in the expression, and `null` if it occurs. The name of a field or a method has its
    /// `.` or `.?` in front.
    pub fn words(&self) -> Vec<String> {
        let mut words = Vec::new();
        self.walk(|visit| {
            words.extend(match &visit.node().expr {
                Expr::Ident(name) => Some(name.clone()),
                Expr::Select(select) => Some(format!(".{}", select.field)),
                Expr::Call(call) if call.func_name == operators::OPT_SELECT => {
                    selection(visit.node()).map(|(_, name)| format!(".?{name}"))
                }
                Expr::Call(call) if call.target.is_some() => Some(format!(".{}", call.func_name)),
                Expr::Literal(LiteralValue::Null) => Some("null".into()),
                Expr::Struct(value) => {
                    let fields = value.entries.iter().filter_map(|entry| match &entry.expr {
                        EntryExpr::StructField(field) => Some(field.field.clone()),
                        EntryExpr::MapEntry(_) => None,
                    });
                    return words.extend(fields.chain([value.type_name.clone()]));
                }
                _ => string(visit.node()).map(str::to_owned),
            })
        });
        words
    }

    /// The parser records one token for each node: a name, a literal, the dot of a field, or an opening bracket.
    fn token(&self, id: u64) -> Option<Range<usize>> {
        self.offsets.offset_for(id).map(|(first, last)| first as usize..last as usize + 1)
    }

    /// Gives the place of a name, a literal, or a plain chain of fields such as `request.object`. For a struct it gives
    /// the place of its type's name, and for a call that of its opening parenthesis.
    pub fn span(&self, node: &IdedExpr) -> Option<Range<usize>> {
        let token = self.token(node.id)?;
        match &node.expr {
            Expr::Select(select) => {
                let operand = self.span(&select.operand)?;
                let rest = self.source.get(token.end..)?.trim_start().strip_prefix(&select.field)?;
                let is_plain = self.source.get(operand.end..token.start)?.trim().is_empty();
                is_plain.then(|| operand.start..self.source.len() - rest.len())
            }
            Expr::Struct(value) => {
                let mut before = self.source.get(..token.start)?;
                for (i, part) in value.type_name.rsplit('.').enumerate() {
                    before = if i == 0 { before } else { before.trim_end().strip_suffix('.')? };
                    before = before.trim_end().strip_suffix(part)?;
                }
                Some(before.len()..token.start)
            }
            _ => Some(token),
        }
    }

    /// Gives the source with the edits made. They must not overlap.
    pub fn edited(&self, mut edits: Vec<Edit>) -> String {
        edits.sort_by_key(|(range, _)| range.start);
        let (mut result, mut copied) = (String::new(), 0);
        for (range, text) in edits {
            result.extend([&self.source[copied..range.start], &text]);
            copied = range.end;
        }
        result + &self.source[copied..]
    }
}

/// Gives an expression with the edit that `change` names for each node. An expression that does not parse stays as it is,
/// since compiling it will report that.
pub fn rewrite(source: &str, change: impl Fn(&Syntax<'_>, Visit<'_, '_>) -> Option<Edit> + Sync) -> String {
    tollgate_value::with_parser_stack(|| {
        let Ok(syntax) = Syntax::parse(source) else { return source.to_owned() };
        let mut edits = Vec::new();
        syntax.walk(|visit| edits.extend(change(&syntax, visit)));
        syntax.edited(edits)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_changes_free_names_and_nothing_in_strings_comments_or_loops() {
        let bracket = |source: &str| {
            rewrite(source, |syntax, visit| {
                let is_meant = visit.free_name() == Some("a")
                    || matches!(&visit.node().expr, Expr::Struct(_))
                    || selection(visit.node()).is_some_and(|(_, field)| field == "c");
                let span = syntax.span(visit.node()).filter(|_| is_meant)?;
                Some((span.clone(), format!("<{}>", &source[span])))
            })
        };
        for (source, expected) in [
            ("'größe a' + a // a\n + x.a", "'größe a' + <a> // a\n + x.a"),
            ("a.all(a, a > 0) && cel.bind(a, a, a)", "<a>.all(a, a > 0) && cel.bind(a, <a>, a)"),
            ("r'a' + b . c + (b).c", "r'a' + <b . c> + (b).c"),
            ("T.T . x{a: [a]}", "<T.T . x>{a: [<a>]}"),
            ("a +", "a +"),
        ] {
            assert_eq!(bracket(source), expected);
        }
    }

    #[test]
    fn words_leave_out_comments() {
        let words = || Syntax::parse("a.b.?c == null || a.f('d e') // g").unwrap().words();
        assert_eq!(tollgate_value::with_parser_stack(words), [".?c", ".b", "a", "c", "null", ".f", "a", "d e"]);
    }
}
