//! The shape of the code, and the pages that describe it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use unwedge_core::model::Exemption;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    directory
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

/// All the code of a file or a directory, without comments and tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return entries(path)
            .iter()
            .filter(|path| !path.ends_with("tests.rs"))
            .map(|path| code(path))
            .collect();
    }
    let text = read(path);
    let lines = text.split("#[cfg(test)]").next().unwrap().lines();
    lines
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// The first name of each path that starts with `root`, such as `crate::`.
fn named_after(root: &str, code: &str) -> BTreeSet<String> {
    let first_word = |text: &str| {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect()
    };
    let mut names = BTreeSet::new();
    for rest in code.split(root).skip(1) {
        names.insert(first_word(rest));
        let mut depth = 0;
        for (index, character) in rest.char_indices().filter(|_| rest.starts_with('{')) {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => _ = names.insert(first_word(&rest[index + 1..])),
                _ => {}
            }
        }
    }
    names
}

/// What each module of a directory imports of the others.
fn imports(directory: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let root = if directory.ends_with("src") {
        "crate::"
    } else {
        "super::"
    };
    let mut imports: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for path in entries(directory) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        imports
            .entry(name)
            .or_default()
            .extend(named_after(root, &code(&path)));
    }
    let modules: BTreeSet<String> = imports.keys().cloned().collect();
    for (name, imported) in &mut imports {
        imported.retain(|other| other != name && modules.contains(other));
    }
    imports
}

fn assert_no_circle(directory: &Path) {
    let mut left = imports(directory);
    while let Some(leaf) = left
        .iter()
        .find(|(_, imported)| imported.is_empty())
        .map(|(name, _)| name.clone())
    {
        left.remove(&leaf);
        left.values_mut()
            .for_each(|imported| _ = imported.remove(&leaf));
    }
    assert!(
        left.is_empty(),
        "a circle in {}: {left:#?}",
        directory.display()
    );
    entries(directory)
        .iter()
        .filter(|path| path.is_dir())
        .for_each(|path| assert_no_circle(path));
}

#[test]
fn no_imports_form_a_circle() {
    for directory in ["agent/src", "agent/core/src", "agent/kube/src"] {
        assert_no_circle(&repository().join(directory));
    }
}

#[test]
fn imports_run_only_downwards() {
    let layers: [&[&str]; 7] = [
        &["lib", "main"],
        &["cli"],
        &["commands", "system"],
        &["deploy", "driver"],
        &["environment"],
        &["apply", "observe", "render"],
        &["inputs", "lines", "permissions", "resources"],
    ];
    let layer = |module: &str| {
        layers
            .iter()
            .position(|layer| layer.contains(&module))
            .expect(module)
    };
    let imports = imports(&repository().join("agent/src"));
    assert!(imports["driver"].contains("apply"));
    for (module, imported) in &imports {
        assert!(
            imported.iter().all(|other| layer(other) > layer(module)),
            "{module} imports {imported:?}"
        );
    }
}

#[test]
fn only_apply_writes() {
    for path in entries(&repository().join("agent/src")) {
        // The permission test's requests are dry runs.
        let code = code(&path).replace(
            &code(&repository().join("agent/src/observe/permissions.rs")),
            "",
        );
        let writes = ["apply", "create", "json_patch", "merge_patch", "delete"]
            .iter()
            .any(|verb| code.contains(&format!("Request::{verb}(")));
        assert_eq!(writes, path.ends_with("apply"), "{}", path.display());
    }
}

#[test]
fn the_core_has_no_io_clock_or_prose() {
    let manifest = read("agent/core/Cargo.toml");
    let dependencies = manifest
        .split("[dependencies]\n")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap();
    let names: Vec<&str> = dependencies
        .lines()
        .map(|line| line.split(['.', ' ']).next().unwrap())
        .collect();
    assert_eq!(names, ["serde", "serde_json", "wildmatch"]);

    let core = repository().join("agent/core/src");
    // The exemption is CEL, which has spaces.
    let code = code(&core)
        .replace(&code(&core.join("blocking/exemption.rs")), "")
        .replace("'\"'", "");
    for word in [
        "async ",
        "fs::",
        "io::",
        "process::",
        "env::",
        "Instant",
        "SystemTime",
    ] {
        assert!(!code.contains(word), "the core uses {word}");
    }
    let mut strings = code.split('"').skip(1).step_by(2);
    assert_eq!(strings.find(|text| text.contains(' ')), None);
}

#[test]
fn the_architecture_page_has_every_timer() {
    let page = read("docs/architecture.md");
    let timers = named_after("pub const ", &read("agent/core/src/timing.rs"));
    assert!(timers.contains("TAKEOVER"));
    for timer in timers {
        assert!(page.contains(&format!("`{timer}`")), "{timer}");
    }
}

#[test]
fn the_safety_page_shows_the_expression_itself() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let page = read("docs/safety.md");
    let blocks: Vec<String> = page
        .split("```cel")
        .skip(1)
        .map(|rest| squeezed(rest.split("```").next().unwrap()))
        .collect();
    let names =
        |names: &[&str]| BTreeSet::from_iter(names.iter().map(|name| name.parse().unwrap()));
    let usual = Exemption {
        namespaces: names(&["kube-node-lease", "kube-public", "kube-system", "kyverno"]).into(),
        ..Exemption::default()
    };
    assert_eq!(blocks[0], squeezed(&usual.expression()));
    let additions = [
        Exemption {
            drain: true,
            ..usual.clone()
        },
        Exemption {
            network: names(&["calico-system"]),
            ..usual.clone()
        },
        Exemption {
            operators: names(&["kyverno"]),
            ..usual
        },
    ];
    assert_eq!(blocks.len(), 1 + additions.len());
    for (block, exemption) in blocks[1..].iter().zip(additions) {
        // The page leaves the CNI's ServiceAccounts out of the first list of groups.
        let expression = squeezed(&exemption.expression())
            .replace("'system:serviceaccounts:calico-system',", "");
        assert_eq!(
            format!("{}{block}))", blocks[0].strip_suffix("))").unwrap()),
            expression
        );
    }
}
