//! For people, in colour where a terminal wants it.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use anstyle::AnsiColor;

use super::{Row, Summary, Writer};
use crate::Grade;

/// Text from a file or a cluster, made unable to drive a terminal or to pass for a line of the report.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_special = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_special) {
        return text.into();
    }
    let shown = |c: char| if is_special(c) { c.escape_default().to_string() } else { c.to_string() };
    let lines =
        text.split('\n').map(|line| line.strip_prefix(" | ").unwrap_or(line).chars().map(shown).collect::<String>());
    lines.collect::<Vec<_>>().join("\n    | ").into()
}

#[derive(Clone, Copy)]
pub(crate) struct Paint(bool);

impl Paint {
    /// It heeds `NO_COLOR` and `CLICOLOR_FORCE`.
    pub fn for_stdout() -> Self {
        Self(anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never)
    }

    /// In the colour of a verdict or a level.
    pub fn like(self, word: &str, text: impl Display) -> String {
        let color = match word {
            _ if !self.0 => return text.to_string(),
            "allowed" | "allow" | "passed" | "+" => AnsiColor::Green,
            "warn" | "warning" | "audit" | "excepted" => AnsiColor::Yellow,
            "mutate" | "generate" | "create" | "change" => AnsiColor::Cyan,
            "skipped" => AnsiColor::BrightBlack,
            _ => AnsiColor::Red,
        };
        let style = color.on_default();
        format!("{style}{text}{style:#}")
    }
}

pub(super) struct Text {
    pub noun: &'static str,
    pub lists_all: bool,
    pub paint: Paint,
}

impl Writer for Text {
    fn row(&mut self, out: &mut dyn Write, row: &Row) -> io::Result<()> {
        let Row { location, subject, verdict, notes, .. } = row;
        if !self.lists_all && row.grade == Grade::Pass && notes.is_empty() {
            return Ok(());
        }
        let paint = self.paint;
        let parts = [printable(location), paint.like(verdict, verdict).into(), printable(subject)];
        writeln!(out, "{}", parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))?;
        for note in notes {
            writeln!(
                out,
                "  {} {}",
                paint.like(note.level, format_args!("{:<8}", note.level)),
                printable(&note.line())
            )?;
        }
        for (sign, line) in row.changes.iter().flat_map(|changes| changes.lines()) {
            writeln!(out, "    {}", paint.like(&sign.to_string(), format_args!("{sign} {}", printable(&line))))?;
        }
        for object in &row.generated {
            for line in ["---"].into_iter().chain(serde_saphyr::to_string(object).map_err(io::Error::other)?.lines()) {
                writeln!(out, "    {}", paint.like("+", format_args!("+ {}", printable(line))))?;
            }
        }
        for it in &row.explanations {
            let time = it.micros.map_or(String::new(), |micros| format!("{micros} us"));
            let reasons = if it.reasons.is_empty() { "it matches".into() } else { it.reasons.join("; ") };
            let result = paint.like(it.result, format_args!("{:<8}", it.result));
            writeln!(out, "    {:<8} {result} {time:>8}  {}: {}", it.phase, it.policy, printable(&reasons))?;
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
        let width = summary.policies.iter().map(|(policy, _)| policy.len()).max().unwrap_or(0);
        if let Some((_, figures)) = summary.policies.first() {
            let heads: String = figures.iter().map(|(name, _)| format!("  {:>10}", name.to_uppercase())).collect();
            writeln!(out, "{:<width$}{heads}", "POLICY")?;
        }
        for (policy, figures) in &summary.policies {
            writeln!(
                out,
                "{policy:<width$}{}",
                figures.iter().map(|(_, it)| format!("  {it:>10}")).collect::<String>()
            )?;
        }
        let counts = summary
            .counts
            .iter()
            .map(|((_, verdict), count)| self.paint.like(verdict, format_args!("{count} {verdict}")));
        let (total, counts) = (summary.total(..), counts.collect::<Vec<_>>().join(", "));
        writeln!(
            out,
            "{total} {}{}{}{counts}",
            self.noun,
            if total == 1 { "" } else { "s" },
            if total == 0 { "" } else { ": " }
        )
    }
}
