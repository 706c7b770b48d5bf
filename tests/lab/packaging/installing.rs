//! The binary works from where users install it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

use lab::agent::Agent;
use lab::incident::GUARDED;
use lab::tools::{architecture, ok, repository, shell};
use lab::{Lab, Setup, sandbox};

fn cargo_install(home: &Path) {
    // Sharing the build directory saves compiling most crates again, but replaces the debug binary.
    let debug_binary_is_unused = std::env::var_os("UNWEDGE_BIN").is_some();
    let builds = if debug_binary_is_unused {
        "target"
    } else {
        "target/install"
    };
    // Only the in-memory tests need these to be fast, and optimising them again takes a minute.
    let unoptimised = [
        "granit-parser",
        "memchr",
        "serde-saphyr",
        "serde_json",
        "tokio",
        "unwedge",
        "unwedge-core",
        "unwedge-daemon",
        "unwedge-kube",
    ]
    .map(|package| format!("--config=profile.dev.package.{package}.opt-level=0"));
    ok(Command::new(env!("CARGO"))
        .args([
            "install", "--locked", "--debug", "--force", "--path", "agent",
        ])
        .args(unoptimised)
        .args(["--target-dir", builds, "--root"])
        .arg(home)
        .current_dir(repository()));
}

fn unpack_the_release_archive(home: &Path) {
    let dist = repository().join("dist");
    let archive = format!(
        "unwedge-{}-linux-{}.tar.gz",
        env!("CARGO_PKG_VERSION"),
        architecture()
    );
    shell(&format!(
        "cd {}; sha256sum -c SHA256SUMS; tar -C {} --strip-components=1 -xf {archive}",
        dist.display(),
        home.display()
    ));
    for file in [
        "LICENSE",
        "licenses/crates.txt",
        "talos-patches/rescue.yaml",
    ] {
        assert!(home.join(file).exists(), "{file}");
    }
}

#[test]
fn it_heals_from_cargo_install_and_from_the_release_archive() {
    let mut hasher = DefaultHasher::new();
    repository().hash(&mut hasher);
    let home = std::env::temp_dir().join(format!("unwedge-installed-{:x}", hasher.finish()));
    // Outside the sandbox, where the network is, and outside the checkout.
    if !sandbox::is_inside() {
        std::fs::create_dir_all(&home).unwrap();
        cargo_install(&home);
        unpack_the_release_archive(&home);
    }
    let Some(lab) = Lab::start(Setup::default()) else {
        return std::fs::remove_dir_all(home).unwrap();
    };
    std::env::set_current_dir(&home).unwrap();
    let (engine, original) = lab.install_kyverno(&GUARDED);
    for binary in ["bin/unwedge", "unwedge"] {
        lab.lose_endpoints(&engine);
        let agent = Agent::start(
            &lab.agent_program(&home.join(binary), 0, &[]),
            &lab.directory,
        );
        lab.assert_healed(&[&original]);
        agent.logs("recovered", &[]);
    }
}
