//! Holds the in-memory API server to the real one: the same requests must end the same way.

use lab::Lab;
use lab::engine::Engine;
use lab::incident::WEBHOOK;
use lab::objects::{self, Hook, VALIDATING};
use serde_json::{Value, json};
use unwedge_core::model::Exemption;
use unwedge_daemon::observe::evidence::{Evidence, in_client_error};
use unwedge_daemon::observe::permissions;
use unwedge_daemon::permissions::Powers;
use unwedge_kube::kubeconfig::Overrides;
use unwedge_kube::{Api, ApiError, Client, Request, Stream};

use crate::credentials::kubeconfigs_work_as_with_kubectl_or_name_the_cause;

lab::scenarios! {
    Pooled:
        kubeconfigs_work_as_with_kubectl_or_name_the_cause,
        the_in_memory_api_server_answers_as_the_real_one;
}

const CONFIGURATIONS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/tenant/deployments";

/// What each request showed, in the terms that `unwedge` goes by.
struct Transcript<'a, A> {
    api: &'a A,
    lines: Vec<String>,
}

impl<A: Api> Transcript<'_, A> {
    /// Notes the kind of error, or these fields of the reply.
    async fn send(&mut self, what: &str, request: Request, fields: &[&str]) -> Value {
        let reply = self.api.send::<Value>(request).await;
        let seen = match &reply {
            Ok(reply) => format!(
                "{:?}",
                fields
                    .iter()
                    .map(|field| reply.pointer(field))
                    .collect::<Vec<_>>()
            ),
            Err(error @ ApiError::Status { code, .. }) => match in_client_error(&error.to_string())
            {
                Some(Evidence::FailedCall { callee, .. }) => {
                    format!("{code} from {}", callee.webhook)
                }
                _ => code.to_string(),
            },
            Err(ApiError::Conflict { code, .. }) => format!("conflict {code}"),
            Err(ApiError::Refused { code, .. }) => format!("refused {code}"),
            Err(ApiError::NotFound(_)) => "not found".into(),
            Err(ApiError::Forbidden(_)) => "forbidden".into(),
            Err(error) => panic!("{what}: {error}"),
        };
        self.lines.push(format!("{what}: {seen}"));
        reply.unwrap_or_default()
    }

    fn note(&mut self, what: &str, value: impl std::fmt::Debug) {
        self.lines.push(format!("{what}: {value:?}"));
    }
}

fn version(object: &Value) -> &Value {
    &object["metadata"]["resourceVersion"]
}

async fn configurations(transcript: &mut Transcript<'_, impl Api>) {
    let path = format!("{CONFIGURATIONS}/policy");
    let hook = Hook::new(WEBHOOK, &Engine::new("none", "none"), &["widgets"]);
    let object = objects::configuration(VALIDATING, "policy", &[hook]);
    let fields = [
        "/metadata/generation",
        "/metadata/labels",
        "/metadata/annotations",
        "/webhooks/0/matchConditions",
    ];
    let patch =
        |operations: Value| Request::json_patch(&path, operations.as_array().unwrap().clone());
    let watch = Request::get(CONFIGURATIONS)
        .with("watch", "true")
        .with("resourceVersion", "0")
        .with("timeoutSeconds", "300");
    let mut changes = transcript.api.stream(watch).await.unwrap();

    transcript
        .send("get before", Request::get(&path), &[])
        .await;
    transcript.send("patch before", patch(json!([])), &[]).await;
    let created = transcript
        .send(
            "create",
            Request::create(CONFIGURATIONS, &object),
            &["/metadata/generation", "/metadata/managedFields/0/manager"],
        )
        .await;
    transcript.note("a watch tells", changes.next().await.unwrap().is_some());
    transcript
        .send(
            "create again",
            Request::create(CONFIGURATIONS, &object),
            &[],
        )
        .await;

    let guard =
        json!({"op": "test", "path": "/metadata/resourceVersion", "value": version(&created)});
    let condition = json!({"name": "unwedge/open", "expression": "false"});
    let open = json!([
        guard,
        {"op": "add", "path": "/webhooks/0/matchConditions", "value": [condition]},
        {"op": "add", "path": "/metadata/labels", "value": {"unwedge/open": "true"}},
    ]);
    let opened = transcript.send("open", patch(open.clone()), &fields).await;
    transcript.send("stale patch", patch(open), &[]).await;
    let again = json!([{"op": "add", "path": "/webhooks/0/matchConditions/-", "value": condition}]);
    transcript.send("second condition", patch(again), &[]).await;
    let same = json!([{"op": "add", "path": "/metadata/labels/unwedge~1open", "value": "true"}]);
    let unchanged = transcript.send("no change", patch(same), &fields).await;
    transcript.note("makes no version", version(&unchanged) == version(&opened));
    let annotate =
        json!([{"op": "add", "path": "/metadata/annotations", "value": {"unwedge/record": "{}"}}]);
    let annotated = transcript.send("annotate", patch(annotate), &fields).await;
    transcript.note("makes one", version(&annotated) != version(&opened));
    let removals = [
        "/webhooks/0/matchConditions/0",
        "/metadata/labels/unwedge~1open",
        "/metadata/annotations/unwedge~1record",
    ];
    let close: Value = removals
        .iter()
        .map(|path| json!({"op": "remove", "path": path}))
        .collect();
    let closed = transcript
        .send("close", patch(close.clone()), &fields)
        .await;
    transcript.send("close again", patch(close), &[]).await;

    let delete = |object: &Value| {
        let preconditions =
            json!({"uid": object["metadata"]["uid"], "resourceVersion": version(object)});
        Request::delete(&path, &json!({"preconditions": preconditions}))
    };
    transcript.send("stale delete", delete(&opened), &[]).await;
    transcript.send("delete", delete(&closed), &[]).await;
    transcript.send("delete again", delete(&closed), &[]).await;
    let recreated = transcript
        .send(
            "re-create",
            Request::create(CONFIGURATIONS, &object),
            &["/metadata/generation"],
        )
        .await;
    transcript.note(
        "is another object",
        recreated["metadata"]["uid"] != created["metadata"]["uid"],
    );
    transcript.send("delete it", delete(&recreated), &[]).await;
}

