//! The static binary finds names by itself.

use std::process::Command;

use lab::tools::{architecture, repository, run, scratch, write};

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
