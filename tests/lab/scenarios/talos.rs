//! The shipped forms, under a real kubelet and containerd. No Talos node is run: the lab does what Talos
//! does with a machine config's files, pods and manifests.

use lab::agent::Agent;
use lab::api::{items, text};
use lab::incident::{ENDPOINT_KEYS, KYVERNO, WEBHOOK, kyverno_configuration};
use lab::objects::{Hook, path_of};
use lab::process::{Process, Program};
use lab::real_node::{self, IMAGE, RealNode};
use lab::talos::{Talos, documents};
use lab::tools::{self, read, repository, shell, write};
use lab::{Lab, Setup, sandbox, wait};
use serde_json::{Value, json};

use crate::following::{check_says, follow};

lab::scenarios! {
    Alone:
        the_default_pod_issues_its_own_credential_and_heals_at_boot,
        the_static_pod_heals_at_boot_with_its_minted_credential,
        the_rescue_pod_heals_a_running_outage_without_rbac,
        the_daemon_set_heals_only_if_its_pod_is_in_the_snapshot,
        talosctl_and_the_api_server_accept_everything_that_ships;
}

pub struct Site {
    pub node: RealNode,
    pub lab: Lab,
    pub talos: Talos,
    _registry: Process,
}

/// A cluster on Talos's own CA, with none of the agent's RBAC.
pub fn site() -> Option<Site> {
    let sandbox = sandbox::has_root_for("a container runtime").then(sandbox::enter)??;
    real_node::make_room();
    let (registry, talos) = (
        real_node::registry(&sandbox.directory),
        Talos::generate(&sandbox.directory),
    );
    let lab = Lab::inside(
        &sandbox,
        &Setup {
            ca: Some(talos.ca()),
            rbac: false,
            ..Setup::default()
        },
    );
    Some(Site {
        node: RealNode::new(&lab),
        lab,
        talos,
        _registry: registry,
    })
}

impl Site {
    fn install_wildcard_webhook(&self) -> Value {
        let engine = self.lab.deploy_kyverno();
        self.lab
            .register(&kyverno_configuration(Hook::on_everything(
                WEBHOOK, &engine,
            )))
    }

    pub fn restore_and_boot(&mut self, lost: &[&str]) {
        self.node.power_off();
        self.lab.restore_without(&[&ENDPOINT_KEYS, lost].concat());
        self.node.boot(&mut self.lab);
    }

    #[track_caller]
    fn assert_heals(&self, original: &Value) {
        let intruder = self.lab.intruder();
        wait::until("the story's end in the container log", || {
            self.node.agent_log().contains("recovered in")
        });
        self.lab.assert_healed(&[original]);
        intruder.assert_kept_out();
        let log = self.node.agent_log();
        for line in [
            "stdout F INFO  unwedge 0.2.0 on talos1",
            "permissions ok",
            "10.109.202.249:443 (kyverno/kyverno-svc",
            "WARN  opened",
            "INFO  closed",
        ] {
            assert!(log.contains(line), "{line}");
        }
    }
}

/// As Talos writes it for the controller manager.
pub fn place_authority(site: &Site) {
    let directory = "/system/secrets/kubernetes/kube-controller-manager";
    let ca = site.talos.stored_ca();
    write(format!("{directory}/ca.crt"), &ca.certificate);
    write(format!("{directory}/ca.key"), &ca.key);
    shell(&format!(
        "chown 65535:65535 {directory}/*; chmod 400 {directory}/*"
    ));
}

/// Nothing that the agent's container can see holds the CA's key, and it may not look into the issuer's.
fn assert_key_is_out_of_reach(site: &Site) {
    let find = |words: &str| {
        shell(&format!(
            "grep -la '{words}' /proc/[0-9]*/cmdline 2>/dev/null | head -n 1 | cut -d/ -f3"
        ))
        .trim()
        .to_owned()
    };
    let (agent, issuer) = (
        find("^/usr/bin/unwedge.run"),
        find("^/usr/bin/unwedge.issue"),
    );
    let holds_key = |pid: &str| {
        let line = site
            .talos
            .stored_ca()
            .key
            .lines()
            .nth(1)
            .unwrap()
            .to_owned();
        let places = format!(
            "$(cut -d' ' -f5 /proc/{pid}/mountinfo | grep -Ev '^/(proc|sys|dev|$)' | sed 's|^|/proc/{pid}/root|')"
        );
        !shell(&format!("grep -rlF -- '{line}' {places} || true")).is_empty()
    };
    assert!(holds_key(&issuer) && !holds_key(&agent));
    let status = |pid: &str| read(format!("/proc/{pid}/status"));
    // Only CAP_BPF, and nothing.
    assert!(
        status(&agent).contains("CapEff:\t0000008000000000")
            && status(&issuer).contains("CapEff:\t0000000000000000")
    );
    assert!(status(&issuer).contains("Uid:\t65535"));
    let namespace = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/pid")).unwrap();
    assert_ne!(namespace(&agent), namespace(&issuer));
}