async fn deployments(transcript: &mut Transcript<'_, impl Api>) {
    let path = format!("{DEPLOYMENTS}/d0");
    let mut first = Value::Null;
    for number in (0..3).rev() {
        let mut object =
            objects::workload("Deployment", &format!("tenant/d{number}"), "contract", 0);
        object["metadata"]["labels"] = json!({"contract": number.to_string()});
        object["status"] = json!({});
        first = transcript
            .send(
                "create",
                Request::create(DEPLOYMENTS, &object),
                &["/metadata/generation"],
            )
            .await;
    }
    for (parameter, selector) in [
        ("labelSelector", "contract"),
        ("labelSelector", "contract=1"),
        ("fieldSelector", "metadata.name=d2"),
    ] {
        let mut names = Vec::new();
        let list = Request::get(DEPLOYMENTS).with(parameter, selector);
        transcript
            .api
            .each(list, 2, |item: Value| {
                names.push(item["metadata"]["name"].clone())
            })
            .await
            .unwrap();
        transcript.note(selector, names);
    }
    let fields = ["/spec/replicas", "/metadata/labels", "/metadata/generation"];
    let scale = json!({"metadata": {"resourceVersion": version(&first), "labels": {"contract": null}}, "spec": {"replicas": 2}});
    transcript
        .send("scale", Request::merge_patch(&path, &scale), &fields)
        .await;
    transcript
        .send("stale scale", Request::merge_patch(&path, &scale), &[])
        .await;
    let through_status = json!({"spec": {"replicas": 9}, "status": {"observedGeneration": 1}});
    transcript
        .send(
            "status",
            Request::merge_patch(&format!("{path}/status"), &through_status),
            &["/spec/replicas", "/status/observedGeneration"],
        )
        .await;
}

/// `settle` waits until admission has seen the last change.
async fn admission(transcript: &mut Transcript<'_, impl Api>, settle: impl Fn()) {
    let exemption = |namespace: &str| {
        Exemption {
            namespaces: std::rc::Rc::new([namespace.parse().unwrap()].into()),
            ..Exemption::default()
        }
        .expression()
    };
    let dead = Hook::new(WEBHOOK, &Engine::new("none", "none"), &["deployments"]);
    let opened = |expression: &str| {
        dead.clone().with(
            "matchConditions",
            json!([{"name": "unwedge/open", "expression": expression}]),
        )
    };
    for (name, hook) in [
        ("closed", dead.clone()),
        ("elsewhere", dead.clone().except_in(&["tenant"])),
        (
            "fails-open",
            dead.clone().with("failurePolicy", json!("Ignore")),
        ),
        ("dropped", opened("false")),
        ("exempted", opened(&exemption("tenant"))),
        ("exempted-elsewhere", opened(&exemption("kube-system"))),
    ] {
        let object = objects::configuration(VALIDATING, name, &[hook]);
        transcript
            .send("register", Request::create(CONFIGURATIONS, &object), &[])
            .await;
        settle();
        let touch = json!({"metadata": {"annotations": {"case": name}}});
        transcript
            .send(
                name,
                Request::merge_patch(&format!("{DEPLOYMENTS}/d1"), &touch),
                &[],
            )
            .await;
        transcript
            .send(
                "remove",
                Request::delete(&format!("{CONFIGURATIONS}/{name}"), &json!({})),
                &[],
            )
            .await;
    }
}

async fn transcript(admin: &impl Api, agent: &impl Api, settle: impl Fn()) -> Vec<String> {
    let mut transcript = Transcript {
        api: admin,
        lines: Vec::new(),
    };
    configurations(&mut transcript).await;
    deployments(&mut transcript).await;
    admission(&mut transcript, settle).await;
    let mut transcript = Transcript {
        api: agent,
        lines: transcript.lines,
    };
    transcript
        .send("not granted", Request::get("/api/v1/secrets"), &[])
        .await;
    let everything = Powers {
        uncordons: true,
        ..Powers::USUAL
    };
    transcript.note(
        "self-test",
        permissions::missing(agent, everything).await.unwrap(),
    );
    transcript.lines
}

fn the_in_memory_api_server_answers_as_the_real_one(lab: &mut Lab) {
    // Nothing else may write to the objects.
    lab.plane.controllers.clear();
    let client = |user, group| {
        let kubeconfig = Some(lab.kubeconfig(user, group, &lab.admin.server));
        Client::new(Overrides {
            kubeconfig,
            ..Overrides::default()
        })
    };
    let (admin, agent) = (
        client("admin", Some("system:masters")),
        client("unwedge", None),
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let real = runtime.block_on(transcript(&admin, &agent, || lab.settle(VALIDATING)));
    for line in [
        "stale patch: conflict 422",
        "second condition: refused 422",
        "not granted: forbidden",
    ] {
        assert!(real.contains(&line.into()), "{real:#?}");
    }
    sim::run(async |cluster| {
        let in_memory = transcript(&cluster.on_laptop(), &cluster.on_node(0), || ()).await;
        assert_eq!(in_memory.len(), real.len());
        in_memory
            .iter()
            .zip(&real)
            .for_each(|(in_memory, real)| assert_eq!(in_memory, real));
    });
}

// The contract test stops the controllers, so it goes last.
