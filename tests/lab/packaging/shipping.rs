//! Generated files, Talos patches, alert rules and the image.

use std::collections::BTreeSet;
use std::process::Command;

use lab::api::{items, text};
use lab::generated;
use lab::talos::{Talos, documents};
use lab::tools::{
    architecture, ok, read, repository, run, run_with_input, scratch, shell, tool, write,
};
use serde_json::{Value, json};
use unwedge_kube::file::{from_base64, to_base64};

#[test]
fn generated_files_are_in_step_with_the_generator() {
    for (path, contents) in generated::files() {
        assert_eq!(
            read(repository().join(path)),
            contents,
            "run make manifests"
        );
    }
}

#[test]
fn promtool_passes_the_alert_rules() {
    run(Command::new(tool("promtool"))
        .args(["test", "rules"])
        .arg(repository().join("tests/lab/packaging/alerts.yaml")))
    .exits(0)
    .says("SUCCESS");
}

#[test]
fn each_alert_links_to_a_runbook() {
    let rules = documents(&read(repository().join("manifests/alerts.yaml"))).remove(0);
    let rules = items(&rules, "/groups")
        .iter()
        .flat_map(|group| items(group, "/rules"));
    for alert in rules.filter(|rule| rule["alert"].is_string()) {
        let (page, anchor) = text(alert, "/annotations/runbook_url")
            .split_once('#')
            .unwrap();
        let page = read(repository().join(page)).to_lowercase();
        assert!(
            page.contains(&format!("# {}\n", anchor.replace('-', " "))),
            "{alert}"
        );
    }
}

/// The targets are made by hand, with the labels that Prometheus gives a pod's containers.
#[test]
fn the_pod_monitor_selects_the_static_pod_and_leads_to_its_agent() {
    let shipped = |file: &str| documents(&read(repository().join(file))).remove(0);
    let monitor = &shipped("manifests/monitoring/pod-monitor.yaml")["spec"];
    let pod = &shipped("talos-patches/static-pod.yaml")["machine"]["pods"][0];
    assert_eq!(
        monitor["selector"]["matchLabels"],
        pod["metadata"]["labels"]
    );
    assert_eq!(
        monitor["namespaceSelector"]["matchNames"][0],
        pod["metadata"]["namespace"]
    );
    let mut targets = Vec::new();
    for ip in ["10.5.0.1", "fd00:5::1"] {
        for container in items(pod, "/spec/containers") {
            let labels = json!({"__meta_kubernetes_pod_ip": ip, "__meta_kubernetes_pod_container_name": container["name"]});
            targets.push(json!({"targets": ["unset"], "labels": labels}));
        }
    }
    let relabelings = monitor["podMetricsEndpoints"][0]["relabelings"].to_string();
    let relabelings = relabelings
        .replace("sourceLabels", "source_labels")
        .replace("targetLabel", "target_label");
    let job = json!({"job_name": "monitor", "static_configs": targets, "relabel_configs": relabelings.parse::<Value>().unwrap()});
    let config = write(
        scratch().join("prometheus.yaml"),
        json!({"scrape_configs": [job]}).to_string(),
    );
    let mut promtool = Command::new(tool("promtool"));
    promtool
        .args(["check", "service-discovery", "--timeout=5s"])
        .arg(config)
        .arg("monitor");
    let found = run(&mut promtool).exits(0).json();
    let scraped = items(&found, "")
        .iter()
        .filter(|target| target["labels"]["job"] == "unwedge");
    let addresses: BTreeSet<&str> = scraped
        .clone()
        .map(|target| text(target, "/labels/__address__"))
        .collect();
    assert_eq!(
        (scraped.count(), addresses),
        (2, ["10.5.0.1:9772", "[fd00:5::1]:9772"].into())
    );
}