fn the_default_pod_issues_its_own_credential_and_heals_at_boot() {
    let Some(mut site) = site() else { return };
    let patch = site
        .talos
        .unwedge_patch(&["--image", IMAGE])
        .exits(0)
        .stdout;
    let config = site.talos.apply(&[&patch]);
    for object in documents(text(&config, "/cluster/inlineManifests/0/contents")) {
        site.lab.admin.ensure(&object);
    }
    place_authority(&site);
    let original = site.install_wildcard_webhook();
    site.restore_and_boot(&[]);
    site.lab.assert_stuck(KYVERNO);

    site.node.power_off();
    site.node.add_static_pod(&config["machine"]["pods"][0]);
    site.restore_and_boot(&[]);
    site.assert_heals(&original);
    assert_key_is_out_of_reach(&site);
    let log = site.node.agent_log();
    assert!(
        log.matches("unwedge 0.2.0").count() == 1 && !log.contains("expires"),
        "{log}"
    );
    wait::until("it to report", || {
        site.lab.unwedge(&["status"]).code == Some(0)
    });
    site.lab
        .unwedge(&["drill", "--yes"])
        .exits(0)
        .says("opened by talos1");
}

fn the_static_pod_heals_at_boot_with_its_minted_credential() {
    let Some(mut site) = site() else { return };
    let patch = site
        .talos
        .unwedge_patch(&["--image", IMAGE, "--secrets=secrets.yaml"])
        .exits(0)
        .stdout;
    let config = site.talos.apply(&[&patch]);
    documents(text(&config, "/cluster/inlineManifests/0/contents"))
        .iter()
        .for_each(|object| site.lab.admin.ensure(object));
    let original = site.install_wildcard_webhook();
    site.restore_and_boot(&[]);
    site.lab.assert_stuck(KYVERNO);

    site.node.power_off();
    let file = &config["machine"]["files"][0];
    let path = write(text(file, "/path"), text(file, "/content"));
    shell(&format!(
        "chmod {:o} {}",
        file["permissions"].as_u64().unwrap(),
        path.display()
    ));
    site.node.add_static_pod(&config["machine"]["pods"][0]);
    site.restore_and_boot(&[]);
    site.assert_heals(&original);
    assert!(
        !site.lab.agent_writes().is_empty(),
        "it did not act as the user unwedge"
    );
    assert_eq!(
        site.node.agent_log().matches("unwedge 0.2.0").count(),
        1,
        "it restarted"
    );
}

fn the_rescue_pod_heals_a_running_outage_without_rbac() {
    let Some(mut site) = site() else { return };
    place_authority(&site);
    let original = site.install_wildcard_webhook();
    site.restore_and_boot(&[]);
    site.lab.assert_stuck(KYVERNO);

    // The container runtime's cgroup is mounted over the host's.
    let beside_the_node = Program {
        cgroup: None,
        ..site.lab.agent_program(tools::unwedge(), 0, &[])
    };
    let line = Agent::start(&beside_the_node, &site.lab.directory)
        .logs("permissions-missing", &["--rescue"]);
    let page = check_says(&site.lab, &[], &["Agent: none can open it"]);
    assert_eq!(
        sim::advice::command(&page, "--rescue"),
        sim::advice::command(&line, "--rescue")
    );
    let patch = follow(&site.lab, &page.replace("IMAGE", IMAGE), "--rescue")
        .exits(0)
        .stdout;
    site.node
        .add_static_pod(&site.talos.apply(&[&patch])["machine"]["pods"][0]);
    site.assert_heals(&original);
    assert_key_is_out_of_reach(&site);
    assert!(
        site.lab
            .admin
            .get("/apis/rbac.authorization.k8s.io/v1/clusterroles/unwedge")
            .is_err()
    );
}

