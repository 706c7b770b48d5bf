//! The credential that the node issues to itself.

use std::os::unix::fs::PermissionsExt;

use lab::agent::issuer;
use lab::api::Api;
use lab::pki::Pair;
use lab::tools::{read, write};
use lab::{Lab, Setup, wait};

lab::scenarios! {
    Alone:
        it_goes_on_across_half_written_files_renewals_and_a_new_ca_with_no_restart;
}

fn it_goes_on_across_half_written_files_renewals_and_a_new_ca_with_no_restart() {
    let Some(mut lab) = Lab::start(Setup::default()) else {
        return;
    };
    let (authority, out) = (
        lab.directory.join("authority"),
        lab.directory.join("issued"),
    );
    let kubeconfig = out.join("kubeconfig");
    let mut issuer = issuer(&authority, &out, &["--valid-for=10s"]);
    let mut agent = lab.agent(&["--kubeconfig", kubeconfig.to_str().unwrap()]);
    agent.logs("waiting-for-api", &["INFO  waiting for the credential"]);
    issuer.logs("", &["cannot issue a credential", "No such file"]);
    let filters = |pid: String| {
        let status = read(format!("/proc/{pid}/status"));
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix("Seccomp_filters:")?
                    .trim()
                    .parse::<u32>()
                    .ok()
            })
            .unwrap()
    };
    assert_eq!(
        filters(issuer.pid().to_string()),
        filters("self".into()) + 1
    );

    let old = lab.plane.ca.clone();
    write(authority.join("ca.key"), &old.key[..100]);
    write(authority.join("ca.crt"), &old.certificate);
    issuer.prints("the CA key is not a PEM private key");
    write(authority.join("ca.key"), &old.key);
    agent.logs("ready", &[]);
    assert_eq!(
        kubeconfig.metadata().unwrap().permissions().mode() & 0o777,
        0o440
    );

    // The first certificate has expired by the fourth.
    wait::until("three renewals", || {
        issuer.mentions("issued a credential") >= 4
    });
    lab.unwedge(&["drill", "--yes"]).exits(0);
    assert_eq!(agent.errors(), 0);

    // These would have to be given new certificates too.
    lab.kubelets.clear();
    lab.plane.controllers.clear();
    let new = Pair::authority("kubernetes", 3650);
    write(authority.join("ca.crt"), &new.certificate);
    issuer.prints("the CA key does not belong to the CA certificate");
    let pki = lab.directory.join("pki");
    write(
        pki.join("ca.crt"),
        old.certificate.clone() + &new.certificate,
    );
    write(authority.join("ca.key"), &new.key);
    issuer.prints("issued a credential from the new CA");
    let trusted = lab::talos::documents(&read(&kubeconfig)).remove(0)["clusters"][0]["cluster"]["certificate-authority-data"].clone();
    let trusted = unwedge_kube::file::from_base64(trusted.as_str().unwrap()).unwrap();
    assert_eq!(
        unwedge_kube::tls::certificates(&trusted).len(),
        2,
        "the server still has the old CA's certificate"
    );

    let serving = new.server(&["kubernetes", "127.0.0.1"], 365);
    write(pki.join("ca.crt"), &new.certificate);
    write(pki.join("api.crt"), &serving.certificate);
    write(pki.join("api.key"), &serving.key);
    let connections = agent.count("ready");
    lab.plane.hosts[0].boot();
    lab.admin = Api::admin(&lab.admin.server, &new.certificate);
    lab.plane.ca = new;
    wait::until("the agent to connect again", || {
        agent.count("ready") > connections
    });
    // The lab's own datapath trusts only the old CA, so the canary can be opened but not reached.
    lab.unwedge(&["drill", "--yes", "--timeout=8s"])
        .says("opened by cp1")
        .says("its slice went through");
    lab.unwedge(&["status"]).exits(0);
    assert!(agent.process.is_running());
    assert_eq!(issuer.terminate(), Some(0));
}
