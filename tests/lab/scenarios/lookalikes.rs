//! Failures that look like a dead admission webhook. `check` and the log name each, and the agent changes nothing.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lab::api::Refusal;
use lab::incident::{KYVERNO, WEBHOOK, kyverno_configuration};
use lab::objects::{self, Hook, object, path_of};
use lab::process::Program;
use lab::{Lab, Setup, wait};
use serde_json::{Value, json};

use crate::following::{check_says, follow};
use crate::outage::{lose_pods, tenant_guard};

lab::scenarios! {
    Pooled:
        an_api_service_without_endpoints_keeps_the_backend_from_starting,
        a_conversion_webhook_is_gone_or_refuses_connections,
        an_admission_policy_lacks_its_parameter,
        a_lease_has_lapsed_unless_it_is_renewed_by_any_clock;
    Alone:
        the_api_servers_proxy_forbids_a_healthy_backend,
        the_api_servers_tunnel_is_down,
        a_wildcard_webhook_keeps_the_controller_manager_from_its_tokens;
}

#[track_caller]
fn assert_nothing_fails(lab: &Lab) {
    wait::until("check to pass", || lab.unwedge(&["check"]).code == Some(0));
}

fn an_api_service_without_endpoints_keeps_the_backend_from_starting(lab: &mut Lab) {
    const NAME: &str = "v1.metrics.lab.test";
    let engine = lab.deploy_kyverno();
    let original = lab.register(&kyverno_configuration(tenant_guard(&engine)));
    let agent = lab.agent(&["--hold=1s"]);
    lab.admin
        .ensure(&objects::service("kube-system/metrics", "metrics", 443));
    let spec = json!({
        "group": "metrics.lab.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": {"namespace": "kube-system", "name": "metrics"},
    });
    lab.admin.ensure(&object(
        "apiregistration.k8s.io/v1",
        "APIService",
        NAME,
        json!({"spec": spec}),
    ));
    let line = agent.logs("leaving", &["an APIService fails", NAME]);
    check_says(lab, &[], &[&format!("FAILING: APIService {NAME}.")]);
    follow(lab, &line, "kubectl")
        .exits(0)
        .says(&format!("{NAME} kube-system/metrics False"));
    lab.unwedge(&["check", "--ignore", NAME])
        .exits(0)
        .says("Only what is ignored is seen to fail");
    drop(agent);

    let admin = lab.admin.clone();
    engine.exits_unless(move || {
        !matches!(admin.get("/apis/metrics.lab.test/v1"), Err(Refusal(503, _)))
    });
    lose_pods(lab, &engine);
    lab.tenant()
        .ensure(&objects::workload("Deployment", "tenant/new", "new", 1));
    let intruder = lab.intruder();
    lab.assert_failing_while(|| !lab.is_serving(KYVERNO));
    let without_log = lab.agent(&["--hold=1s", "--pod-logs=/nonexistent"]);
    without_log.logs("leaving", &["an APIService fails", NAME, "Endpoints"]);
    let page = check_says(
        lab,
        &[],
        &[&format!("Also: APIService {NAME}."), "has crashed"],
    );
    follow(lab, &page, "get pods").exits(0).says("metrics-");
    lab.assert_agent_wrote_nothing();
    follow(lab, &page, "delete apiservice").exits(0);
    lab.kill_pods("kyverno");
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}

fn a_conversion_webhook_is_gone_or_refuses_connections(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let agent = lab.agent(&["--hold=1s"]);
    let converted_by = |name: &str| {
        let client = json!({"service": {"namespace": "kyverno", "name": name}, "caBundle": engine.ca.base64()});
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}})
    };
    let mut widgets = objects::custom_kind("Widget", "Cluster");
    widgets["spec"]["conversion"] = converted_by("gone");
    lab.admin.ensure(&widgets);
    lab.admin
        .ensure(&object("lab.test/v1", "Widget", "one", json!({})));
    // With one version, nothing is ever converted.
    lab.unwedge(&["check"]).exits(0);

    let first = widgets["spec"]["versions"][0].clone();
    let second = json!({"name": "v2", "served": true, "storage": false, "schema": first["schema"]});
    let edit = |spec: Value| {
        lab.admin
            .merge(&path_of(&widgets), &json!({"spec": spec}))
            .unwrap()
    };
    edit(json!({"versions": [first, second]}));
    wait::until("a read to fail", || {
        lab.admin
            .get("/apis/lab.test/v2/widgets?limit=1")
            .is_err_and(|refusal| refusal.1.contains("conversion"))
    });
    let line = agent.logs("leaving", &["a conversion webhook fails", "Kind=Widget"]);
    follow(lab, &line, "check")
        .exits(1)
        .says("CustomResourceDefinition widgets.lab.test")
        .says("kyverno/gone does not exist");

    engine.behaviour().crashed = true;
    edit(json!({"conversion": converted_by("kyverno-svc")}));
    let page = check_says(
        lab,
        &[],
        &["its conversion webhook fails", "connection refused"],
    );
    follow(lab, &page, "kubectl")
        .exits(0)
        .says("service/kyverno-svc");
    lab.assert_agent_wrote_nothing();
    edit(json!({"conversion": {"strategy": "None", "webhook": null}}));
    assert_nothing_fails(lab);
}

