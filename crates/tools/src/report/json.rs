//! One JSON object, with a line for each result.

use std::io::{self, Write};

use serde::Serializer;
use serde_json::{Value, json};

use super::{Row, Summary, Writer, split};

const HEAD: &str = "{\"version\":1,\"results\":[\n";

#[derive(Default)]
pub(super) struct Json {
    has_begun: bool,
}

pub(super) fn location<S: Serializer>(location: &str, serializer: S) -> Result<S::Ok, S::Error> {
    let (file, line) = split(location);
    let file = (!file.is_empty()).then(|| ("file", json!(file)));
    serializer.collect_map(file.into_iter().chain(line.map(|line| ("line", json!(line)))))
}

impl Writer for Json {
    fn row(&mut self, out: &mut dyn Write, row: &Row) -> io::Result<()> {
        out.write_all(if std::mem::replace(&mut self.has_begun, true) { ",\n" } else { HEAD }.as_bytes())?;
        out.write_all(&serde_json::to_vec(row)?)
    }

    fn finish(&mut self, out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
        write!(out, "{}]", if self.has_begun { "\n" } else { HEAD })?;
        if !summary.policies.is_empty() {
            let policies =
                summary.policies.iter().map(|(policy, figures)| (policy, figures.iter().copied().collect::<Value>()));
            write!(out, ",\"policies\":{}", policies.collect::<Value>())?;
        }
        let counts: Value = summary.counts.iter().map(|((_, verdict), count)| (*verdict, *count)).collect();
        writeln!(out, ",\"summary\":{counts}}}")
    }
}
