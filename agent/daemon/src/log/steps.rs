//! What a person should do next. A command is whole, and ends its step, so that it can be pasted.

use std::fmt;

use serde::{Serialize, Serializer};
use unwedge_core::admission::lacks::Trouble;
use unwedge_core::admission::needs::Need;
use unwedge_core::model::{Address, Fault, Placed, World};
use unwedge_core::status::bypass::Bypass;
use unwedge_core::status::finding::{Finding, Subject};

use super::names;
use crate::resources::objects::Workload;

const NETWORK: &str = "kubectl get nodes,daemonsets --all-namespaces";

/// In order. Each has words, a command, or both.
#[derive(Clone, Debug, Default)]
pub struct Steps(pub Vec<(String, String)>);

impl Steps {
    pub fn say(words: impl Into<String>) -> Self {
        Self::run_to(words, "")
    }

    pub fn run(command: impl Into<String>) -> Self {
        Self::run_to("", command)
    }

    pub fn run_to(words: impl Into<String>, command: impl Into<String>) -> Self {
        Self(vec![(words.into(), command.into())])
    }

    pub fn then(mut self, next: Self) -> Self {
        self.0.extend(next.0);
        self
    }
}

impl fmt::Display for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, (words, command)) in self.0.iter().enumerate() {
            let before = if number > 0 { "; " } else { "" };
            let between = if words.is_empty() || command.is_empty() {
                ""
            } else {
                ": "
            };
            write!(f, "{before}{words}{between}{command}")?;
        }
        Ok(())
    }
}

