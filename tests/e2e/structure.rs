//! The rules of `docs/architecture.md` that the compiler does not enforce.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Gives the first name of each path that follows `prefix`, or all the names in a list that follows it.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let names = |rest: &'a str| match rest.strip_prefix('{') {
        Some(list) => words(list.split(';').next().unwrap()).collect(),
        None => Vec::from_iter(words(rest).next()),
    };
    code.split(prefix).skip(1).flat_map(names).collect()
}

/// Gives the top-level modules that each one imports, directly or through what `lib.rs` exports.
fn imports(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let mut homes = BTreeMap::new();
    for export in root.split("\npub use ").skip(1) {
        let names = Vec::from_iter(words(export.split(';').next().unwrap()));
        homes.extend(names[1..].iter().map(|name| (*name, names[0])));
    }
    homes.extend(names_after(&root, "mod ").into_iter().map(|module| (module, module)));
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for file in rust_files(source).into_iter().filter(|file| !file.ends_with("src/lib.rs")) {
        let inner = file.strip_prefix(source).unwrap().with_extension("");
        let module = inner.iter().next().unwrap().to_str().unwrap();
        let text = fs::read_to_string(&file).unwrap();
        let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
        let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
        let depth = inner.iter().count() - usize::from(inner.ends_with("mod"));
        let names = [names_after(&code, "crate::"), names_after(&code, &"super::".repeat(depth))].concat();
        let used = names.into_iter().filter_map(|name| homes.get(name)).filter(|home| **home != module);
        imports.entry(module.to_owned()).or_default().extend(used.map(ToString::to_string));
    }
    imports
}

#[test]
fn no_import_cycle_runs_between_the_top_level_modules_of_the_middle_crates() {
    for name in ["engine", "policy", "value"] {
        let mut left = imports(&Path::new(ROOT).join("crates").join(name).join("src"));
        assert!(left.values().flatten().count() > 10, "{name}: {left:?}");
        while let Some((leaf, _)) = left.iter().find(|(_, used)| used.iter().all(|it| !left.contains_key(it))) {
            left.remove(&leaf.clone());
        }
        assert!(left.is_empty(), "a cycle runs through some of these modules of {name}: {left:?}");
    }
}

#[test]
fn the_engine_names_no_dialect_and_no_plugin() {
    let plugins = tollgate_plugins::CATALOGUE.iter().map(|entry| entry.name.to_lowercase());
    // These plugins are named after a kind or a field, which the engine may know.
    let is_api_name = |name: &String| ["priority", "serviceaccount", "runtimeclass"].contains(&name.as_str());
    let mut names = Vec::from_iter(plugins.filter(|name| !is_api_name(name)));
    names.extend(["gatekeeper", "kyverno", "rego", "plugin"].map(String::from));
    let engine = Path::new(ROOT).join("crates/engine");
    for file in rust_files(&engine).into_iter().chain([engine.join("Cargo.toml")]) {
        let text = fs::read_to_string(&file).unwrap().to_lowercase();
        assert_eq!(names.iter().find(|name| text.contains(*name)), None, "{}", file.display());
    }
}

#[test]
fn workers_and_gateways_link_only_their_own_parts() {
    let linked = |package| {
        let arguments = ["tree", "--frozen", "--edges=normal", "--prefix=none", "--package", package];
        let output = Command::new(env!("CARGO")).args(arguments).current_dir(ROOT).output().unwrap();
        let tree = String::from_utf8(output.stdout).unwrap();
        assert!(tree.contains("tollgate-policy "), "{}", String::from_utf8_lossy(&output.stderr));
        tree
    };
    for (package, unwanted) in [
        ("tollgate-workers", ["tollgate-controller ", "tollgate-ledger "]),
        ("tollgate-sources", ["tollgate-controller ", "tollgate-ledger "]),
        ("tollgate-gateway", ["tollgate-engine ", "tollgate-cluster "]),
    ] {
        let tree = linked(package);
        assert_eq!(unwanted.iter().find(|name| tree.contains(*name)), None, "{package}");
    }
}

#[test]
fn every_public_type_of_a_library_says_what_it_is_for() {
    let folders = ["crates", "gateway", "workers"].map(|folder| rust_files(&Path::new(ROOT).join(folder)));
    let (mut count, mut silent) = (0, Vec::new());
    for file in folders.concat().into_iter().filter(|file| file.iter().any(|part| part == "src")) {
        let text = fs::read_to_string(&file).unwrap();
        for item in text.split("\n\n") {
            let is_type =
                |line: &&str| ["pub struct ", "pub enum ", "pub trait "].iter().any(|it| line.starts_with(it));
            if let Some(line) = item.lines().find(is_type) {
                count += 1;
                silent.extend((!item.starts_with("/// ")).then(|| format!("{}: {line}", file.display())));
            }
        }
    }
    assert!(count > 200 && silent.is_empty(), "{count}: {silent:#?}");
}