fn the_daemon_set_heals_only_if_its_pod_is_in_the_snapshot() {
    let Some(mut site) = site() else { return };
    shell(&format!(
        "cp -r {}/manifests {}",
        repository().display(),
        site.lab.directory.display()
    ));
    let (name, tag) = IMAGE.rsplit_once(':').unwrap();
    let overlay = json!({"resources": ["../manifests"], "images": [{"name": "example.invalid/unwedge", "newName": name, "newTag": tag}]});
    write(
        site.lab.directory.join("overlay/kustomization.yaml"),
        overlay.to_string(),
    );
    site.lab.kubectl(&["apply", "-k", "overlay"]).exits(0);
    let is_placed = |pod: &Value| text(pod, "/spec/nodeName") == real_node::NAME;
    wait::until("its pod", || {
        site.lab.pods("kube-system").iter().any(is_placed)
    });
    let original = site.install_wildcard_webhook();

    site.lab.plane.stop();
    let with_its_pod = site.lab.plane.snapshot();
    site.restore_and_boot(&["pods/kube-system"]);
    site.lab.assert_stuck(KYVERNO);
    assert_eq!(site.node.agent_log(), "");

    site.node.power_off();
    site.lab.restore(&with_its_pod);
    site.restore_and_boot(&[]);
    site.assert_heals(&original);
}

fn talosctl_and_the_api_server_accept_everything_that_ships() {
    let Some(lab) = Lab::start(Setup::default()) else {
        return;
    };
    let talos = Talos::generate(&lab.directory);
    let generate = |arguments: &[&str]| talos.unwedge_patch(arguments).exits(0).stdout;
    let credential = generate(&["--secrets=controlplane.yaml", "--only-credential"]);
    let flags = [
        "--uncordon",
        "--protect",
        "vault-*",
        "--hold=1m",
        "--metrics-addr",
        ":9772",
        "--node-name",
        "on",
    ];
    let mut patches = vec![generate(
        &[
            &["--image", IMAGE, "--secrets=secrets.yaml", "--"],
            &flags[..],
        ]
        .concat(),
    )];
    patches.push(generate(&[
        "--image",
        IMAGE,
        "--secrets=secrets.yaml",
        "--talos-version=1.14",
    ]));
    patches.push(generate(&[
        "--image",
        IMAGE,
        "--without-credential",
        "--",
        "--remedy=none",
    ]));
    patches.extend(
        repository()
            .join("talos-patches")
            .read_dir()
            .unwrap()
            .map(|file| read(file.unwrap().path())),
    );

    let (mut pods, mut manifests) = (
        documents(&read(repository().join("manifests/static-pod.yaml"))),
        Vec::new(),
    );
    for patch in &patches {
        if patch.contains("For Talos 1.14") {
            // This talosctl predates these documents, so only what is inside them can be checked.
            pods.extend(
                documents(patch)
                    .iter()
                    .filter_map(|document| document.get("pod").cloned()),
            );
            manifests.extend(
                documents(patch)
                    .iter()
                    .flat_map(|document| documents(text(document, "/manifest"))),
            );
        } else {
            let is_minted =
                patch.contains("/var/lib/unwedge") && !patch.contains("client-key-data");
            let config = talos.apply(&[patch.as_str(), &credential][..1 + usize::from(is_minted)]);
            pods.extend(items(&config, "/machine/pods").iter().cloned());
            manifests.extend(
                items(&config, "/cluster/inlineManifests")
                    .iter()
                    .flat_map(|inline| documents(text(inline, "/contents"))),
            );
        }
    }
    assert_eq!(pods.len(), 9);
    assert!(items(&pods[1], "/spec/containers/0/args").ends_with(&flags.map(Value::from)));
    for file in [
        "rbac.yaml",
        "rbac-uncordon.yaml",
        "rbac-trial.yaml",
        "rbac-view.yaml",
        "daemonset.yaml",
    ] {
        manifests.extend(documents(&read(repository().join("manifests").join(file))));
    }
    // As a mirror pod, it is also checked for the API references that a static pod must not have.
    for pod in &mut pods {
        (pod["spec"]["nodeName"], pod["metadata"]["annotations"]) =
            (json!("cp1"), json!({"kubernetes.io/config.mirror": "x"}));
    }
    let create = |object: &Value| {
        let path = format!(
            "{}?dryRun=All&fieldValidation=Strict",
            path_of(object).rsplit_once('/').unwrap().0
        );
        lab.admin.post(&path, object).map(drop).or_else(|refusal| {
            if refusal.0 == 409 {
                Ok(())
            } else {
                Err(refusal)
            }
        })
    };
    wait::until("the priority classes", || create(&pods[0]).is_ok());
    pods.iter()
        .chain(&manifests)
        .for_each(|object| create(object).unwrap());
    assert!(
        pods.iter()
            .all(|pod| pod["spec"]["priority"] == 2_000_001_000)
    );
    pods[0]["spec"]["hostNetwrok"] = json!(true);
    assert!(create(&pods[0]).is_err(), "the validation is not strict");
}
