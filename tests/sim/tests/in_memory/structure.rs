//! The shape of the code, and the pages that describe it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use unwedge_core::model::Exemption;

const CRATES: [&str; 4] = [
    "agent/src",
    "agent/core/src",
    "agent/daemon/src",
    "agent/kube/src",
];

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
        let mut named = BTreeSet::new();
        for file in files(&path)
            .iter()
            .filter(|file| !file.ends_with("tests.rs"))
        {
            // From inside a folder, its neighbours are one `super` further.
            let is_inside = *file != path && *file != path.join("mod.rs");
            let root = if is_inside && root == "super::" {
                "super::super::"
            } else {
                root
            };
            named.extend(named_after(root, &code(file)));
        }
        imports.entry(name).or_default().extend(named);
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
    for directory in CRATES {
        assert_no_circle(&repository().join(directory));
    }
}

#[test]
fn what_runs_unattended_cannot_import_the_commands() {
    for manifest in ["core", "daemon", "kube"].map(|name| read(format!("agent/{name}/Cargo.toml")))
    {
        assert!(
            !manifest.contains("\nunwedge.") && !manifest.contains("\nunwedge ="),
            "{manifest}"
        );
    }
}

#[test]
fn the_daemons_imports_run_only_downwards() {
    let layers: [&[&str]; 8] = [
        &["lib"],
        &["runtime", "system"],
        &["issuer"],
        &["apply"],
        &["environment"],
        &["log"],
        &["observe"],
        &["lines", "permissions", "resources"],
    ];
    let layer = |module: &str| {
        layers
            .iter()
            .position(|layer| layer.contains(&module))
            .expect(module)
    };
    let imports = imports(&repository().join("agent/daemon/src"));
    assert!(imports["runtime"].contains("apply"));
    for (module, imported) in &imports {
        assert!(
            imported.iter().all(|other| layer(other) > layer(module)),
            "{module} imports {imported:?}"
        );
    }
}

/// The files of a directory, at any depth.
fn files(path: &Path) -> Vec<PathBuf> {
    match path.is_dir() {
        true => entries(path).iter().flat_map(|path| files(path)).collect(),
        false => vec![path.to_owned()],
    }
}

#[test]
fn only_apply_writes() {
    let agent = repository().join("agent");
    let writes = |path: &PathBuf| {
        let (code, verbs) = (
            code(path),
            ["apply", "create", "json_patch", "merge_patch", "delete"],
        );
        verbs
            .iter()
            .any(|verb| code.contains(&format!("Request::{verb}(")))
    };
    let others: BTreeSet<PathBuf> = ["daemon/src", "src"]
        .iter()
        .flat_map(|source| files(&agent.join(source)))
        .filter(|path| !path.starts_with(agent.join("daemon/src/apply")) && writes(path))
        .collect();
    let drill = "src/status/drill/apply.rs";
    let dry_runs_and_reviews = [
        "daemon/src/observe/permissions.rs",
        "src/check/dry_run/send.rs",
        "src/report/direct_review.rs",
        "src/report/replay.rs",
        "src/review.rs",
    ];
    let expected = dry_runs_and_reviews
        .into_iter()
        .chain([drill, "src/uninstall.rs"]);
    assert_eq!(others, expected.map(|path| agent.join(path)).collect());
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
    assert_eq!(names, ["litemap", "serde", "serde_json", "wildmatch"]);

    let core = repository().join("agent/core/src");
    // The exemption is CEL, which has spaces.
    let code = code(&core)
        .replace(&code(&core.join("admission/exemption.rs")), "")
        .replace(&code(&core.join("model/exemption.rs")), "")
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
fn the_map_of_the_code_names_files_that_exist() {
    let page = read("docs/contributing.md");
    let paths = Vec::from_iter(
        page.split("](../")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap()),
    );
    assert!(paths.len() > 20);
    for path in paths {
        assert!(repository().join(path).exists(), "{path}");
    }
}

#[test]
fn the_security_page_shows_the_expression_itself() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let page = read("docs/security.md");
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
            ..usual.clone()
        },
        Exemption {
            node_writers: ["system:serviceaccount:karpenter:karpenter".into()].into(),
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

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let mut pages = entries(&repository().join("docs"));
    pages.retain(|page| page.extension().is_some_and(|ending| ending == "md"));
    for page in pages.iter().chain([&repository().join("README.md")]) {
        for rest in read(page).split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            assert!(target.exists(), "{link} in {}", page.display());
            let is_it = |line: &str| {
                let words = line.trim_start_matches('#').trim().to_lowercase();
                line.starts_with('#')
                    && words
                        .replace(' ', "-")
                        .replace(['`', '?', ',', '\'', '.'], "")
                        == anchor
            };
            assert!(
                anchor.is_empty() || read(&target).lines().any(is_it),
                "{link} in {}",
                page.display()
            );
        }
    }
}
