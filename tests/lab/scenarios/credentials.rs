//! Kubeconfigs as people have them, compared with what kubectl makes of each; and credentials that fail.

use std::path::Path;
use std::time::Duration;

use lab::agent::Line;
use lab::api::ADMIN_TOKEN;
use lab::objects::{self, path_of};
use lab::pki::Pair;
use lab::tools::{self, Ran, read, repository, run, shell, tool, write};
use lab::{Lab, Setup, wait};
use serde_json::{Value, json};
use unwedge_kube::ApiError;

lab::scenarios! {
    Alone:
        run_names_each_credential_problem_once_and_recovers_from_it;
}

const SERVER: &str = "https://127.0.0.1:6443";

fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let mut full = json!({"server": SERVER, "certificate-authority": "ca.crt"});
    cluster
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| full[key] = value.clone());
    let context = json!({"name": "c", "context": {"cluster": "c", "user": "u"}});
    let file = json!({"apiVersion": "v1", "kind": "Config", "current-context": "c", "contexts": [context], "clusters": [{"name": "c", "cluster": full}], "users": [{"name": "u", "user": user}]});
    serde_json::to_string_pretty(&file).unwrap()
}

/// Keys in every format, each with a certificate from openssl, which mints X.509 v1 by default.
fn mint_with_openssl(directory: &Path) {
    shell(&format!(
        r#"cd {}; exec 2>/dev/null
           openssl genrsa -traditional -out rsa-pkcs1.key 2048; openssl pkey -in rsa-pkcs1.key -out rsa-pkcs8.key
           openssl ecparam -name prime256v1 -genkey -out ec-sec1.key; openssl pkey -in ec-sec1.key -out ec-pkcs8.key
           openssl ecparam -name secp384r1 -genkey -noout -out p384-sec1.key; openssl genpkey -algorithm ed25519 -out ed25519.key
           sign() {{ openssl req -new -key $1.key -subj "$2" | openssl x509 -req -CA $3.crt -CAkey $3.key -set_serial 7 -days 2 -out $1.crt $4; }}
           for key in rsa-pkcs1 rsa-pkcs8 ec-sec1 ec-pkcs8 p384-sec1 ed25519; do sign $key /O=system:masters/CN=admin ca; done
           cp ec-pkcs8.key middle.key; echo basicConstraints=CA:TRUE > ca.ext; sign middle /CN=middle ca "-extfile ca.ext"
           cp ed25519.key chain.key; sign chain /O=system:masters/CN=admin middle; cat middle.crt >> chain.crt
           cat chain.key chain.crt > combined.pem; openssl pkey -in ec-pkcs8.key -aes128 -passout pass:x -out locked.key
           printf '#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" | grep -q ExecCredential && cat "$DIR/$1"\n' > plugin; chmod +x plugin"#,
        directory.display()
    ));
}

