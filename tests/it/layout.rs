//! The source keeps to the layout in docs/architecture.md.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::project::in_repository;

/// The folder of a module, or its file if that stands at its crate's root. `None` if there is no such module.
fn part(root: &Path, module: &[&str]) -> Option<PathBuf> {
    let path = root.join(module.join("/"));
    match module {
        _ if path.is_dir() => Some(path),
        _ if !path.with_extension("rs").is_file() => None,
        [_] => Some(path),
        _ => path.parent().map(Into::into),
    }
}

/// For each part of a crate, the others that it names.
fn imports(root: &Path) -> BTreeMap<PathBuf, BTreeSet<PathBuf>> {
    let path = Regex::new(r"\b((?:\w+::)+)(\w+|\{[^}]*\})").unwrap();
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for file in glob::glob(&format!("{}/**/*.rs", root.display())).unwrap().map(Result::unwrap) {
        let name = file.strip_prefix(root).unwrap().with_extension("");
        let own: Vec<_> = name.to_str().unwrap().split('/').filter(|name| *name != "mod").collect();
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
        let code: String = code.filter(|line| !line.trim_start().starts_with("//")).flat_map(|it| [it, "\n"]).collect();
        for found in path.captures_iter(&code) {
            for last in found[2].split(|c: char| !c.is_alphanumeric() && c != '_').filter(|last| !last.is_empty()) {
                let (mut module, mut named) = (own.clone(), None);
                for step in found[1].split_terminator("::").chain([last]) {
                    match step {
                        "crate" => module.clear(),
                        "super" => drop(module.pop()),
                        "self" => {}
                        child => module.push(child),
                    }
                    let Some(reached) = part(root, &module) else { break };
                    named = Some(reached);
                }
                let from = part(root, &own).unwrap();
                imports.entry(from.clone()).or_default().extend(named.filter(|named| *named != from && named != root));
            }
        }
    }
    imports
}

#[test]
fn no_circle_of_imports_crosses_a_folder() {
    for root in ["crates/core/src", "crates/connectors/src", "crates/history/src", "src"].map(in_repository) {
        let mut imports = imports(&root);
        assert!(imports.values().any(|named| !named.is_empty()));
        // A part that names none of those that are left, or that none of them names, is in no circle.
        loop {
            let left = imports.clone();
            imports.values_mut().for_each(|named| named.retain(|other| left.contains_key(other)));
            imports.retain(|part, named| !named.is_empty() && left.values().any(|named| named.contains(part)));
            if imports == left {
                break;
            }
        }
        // Files at a crate's root are in one folder.
        assert!(!imports.keys().any(|part| part.is_dir()), "{imports:#?}");
    }
}
