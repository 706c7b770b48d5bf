//! The agent: observe, decide, apply.

mod chores;
pub mod clock;
mod errands;
mod inspectors;
mod listeners;
mod main_loop;
mod self_test;
mod shared;

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use tokio::signal::unix::{SignalKind, signal};

use crate::{
    commands::Exit,
    decide::{Level, Policy},
    kube::kubeconfig::Source,
    observe::bpf::Maps,
    report::log::LogFormat,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub policy: Policy,
    /// Serve Prometheus metrics on this address, such as :9772 or 127.0.0.1:9772 [default: off]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_listen_address)]
    pub metrics_addr: Option<SocketAddr>,
    /// How to write the log
    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub node: Node,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Node")]
pub struct Node {
    /// This node's name [default: the host name]
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,
    /// The kubelet's pod log directory, or the API server's log file itself
    #[arg(long, value_name = "PATH", default_value = "/var/log/pods")]
    pub pod_logs: PathBuf,
    #[command(flatten)]
    pub maps: Maps,
}

impl Node {
    /// Tells a policy which node it is for.
    pub fn adopt(&self, policy: Policy) -> Policy {
        let host_name = || {
            Some(
                std::fs::read_to_string("/proc/sys/kernel/hostname")
                    .ok()?
                    .trim()
                    .to_ascii_lowercase(),
            )
        };
        let name = self
            .node_name
            .clone()
            .filter(|name| !name.is_empty())
            .or_else(host_name);
        Policy {
            node: name.unwrap_or_else(|| "unnamed".into()),
            booted: clock::booted(),
            ..policy
        }
    }
}

fn parse_listen_address(text: &str) -> Result<SocketAddr, String> {
    let full = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text.replace("localhost:", "127.0.0.1:")
    };
    full.parse()
        .map_err(|_| "write it like :9772, 127.0.0.1:9772 or [::1]:9772".into())
}

pub async fn run(options: Options) -> Exit {
    let listen = |kind| signal(kind).map_err(|error| format!("cannot listen for signals: {error}"));
    let (mut terminate, mut interrupt) = (
        listen(SignalKind::terminate())?,
        listen(SignalKind::interrupt())?,
    );
    let mut agent = main_loop::Agent::start(options);
    tokio::select! {
        () = agent.run() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    // Closing now would put a deadlock back in the middle of a reboot.
    agent.log(
        Level::Info,
        "stopping; anything open stays open until an agent or unwedge close ends it".into(),
    );
    Ok(ExitCode::SUCCESS)
}
