//! A mistake in an expression, with a caret under its place.

use std::fmt;

/// This error describes a mistake in an expression, and shows its place with a caret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct CompileError {
    pub message: String,
    /// Both count from 1.
    pub line: usize,
    pub column: usize,
    excerpt: String,
    caret: usize,
}

impl CompileError {
    pub(crate) fn new(source: &str, line: usize, column: usize, message: String) -> Self {
        let (line, column) = (line.max(1), column.max(1));
        let skipped = column.saturating_sub(80);
        let excerpt = source.lines().nth(line - 1).unwrap_or_default().chars().skip(skipped).take(160).collect();
        Self { message, line, column, excerpt, caret: column - skipped }
    }

    pub fn at_offset(source: &str, offset: usize, message: String) -> Self {
        let before = &source[..source.floor_char_boundary(offset)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        Self::new(source, before.matches('\n').count() + 1, column, message)
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { message, line, column, excerpt, caret } = self;
        write!(f, "ERROR: <input>:{line}:{column}: {message}\n | {excerpt}\n | {:.>caret$}", "^")
    }
}
