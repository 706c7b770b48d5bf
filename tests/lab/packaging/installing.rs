//! The binary works from where users install it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

use lab::agent::Agent;
use lab::cluster::API;
use lab::disaster::Address;
use lab::hard_engine::Habits;
use lab::incident::usual_hook;
use lab::tools::{architecture, ok, repository, run, scratch, shell, write};
use lab::{Lab, Setup, sandbox};

fn cargo_install(source: &[&str], home: &Path) {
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
        .args(["install", "--locked", "--debug", "--force"])
        .args(source)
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
        // This one moves the debug binary away, and the next puts one back for the other tests.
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

/// A module that is built for another glibc kills a static binary that loads it, as this one does.
#[test]
fn the_static_binary_loads_no_nss_module() {
    let directory = scratch();
    write(
        directory.join("trap.c"),
        "__attribute__((constructor)) void trap(void) { __builtin_trap(); }",
    );
    write(
        directory.join("nsswitch.conf"),
        "hosts: trap files dns\npasswd: trap files\n",
    );
    write(directory.join("hosts"), "127.0.0.1 by-name.test\n");
    write(directory.join("token"), "t");
    let binary = repository().join(format!("dist/bin/{}/unwedge", architecture()));
    let inside = |command: &str| {
        let script = format!(
            "PATH=$PATH:/usr/sbin:/sbin; cc -shared -o libnss_trap.so.2 trap.c; ip link set lo up
             for file in hosts nsswitch.conf; do mount --bind $file /etc/$file; done
             exec env -u HOME -u KUBECONFIG LD_LIBRARY_PATH=$PWD {command}"
        );
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "--net", "sh", "-ec", &script]);
        run(unshare.current_dir(&directory))
    };
    assert_eq!(
        inside("getent hosts by-name.test").code,
        None,
        "the trap does not work"
    );
    let status = format!("{} status", binary.display());
    inside(&status).exits(3).says("no kubeconfig");
    inside(&format!(
        "{status} --server=https://by-name.test:1 --token-file=token"
    ))
    .exits(3)
    .says("cannot connect to by-name.test:1: Connection refused");
}