#[test]
fn a_credential_is_minted_from_each_kind_of_file_and_the_ca_key_stays_out() {
    let talos = Talos::generate(&scratch());
    let ca = talos.stored_ca();
    write(talos.0.join("ca.crt"), &ca.certificate);
    write(
        talos.0.join("1.14.yaml"),
        format!(
            "version: v1alpha1\n---\n{}",
            json!({"kind": "KubeAPIServerCAConfig", "issuingCA": {"cert": ca.certificate, "key": ca.key}})
        ),
    );
    write(
        talos.0.join("windows.yaml"),
        format!(
            "\u{feff}{}",
            read(talos.0.join("secrets.yaml")).replace('\n', "\r\n")
        ),
    );
    let both = to_base64((ca.certificate.clone() + &ca.key).as_bytes());
    write(
        talos.0.join("combined.yaml"),
        json!({"certs": {"k8s": {"crt": both, "key": both}}}).to_string(),
    );

    for file in [
        "secrets.yaml",
        "controlplane.yaml",
        "1.14.yaml",
        "windows.yaml",
        "combined.yaml",
    ] {
        let patch = talos
            .unwedge_patch(&[
                "--image=x",
                "--secrets",
                file,
                "--valid-for=48h",
                "--remedy",
                "none",
            ])
            .exits(0)
            .stdout;
        let kubeconfig =
            documents(text(&documents(&patch)[0], "/machine/files/0/content")).remove(0);
        let decoded = |pointer: &str| {
            String::from_utf8(from_base64(text(&kubeconfig, pointer)).unwrap()).unwrap()
        };
        let [authority, key, certificate] = [
            "/clusters/0/cluster/certificate-authority-data",
            "/users/0/user/client-key-data",
            "/users/0/user/client-certificate-data",
        ]
        .map(decoded);
        for shown in [&patch, &authority, &key, &certificate] {
            assert!(
                !shown.contains(ca.key.lines().nth(1).unwrap())
                    && !shown.contains(&to_base64(ca.key.as_bytes())[60..120]),
                "{file}"
            );
        }
        let openssl = |words: &str| {
            run_with_input(
                Command::new("openssl")
                    .args(words.split(' '))
                    .current_dir(&talos.0),
                certificate.as_bytes(),
            )
        };
        openssl("verify -CAfile ca.crt -purpose sslclient").exits(0);
        openssl("x509 -noout -subject -nameopt RFC2253 -checkend 172000")
            .exits(0)
            .says("subject=CN=unwedge\n");
        openssl("x509 -noout -checkend 173000").exits(1);
    }
}

#[test]
fn the_default_patch_is_public_and_sized_to_its_flags() {
    let talos = Talos::generate(&scratch());
    let patch = |arguments: &[&str]| {
        talos
            .unwedge_patch(&[&["--image=x"], arguments].concat())
            .exits(0)
            .stdout
    };
    assert_eq!(patch(&[]), patch(&[]));
    assert!(
        documents(&patch(&[]))[0]["machine"]["files"].is_null()
            && !patch(&["--talos-version=1.14"]).contains("EtcFileConfig")
    );
    for (flag, expected) in [
        (
            "--hold=1m",
            &[
                "unwedge",
                "unwedge-needs",
                "unwedge-restart",
                "unwedge-dry-run",
                "unwedge-causes",
                "unwedge-heartbeat",
                "unwedge-history",
            ][..],
        ),
        (
            "--no-restart",
            &[
                "unwedge",
                "unwedge-needs",
                "unwedge-causes",
                "unwedge-heartbeat",
                "unwedge-history",
            ],
        ),
        (
            "--uncordon",
            &[
                "unwedge",
                "unwedge-needs",
                "unwedge-restart",
                "unwedge-dry-run",
                "unwedge-causes",
                "unwedge-heartbeat",
                "unwedge-history",
                "unwedge-uncordon",
            ],
        ),
        (
            "--remedy=none",
            &["unwedge-trial", "unwedge-causes", "unwedge-heartbeat"],
        ),
    ] {
        let rbac = documents(text(
            &documents(&patch(&["--", flag]))[0],
            "/cluster/inlineManifests/0/contents",
        ));
        let bound: Vec<&str> = rbac
            .iter()
            .filter_map(|object| object["roleRef"]["name"].as_str())
            .collect();
        assert_eq!(bound, expected);
    }
}

#[test]
fn the_audit_log_is_mounted_only_on_request() {
    let talos = Talos::generate(&scratch());
    let patch = |arguments: &[&str]| talos.unwedge_patch(&[&["--image=x"], arguments].concat());
    let plain = patch(&[]).exits(0).stdout;
    assert!(!plain.contains("audit") && !plain.contains("DAC_OVERRIDE"));
    let mounted = patch(&["--audit-log"])
        .exits(0)
        .says("DAC_OVERRIDE")
        .says("mountPath: /var/log/audit/kube")
        .says("--audit-log=/var/log/audit/kube/kube-apiserver.log");
    talos.apply(&[&mounted.stdout]);
    for outside in [
        "/system/secrets/audit.log",
        "/var/log/a/../../../system/b",
        "/var/log/audit.log",
    ] {
        patch(&["--audit-log", outside])
            .exits(2)
            .says("a folder of its own");
    }
}

#[test]
fn the_api_servers_port_comes_from_a_flag_or_from_the_machine_config() {
    let talos = Talos::generate(&scratch());
    talos.apply(&["cluster: {controlPlane: {localAPIServerPort: 7445}}"]);
    write(
        talos.0.join("1.14.yaml"),
        read(talos.0.join("secrets.yaml")) + "---\nkind: KubeAPIServerConfig\napiPort: 7445\n",
    );
    for source in [
        "--api-port=7445",
        "--secrets=patched.yaml",
        "--secrets=1.14.yaml",
    ] {
        let patch = talos
            .unwedge_patch(&["--image=x", source])
            .exits(0)
            .says("--server=https://127.0.0.1:7445");
        assert!(!patch.stdout.contains(":6443"), "{source}");
    }
}

