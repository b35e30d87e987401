//! Guessing what a misspelt name was meant to be.

/// The nearest of `known` that `name` may be a misspelling of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = tollgate_value::text::truncate(name, 100).to_lowercase();
    let distances = known.into_iter().map(|it| (strsim::osa_distance(&name, &it.to_lowercase()), it));
    distances.filter(|(distance, _)| *distance <= (name.len() / 4).clamp(1, 3)).min().map(|(_, it)| it)
}

/// Gives the end of a message that suggests the nearest name, or nothing.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, known).map(|it| format!("; did you mean {it}?")).unwrap_or_default()
}