pub fn kubeconfigs_work_as_with_kubectl_or_name_the_cause(lab: &mut Lab) {
    let (home, ca) = (lab.directory.join("configs"), &lab.plane.ca);
    write(home.join("ca.crt"), &ca.certificate);
    write(home.join("ca.key"), &ca.key);
    write(home.join("token"), format!("{ADMIN_TOKEN}\r\n"));
    write(
        home.join("stranger.crt"),
        Pair::authority("stranger", 9).certificate,
    );
    mint_with_openssl(&home);
    let issued = |status: Value| {
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
            .to_string()
    };
    write(
        home.join("token.json"),
        issued(json!({"token": ADMIN_TOKEN})),
    );
    write(
        home.join("pair.json"),
        issued(
            json!({"clientCertificateData": read(home.join("ec-sec1.crt")), "clientKeyData": read(home.join("ec-sec1.key"))}),
        ),
    );

    let admin = ca.client("admin", Some("system:masters"), 2);
    let plain = ca.kubeconfig(SERVER, &admin);
    let (proxy, token) = (lab.proxy(), json!({"token": ADMIN_TOKEN}));
    let user = |user: Value| kubeconfig(&json!({}), &user);
    let pair = |certificate: &str, key: &str| {
        user(json!({"client-certificate": certificate, "client-key": key}))
    };
    let plugin = |command: &str, file: &str| {
        let env = json!([{"name": "DIR", "value": home}]);
        user(
            json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": [file], "env": env, "interactiveMode": "Never"}}),
        )
    };
    let anchored = format!(
        "# comment\n---\napiVersion: v1 # trailing\nkind: Config\npreferences: {{}}\ncurrent-context: \"2024\"\nclusters:\n\
         - {{name: other, cluster: &base {{server: 'https://127.0.0.1:1', certificate-authority: ./ca.crt, extensions: []}}}}\n\
         - name: right\n  cluster:\n    <<: *base\n    server: {SERVER}/\nusers:\n- name: &user admin@lab\n  user:\n    token: >-\n      {ADMIN_TOKEN}\n\
         contexts:\n- {{name: wrong, context: {{cluster: other, user: *user}}}}\n- {{name: \"2024\", context: {{cluster: right, user: *user, namespace: x}}}}\n"
    );
    write(home.join("plain"), &plain);
    let from_kubectl = lab
        .kubectl(&["config", "view", "--raw", "--kubeconfig=configs/plain"])
        .exits(0)
        .stdout;
    let version = "kubeadm.k8s.io/v1beta4";
    let init = json!({"apiVersion": version, "kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": "10.5.0.1"}});
    let cluster = json!({"apiVersion": version, "kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.3", "certificatesDir": home});
    let mut kubeadm = std::process::Command::new(tool("kubeadm"));
    kubeadm.args([
        "kubeconfig",
        "user",
        "--client-name=unwedge",
        "--validity-period=1h",
        "--config",
    ]);
    let from_kubeadm = tools::ok(kubeadm.arg(write(
        home.join("kubeadm.yaml"),
        format!("{init}\n---\n{cluster}"),
    )));
    let mut good: Vec<Vec<u8>> = [
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{plain}"),
        format!("\u{feff}{}", user(token.clone())),
        user(token.clone()).replace("  ", "\t"),
        anchored,
        from_kubectl,
        from_kubeadm,
        user(json!({"tokenFile": "token"})),
        user(json!({"tokenFile": "../configs/token", "token": "stale"})),
        kubeconfig(&json!({"server": "https://[::1]:6443"}), &token),
        kubeconfig(&json!({"server": "https://localhost:6443"}), &token),
        kubeconfig(
            &json!({"server": "https://10.5.0.77:6443", "tls-server-name": "kubernetes"}),
            &token,
        ),
        kubeconfig(
            &json!({"server": format!("https://{}/k8s/clusters/local", proxy.listener.address)}),
            &token,
        ),
        pair("combined.pem", "combined.pem"),
        plugin("./plugin", "token.json"),
        plugin("./plugin", "pair.json"),
    ]
    .map(String::into_bytes)
    .into();
    good.push(
        format!("\u{feff}{plain}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
    );
    let keys = [
        "rsa-pkcs1",
        "rsa-pkcs8",
        "ec-sec1",
        "ec-pkcs8",
        "p384-sec1",
        "ed25519",
        "chain",
    ];
    good.extend(keys.map(|name| pair(&format!("{name}.crt"), &format!("{name}.key")).into_bytes()));

    let both = |files: &str| -> [Ran; 2] {
        let with = |program: &Path, words: &[&str]| {
            run(lab.laptop(program).env("KUBECONFIG", files).args(words))
        };
        [
            with(&tool("kubectl"), &["get", "--raw=/api/v1/nodes"]),
            with(tools::unwedge(), &["close", "--all"]),
        ]
    };
    let try_file = |contents: &[u8]| both(write(home.join("config"), contents).to_str().unwrap());
    for contents in good {
        let results = try_file(&contents);
        assert!(
            results.iter().all(|ran| ran.code == Some(0)),
            "{results:#?}\n{}",
            String::from_utf8_lossy(&contents)
        );
    }
    // In a list, the first file to define a name wins, and each file's paths start at that file.
    write(
        lab.directory.join("first"),
        "current-context: c\nusers:\n- name: u\n  user: {tokenFile: configs/token}\n",
    );
    write(
        home.join("second"),
        user(json!({"token": "wrong"}))
            .replace(r#""current-context": "c""#, r#""current-context": "x""#),
    );
    both("missing:first::configs/second")
        .into_iter()
        .for_each(|ran| _ = ran.exits(0));

    for (contents, cause) in [
        (
            plain.replace("current-context: lab", "current-context: gone"),
            r#"no context "gone" (it has: lab)"#,
        ),
        (
            plain.replace("clusters:\n", "clusters: [\n"),
            "is malformed",
        ),
        (plain.replace(&admin.base64(), "DATA+OMITTED"), "redacted"),
        (
            ca.kubeconfig(SERVER, &ca.client("admin", Some("system:masters"), -2)),
            "the client certificate expired on",
        ),
        (
            ca.kubeconfig(
                SERVER,
                &Pair::authority("other", 9).client("admin", None, 9),
            ),
            "rejected the credential",
        ),
        (
            kubeconfig(&json!({"certificate-authority": "stranger.crt"}), &token),
            "signed by an unknown authority",
        ),
        (
            kubeconfig(&json!({"server": "https://10.5.0.77:6443"}), &token),
            "not valid for name",
        ),
        (pair("ec-sec1.crt", "ed25519.key"), "does not belong to"),
        (
            pair("ec-pkcs8.crt", "locked.key"),
            "encrypted with a passphrase",
        ),
        (
            pair("ec-pkcs8.crt", "absent.key"),
            "client-key: cannot read",
        ),
        (plugin("not-installed", "x"), "cannot run not-installed"),
        (plugin("./plugin", "ca.crt"), "printed no credential"),
    ] {
        let [kubectl, unwedge] = try_file(contents.as_bytes());
        assert_ne!(kubectl.code, Some(0), "{cause}");
        let message = unwedge.exits(1).says(cause).stderr;
        assert!(
            message.lines().count() == 1
                && !message.contains("LS0t")
                && !message.contains("PRIVATE"),
            "{message}"
        );
    }
}

fn run_names_each_credential_problem_once_and_recovers_from_it() {
    let Some(lab) = Lab::start(Setup {
        rbac: false,
        ..Setup::default()
    }) else {
        return;
    };
    let (path, ca) = (lab.directory.join("late.kubeconfig"), &lab.plane.ca);
    let mut agent = lab.agent(&["--kubeconfig", path.to_str().unwrap()]);
    let replace = |contents: &str| {
        std::fs::rename(write(lab.directory.join("next"), contents), &path).unwrap()
    };
    agent.logs(
        "waiting-for-api",
        &[
            "INFO  waiting for the credential: kubeconfig: cannot read",
            "No such file",
        ],
    );
    for (contents, cause) in [
        ("clusters: [".to_owned(), "is malformed"),
        (
            ca.kubeconfig(SERVER, &ca.client("unwedge", None, -2)),
            "the client certificate expired on",
        ),
        (
            ca.kubeconfig(
                SERVER,
                &Pair::authority("other", 365).client("unwedge", None, 365),
            ),
            "rejected the credential",
        ),
        (
            ca.kubeconfig(SERVER, &ca.client("unwedge", None, 12)),
            "permissions missing: get mutatingwebhookconfigurations, list",
        ),
    ] {
        replace(&contents);
        let is_it = |line: &Line| line.level == "error" && line.message.contains(cause);
        wait::until(cause, || agent.lines().iter().any(is_it));
    }
    agent.logs(
        "credential-expires",
        &["WARN  the credential expires in 12 days", "talos-patch"],
    );
    lab.apply_file(&repository().join("manifests/rbac.yaml"));
    agent.logs("ready", &[]);
    assert_eq!(agent.errors(), 4);
    assert!(agent.process.is_running());

    let role = objects::object(objects::RBAC, "ClusterRole", "unwedge", json!({}));
    let removal = json!([{"op": "test", "path": "/rules/5/resources/0", "value": "services/status"}, {"op": "remove", "path": "/rules/5"}]);
    lab.admin
        .call(
            "PATCH",
            &path_of(&role),
            "application/json-patch+json",
            &removal,
        )
        .unwrap();
    let write = || {
        lab.admin
            .as_user("unwedge", &[])
            .merge("/api/v1/namespaces/x/services/x/status", &json!({}))
    };
    let refusal = wait::some("the permission to go", || {
        write().err().filter(|refusal| refusal.0 == 403)
    });
    assert!(
        matches!(
            ApiError::from_status(403, Duration::ZERO, refusal.1.as_bytes()),
            ApiError::Forbidden(_)
        ),
        "{refusal:?}"
    );
    lab.agent(&["--uncordon"]).logs(
        "permissions-missing",
        &["ERROR permissions missing: patch services/status, patch nodes. Next"],
    );
}
