//! The flags that several commands share, and how their values are read.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use unwedge_core::model::{Attribution, Glob, InvalidGlob, Namespace, Policy, Remedy, User};
use unwedge_daemon::environment::Node;
use unwedge_daemon::log::names;
use unwedge_daemon::observe::bpf::Maps;
use unwedge_daemon::permissions::Powers;
use unwedge_kube::kubeconfig::Overrides;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    /// The kubeconfig [default: the files in KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context to use instead of the current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The API server's URL, instead of the kubeconfig's
    #[arg(short, long, value_name = "URL")]
    server: Option<String>,
    /// The name to expect in the API server's certificate
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// The cluster's CA. With --server and a credential below, no kubeconfig is needed
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// A client certificate, instead of the kubeconfig's user
    #[arg(long, value_name = "FILE", requires = "client_key")]
    client_certificate: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "client_certificate")]
    client_key: Option<PathBuf>,
    /// A file with a bearer token, instead of the kubeconfig's user
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl ConnectionArgs {
    pub fn overrides(&self) -> Overrides {
        let Self {
            kubeconfig,
            context,
            server,
            tls_server_name,
            certificate_authority,
            client_certificate,
            client_key,
            token_file,
        } = self.clone();
        Overrides {
            kubeconfig,
            context,
            server,
            tls_server_name,
            certificate_authority,
            client_certificate,
            client_key,
            token_file,
            refuses_proxy: false,
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Node")]
pub struct NodeArgs {
    /// This node's name [default: the host name]
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,
    /// The kubelet's pod log directory, or the API server's log file itself
    #[arg(long, value_name = "PATH", default_value = "/var/log/pods")]
    pub pod_logs: PathBuf,
    #[command(flatten)]
    pub maps: MapArgs,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Node")]
pub struct MapArgs {
    /// Where the BPF file system is mounted
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/bpf")]
    bpffs: PathBuf,
    /// The bpftool program
    #[arg(long, value_name = "FILE", default_value = "bpftool")]
    bpftool: PathBuf,
}

impl MapArgs {
    pub fn maps(&self) -> Maps {
        Maps {
            bpffs: self.bpffs.clone(),
            bpftool: self.bpftool.clone(),
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct PolicyArgs {
    /// How to take a stuck webhook out of the way
    #[arg(long, default_value = "exempt", value_parser = remedy(&[Remedy::Exempt, Remedy::Drop, Remedy::Delete, Remedy::None]))]
    remedy: Remedy,
    /// How long a webhook must fail before it is opened, when no deadlock is visible
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    hold: Duration,
    /// Turn an exemption that has not helped for this long into a drop [default: never]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    drop_after: Option<Duration>,
    /// How long an automatic drop or delete may last before it falls back to an exemption
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = duration)]
    max_drop: Duration,
    /// Never open configurations or webhooks with this name (repeatable; * and ? are wildcards)
    #[arg(long, value_name = "GLOB", value_delimiter = ',', value_parser = glob)]
    protect: Vec<Glob>,
    /// Let writes to this namespace through as well, if it exists (repeatable)
    #[arg(long = "recovery-namespace", value_name = "NS", value_delimiter = ',', value_parser = namespace)]
    recovery_namespaces: Vec<Namespace>,
    /// Uncordon this node after a reboot, if no other node can run the webhook
    #[arg(long)]
    uncordon: bool,
    /// Leave crash-looping pods of the backend, DNS and the CNI to the kubelet's back-off
    #[arg(long)]
    no_restart: bool,
}

impl PolicyArgs {
    pub fn powers(&self) -> Powers {
        Powers {
            opens: self.remedy != Remedy::None,
            restarts: !self.no_restart,
            uncordons: self.uncordon,
        }
    }

    pub fn for_node(self, args: &NodeArgs, node: &impl Node) -> Policy {
        let Self {
            remedy,
            hold,
            drop_after,
            max_drop,
            protect,
            recovery_namespaces,
            uncordon,
            no_restart,
        } = self;
        let named = args.node_name.clone().filter(|name| !name.is_empty());
        Policy {
            remedy,
            hold,
            drop_after,
            max_drop,
            protect,
            recovery_namespaces,
            uncordon,
            restarts: !no_restart,
            is_paused: false,
            chosen: BTreeSet::new(),
            node: named.unwrap_or_else(|| node.host_name()),
            booted: node.booted(),
        }
    }
}

#[derive(clap::Args)]
pub struct ReasonArgs {
    /// Why, for whoever comes later
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

impl ReasonArgs {
    pub fn by(&self, user: Option<User>) -> Attribution {
        Attribution {
            by: user.map(|user| user.name),
            reason: self.reason.clone(),
        }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidValue {
    #[error("longer than {LONGEST_REASON} characters")]
    LongReason,
    #[error("{0}; write it like 30s, 5m or 1h30m")]
    Duration(#[from] humantime::DurationError),
    #[error("longer than 10 years")]
    TooLong,
    #[error("not a namespace name (up to 63 lower-case letters, digits and inner dashes)")]
    Namespace,
    #[error("the name is empty")]
    EmptyName,
    #[error("this is a glob, not a regular expression: write * for any text")]
    RegularExpression,
    #[error("give the name alone, without a kind or a namespace before it")]
    PrefixedName,
    #[error("no name contains {0:?}; the only wildcards are * and ?")]
    Character(char),
    #[error("write it like :9772, 127.0.0.1:9772 or [::1]:9772")]
    Address,
}

pub fn remedy(allowed: &'static [Remedy]) -> impl TypedValueParser<Value = Remedy> {
    let help = |remedy: Remedy| match remedy {
        Remedy::Exempt => "Only recovery writes skip the webhook",
        Remedy::Drop => "Everyone skips the webhook",
        Remedy::Delete => "Back the configuration up, then delete it",
        Remedy::None => "Open nothing; say what would be done",
    };
    let values = allowed
        .iter()
        .map(|remedy| PossibleValue::new(names::remedy(*remedy)).help(help(*remedy)));
    PossibleValuesParser::new(values).map(|word| {
        let named = allowed
            .iter()
            .find(|remedy| names::remedy(**remedy) == word);
        named.copied().unwrap_or(Remedy::None)
    })
}

/// As kubectl takes it (`90s`, `1h30m`, `1.5h`), and days too.
pub fn duration(text: &str) -> Result<Duration, InvalidValue> {
    const LONGEST_DURATION: Duration = Duration::from_secs(3650 * 86_400);
    // Lower case, because humantime reads `30M` as thirty months.
    let duration = humantime::parse_duration(&text.trim().to_ascii_lowercase())?;
    if duration > LONGEST_DURATION {
        return Err(InvalidValue::TooLong);
    }
    Ok(duration)
}

/// It is stored with each webhook of an opening.
const LONGEST_REASON: usize = 300;

fn reason(text: &str) -> Result<String, InvalidValue> {
    (text.chars().count() <= LONGEST_REASON)
        .then(|| text.to_owned())
        .ok_or(InvalidValue::LongReason)
}

pub fn namespace(text: &str) -> Result<Namespace, InvalidValue> {
    text.parse().map_err(|_| InvalidValue::Namespace)
}

pub fn glob(text: &str) -> Result<Glob, InvalidValue> {
    text.parse().map_err(|why| match why {
        InvalidGlob::Empty => InvalidValue::EmptyName,
        InvalidGlob::RegularExpression => InvalidValue::RegularExpression,
        InvalidGlob::HasPrefix => InvalidValue::PrefixedName,
        InvalidGlob::Character(character) => InvalidValue::Character(character),
    })
}

pub fn listen_address(text: &str) -> Result<SocketAddr, InvalidValue> {
    let full = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    full.parse().map_err(|_| InvalidValue::Address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        for (text, millis) in [
            ("0", 0),
            ("500ms", 500),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            ("2m0s", 120_000),
            ("30M", 1_800_000),
            (" 1d ", 86_400_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert!(duration("30").unwrap_err().to_string().contains("unit"));
        assert!(
            duration("-5m")
                .unwrap_err()
                .to_string()
                .contains("like 30s")
        );
        assert_eq!(duration("99y"), Err(InvalidValue::TooLong));
    }
}
