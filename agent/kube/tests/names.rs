//! The resolver of the static binary, against a name server on a loopback port.

use std::net::{IpAddr, Ipv4Addr};

use simple_dns::rdata::{CNAME, RData};
use simple_dns::{CLASS, Name, Packet, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;
use unwedge_kube::dns::resolve;

/// It knows `api.corp.test`, as an alias, and fails for `broken.test`. Returns its port.
async fn name_server() -> u16 {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let port = socket.local_addr().unwrap().port();
    tokio::spawn(async move {
        let mut bytes = [0; 512];
        while let Ok((size, client)) = socket.recv_from(&mut bytes).await {
            let mut reply = Packet::parse(&bytes[..size]).unwrap().into_reply();
            let (name, kind) = (reply.questions[0].qname.clone(), reply.questions[0].qtype);
            let real = Name::new("lb.test").unwrap();
            match name.to_string().as_str() {
                "api.corp.test" if kind == QTYPE::TYPE(TYPE::A) => reply.answers.extend([
                    ResourceRecord::new(name, CLASS::IN, 1, RData::CNAME(CNAME(real.clone()))),
                    ResourceRecord::new(
                        real,
                        CLASS::IN,
                        1,
                        RData::A(Ipv4Addr::new(127, 0, 0, 7).into()),
                    ),
                ]),
                "api.corp.test" => {}
                "broken.test" => *reply.rcode_mut() = RCODE::ServerFailure,
                _ => *reply.rcode_mut() = RCODE::NameError,
            }
            socket
                .send_to(&reply.build_bytes_vec().unwrap(), client)
                .await
                .unwrap();
        }
    });
    port
}

#[tokio::test]
async fn names_come_from_the_hosts_file_and_then_from_the_first_server_that_answers() {
    let port = name_server().await;
    let hosts = b"# 127.0.0.9 api\r\n127.0.0.8\tother Pinned.test # api\r\n";
    let settings = b"nameserver 127.0.0.2\nnameserver 127.0.0.1\nsearch none.test corp.test\noptions unheard-of\n";
    for (host, expected) in [
        ("::1", Ok("::1")),
        ("localhost", Ok("127.0.0.1")),
        ("pinned.test", Ok("127.0.0.8")),
        ("api.corp.test", Ok("127.0.0.7")),
        ("api.corp.test.", Ok("127.0.0.7")),
        ("api", Ok("127.0.0.7")),
        ("api.", Err("no such host")),
        (
            "broken.test",
            Err("cannot look up broken.test: the name server failed"),
        ),
    ] {
        let found = resolve(host, hosts, settings, port).await;
        let expected = expected.map(|ip| vec![ip.parse::<IpAddr>().unwrap()]);
        assert_eq!(
            found.map_err(|error| error.to_string()),
            expected.map_err(String::from),
            "{host}"
        );
    }
}