fn an_admission_policy_lacks_its_parameter(lab: &mut Lab) {
    const VERSION: &str = "admissionregistration.k8s.io/v1";
    let agent = lab.agent(&["--hold=1s"]);
    let spec = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {"resourceRules": [objects::rule(&["CREATE"], &["pods"])]},
        "validations": [{"expression": "true"}],
    });
    lab.admin.ensure(&object(
        VERSION,
        "ValidatingAdmissionPolicy",
        "limits",
        json!({"spec": spec}),
    ));
    let bind = |namespace: Option<&str>| {
        let parameter =
            json!({"name": "limits", "namespace": namespace, "parameterNotFoundAction": "Deny"});
        let spec =
            json!({"policyName": "limits", "validationActions": ["Deny"], "paramRef": parameter});
        lab.admin.ensure(&object(
            VERSION,
            "ValidatingAdmissionPolicyBinding",
            "everywhere",
            json!({"spec": spec}),
        ));
        wait::until("pods to be denied", || {
            lab.try_forbidden_pod()
                .is_err_and(|refusal| refusal.1.contains("no params found"))
        });
    };
    bind(Some("default"));
    lab.admin.ensure(&objects::workload(
        "Deployment",
        "kube-system/new",
        "new",
        1,
    ));
    let line = agent.logs(
        "leaving",
        &["an admission policy denies", "'limits'", "no params found"],
    );
    follow(lab, &line, "kubectl")
        .exits(0)
        .says("everywhere limits");
    let said = [
        "ValidatingAdmissionPolicyBinding everywhere",
        "there is no ConfigMap limits in default",
    ];
    check_says(lab, &["--probe=never"], &said);
    let page = check_says(lab, &[], &said);
    assert_eq!(page.matches("Next:").count(), 1, "{page}");
    lab.admin
        .ensure(&object("v1", "ConfigMap", "default/limits", json!({})));
    assert_nothing_fails(lab);
    follow(lab, &page, "delete").exits(0);

    // Each request then has a parameter in its own namespace.
    bind(None);
    let page = check_says(
        lab,
        &[],
        &["a pod in kube-system is refused", "no params found"],
    );
    follow(lab, &page, "delete").exits(0);
    wait::until("pods to be admitted", || lab.try_forbidden_pod().is_ok());
    lab.assert_agent_wrote_nothing();
}

fn a_lease_has_lapsed_unless_it_is_renewed_by_any_clock(lab: &mut Lab) {
    let an_hour_ago = || {
        let time =
            unwedge_kube::text::rfc3339(time::OffsetDateTime::now_utc().unix_timestamp() - 3600);
        json!({"spec": {"leaseDurationSeconds": 15, "renewTime": time.replace('Z', ".000000Z")}})
    };
    let lease = object(
        "coordination.k8s.io/v1",
        "Lease",
        "kube-system/kube-controller-manager",
        an_hour_ago(),
    );
    lab.admin.ensure(&lease);
    let page = check_says(lab, &[], &["the controller manager is down", "its Lease"]);
    follow(lab, &page, "kubectl").exits(0).says("coredns-");

    let admin = lab.admin.clone();
    let _renewals = wait::every(500, move || {
        _ = admin.merge(&path_of(&lease), &an_hour_ago())
    });
    lab.unwedge(&["check"]).exits(0);
}

fn restart_api_server_with(lab: &mut Lab, plain: &Program, variables: &[&str]) {
    let mut wrapped = Program::new("env", variables);
    wrapped.arguments.push(plain.path.clone().into());
    wrapped.arguments.extend(plain.arguments.clone());
    wrapped.cgroup = plain.cgroup.clone();
    lab.plane.hosts[0].api_server = wrapped;
    lab.plane.hosts[0].boot();
}