#[test]
fn a_wrong_file_image_or_flag_prints_no_patch() {
    let talos = Talos::generate(&scratch());
    write(
        talos.0.join("sops.yaml"),
        "certs:\n  k8s:\n    crt: ENC[AES256_GCM,data:abc,type:str]\n",
    );
    write(
        talos.0.join("redacted.yaml"),
        "cluster:\n  ca: {crt: QUJD, key: '******'}\n",
    );
    write(
        talos.0.join("broken.yaml"),
        read(talos.0.join("secrets.yaml")).replace("        key: ", "\tkey: ["),
    );
    let other_key = to_base64(lab::pki::Pair::authority("other", 1).key.as_bytes());
    write(
        talos.0.join("mixed.yaml"),
        json!({"certs": {"k8s": {"crt": talos.stored_ca().base64(), "key": other_key}}})
            .to_string(),
    );
    for (arguments, code, cause) in [
        (
            &["--image=x", "--secrets=worker.yaml"][..],
            1,
            "a worker's config",
        ),
        (
            &["--image=x", "--secrets=talosconfig"],
            1,
            "it is a talosconfig",
        ),
        (&["--image=x", "--secrets=sops.yaml"], 1, "it is encrypted"),
        (&["--image=x", "--secrets=redacted.yaml"], 1, "redacted"),
        (&["--image=x", "--secrets=broken.yaml"], 1, "not valid YAML"),
        (
            &["--image=x", "--secrets=mixed.yaml"],
            1,
            "does not belong to",
        ),
        (
            &["--image=x", "--secrets=absent.yaml"],
            1,
            "cannot read absent.yaml",
        ),
        (&["--image=x", "--valid-for=1h"], 2, "--secrets"),
        (&["--only-credential"], 2, "--secrets"),
        (&["--image=x", "--api-port=0"], 2, "invalid value"),
        (&["--rescue", "--image="], 2, "not an image reference"),
        (
            &["--rescue", "--image=registry.test/unwedge:1 "],
            2,
            "not an image reference",
        ),
        (
            &["--rescue", "--image=https://registry.test/unwedge"],
            2,
            "leave out the scheme",
        ),
        (
            &["--rescue", "--image=x", "--", "--remedy=exemt"],
            2,
            "the agent would not start: invalid value 'exemt'",
        ),
        (
            &["--rescue", "--image=x", "--hodl=1m"],
            2,
            "unexpected argument '--hodl'",
        ),
        (
            &["--rescue", "--image=x", "--", "--help"],
            2,
            "unwedge run --help",
        ),
        (
            &["--rescue", "--image=x", "--", "--kubeconfig=/x"],
            2,
            "sets the agent's credential",
        ),
    ] {
        let ran = talos.unwedge_patch(arguments).exits(code).says(cause);
        assert!(
            ran.stdout.is_empty() && !ran.stderr.contains("LS0t"),
            "{ran:?}"
        );
    }
}

#[test]
fn each_image_is_small_complete_and_runs() {
    let (layout, directory) = (repository().join("dist/image"), scratch());
    let blob = |descriptor: &Value| {
        layout
            .join("blobs")
            .join(text(descriptor, "/digest").replace(':', "/"))
    };
    let index: Value = read(layout.join("index.json"))
        .parse()
        .expect("run make image");
    assert!(std::env::var_os("CI").is_none() || items(&index, "/manifests").len() == 2);
    for entry in items(&index, "/manifests") {
        let (arch, manifest) = (
            text(entry, "/platform/architecture"),
            read(blob(entry)).parse::<Value>().unwrap(),
        );
        let (layer, root) = (&manifest["layers"][0], directory.join(arch));
        shell(&format!(
            "mkdir {0}; tar -C {0} -xf {1}",
            root.display(),
            blob(layer).display()
        ));
        assert!(
            layer["size"].as_u64().unwrap() <= 5_000_000
                && root.join("usr/bin/unwedge").metadata().unwrap().len() <= 6_000_000
        );
        assert!(read(root.join("licenses/crates.txt")).contains("======== rustls v"));
        assert!(
            root.join("licenses/debian")
                .read_dir()
                .unwrap()
                .any(|file| file
                    .unwrap()
                    .file_name()
                    .to_string_lossy()
                    .starts_with("bpftool_"))
        );

        // Inside the image's own root, so that nothing of this machine's can stand in for a missing library.
        let emulator = (arch != architecture()).then(|| {
            format!(
                "qemu-{}-static",
                if arch == "arm64" { "aarch64" } else { "x86_64" }
            )
        });
        emulator.iter().for_each(|emulator| {
            _ = shell(&format!("cp $(command -v {emulator}) {}", root.display()))
        });
        let inside = |words: &[&str]| {
            ok(Command::new("unshare")
                .args(["--map-root-user", "--root"])
                .arg(&root)
                .args(emulator.iter().map(|name| format!("/{name}")))
                .args(words))
        };
        assert!(inside(&["/usr/bin/bpftool", "version"]).contains("bpftool v"));
        Talos::generate(&root);
        assert!(
            inside(&[
                "/usr/bin/unwedge",
                "talos-patch",
                "--image=x",
                "--secrets=/secrets.yaml"
            ])
            .contains("client-key-data")
        );
    }
}
