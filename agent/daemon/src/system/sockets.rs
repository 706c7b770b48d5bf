//! Giving up the network for good, with a seccomp filter.

use std::io;

use nix::libc;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// On amd64, this bit asks for the same call by the x32 ABI.
const X32: i64 = 0x4000_0000;

/// It binds this thread, and every thread and process that it starts.
pub fn forbid() -> io::Result<()> {
    let program = filter().map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

fn filter() -> Result<BpfProgram, seccompiler::BackendError> {
    // io_uring can make a socket too.
    let calls = [
        libc::SYS_socket,
        libc::SYS_socketpair,
        libc::SYS_io_uring_setup,
    ];
    let rules = calls
        .into_iter()
        .flat_map(|call| [call, call | X32])
        .map(|call| (call, Vec::new()));
    let refusal = SeccompAction::Errno(libc::EPERM.unsigned_abs());
    SeccompFilter::new(
        rules.collect(),
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()
}

#[cfg(test)]
mod tests {
    use std::{io::ErrorKind, net::UdpSocket, os::unix::net::UnixDatagram};

    #[test]
    fn no_socket_of_any_family_opens_afterwards() {
        let confined = std::thread::spawn(|| {
            UdpSocket::bind("127.0.0.1:0").unwrap();
            super::forbid().unwrap();
            [
                UdpSocket::bind("127.0.0.1:0").err(),
                UnixDatagram::unbound().err(),
                UnixDatagram::pair().err(),
            ]
        });
        for error in confined.join().unwrap() {
            assert_eq!(error.unwrap().kind(), ErrorKind::PermissionDenied);
        }
    }
}