fn the_api_servers_proxy_forbids_a_healthy_backend() {
    let Some(mut lab) = Lab::start(Setup::default()) else {
        return;
    };
    lab.install_kyverno(&["pods"]);
    let proxy = lab::http::listen(([127, 0, 0, 1], 0).into(), |mut client| {
        let _ = client.read(&mut [0; 1024]);
        let _ = client.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n");
    });
    let (plain, proxied) = (
        lab.plane.hosts[0].api_server.clone(),
        format!("HTTPS_PROXY=http://{}", proxy.address),
    );
    restart_api_server_with(&mut lab, &plain, &[&proxied, "NO_PROXY=10.0.0.0/8"]);
    let intruder = lab.intruder();
    lab.assert_stuck_while(|| !lab.policy_answers());

    let agent = lab.agent(&["--hold=1s"]);
    let said = ["its HTTP proxy", "Forbidden", "add .svc to NO_PROXY"];
    agent.logs("leaving", &said);
    check_says(&lab, &[], &said);
    lab.let_agent_reconsider();
    lab.assert_agent_wrote_nothing();
    intruder.assert_kept_out();
    restart_api_server_with(&mut lab, &plain, &[&proxied, "NO_PROXY=10.0.0.0/8,.svc"]);
    wait::until("the policy to answer", || lab.policy_answers());
}

/// As Konnectivity's server answers a CONNECT.
fn serve_tunnel(mut client: &UnixStream, has_agents: bool) -> io::Result<u64> {
    let mut request = [0; 1024];
    let size = client.read(&mut request)?;
    if !has_agents {
        return client
            .write_all(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")
            .map(|()| 0);
    }
    let server = TcpStream::connect(
        String::from_utf8_lossy(&request[..size])
            .split(' ')
            .nth(1)
            .unwrap(),
    )?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    std::thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &server, &mut { client }));
        io::copy(&mut { client }, &mut &server)
    })
}

fn the_api_servers_tunnel_is_down() {
    static HAS_AGENTS: AtomicBool = AtomicBool::new(false);
    let Some(sandbox) = lab::sandbox::enter() else {
        return;
    };
    let tunnel =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name("tunnel").unwrap()).unwrap();
    std::thread::spawn(move || {
        for client in tunnel.incoming().map_while(Result::ok) {
            std::thread::spawn(move || serve_tunnel(&client, HAS_AGENTS.load(Relaxed)));
        }
    });
    let connection =
        json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "@tunnel"}}});
    let egress = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    });
    let file = lab::tools::write(sandbox.directory.join("egress.json"), egress.to_string());
    let flag: &str = format!("--egress-selector-config-file={}", file.display()).leak();
    let lab = Lab::inside(
        &sandbox,
        &Setup {
            api_flags: vec![flag].leak(),
            ..Setup::default()
        },
    );
    lab.install_kyverno(&["pods"]);
    let intruder = lab.intruder();
    lab.assert_stuck_while(|| !lab.policy_answers());

    let said = [
        "tunnel into the cluster",
        "proxy error",
        "bring the tunnel's agents back",
    ];
    let agent = lab.agent(&["--hold=1s"]);
    agent.logs("leaving", &said);
    check_says(&lab, &[], &said);
    lab.assert_agent_wrote_nothing();
    HAS_AGENTS.store(true, Relaxed);
    wait::until("the policy to answer", || lab.policy_answers());
    intruder.assert_kept_out();
}

fn a_wildcard_webhook_keeps_the_controller_manager_from_its_tokens() {
    let Some(mut lab) = Lab::start(Setup {
        audits_everyone: true,
        ..Setup::default()
    }) else {
        return;
    };
    let engine = lab.deploy_kyverno();
    let original = lab.register(&kyverno_configuration(Hook::on_everything(
        WEBHOOK, &engine,
    )));
    lab.restore_without(&["pods/kyverno"]);
    lab.plane.start();
    lab.assert_stuck_while(|| lab.pods("kyverno").is_empty());
    wait::until("the controller manager to exit", || {
        lab.plane.controllers[0].restarts() > 0
    });

    let (audited, why) = (
        lab.audit_flag(),
        "create serviceaccounts/token in kube-system",
    );
    check_says(&lab, &[], &["the controller manager may be down", why]);
    let said = ["the controller manager is down", WEBHOOK, why];
    check_says(&lab, &[&audited], &said);
    let agent = lab.agent(&[&audited, "--remedy=none"]);
    let line = agent.logs("controllers-down", &said);
    lab.assert_agent_wrote_nothing();
    follow(&lab, &line, "open").exits(0);
    wait::until("the policy to answer", || lab.policy_answers());
    lab.unwedge(&["close", "--all"]).exits(0);
    lab.assert_healed(&[&original]);
    print!("{}", agent.log());
}
