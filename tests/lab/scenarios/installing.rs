//! The binary works from where users install it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use lab::agent::Agent;
use lab::cluster::API;
use lab::disaster::Address;
use lab::hard_engine::Habits;
use lab::incident::usual_hook;
use lab::tools::{architecture, cargo, repository, run, shell};
use lab::{Lab, Setup, sandbox};

lab::scenarios! {
    Alone: it_heals_from_cargo_install_and_from_the_release_archive;
}

fn cargo_install(source: &[&str], home: &Path) {
    // Sharing the build directory saves compiling most crates again, but takes the debug binary's place.
    let debug_binary_is_unused = std::env::var_os("UNWEDGE_BIN").is_some();
    let builds = if debug_binary_is_unused {
        "target"
    } else {
        "target/install"
    };
    let binary = repository().join(builds).join("debug/unwedge");
    let aside = binary.with_extension("aside");
    let is_set_aside = std::fs::rename(&binary, &aside).is_ok();
    // Only the in-memory tests need these to be fast, and optimising them again takes a minute.
    let unoptimised = [
        "granit-parser",
        "memchr",
        "serde-saphyr",
        "serde_json",
        "tokio",
        "unwedge-core",
        "unwedge-daemon",
        "unwedge-kube",
    ]
    .map(|package| format!("--config=profile.dev.package.{package}.opt-level=0"));
    let installed = run(cargo()
        .args(["install", "--locked", "--debug", "--force"])
        .args(source)
        .args(unoptimised)
        .args(["--target-dir", builds, "--root"])
        .arg(home));
    if is_set_aside {
        std::fs::rename(aside, binary).unwrap();
    }
    installed.exits(0);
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

fn it_heals_from_cargo_install_and_from_the_release_archive() {
    let mut hasher = DefaultHasher::new();
    repository().hash(&mut hasher);
    let home = std::env::temp_dir().join(format!("unwedge-installed-{:x}", hasher.finish()));
    // Outside the sandbox, where the network is, and outside the checkout.
    if !sandbox::is_inside() {
        std::fs::create_dir_all(&home).unwrap();

        let url = format!("file://{}", repository().display());
        cargo_install(&["--git", &url, "unwedge"], &home.join("git"));
        cargo_install(&["--path", "agent"], &home.join("path"));
        unpack_the_release_archive(&home);
    }
    let Some(mut lab) = Lab::start(Setup::default()) else {
        return std::fs::remove_dir_all(home).unwrap();
    };
    std::env::set_current_dir(&home).unwrap();
    // The demo's deadlock.
    let (_, original) = lab.install_hard_engine(Habits::default(), usual_hook);
    let snapshot = lab.snapshot();
    for binary in ["path/bin/unwedge", "git/bin/unwedge", "unwedge"] {
        lab.recover_from(&snapshot, Address::New);
        lab.plane.start();
        lab.assert_stuck(API);
        let agent = Agent::start(
            &lab.agent_program(&home.join(binary), 0, &[]),
            &lab.directory,
        );
        agent.logs("recovered", &[]);
        lab.assert_healed(&[&original]);
    }
}