impl Serialize for Steps {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

/// The likeliest way to get its backend answering, and the opening that a person could make.
pub fn next(finding: &Finding, world: &World) -> Steps {
    let (mend, bypass) = (mend(finding), bypass(finding, world).unwrap_or_default());
    match (finding.trouble, &finding.bypass) {
        (Some(Trouble::ScaledToZero), Some(Bypass::Exemption | Bypass::Namespace(_))) => {
            bypass.then(mend)
        }
        _ => mend.then(bypass),
    }
}

pub fn network() -> Steps {
    Steps::run_to("look at the nodes, the CNI and the Service proxy", NETWORK)
        .then(Steps::say("then at any firewall or network policy"))
}

/// For a need that stays unmet, although the backend has endpoints.
pub fn look_at(need: Need, finding: &Finding) -> Steps {
    let namespace = match need {
        Need::Node | Need::Drain | Need::Network => return network(),
        Need::Publication | Need::Pods | Need::StartUp | Need::Certificate => {
            return mend_pods(finding);
        }
        Need::Api | Need::Server => "default",
        Need::Dns | Need::Controllers | Need::System => "kube-system",
    };
    Steps::run(format!("kubectl -n {namespace} get pods,endpointslices"))
}

/// For a configuration that takes no match condition of ours.
pub fn delete(configuration: &str) -> Steps {
    Steps::run_to(
        "delete it for a while, with nothing in it enforced",
        format!("unwedge open {configuration} --remedy delete"),
    )
}

pub fn stop_the_owner(configuration: &str) -> Steps {
    Steps::run(format!("unwedge open {configuration} --stop-backend")).then(Steps::say(
        "or pause the owner (GitOps self-heal, or Kyverno's --autoUpdateWebhooks=false)",
    ))
}

pub fn rescue() -> Steps {
    Steps::run_to(
        "if a dead webhook keeps Talos from creating the RBAC, as after a restore from before the install, apply this patch with the agent's image",
        "unwedge talos-patch --image IMAGE --rescue",
    )
}

/// It names all the backend's configurations, since the next would refuse what the first lets through.
fn bypass(finding: &Finding, world: &World) -> Option<Steps> {
    let bypass = finding.bypass.as_ref()?;
    let is_in_the_way = |placed: &Placed| {
        placed.webhook.address() == &finding.backend
            && placed.webhook.fails_closed()
            && !placed.config.forbids_opening
    };
    let mut names = vec![finding.id.configuration.as_str()];
    for placed in world.webhooks().filter(is_in_the_way) {
        if !names.contains(&placed.config.id.name.as_str()) {
            names.push(&placed.config.id.name);
        }
    }
    let open = format!("unwedge open {}", names.join(" "));
    Some(match bypass {
        Bypass::Exemption if finding.trouble == Some(Trouble::ScaledToZero) => {
            Steps::run_to("let its start past its own webhook", open)
        }
        Bypass::Exemption => {
            Steps::run_to("if it waits for a write that its own webhook refuses", open)
        }
        Bypass::Namespace(namespace) => {
            let why = if namespace.is_default() {
                "its backend is in default, which tenants share, so move it, or let everyone's writes there through".into()
            } else {
                format!(
                    "a cluster component that it may wait for is refused in {namespace}, so let everyone's writes there through"
                )
            };
            Steps::run_to(why, format!("{open} --recovery-namespace {namespace}"))
        }
        Bypass::Drop => Steps::run_to(
            "if refused writes cannot wait, let all through, tenants' too, with nothing enforced for 10 minutes",
            format!("{open} --remedy drop --for 10m"),
        ),
    })
}

fn mend(finding: &Finding) -> Steps {
    let configuration = names::configuration(&finding.annotated_object);
    let service = match &finding.backend {
        Address::Service {
            namespace, name, ..
        } => Some((namespace, name)),
        Address::Url(_) => None,
    };
    let log = |words: &str| match service {
        Some((namespace, name)) => {
            Steps::run_to(words, format!("kubectl -n {namespace} logs service/{name}"))
        }
        None => Steps::say(words),
    };
    if finding.is_orphaned {
        return Steps::run_to(
            "if its product was uninstalled",
            format!("kubectl delete {configuration}"),
        );
    }
    let Some(fault) = finding.fault.filter(|fault| *fault != Fault::NoEndpoints) else {
        return mend_pods(finding);
    };
    let words = match fault {
                Fault::MissingPort => "give the Service a ClusterIP and that port, or correct the webhook's clientConfig".into(),
        Fault::NoRoute => return network(),
        Fault::Proxy => format!(
            "add {} to NO_PROXY in the API server's environment, and restart it",
            service.map_or("the host in the webhook's url", |_| ".svc")
        ),
        Fault::Tunnel => "bring the tunnel's agents back, such as Konnectivity's".into(),
        Fault::UnknownHost => "use a name that the control-plane nodes resolve; they do not use the cluster's DNS".into(),
        Fault::Expired => "renew its certificate, and have it load the new one".into(),
        Fault::UnknownAuthority | Fault::BadBundle => {
            format!("put the CA of its certificate into the caBundle of {configuration}, or mend what should inject it")
        }
        Fault::WrongName => match service {
            Some((namespace, name)) => format!("give it a certificate for {name}.{namespace}.svc"),
            None => "give it a certificate for the host in the webhook's url".into(),
        },
        Fault::WantsClientCertificate => "turn that off, or give the API server one in its admission configuration".into(),
        Fault::Status(404 | 405) => {
            "bring the backend and its webhook configuration to the same version, or correct the path; a restart will not help".into()
        }
        _ if finding.namespace.is_none() => return mend_pods(finding),
        Fault::MissingService | Fault::NoEndpoints => return mend_pods(finding),
        Fault::NotListening | Fault::NotTls => {
            return log("compare the Service's targetPort with the port in its log");
        }
        Fault::Hang => {
            return log("read its log").then(Steps::say("if no call arrives there, look for a firewall or a network policy"));
        }
        Fault::Status(_) | Fault::BrokenReply | Fault::Other => return log("read its log"),
    };
    Steps::say(words)
}

fn mend_pods(finding: &Finding) -> Steps {
    let Some(namespace) = &finding.namespace else {
        return Steps::say(format!("bring {} back", finding.backend));
    };
    let arguments = match (&finding.subject, finding.trouble) {
        (Some(Subject::Deployment(name)), _) => format!("scale deployment/{name} --replicas=1"),
        (Some(Subject::Workload(workload)), trouble) => {
            let workload = format!("{}/{}", Workload::resource(workload.kind), workload.name);
            match trouble {
                Some(Trouble::ScaledToZero) => format!("scale {workload} --replicas=1"),
                _ => format!("describe {workload}"),
            }
        }
        (Some(Subject::Pod(pod)), trouble) => match &pod.pending_claim {
            Some(claim) => format!("describe pvc {claim}"),
            None if trouble == Some(Trouble::Crashing) && !pod.container.is_empty() => {
                format!("logs {} -c {} --previous", pod.id.name, pod.container)
            }
            None => format!("describe pod {}", pod.id.name),
        },
        (None, Some(Trouble::ScaledToZero)) => return Steps::run("unwedge close --all"),
        (None, _) => "get pods,endpointslices".into(),
    };
    Steps::run(format!("kubectl -n {namespace} {arguments}"))
}
