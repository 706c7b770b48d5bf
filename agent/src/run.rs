//! `unwedge run`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;

use unwedge_daemon::environment::Environment;
use unwedge_daemon::log::line::LogFormat;
use unwedge_daemon::runtime::agent::Agent;

use crate::args::{self, ConnectionArgs, NodeArgs, PolicyArgs};
use crate::exit::{Exit, until_terminated};

#[derive(Debug, clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub policy: PolicyArgs,
    /// Serve Prometheus metrics on this address, such as :9772 or 127.0.0.1:9772 [default: off]
    #[arg(long, value_name = "ADDRESS", value_parser = args::listen_address)]
    metrics_addr: Option<SocketAddr>,
    /// Follow the API server's audit log too, to name each refused write and who made it
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
    /// How to write the log
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    pub connection: ConnectionArgs,
    #[command(flatten)]
    pub node: NodeArgs,
}

pub async fn run<E: Environment>(env: Rc<E>, args: RunArgs) -> Exit {
    let policy = args.policy.for_node(&args.node, &*env);
    let mut agent = Agent::start(env.clone(), policy, args.log_format, args.metrics_addr);
    let exit = until_terminated(&*env, agent.run()).await;
    agent.stop().await;
    exit
}
