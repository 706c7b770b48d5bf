//! Failures that look like a dead admission webhook to the person on call, and that no opening would end.

use serde::Serialize;
use serde_json::Value;
use unwedge_core::admission::rules::selects;
use unwedge_core::model::{Address, Lookalike, Selector, World};
use unwedge_core::plan::event::{ControllersDown, Sign};
use unwedge_daemon::log::steps::Steps;
use unwedge_daemon::log::{conditions, findings};
use unwedge_daemon::observe::evidence::{Evidence, lookalike};
use unwedge_daemon::observe::{api_services, backend};
use unwedge_daemon::resources::guard::{self, BINDINGS, POLICIES};
use unwedge_daemon::resources::objects::Object;
use unwedge_kube::{Api, ApiError, Request, collection, collection_under, encode, root};

use super::dry_run::send::DRY_RUN_TIMEOUT;
use crate::discovery::{self, list_of};

#[derive(Serialize)]
pub struct OtherFailure {
    pub kind: &'static str,
    pub name: String,
    pub certain: bool,
    pub cause: String,
    pub next: Steps,
    pub ignored: bool,
}

fn failure(kind: &'static str, name: &str, cause: String, next: Steps) -> OtherFailure {
    OtherFailure {
        kind,
        name: name.to_owned(),
        certain: true,
        cause,
        next,
        ignored: false,
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

const BINDING: &str = "ValidatingAdmissionPolicyBinding";

pub async fn api_services(api: &impl Api) -> Result<Vec<OtherFailure>, ApiError> {
    let describe = |api_services::Unavailable {
                        name,
                        reason,
                        namespace,
                    }| {
        let cause = format!(
            "it is unavailable ({reason}), so discovery fails, and many programs cannot start"
        );
        let next = Steps::run_to(
            "bring its backend back",
            format!("kubectl -n {namespace} get pods,endpointslices"),
        )
        .then(Steps::run_to(
            "or, if it can be done without",
            format!("kubectl delete apiservice {name}"),
        ));
        failure("APIService", &name, cause, next)
    };
    Ok(api_services::unavailable(api)
        .await?
        .into_iter()
        .map(describe)
        .collect())
}

pub async fn converters(api: &impl Api) -> Result<Vec<OtherFailure>, ApiError> {
    let mut converted = Vec::new();
    let list = Request::get(collection(
        "apiextensions.k8s.io",
        None,
        "customresourcedefinitions",
    ));
    api.each(list, 20, |mut definition: Value| {
        let has_versions = definition["spec"]["versions"]
            .as_array()
            .is_some_and(|all| all.len() > 1);
        if has_versions && definition["spec"]["conversion"]["strategy"] == "Webhook" {
            converted.push(definition["spec"].take());
        }
    })
    .await?;
    let mut found = Vec::new();
    for spec in &converted {
        let service = &spec["conversion"]["webhook"]["clientConfig"]["service"];
        let Some(cause) = conversion_failure(api, spec, service).await? else {
            continue;
        };
        let next = match service["namespace"].as_str() {
            Some(namespace) => Steps::run_to(
                "bring its converter back",
                format!("kubectl -n {namespace} get pods,services,endpointslices"),
            ),
            None => Steps::say("bring its converter back"),
        };
        let name = format!(
            "{}.{}",
            text(&spec["names"]["plural"]),
            text(&spec["group"])
        );
        found.push(failure(
            "CustomResourceDefinition",
            &name,
            format!("its conversion webhook fails: {cause}"),
            next,
        ));
    }
    Ok(found)
}

async fn conversion_failure(
    api: &impl Api,
    spec: &Value,
    service: &Value,
) -> Result<Option<String>, ApiError> {
    if service.is_object() {
        let address = Address::Service {
            namespace: text(&service["namespace"]).into(),
            name: text(&service["name"]).into(),
            port: service["port"]
                .as_u64()
                .and_then(|port| port.try_into().ok())
                .unwrap_or(443),
        };
        let backend = backend::read(api, &address).await?;
        if backend.lacks_endpoints() {
            let state = if backend.is_gone() {
                "does not exist"
            } else {
                "has no ready endpoints"
            };
            return Ok(Some(format!("the Service {address} {state}")));
        }
    }
    // Reading an object in a version that is not the stored one calls the converter.
    for version in spec["versions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|one| one["served"] == true)
    {
        let root = root(text(&spec["group"]), text(&version["name"]));
        let list = collection_under(&root, None, &encode(text(&spec["names"]["plural"])));
        let request = Request {
            time_limit: DRY_RUN_TIMEOUT,
            ..Request::get(list).with("limit", "1")
        };
        let error = api.call(request).await.err().map(|error| error.to_string());
        if let Some(Evidence::Lookalike(Lookalike::ConversionWebhook, cause)) =
            error.as_deref().and_then(lookalike)
        {
            return Ok(Some(cause));
        }
    }
    Ok(None)
}

/// The admission policies that deny all that they match, for want of a parameter.
pub async fn policies(api: &impl Api) -> Result<Vec<OtherFailure>, ApiError> {
    let (mut policies, mut bindings) = (Vec::new(), Vec::new());
    for (resource, all) in [(POLICIES, &mut policies), (BINDINGS, &mut bindings)] {
        match api
            .each(
                Request::get(guard::list_path(resource)),
                50,
                |one: Value| all.push(one),
            )
            .await
        {
            // They came in 1.30.
            Err(ApiError::NotFound(_)) => return Ok(Vec::new()),
            listed => listed?,
        }
    }
    let mut found = Vec::new();
    for binding in &bindings {
        let (name, spec) = (text(&binding["metadata"]["name"]), &binding["spec"]);
        let policy = policies
            .iter()
            .find(|policy| policy["metadata"]["name"] == spec["policyName"]);
        if let Some(policy) = policy
            .map(|policy| &policy["spec"])
            .filter(|policy| policy["failurePolicy"] != "Ignore")
            && let Some(missing) =
                missing_parameter(api, &policy["paramKind"], &spec["paramRef"]).await?
        {
            let cause = format!(
                "the admission policy {} denies all that it matches, since {missing}",
                text(&spec["policyName"])
            );
            let next = Steps::say("create its parameter").then(Steps::run_to(
                "or stop enforcing the policy",
                format!("kubectl delete {BINDINGS}/{name}"),
            ));
            found.push(failure(BINDING, name, cause, next));
        }
    }
    Ok(found)
}

async fn missing_parameter(
    api: &impl Api,
    kind: &Value,
    reference: &Value,
) -> Result<Option<String>, ApiError> {
    let Some(name) = kind["kind"].as_str() else {
        return Ok(None);
    };
    let group = text(&kind["apiVersion"])
        .rsplit_once('/')
        .map_or("", |(group, _)| group);
    let mut kinds = Vec::new();
    if let Some(group) = discovery::groups(api)
        .await?
        .iter()
        .find(|one| one.name == group)
    {
        kinds = discovery::resources(api, group).await?;
    }
    let Some(kind) = kinds.iter().find(|one| one.kind == name) else {
        return Ok(Some(format!(
            "the kind of its parameter, {name}, does not exist"
        )));
    };
    // Without a namespace, each request has a parameter in its own.
    let namespace = reference["namespace"].as_str();
    if reference["parameterNotFoundAction"] != "Deny" || kind.is_namespaced != namespace.is_some() {
        return Ok(None);
    }
    let selector: Selector =
        serde_json::from_slice(reference["selector"].to_string().as_bytes()).unwrap_or_default();
    let mut exists = false;
    let list = Request::get(list_of(kind, namespace)).metadata_only();
    api.each(list, 100, |Object { metadata }| {
        exists |= reference["name"]
            .as_str()
            .is_none_or(|name| name == metadata.name)
            && selects(&selector, &metadata.labels);
    })
    .await?;
    let which = reference["name"]
        .as_str()
        .unwrap_or("that its selector picks");
    let place = namespace
        .map(|namespace| format!(" in {namespace}"))
        .unwrap_or_default();
    Ok((!exists).then(|| format!("its parameter is missing: there is no {name} {which}{place}")))
}

/// What a dry run has met, unless the cluster's objects have shown it already.
pub fn met_by_dry_run(evidence: Evidence, known: &[OtherFailure]) -> Option<OtherFailure> {
    let new = match evidence {
        Evidence::FailedCall { callee, cause } => {
            let cause = format!("{}. The API server says: {cause}", conditions::FROM_A_FILE);
            failure(
                "Webhook",
                &callee.webhook,
                cause,
                Steps::say(conditions::EDIT_THE_FILE),
            )
        }
        Evidence::Lookalike(Lookalike::NamelessTimeout, cause) => {
            let cause = format!("{cause}. No webhook is named when the timeouts of several add up");
            failure(
                "Request",
                "timeout",
                cause,
                Steps::say("look for webhooks that fail open and hang, and shorten their timeouts"),
            )
        }
        Evidence::Lookalike(Lookalike::AdmissionPolicy, cause) => {
            let (name, _) = cause.split_once("with binding '")?.1.split_once('\'')?;
            let next = Steps::run_to(
                "mend it, or stop enforcing the policy",
                format!("kubectl delete {BINDINGS}/{name}"),
            );
            failure(
                BINDING,
                name,
                format!("a pod in kube-system is refused: {cause}"),
                next,
            )
        }
        _ => return None,
    };
    let is_known = known
        .iter()
        .any(|one| one.kind == new.kind && one.name == new.name);
    (!is_known).then_some(new)
}

pub fn controllers(down: &ControllersDown, world: &World) -> OtherFailure {
    let (cause, next) = findings::controllers_down(down, world);
    OtherFailure {
        certain: down.sign != Sign::None,
        ..failure("Component", &down.names.join(", "), cause, next)
    }
}
