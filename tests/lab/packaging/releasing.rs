//! What a tag publishes.

use lab::api::{items, text};
use lab::talos::documents;
use lab::tools::{read, repository};
use serde_json::Value;

#[test]
fn the_workflow_calls_only_make_targets_that_the_tests_run() {
    let workflow = documents(&read(repository().join(".github/workflows/release.yml"))).remove(0);
    let steps = items(&workflow, "/jobs/release/steps");
    let lines = steps.iter().flat_map(|step| text(step, "/run").lines());
    let builds = lines.filter(|line| {
        ["make ", "cargo ", "scripts/"]
            .iter()
            .any(|word| line.contains(word))
    });
    let targets: Vec<&str> = builds
        .map(|line| line.strip_prefix("make ").expect(line))
        .flat_map(str::split_whitespace)
        .filter(|word| !word.contains('='))
        .collect();
    assert_eq!(targets, ["tools", "image", "dist", "push"]);
}

#[test]
fn the_checksums_the_krew_manifest_and_the_sbom_describe_the_archives() {
    let dist = repository().join("dist");
    let sums = read(dist.join("SHA256SUMS"));
    let plugin = documents(&read(dist.join("unwedge.yaml"))).remove(0);
    assert_eq!(
        text(&plugin, "/spec/version"),
        concat!("v", env!("CARGO_PKG_VERSION"))
    );
    let platforms = items(&plugin, "/spec/platforms");
    assert_eq!(platforms.len(), sums.matches(".tar.gz").count());
    for platform in platforms {
        let archive = text(platform, "/uri").rsplit('/').next().unwrap();
        assert!(
            sums.contains(&format!("{}  {archive}\n", text(platform, "/sha256"))),
            "{archive}"
        );
        assert!(archive.contains(text(platform, "/selector/matchLabels/arch")));
        let listing = lab::tools::shell(&format!("tar -tf {}", dist.join(archive).display()));
        for file in items(platform, "/files") {
            assert!(
                listing.lines().any(|line| line == text(file, "/from")),
                "{file}"
            );
        }
    }

    let sbom: Value = read(dist.join("unwedge.cdx.json")).parse().unwrap();
    let purls: Vec<&str> = items(&sbom, "/components")
        .iter()
        .map(|component| text(component, "/purl"))
        .collect();
    for (prefix, is_shipped) in [
        ("pkg:cargo/rustls@", true),
        ("pkg:deb/debian/bpftool@", true),
        ("pkg:cargo/ureq@", false),
    ] {
        assert_eq!(
            purls.iter().any(|purl| purl.starts_with(prefix)),
            is_shipped,
            "{prefix}"
        );
    }
    assert!(sums.contains("unwedge.cdx.json"));
}
