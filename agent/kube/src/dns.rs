//! Connecting to a host by name.
//!
//! A static glibc would load the machine's NSS modules, which can crash it. So a static binary reads `/etc/hosts`
//! and asks the servers of `/etc/resolv.conf` itself, as Go and musl do. Any other build uses the system's resolver.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use resolv_conf::Config;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

pub async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    #[cfg(not(target_feature = "crt-static"))]
    return TcpStream::connect((host, port)).await;
    #[cfg(target_feature = "crt-static")]
    {
        let read = |path: &str| crate::file::read(path.as_ref()).unwrap_or_default();
        let found = resolve(host, &read("/etc/hosts"), &read("/etc/resolv.conf"), 53).await?;
        let addresses = Vec::from_iter(found.into_iter().map(|ip| SocketAddr::new(ip, port)));
        TcpStream::connect(&addresses[..]).await
    }
}

/// The addresses of a host, by the contents of those two files. `port` is that of the name servers.
pub async fn resolve(
    host: &str,
    hosts: &[u8],
    settings: &[u8],
    port: u16,
) -> io::Result<Vec<IpAddr>> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![ip]);
    }
    // The image has no hosts file of its own.
    let hosts = String::from_utf8_lossy(hosts) + "\n127.0.0.1 localhost";
    let listed = Vec::from_iter(hosts.lines().filter_map(|line| address_in(line, host)));
    if !listed.is_empty() {
        return Ok(listed);
    }
    let (config, _) = Config::parse_with_errors(settings);
    let mut error = io::Error::other("no such host");
    for name in candidates(host, &config) {
        let ask = |kind| ask_in_turn(&name, kind, &config, port);
        let mut found = Vec::new();
        for answer in <[_; 2]>::from(tokio::join!(ask(TYPE::A), ask(TYPE::AAAA))) {
            match answer {
                Ok(addresses) => found.extend(addresses),
                Err(cause) => error = io::Error::other(format!("cannot look up {name}: {cause}")),
            }
        }
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Err(error)
}

fn address_in(line: &str, host: &str) -> Option<IpAddr> {
    let mut words = line.split('#').next()?.split_whitespace();
    let address = words.next()?.parse().ok()?;
    let is_it = |name: &str| name.eq_ignore_ascii_case(host.trim_end_matches('.'));
    words.any(is_it).then_some(address)
}

/// In the order of resolv.conf(5).
fn candidates(host: &str, config: &Config) -> Vec<String> {
    let domains = config
        .get_last_search_or_domain()
        .filter(|_| !host.ends_with('.'));
    let mut names = Vec::from_iter(domains.map(|domain| format!("{host}.{domain}")));
    let is_qualified = host.matches('.').count() >= config.ndots as usize;
    names.insert(if is_qualified { 0 } else { names.len() }, host.into());
    names
}

async fn ask_in_turn(
    name: &str,
    kind: TYPE,
    config: &Config,
    port: u16,
) -> io::Result<Vec<IpAddr>> {
    let patience = Duration::from_secs(config.timeout.max(1).into());
    let mut answer = Err(ErrorKind::TimedOut.into());
    for _ in 0..config.attempts.clamp(1, 5) {
        for server in config.get_nameservers_or_local() {
            let asked = ask(name, kind, SocketAddr::new(server.into(), port));
            answer = timeout(patience, asked)
                .await
                .unwrap_or(Err(ErrorKind::TimedOut.into()));
            if answer.is_ok() {
                return answer;
            }
        }
    }
    answer
}

/// A reply that is cut short still holds enough addresses to connect to.
async fn ask(name: &str, kind: TYPE, server: SocketAddr) -> io::Result<Vec<IpAddr>> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let name = Name::new(name).map_err(io::Error::other)?;
    query
        .questions
        .push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    socket.connect(server).await?;
    socket
        .send(&query.build_bytes_vec().map_err(io::Error::other)?)
        .await?;

    let mut bytes = vec![0; 4096];
    let size = socket.recv(&mut bytes).await?;
    let reply = Packet::parse(&bytes[..size]).map_err(io::Error::other)?;
    if reply.id() != query.id() || !matches!(reply.rcode(), RCODE::NoError | RCODE::NameError) {
        return Err(io::Error::other("the name server failed"));
    }
    let addresses = reply
        .answers
        .iter()
        .filter_map(|record| match &record.rdata {
            RData::A(a) => Some(Ipv4Addr::from(a.address).into()),
            RData::AAAA(aaaa) => Some(Ipv6Addr::from(aaaa.address).into()),
            _ => None,
        });
    Ok(addresses.collect())
}
