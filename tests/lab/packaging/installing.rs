//! The binary works from where users install it.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
    process::Command,
};

use lab::{
    Lab, Setup,
    agent::Agent,
    incident::GUARDED,
    sandbox,
    tools::{architecture, ok, repository, shell},
};

/// `install` runs outside the sandbox, where the network is. It fills a directory outside the checkout.
fn heals_when_installed(binary: &str, install: impl FnOnce(&Path)) {
    let mut hasher = DefaultHasher::new();
    (repository(), binary).hash(&mut hasher);
    let home = std::env::temp_dir().join(format!("unwedge-installed-{:x}", hasher.finish()));
    if !sandbox::is_inside() {
        std::fs::create_dir_all(&home).unwrap();
        install(&home);
    }
    let Some(mut lab) = Lab::start(Setup::default()) else {
        return std::fs::remove_dir_all(home).unwrap();
    };
    std::env::set_current_dir(&home).unwrap();
    let (_, original) = lab.install_kyverno(&GUARDED);
    lab.deadlock();
    let agent = Agent::start(
        &lab.agent_program(&home.join(binary), 0, &[]),
        &lab.directory,
    );
    lab.assert_healed(&[&original]);
    agent.says(&["recovered"]);
}

#[test]
fn from_cargo_install() {
    heals_when_installed("bin/unwedge", |home| {
        // Sharing the build directory saves compiling most crates again, but replaces the debug binary.
        let debug_binary_is_unused = std::env::var_os("UNWEDGE_BIN").is_some();
        let builds = if debug_binary_is_unused {
            "target"
        } else {
            "target/install"
        };
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "install",
            "--locked",
            "--debug",
            "--force",
            "unwedge",
            "--git",
            &format!("file://{}", repository().display()),
        ]);
        ok(cargo
            .arg("--root")
            .arg(home)
            .arg("--target-dir")
            .arg(repository().join(builds))
            .current_dir(home));
    });
}

#[test]
fn from_the_release_archive() {
    heals_when_installed("unwedge", |home| {
        let (dist, archive) = (
            repository().join("dist"),
            format!(
                "unwedge-{}-linux-{}.tar.gz",
                env!("CARGO_PKG_VERSION"),
                architecture()
            ),
        );
        shell(&format!(
            "cd {}; sha256sum -c SHA256SUMS; tar -C {} --strip-components=1 -xf {archive}",
            dist.display(),
            home.display()
        ));
        assert!(
            [
                "LICENSE",
                "licenses/crates.txt",
                "talos-patches/rescue.yaml"
            ]
            .iter()
            .all(|file| home.join(file).exists())
        );
    });
}
